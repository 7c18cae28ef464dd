"""A run that this process carries out itself, and records."""

import time
from collections.abc import Iterator

from opverify.pipeline.spec.jobs import Plan
from opverify.pipeline.spec.results import Result
from opverify.pipeline.spec.verdicts import Verdict
from opverify.pipeline.store.database import Store
from opverify.pipeline.store.runs import finish_run, record_results, start_run
from opverify.pipeline.verify import Verifier

_RECORD_SECONDS = 2


class LocalRun:
    def __init__(self, plan: Plan, store: Store, verifier: Verifier) -> None:
        self._plan, self._store, self._verifier = plan, store, verifier
        self._results: dict[tuple[str, str], Result] = {}
        self._unrecorded: list[Result] = []
        self.id = start_run(store, plan)

    def __iter__(self) -> Iterator[Result]:
        recorded_at = time.monotonic()
        for result in self._verifier.verify(self._plan.jobs):
            self._add(result)
            if time.monotonic() - recorded_at > _RECORD_SECONDS:
                self._record()
                recorded_at = time.monotonic()
            yield result

    def finish(self) -> list[Result]:
        """Every result, in the plan's order. Those that were not reached are `skipped`, and the run is cancelled."""
        pairs = [(job, target) for job in self._plan.jobs for target in job.targets]
        missed = [(job, target) for job, target in pairs if (job.name, target.text) not in self._results]
        for job, target in missed:
            self._add(Result.of(job, target, Verdict.SKIPPED, "The run was cancelled."))
        self._record()
        finish_run(self._store, self.id, cancelled=bool(missed))
        return [self._results[job.name, target.text] for job, target in pairs]

    def _add(self, result: Result) -> None:
        self._results[result.case, result.target] = result
        self._unrecorded.append(result)

    def _record(self) -> None:
        record_results(self._store, self.id, self._unrecorded)
        self._unrecorded = []
