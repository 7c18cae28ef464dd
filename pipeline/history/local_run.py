"""A run that this process carries out itself, and records."""

import time
from collections.abc import Iterator, Sequence
from itertools import islice

from opverify.pipeline.diagnose.progress import Progress
from opverify.pipeline.diagnose.selection import assigned, needs_diagnosis
from opverify.pipeline.history.conclusion import conclude_here
from opverify.pipeline.history.killed import close_killed_runs
from opverify.pipeline.history.known import expected_regression, with_known_issues, without_outgrown_issues
from opverify.pipeline.run.spool import Spool
from opverify.pipeline.run.verify import Verifier
from opverify.pipeline.spec.jobs import Job, Plan
from opverify.pipeline.spec.results import Result
from opverify.pipeline.spec.verdicts import Verdict
from opverify.pipeline.store.database import Store
from opverify.pipeline.store.results import in_context
from opverify.pipeline.store.runs import finish_run, record_results, start_run

_RECORD_SECONDS, _RECORD_AT_ONCE = 2, 1000


class LocalRun:
    def __init__(self, plan: Plan, store: Store, verifier: Verifier, *, needs_history: bool = False) -> None:
        close_killed_runs(store)
        plan = with_known_issues(store, plan)
        self._plan, self._store, self._verifier = plan, store, verifier
        self._results = Spool(plan)
        self._unrecorded: list[Result] = []
        self._recorded_at = time.monotonic()
        self._held: dict[tuple[str, str], Result] = {}  # a result is recorded once, so these wait for their diagnosis
        self.id = start_run(store, plan, needs_history=needs_history)

    def __iter__(self) -> Iterator[Result]:
        for result in self._verify(self._plan.jobs):
            if needs_diagnosis(self._results.job_of(result), result):
                self._held[result.case, result.target] = result
            else:
                self._add(result)
            yield result

    def to_diagnose(self) -> list[tuple[Job, Result]]:
        """After the results have come."""
        held = sorted(self._held.values(), key=self._results.position_of)
        chosen = []
        for job, result in assigned([(self._results.job_of(each), each) for each in held]):
            if job:
                chosen.append((job, result))
            else:
                self._add(result)
        return chosen

    def diagnose(self, chosen: list[tuple[Job, Result]], progress: Progress = lambda _: None) -> Iterator[Result]:
        from opverify.pipeline.diagnose.diagnosis import diagnose_all  # most runs do without

        self._record()
        for result in diagnose_all(self._verifier, chosen, progress):
            self._add(result)
            self._record()
            yield result

    def finish(self, confirms: bool = True) -> Spool:
        """Every result, in the plan's order. Those that were not reached are `skipped`, and the run is cancelled.

        If it is interrupted, call it again. Unless it `confirms`, no suspected regression is run again.
        """
        for result in list(self._held.values()):
            self._add(result.excused("The run was cancelled before this was diagnosed."))
        is_cancelled = any(self._results.missing())
        for job, target in self._results.missing():
            self._add(Result.of(job, target, Verdict.SKIPPED, "The run was cancelled."))
        self._record()
        finish_run(self._store, self.id, cancelled=is_cancelled)
        conclude_here(self._store, self.id, self._plan.jobs, self._verify if confirms else None)
        self._put_in_context()
        return self._results

    def _put_in_context(self) -> None:
        findings = (each for each in self._results if each.verdict.is_finding)
        while some := list(islice(findings, _RECORD_AT_ONCE)):
            with self._store.reading() as session:
                for result in (each for each in in_context(session, self.id, some) if each.elsewhere or each.faults):
                    self._results.add(result)

    def _verify(self, jobs: Sequence[Job]) -> Iterator[Result]:
        for result in self._verifier.verify(jobs):
            if expected_regression(result):
                with self._store.reading() as session:
                    (result,) = without_outgrown_issues(session, [result])
            yield result

    def _add(self, result: Result) -> None:
        self._results.add(result)
        self._held.pop((result.case, result.target), None)
        self._unrecorded.append(result)
        if len(self._unrecorded) >= _RECORD_AT_ONCE or time.monotonic() - self._recorded_at > _RECORD_SECONDS:
            self._record()

    def _record(self) -> None:
        record_results(self._store, self.id, self._unrecorded, self._results.position_of)
        self._unrecorded, self._recorded_at = [], time.monotonic()
