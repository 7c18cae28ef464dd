"""The lab's state for Prometheus. It is read from the database, so every server gives the same figures."""

import shutil
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from sqlalchemy import func, select

from opverify.pipeline.spec.verdicts import Verdict
from opverify.pipeline.store.database import Store, database_time
from opverify.pipeline.store.tables import BatchRow, ResultRow, RunRow, RunState
from opverify.workers.periodic.watch import watch_over
from opverify.workers.protocol.routing import Step, read_need
from opverify.workers.queue.batch_rows import UNFINISHED
from opverify.workers.queue.roster import WorkerState, list_workers

_LATEST_RESULTS = 10_000


class LabCollector(Collector):
    def __init__(self, store: Store, home: Path, broker_is_up: bool | None) -> None:
        self._store, self._home, self._broker_is_up = store, home, broker_is_up

    def collect(self) -> Iterator[GaugeMetricFamily]:
        yield from self._work()
        workers = Counter({(kind, state): 0 for kind in ("cpu", "device") for state in WorkerState})
        workers.update(("device" if w.profile.is_device else "cpu", w.state) for w in list_workers(self._store))
        yield _gauge("workers", "Workers", ("kind", "state"), workers)
        watch = watch_over(self._store)
        problems = {(name,): len(each) for name, each in watch.schedules.items()}
        yield _gauge(
            "schedule_problems", "0 if it starts on time and its latest run has no gaps", ("schedule",), problems
        )
        yield _single(
            "runs_unreviewed", "Runs whose comparison with the history is overdue", len(watch.unreviewed_runs)
        )
        yield _single("digests_undelivered", "Digests that failed or are overdue", watch.undelivered_digests)
        yield _single("disk_free_bytes", "Free space under the server's home", shutil.disk_usage(self._home).free)
        if self._broker_is_up is not None:
            yield _single("broker_up", "Whether the server reaches Redis", self._broker_is_up)

    def _work(self) -> list[GaugeMetricFamily]:
        kind = (BatchRow.need, BatchRow.state, BatchRow.problem)
        sums = (func.count(), func.sum(BatchRow.remaining).label("pending"), func.sum(BatchRow.losses).label("losses"))
        latest = select(ResultRow.verdict).order_by(ResultRow.id.desc()).limit(_LATEST_RESULTS).subquery()
        with self._store.reading() as session:
            runs = dict(session.execute(select(RunRow.state, func.count()).group_by(RunRow.state)).all())
            groups = session.execute(select(*kind, *sums).where(UNFINISHED).group_by(*kind)).all()
            verdicts = dict(session.execute(select(latest.c.verdict, func.count()).group_by(latest.c.verdict)).all())
            recorded = session.scalar(select(func.sum(RunRow.done)))
            oldest = session.scalar(select(func.min(RunRow.created_at)).join(BatchRow).where(UNFINISHED))
            age = (database_time(session) - oldest).total_seconds() if oldest else 0
        batches = Counter({(step, state): 0 for step in Step for state in ("queued", "unserved", "leased")})
        for need, state, problem, count, _, _ in groups:
            batches[read_need(need).step, "unserved" if problem else state] += count
        by_verdict = {(verdict,): verdicts.get(verdict, 0) for verdict in Verdict}
        return [
            _gauge("runs", "Runs", ("state",), {(state,): runs.get(state, 0) for state in RunState}),
            _gauge("batches", "Unfinished batches", ("step", "state"), batches),
            _gauge("latest_results", f"The verdicts of the latest {_LATEST_RESULTS} results", ("verdict",), by_verdict),
            _single("results_recorded", "Results of all runs; it only grows", recorded or 0),
            _single("results_pending", "Results that are still to come", sum(group.pending for group in groups)),
            _single("lost_leases", "Leases that ran out on unfinished batches", sum(group.losses for group in groups)),
            _single("oldest_run_seconds", "The age of the oldest unfinished run", age),
        ]


def _gauge(name: str, text: str, labels: Sequence[str], values: Mapping[Any, int]) -> GaugeMetricFamily:
    family = GaugeMetricFamily(f"opverify_{name}", text, labels=labels)
    for key, value in values.items():
        family.add_metric(list(map(str, key)), value)
    return family


def _single(name: str, text: str, value: float) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"opverify_{name}", text, value=value)
