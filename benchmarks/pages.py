"""How long each page takes to arrive from the real server, over a long history on a PostgreSQL server of its own.

python -m benchmarks.pages [NIGHTS]

A hundred nights are five million results, and need 15 GB of disk. It exits with 1 if any page is too slow.
"""

import os
import random
import signal
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

from flask import Flask
from sqlalchemy import func, select, text

from benchmarks.history import CASE, CASES, TARGETS, TIMING_NOISE, cpu_seconds, repeat_the_first_night
from opverify.pipeline.core.settings import Settings
from opverify.pipeline.history.conclusion import conclude
from opverify.pipeline.history.matrix import MatrixFilter, matrix_of
from opverify.pipeline.history.peers import chunks
from opverify.pipeline.history.review import review_run
from opverify.pipeline.spec.comparison import Comparison, Metrics
from opverify.pipeline.spec.jobs import Job, Plan
from opverify.pipeline.spec.results import Environment, Result
from opverify.pipeline.spec.rules import ToleranceRule
from opverify.pipeline.spec.targets import parse_target
from opverify.pipeline.spec.timing import Timing
from opverify.pipeline.spec.verdicts import Verdict
from opverify.pipeline.store.database import Store, open_store
from opverify.pipeline.store.history_tables import RegressionRow
from opverify.pipeline.store.roles import Role
from opverify.pipeline.store.rules import add_rule
from opverify.pipeline.store.runs import finish_run, record_results, start_run
from opverify.pipeline.store.tables import UNSEEN_RESULTS, ResultRow, TallyRow
from opverify.pipeline.store.users import add_user
from opverify.web.app import create_app
from opverify.workers.periodic.schedules import Schedule, save_schedule
from opverify.workers.server.lab import Lab
from tests.support.lab import running_lab
from tests.support.servers import PostgreSQL, running

LIMIT_MS = 300
REQUESTS = 40
OPS = 350
NOT_PAGES = {"static", "runs.download"}

# Each request fills these in anew. {run} is any night, {changed} has 2,000 changes, and {going} is not yet over.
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
    "/submit/op?op=Conv2D",
    "/rules/{few}",
    "/schedules/1",
    "/settings/users/someone",
)


def night(version: str, *, changed: bool, pin: str = "") -> Iterator[Result]:
    """As large as real results. One case in 20 always failed; when `changed`, 1,000 break, 500 are fixed, 500 drift."""
    chance = random.Random(version)
    environment = Environment(versions={"runtime": version, "tensorflow": "2.22.0"}, device="cpu", host="one")
    targets = [parse_target(f"mnn@{pin}") if pin and each.name == "mnn" else each for each in TARGETS]
    for number in range(CASES):
        op = f"Op{number * OPS // CASES}"
        name, case = f"{op}/float32-ordinary-{number:08x}", CASE.model_copy(update={"op": op})
        job = Job(name=name, case_id=str(number), case=case, targets=TARGETS, seed=0, command=f"opverify run {name}")
        fails = (number % 20 == 0) != (changed and number % 100 in (0, 1, 2))
        verdict = Verdict.MISMATCH if fails else Verdict.PASS
        units = 1000 if fails else 9 if changed and number % 100 == 3 else 0.5
        metrics = Metrics(4, int(fails), 0, units=units, limit=32, max_absolute=units * 1e-7)
        message = f"y: 3 of 4 values differ by up to {units} units; at [2] expected {number}" if fails else "y: agrees"
        outputs = [Comparison("y", verdict, message, "float32", (4,), "float32 error budget", metrics)]
        for target in targets:
            timing = Timing(1, 1, chance.lognormvariate(0, TIMING_NOISE), 0.01, 100, {})
            details = {"outputs": outputs, "environment": environment, "timing": timing, "repeated": fails or None}
            log = chance.randbytes(2500 if fails else 100).hex()
            yield Result.of(job, target, verdict, message, cause=outputs[0].cause, log=log, **details)


def begin(store: Store, results: Sequence[Result]) -> int:
    job = Job(name="", case_id="", case=CASE, targets=TARGETS, seed=0)
    run_id = start_run(store, Plan(name="nightly", jobs=(job,) * CASES))
    for some in chunks(results):
        record_results(store, run_id, some)
    return run_id


def record(store: Store, results: Iterator[Result]) -> None:
    finish_run(store, run_id := begin(store, list(results)))
    review_run(store, run_id)
    conclude(store, run_id)


def fill(store: Store, nights: int) -> None:
    """The first night and the last three are recorded as any run is. Those between are copies of the first."""
    record(store, night("1", changed=False))
    repeat_the_first_night(store, nights - 3, whole_documents=True)
    tally = [column.name for column in TallyRow.__table__.columns if column.name != "id"]
    made_up = {"run_id": "night", "version": "'1.' || night / 10"}
    with store.engine.begin() as connection:
        copies = f"SELECT {', '.join(made_up.get(name, name) for name in tally)} FROM tallies"
        nightly = f"generate_series(2, {nights - 3}) AS night, LATERAL ({copies} OFFSET 0) AS copy"
        connection.execute(text(f"INSERT INTO tallies ({', '.join(tally)}) SELECT copy.* FROM {nightly}"))
    record(store, night("2", changed=True))
    record(store, night("3", changed=True, pin="3.4.0"))
    regression = [column.name for column in RegressionRow.__table__.columns if column.name not in ("id", "state")]
    with store.engine.begin() as connection:  # those that earlier nights would have left
        copies = f"SELECT 'fixed', {', '.join(regression)} FROM regressions, generate_series(1, 5)"
        connection.execute(text(f"INSERT INTO regressions (state, {', '.join(regression)}) {copies}"))
    going = list(night("3", changed=True))
    run_id = begin(store, going[:-UNSEEN_RESULTS])
    with store.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        connection.execute(text("VACUUM ANALYZE"))  # as autovacuum would have, but for the latest results
    record_results(store, run_id, going[-UNSEEN_RESULTS:-1])
    for number in range(50):
        add_rule(store, ToleranceRule(op=f"Op{number}", budget=2), author="someone", reason="for the benchmark")
    save_schedule(store, Schedule(name="yearly", cron="0 0 1 1 *", time_zone="UTC", suite="smoke"), "someone")
    with store.engine.begin() as connection:  # so that pages look for the schedule's gaps
        connection.execute(text("INSERT INTO scheduled_runs (run_id, schedule_id) SELECT id, 1 FROM runs"))
    add_user(store, "someone", Role.MEMBER, random.randbytes(16).hex())


def addresses(page: str, nights: int) -> Iterator[str]:
    chance, per_night = random.Random(page), CASES * len(TARGETS)
    for _ in range(REQUESTS):
        result = chance.randrange((nights - 3) * per_night)
        yield page.format(
            run=chance.randint(1, nights - 3),
            other=chance.randint(1, nights - 3),
            changed=nights - 2,
            repinned=nights - 1,
            going=nights,
            result=result + 1,
            finding=result - result % (20 * len(TARGETS)) + 1,
            regression=chance.randint(1, 1000),
            op=f"Op{chance.randrange(OPS)}",
            page=chance.randint(2, 1000),
            few=chance.randint(1, 20),
        )


def every_page(app: Flask) -> list[str]:
    """PAGES, and any other that needs no number. One that does, and is not among them, stops the benchmark."""
    routes = app.url_map.bind("localhost")
    listed = {routes.match(urlsplit(next(addresses(page, 5))).path)[0] for page in PAGES}
    pages = (r for r in app.url_map.iter_rules() if "GET" in (r.methods or ()) and not r.rule.startswith("/api/"))
    others = [r for r in pages if r.endpoint not in listed | NOT_PAGES and not r.endpoint.startswith("api_")]
    assert not (unlisted := [r.rule for r in others if r.arguments]), f"Add these to PAGES: {unlisted}"
    return [*PAGES, *(each.rule for each in others)]


def measure(url: str, sign_in_link: str, pages: list[str], nights: int) -> float:
    """The highest 95th percentile. No request is left out as a warm-up."""
    browser = build_opener(ProxyHandler({}), HTTPCookieProcessor())
    browser.open(sign_in_link).read()
    print(
        f"{'median':>6} {'p95':>6} {'CPU':>6}  ms; CPU is the mean, of the server, the database and this client",
        flush=True,
    )
    worst = 0.0
    for page in pages:
        times, cpu_before = [], cpu_seconds()
        for address in addresses(page, nights):
            start = time.perf_counter()
            browser.open(url + address).read()  # raises for any status but a success
            times.append(1000 * (time.perf_counter() - start))
        worst = max(worst, p95 := statistics.quantiles(times, n=20, method="inclusive")[-1])
        figures = (statistics.median(times), p95, 1000 * (cpu_seconds() - cpu_before) / REQUESTS)
        print(*(f"{each:6.0f}" for each in figures), "", page, "TOO SLOW" * (p95 >= LIMIT_MS), flush=True)
    return worst


def main() -> None:
    nights = max(int(sys.argv[1]), 5) if sys.argv[1:] else 100
    with running(PostgreSQL) as postgresql, tempfile.TemporaryDirectory() as folder:
        settings = Settings(home=Path(folder) / "home", database_url=postgresql.new_database(), broker_url=None)
        with open_store(settings) as store:
            pages = every_page(create_app(Lab(settings, store, 0), hosts=[], sign_in_key=""))
            fill(store, nights)
            with store.reading() as session:
                counts = [session.scalar(select(func.count(table.id))) for table in (ResultRow, RegressionRow)]
            assert len(matrix_of(store, MatrixFilter()).rows) == OPS, "An empty matrix would be quick."
            print("{:,} results and {:,} regressions".format(*counts), flush=True)
        with running_lab(Path(folder), database_url=settings.database_url) as lab:
            server = lab.serve("--workers", "0")
            worst = measure(lab.url, lab.sign_in_link, pages, nights)
            server.end(signal.SIGTERM)
    print(f"The slowest page: {worst:.0f} ms at the 95th percentile, at a load average of {os.getloadavg()[1]:.1f}")
    sys.exit(worst >= LIMIT_MS)


if __name__ == "__main__":
    main()
