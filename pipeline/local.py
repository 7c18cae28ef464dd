"""A run that this process carries out itself, and records."""

import time
from collections.abc import Iterator

from opverify.pipeline.diagnose.progress import Progress
from opverify.pipeline.diagnose.selection import needs_diagnosis, stand_ins
from opverify.pipeline.history.conclusion import conclude_here
from opverify.pipeline.history.triage import with_known_issues
from opverify.pipeline.spec.jobs import Plan
from opverify.pipeline.spec.results import Result
from opverify.pipeline.spec.verdicts import Verdict
from opverify.pipeline.store.database import Store
from opverify.pipeline.store.runs import finish_run, record_results, start_run
from opverify.pipeline.verify import Verifier

_RECORD_SECONDS = 2


class LocalRun:
    def __init__(self, plan: Plan, store: Store, verifier: Verifier) -> None:
        plan = with_known_issues(store, plan)
        self._plan, self._store, self._verifier = plan, store, verifier
        self._results: dict[tuple[str, str], Result] = {}
        self._unrecorded: list[Result] = []
        self._jobs = {job.name: job for job in plan.jobs}
        self._held: dict[tuple[str, str], Result] = {}  # a result is recorded once, so these wait for their diagnosis
        self.id = start_run(store, plan)

    def __iter__(self) -> Iterator[Result]:
        recorded_at = time.monotonic()
        for result in self._verifier.verify(self._plan.jobs):
            if needs_diagnosis(self._jobs[result.case], result):
                self._held[result.case, result.target] = result
            else:
                self._add(result)
            if time.monotonic() - recorded_at > _RECORD_SECONDS:
                self._record()
                recorded_at = time.monotonic()
            yield result

    def to_diagnose(self) -> list[Result]:
        """After the results have come. Of many like op cases it takes one, and the others are told which."""
        pairs = ((job.name, target.text) for job in self._plan.jobs for target in job.targets)
        held = [self._held[pair] for pair in pairs if pair in self._held]
        chosen = []
        for result, example in zip(held, stand_ins(held), strict=True):
            if example is result:
                chosen.append(result)
            else:
                self._add(result.noted(f"It was not diagnosed, since {example.case} stands for it."))
        return chosen

    def diagnose(self, results: list[Result], progress: Progress = lambda _: None) -> Iterator[Result]:
        self._record()
        for result in self._verifier.diagnose(((self._jobs[each.case], each) for each in results), progress):
            self._add(result)
            self._record()
            yield result

    def finish(self) -> list[Result]:
        """Every result, in the plan's order. Those that were not reached are `skipped`, and the run is cancelled."""
        for result in list(self._held.values()):
            self._add(result.noted("The run was cancelled before this was diagnosed."))
        pairs = [(job, target) for job in self._plan.jobs for target in job.targets]
        missed = [(job, target) for job, target in pairs if (job.name, target.text) not in self._results]
        for job, target in missed:
            self._add(Result.of(job, target, Verdict.SKIPPED, "The run was cancelled."))
        self._record()
        finish_run(self._store, self.id, cancelled=bool(missed))
        conclude_here(self._store, self.id, self._plan.jobs, self._verifier.verify)
        return [self._results[job.name, target.text] for job, target in pairs]

    def _add(self, result: Result) -> None:
        self._results[result.case, result.target] = result
        self._held.pop((result.case, result.target), None)
        self._unrecorded.append(result)

    def _record(self) -> None:
        record_results(self._store, self.id, self._unrecorded)
        self._unrecorded = []
