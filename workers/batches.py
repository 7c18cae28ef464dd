"""Splitting a run into batches, and what a batch row holds."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TypeAlias

from sqlalchemy import select
from sqlalchemy.orm import Session

from opverify.pipeline.spec.cases import ModelCase
from opverify.pipeline.spec.jobs import Job, Plan
from opverify.pipeline.spec.results import Result
from opverify.pipeline.spec.verdicts import Verdict
from opverify.pipeline.store.columns import from_document, to_document
from opverify.pipeline.store.database import Store
from opverify.pipeline.store.results import add_results
from opverify.pipeline.store.runs import add_run, end_run, lock_run
from opverify.pipeline.store.tables import BatchRow, BatchState, ResultRow, RunState

OP_RESULTS_PER_BATCH = 100  # some ten seconds of work

Pair: TypeAlias = tuple[str, str]  # a case's name, and a target as typed


def submit_run(store: Store, plan: Plan, submitted_by: str) -> int:
    """Once this returns the run is safe: the coordinator sends its batches whenever the broker is there."""
    batches, position = [], 0
    for jobs in split(plan.jobs):
        documents = "\n".join(map(to_document, jobs))
        batches.append(BatchRow(state=BatchState.QUEUED, attempt=0, losses=0, first_position=position, jobs=documents))
        position += sum(len(job.targets) for job in jobs)
    with store.writing() as session:
        run = add_run(session, plan, RunState.QUEUED, submitted_by)
        for batch in batches:
            batch.run_id = run.id
        session.add_all(batches)
        if not batches:
            end_run(session, run, RunState.FINISHED)
        return run.id


def split(jobs: Iterable[Job]) -> Iterator[list[Job]]:
    """A job stays whole, so that its targets share one reference run. A model may take minutes, so it goes alone."""
    batch: list[Job] = []
    filled = 0
    for job in jobs:
        weight = OP_RESULTS_PER_BATCH if isinstance(job.case, ModelCase) else len(job.targets)
        if batch and filled + weight > OP_RESULTS_PER_BATCH:
            yield batch
            batch, filled = [], 0
        batch.append(job)
        filled += weight
    if batch:
        yield batch


def jobs_without(jobs: Iterable[Job], done: set[Pair]) -> list[Job]:
    """The jobs with only those of their targets that are not done."""
    left = ((job, tuple(target for target in job.targets if (job.name, target.text) not in done)) for job in jobs)
    return [job.model_copy(update={"targets": targets}) for job, targets in left if targets]


def errors_for(jobs: Iterable[Job], message: str) -> list[Result]:
    return [Result.of(job, target, Verdict.ERROR, message) for job in jobs for target in job.targets]


class LockedBatch:
    """A batch row that this transaction has locked."""

    def __init__(self, session: Session, row: BatchRow) -> None:
        self._session, self._row = session, row
        self._jobs = [from_document(Job, line) for line in row.jobs.splitlines()]
        pairs = ((job.name, target.text) for job in self._jobs for target in job.targets)
        self._positions = {pair: position for position, pair in enumerate(pairs, start=row.first_position)}

    def open_jobs(self) -> list[Job]:
        """What earlier attempts have left to do."""
        query = select(ResultRow.position).where(
            ResultRow.run_id == self._row.run_id,
            ResultRow.position.between(self._row.first_position, max(self._positions.values())),
        )
        recorded = set(self._session.scalars(query))
        return jobs_without(self._jobs, {pair for pair, position in self._positions.items() if position in recorded})

    def record(self, results: Sequence[Result]) -> None:
        """Its last result ends the batch, and the last batch ends the run."""
        run = lock_run(self._session, self._row.run_id)
        add_results(self._session, run, [(self._positions[result.case, result.target], result) for result in results])
        if self.open_jobs():
            return
        self._row.state, self._row.lease_until = BatchState.DONE, None
        unfinished = select(BatchRow.id).where(BatchRow.run_id == run.id, BatchRow.state != BatchState.DONE)
        if self._session.scalar(unfinished.limit(1)) is None:
            end_run(self._session, run, RunState.FINISHED)
