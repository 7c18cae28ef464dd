"""How long it takes to find the changes of a run, over a long history on a PostgreSQL server of its own.

python -m benchmarks.history [NIGHTS]
"""

import os
import random
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import psutil
from sqlalchemy import func, select, text

from opverify.pipeline.core.documents import to_document
from opverify.pipeline.core.settings import Settings
from opverify.pipeline.history.conclusion import conclude
from opverify.pipeline.history.peers import chunks
from opverify.pipeline.history.regressions import news_of
from opverify.pipeline.history.review import review_run
from opverify.pipeline.spec.comparison import Comparison, Metrics
from opverify.pipeline.spec.jobs import Job, Plan
from opverify.pipeline.spec.op_cases import OpCase
from opverify.pipeline.spec.results import Environment, Result
from opverify.pipeline.spec.targets import parse_target
from opverify.pipeline.spec.timing import Timing
from opverify.pipeline.spec.verdicts import Verdict
from opverify.pipeline.store.database import Store, open_store
from opverify.pipeline.store.deliveries import add_destination
from opverify.pipeline.store.history_tables import RegressionRow
from opverify.pipeline.store.runs import finish_run, record_results, start_run
from opverify.pipeline.store.tables import ResultRow
from opverify.pipeline.targets.registry import RUNTIMES
from tests.support.servers import PostgreSQL, running

CASES = 10_000
TIMING_NOISE = 0.03

CASE = OpCase(op="Neg", input_shapes={"x": [4]})
TARGETS = tuple(map(parse_target, RUNTIMES))
JOBS = tuple(Job(name=f"case {n}", case_id=str(n), case=CASE, targets=TARGETS, seed=0) for n in range(CASES))


def results(version: str, *, changed: bool, timed: bool) -> Iterator[Result]:
    """One case in 20 always failed. When `changed`, 1,000 results break, 500 are fixed and 500 drift."""
    chance, environment = random.Random(version), Environment(versions={"runtime": version}, device="cpu", host="one")
    for number, job in enumerate(JOBS):
        fails = (number % 20 == 0) != (changed and number % 100 in (0, 1, 2))
        verdict = Verdict.MISMATCH if fails else Verdict.PASS
        units = 1000 if fails else 9 if changed and number % 100 == 3 else 0.5
        metrics = Metrics(4, int(fails), 0, units=units, max_absolute=units * 1e-7)
        outputs = [Comparison("y", verdict, "", "float32", (4,), "float32 error budget", metrics)]
        for target in job.targets:
            timing = Timing(1, 1, chance.lognormvariate(0, TIMING_NOISE), 0.01, 100, {}) if timed else None
            details = {"outputs": outputs, "environment": environment, "timing": timing, "repeated": fails or None}
            yield Result.of(job, target, verdict, "", **details)


def record(store: Store, night: Iterator[Result]) -> int:
    run_id = start_run(store, Plan(name="nightly", jobs=JOBS))
    for some in chunks(list(night)):
        record_results(store, run_id, some)
    finish_run(store, run_id)
    return run_id


def repeat_the_first_night(store: Store, nights: int, *, whole_documents: bool = False) -> None:
    """Inside the server, by default with small documents, and with the indexes built afterwards."""
    document = Result.of(JOBS[0], TARGETS[0], Verdict.PASS, "", environment=Environment(versions={"runtime": "1"}))
    noisy = f"exp({TIMING_NOISE} * sqrt(-2 * ln(1 - random())) * cos(2 * pi() * random()))"
    made_up = {"run_id": "night", "median_ms": noisy, "document": "document" if whole_documents else ":document"}
    columns = [column.name for column in ResultRow.__table__.columns if column.name != "id"]
    statements = (
        """INSERT INTO runs (name, state, total, done, process, created_at, finished_at)
           SELECT name, state, total, done, process, created_at, finished_at FROM runs, generate_series(2, :nights)""",
        "INSERT INTO reviews (run_id, counts, settled) SELECT id, true, true FROM runs ON CONFLICT DO NOTHING",
        "SET LOCAL maintenance_work_mem = '512MB'",
        "ALTER TABLE results DROP CONSTRAINT fk_results_run_id",
        *(f"DROP INDEX {index.name}" for index in ResultRow.__table__.indexes),
        "CREATE TEMPORARY TABLE first ON COMMIT DROP AS SELECT * FROM results ORDER BY id",
        f"""INSERT INTO results ({", ".join(columns)}) SELECT copy.* FROM generate_series(2, :nights) AS night, LATERAL
            (SELECT {", ".join(made_up.get(name, name) for name in columns)} FROM first OFFSET 0) AS copy""",
        "ALTER TABLE results ADD CONSTRAINT fk_results_run_id FOREIGN KEY (run_id) REFERENCES runs ON DELETE CASCADE",
    )
    with store.engine.begin() as connection:
        for statement in statements:
            connection.execute(text(statement), {"nights": nights, "document": to_document(document)})
        for index in ResultRow.__table__.indexes:
            index.create(connection)
    with store.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        connection.execute(text("VACUUM ANALYZE"))  # as autovacuum would have, over so many nights


def cpu_seconds() -> float:
    """Of this process and of the server's."""
    return sum(sum(each.cpu_times()[:4]) for each in (psutil.Process(), *psutil.Process().children(recursive=True)))


def measure(store: Store, what: str, night: Iterator[Result]) -> None:
    run_id = record(store, night)
    start, cpu_before = time.perf_counter(), cpu_seconds()
    review_run(store, run_id)
    conclude(store, run_id)
    took = f"{time.perf_counter() - start:.1f} s ({cpu_seconds() - cpu_before:.1f} s of CPU)"
    with store.reading() as session:
        news = dict(Counter(change.kind.label for change in news_of(session, run_id) if change.kind != "other"))
        suspects = session.scalar(select(func.count()).where(RegressionRow.state == "suspected"))
    print(f"{what}: {took} at a load average of {os.getloadavg()[0]:.1f}; {news}, {suspects} to re-run", flush=True)


def main() -> None:
    nights = int(sys.argv[1]) if sys.argv[1:] else 100
    with (
        running(PostgreSQL) as server,
        tempfile.TemporaryDirectory() as home,
        open_store(Settings(home=Path(home), database_url=server.new_database())) as store,
    ):
        add_destination(store, "nobody", "", "")  # so that digests are written; nothing here sends them
        record(store, results("1", changed=False, timed=True))
        repeat_the_first_night(store, nights)
        with store.reading() as session:
            print(f"History: {session.scalar(select(func.count(ResultRow.id))):,} results", flush=True)
        measure(store, "A quiet night", results("2", changed=False, timed=False))
        measure(store, "A night with 2,000 changes", results("3", changed=True, timed=False))
        measure(store, "The night after, with every result timed", results("4", changed=True, timed=True))


if __name__ == "__main__":
    main()
