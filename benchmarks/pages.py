"""Does a page or a list of the API slow down as the history grows? Each lab has a PostgreSQL server of its own.

python -m benchmarks.pages [--cases 100] [--nights 100 10000]

That is 50,000 results against five million, which need 15 GB of disk. It exits with 1 if anything takes twice as long.
"""

import argparse
import io
import os
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

from flask import Flask
from sqlalchemy import func, select, text

from benchmarks.history import CASE, TARGETS, TIMING_NOISE, repeat_the_first_night
from opverify.pipeline.core.causes import Cause
from opverify.pipeline.core.settings import Settings
from opverify.pipeline.history.conclusion import conclude
from opverify.pipeline.history.matrix import MatrixFilter, matrix_of
from opverify.pipeline.history.peers import chunks
from opverify.pipeline.history.review import review_run
from opverify.pipeline.spec.comparison import Comparison, Metrics
from opverify.pipeline.spec.diagnoses import Diagnosis, Fault, Identity
from opverify.pipeline.spec.jobs import Job, Plan
from opverify.pipeline.spec.results import Environment, Result
from opverify.pipeline.spec.rules import ToleranceRule
from opverify.pipeline.spec.targets import parse_target
from opverify.pipeline.spec.timing import Timing
from opverify.pipeline.spec.verdicts import Verdict
from opverify.pipeline.store.database import Store, open_store
from opverify.pipeline.store.history_tables import FaultSightingRow, RegressionRow
from opverify.pipeline.store.roles import Role
from opverify.pipeline.store.rules import add_rule
from opverify.pipeline.store.runs import finish_run, record_results, start_run
from opverify.pipeline.store.tables import ResultRow, TallyRow
from opverify.pipeline.store.users import add_user
from opverify.web.app import create_app
from opverify.workers.periodic.schedules import Schedule, save_schedule
from opverify.workers.server.lab import Lab
from tests.support.lab import running_lab
from tests.support.servers import PostgreSQL, running

MOST_RATIO = 2
REQUESTS = 20
OPS = 350
NOT_PAGES = {"static", "runs.download", "access.through_the_provider", "access.back_from_the_provider"}

# Each request fills these in anew. {run} is any night, in {changed} 4% of the results change, and {going} is not over.
PAGES = (
    "/",
    "/runs",
    "/runs?search=night&state=finished&page=2",
    "/runs/{run}",
    "/runs/{changed}",
    "/runs/{going}",
    "/runs/{run}?page={page}",
    "/runs/{run}?subject={op}&target=mnn",
    "/runs/{run}?target=xla&verdict=pass&page={few}",
    "/runs/{run}?search={op}",
    "/runs/{run}/findings?page={few}",
    "/results/{result}",
    "/results/{finding}",
    "/matrix",
    "/matrix?only=changes",
    "/matrix?run={run}",
    "/matrix?run={changed}&only=differences",
    "/matrix?run={going}",
    "/diff?before={run}&after={other}",
    "/diff?before={run}&after={changed}&page={few}",
    "/diff?before={run}&after={repinned}",
    "/trends",
    "/trends?runs=100",
    "/trends?runs=100&subject={op}&target=mnn",
    "/regressions",
    "/regressions?state=all",
    "/regressions?state=all&page={few}&search={op}",
    "/regressions/{regression}",
    "/regressions/triage?ids={regression}&group=true",
    "/faults?run={run}",
    "/faults/{few}",
    "/submit/op?op=Conv2D",
    "/rules/{few}",
    "/schedules/1",
    "/settings/users/someone",
    "/api/v1/runs/{run}/results?page={few}",
    "/api/v1/runs/{run}/findings",
    "/api/v1/results/{finding}/history",
    "/api/v1/diff?before={run}&after={changed}",
    "/api/v1/regressions",
    "/api/v1/regressions?state=all",
    "/api/v1/rules/{few}/revisions",
    "/api/v1/ops/Conv2D/cases",
)


@dataclass(frozen=True)
class History:
    cases: int  # each runs on five targets every night
    nights: int

    @property
    def ops(self) -> int:
        return min(OPS, self.cases)

    def night(self, version: str, *, changed: bool, pin: str = "") -> Iterator[Result]:
        """As large as real results. One case in 20 always failed; when `changed`, 2% break, 1% mend and 1% drift."""
        chance = random.Random(version)
        environment = Environment(versions={"runtime": version, "tensorflow": "2.22.0"}, device="cpu", host="one")
        targets = [parse_target(f"mnn@{pin}") if pin and each.name == "mnn" else each for each in TARGETS]
        for number in range(self.cases):
            op = f"Op{number * self.ops // self.cases}"
            name, case = f"{op}/float32-ordinary-{number:08x}", CASE.model_copy(update={"op": op})
            job = Job(name=name, case_id=str(number), case=case, targets=TARGETS, seed=0, command=f"run {name}")
            fails = (number % 20 == 0) != (changed and number % 100 in (0, 1, 2))
            verdict = Verdict.MISMATCH if fails else Verdict.PASS
            units = 1000 if fails else 9 if changed and number % 100 == 3 else 0.5
            metrics = Metrics(4, int(fails), 0, units=units, limit=32, max_absolute=units * 1e-7)
            message = f"y: 3 of 4 values differ by up to {units} units; at [2] expected {number}" if fails else "agrees"
            outputs = [Comparison("y", verdict, message, "float32", (4,), "float32 error budget", metrics)]
            identity = Identity(format="tensorflow", ops=(op,), stage="judge", cause=Cause.WRONG_VALUES)
            fault = Fault(nodes=("y",), ops=(op,), verdict=verdict, message=message, identity=identity)
            found = {"repeated": True, "diagnosis": Diagnosis(faults=(fault,))} if fails else {}
            for target in targets:
                timing = Timing(1, 1, chance.lognormvariate(0, TIMING_NOISE), 0.01, 100, {})
                details = {"outputs": outputs, "environment": environment, "timing": timing, **found}
                log = chance.randbytes(2500 if fails else 100).hex()
                yield Result.of(job, target, verdict, message, cause=outputs[0].cause, log=log, **details)

    def begin(self, store: Store, results: Sequence[Result]) -> int:
        job = Job(name="", case_id="", case=CASE, targets=TARGETS, seed=0)
        run_id = start_run(store, Plan(name="nightly", jobs=(job,) * self.cases))
        for some in chunks(results):
            record_results(store, run_id, some)
        return run_id

    def record(self, store: Store, results: Iterator[Result]) -> None:
        finish_run(store, run_id := self.begin(store, list(results)))
        review_run(store, run_id)
        conclude(store, run_id)

    def fill(self, store: Store) -> None:
        """The first night and the last three are recorded as any run is. Those between are copies of the first."""
        self.record(store, self.night("1", changed=False))
        repeat_the_first_night(store, self.nights - 3, whole_documents=True)
        nightly, per_night = f"2, {self.nights - 3}", self.cases * len(TARGETS)
        copy(store, TallyRow, nightly, run_id="night", version="'1.' || night / 10")
        copy(store, FaultSightingRow, nightly, run_id="night", result_id=f"result_id + (night - 1) * {per_night}")
        with store.engine.begin() as connection:
            connection.execute(text(f"UPDATE fault_releases SET findings = findings * {self.nights - 3}"))
        self.record(store, self.night("2", changed=True))
        self.record(store, self.night("3", changed=True, pin="3.4.0"))
        copy(store, RegressionRow, f"1, {self.nights // 20}", state="'fixed'")  # as earlier nights would have left
        going = list(self.night("3", changed=True))
        run_id = self.begin(store, going[: -per_night // 10])
        with store.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
            connection.execute(text("VACUUM ANALYZE"))  # as autovacuum would have, but for the latest results
        record_results(store, run_id, going[-per_night // 10 : -1])
        for number in range(50):
            add_rule(store, ToleranceRule(op=f"Op{number}", budget=2), author="someone", reason="for the benchmark")
        save_schedule(store, Schedule(name="yearly", cron="0 0 1 1 *", time_zone="UTC", suite="smoke"), "someone")
        with store.engine.begin() as connection:  # so that pages look for the schedule's gaps
            connection.execute(text("INSERT INTO scheduled_runs (run_id, schedule_id) SELECT id, 1 FROM runs"))
        add_user(store, "someone", Role.MEMBER, random.randbytes(16).hex())
        assert len(matrix_of(store, MatrixFilter()).rows) == self.ops, "An empty matrix would be quick."

    def addresses(self, page: str) -> Iterator[str]:
        chance, per_night, copied = random.Random(page), self.cases * len(TARGETS), self.nights - 3
        for _ in range(REQUESTS):
            result = chance.randrange(copied * per_night)
            yield page.format(
                run=chance.randint(1, copied),
                other=chance.randint(1, copied),
                changed=self.nights - 2,
                repinned=self.nights - 1,
                going=self.nights,
                result=result + 1,
                finding=result - result % (20 * len(TARGETS)) + 1,
                regression=chance.randint(1, self.cases // 10),
                op=f"Op{chance.randrange(self.ops)}",
                page=chance.randint(2, per_night // 50),
                few=chance.randint(1, max(self.cases // 500, 1)),
            )


def copy(store: Store, table, nights: str, **made_up: str) -> None:
    """All of its rows, for each of the nights "FIRST, LAST"."""
    columns = [column.name for column in table.__table__.columns if column.name != "id"]
    copies = f"SELECT {', '.join(made_up.get(name, name) for name in columns)} FROM first"
    each = f"generate_series({nights}) AS night, LATERAL ({copies} OFFSET 0) AS copy"
    with store.engine.begin() as connection:
        connection.execute(text(f"CREATE TEMPORARY TABLE first ON COMMIT DROP AS SELECT * FROM {table.__tablename__}"))
        connection.execute(text(f"INSERT INTO {table.__tablename__} ({', '.join(columns)}) SELECT copy.* FROM {each}"))


def every_page(app: Flask, history: History) -> list[str]:
    """PAGES, and any other that needs no number. A page that does, and is not among them, stops the benchmark."""
    routes = app.url_map.bind("localhost")
    listed = {routes.match(urlsplit(next(history.addresses(page))).path)[0] for page in PAGES} | NOT_PAGES
    others = [each for each in app.url_map.iter_rules() if "GET" in each.methods and each.endpoint not in listed]
    unlisted = [each.rule for each in others if each.arguments and not each.rule.startswith("/api/")]
    assert not unlisted, f"Add these to PAGES: {unlisted}"
    return [*PAGES, *(each.rule for each in others if not each.arguments)]


def served(stack: ExitStack, history: History):
    """Its pages, and what times one."""
    postgresql, folder = stack.enter_context(running(PostgreSQL)), stack.enter_context(tempfile.TemporaryDirectory())
    settings = Settings(home=Path(folder) / "home", database_url=postgresql.new_database(), broker_url=None)
    with open_store(settings) as store:
        pages = every_page(create_app(Lab(settings, store, 0), hosts=[], sign_in_key=""), history)
        history.fill(store)
        with store.reading() as session:
            counts = [session.scalar(select(func.count(table.id))) for table in (ResultRow, RegressionRow)]
    print("{:,} runs, {:,} results and {:,} regressions".format(history.nights, *counts), flush=True)
    lab = stack.enter_context(running_lab(Path(folder), database_url=settings.database_url))
    lab.serve("--workers", "0")
    browser = build_opener(ProxyHandler({}), HTTPCookieProcessor())
    browser.open(lab.sign_in_link).read()

    def milliseconds(address: str) -> float:
        start = time.perf_counter()
        browser.open(lab.url + address).read()  # raises for any status but a success
        return 1000 * (time.perf_counter() - start)

    return pages, milliseconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=100, help="in a night; a multiple of 100")
    parser.add_argument("--nights", type=int, nargs=2, default=[100, 10_000], help="of the two labs; at least 5")
    options = parser.parse_args()
    histories, ratios = [History(options.cases, nights) for nights in options.nights], []
    with ExitStack() as stack:
        (pages, small), (_, large) = (served(stack, each) for each in histories)
        print(" small  large  ratio   The medians in ms; the two labs are asked in turn.")
        for page in pages:
            addresses = zip(*(each.addresses(page) for each in histories), strict=True)
            before, after = map(statistics.median, zip(*((small(a), large(b)) for a, b in addresses), strict=True))
            ratios.append(after / before)
            print(f"{before:6.1f} {after:6.1f} {ratios[-1]:6.2f}   {page}", "TOO SLOW" * (ratios[-1] > MOST_RATIO))
        print(f"Of {len(ratios)} views the worst ratio is {max(ratios):.2f}, at a load of {os.getloadavg()[0]:.1f}.")
        with redirect_stdout(io.StringIO()):
            stack.close()
    sys.exit(max(ratios) > MOST_RATIO)


if __name__ == "__main__":
    main()
