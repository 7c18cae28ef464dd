"""Everything that may happen to a batch, inside the transaction that has locked it."""

from collections.abc import Sequence
from typing import Self

from sqlalchemy import ColumnElement, select, update
from sqlalchemy.orm import Session, undefer

from opverify.pipeline.core.documents import from_document, to_document
from opverify.pipeline.diagnose.selection import assigned, needs_diagnosis
from opverify.pipeline.history.known import without_outgrown_issues
from opverify.pipeline.spec.jobs import Job
from opverify.pipeline.spec.pairs import Pair, jobs_for, results_for
from opverify.pipeline.spec.results import Result
from opverify.pipeline.spec.verdicts import Verdict
from opverify.pipeline.store.results import add_results
from opverify.pipeline.store.runs import end_run, lock_run
from opverify.pipeline.store.tables import BatchRow, BatchState, ResultRow, RunRow, RunState, WorkerRow
from opverify.workers.protocol.routing import ANY_DEVICE, ANYWHERE, Need, Placement, Profile, Step, read_need
from opverify.workers.queue.batch_rows import (
    UNFINISHED,
    all_jobs,
    new_batch,
    open_jobs,
    read_held,
    read_places,
    requeue,
    write_held,
    write_places,
)
from opverify.workers.queue.batches import by_target
from opverify.workers.queue.gains import add_gains, to_work_on
from opverify.workers.queue.roster import members


class LockedBatch:
    """Its run is locked only at the end, so that the batches of one run are recorded side by side."""

    def __init__(self, session: Session, run_id: int, row: BatchRow) -> None:
        self._session, self._run_id, self.row = session, run_id, row

    @classmethod
    def lock(cls, session: Session, batch_id: int, *conditions: ColumnElement[bool]) -> Self | None:
        """If it is of a run and still meets the conditions."""
        query = select(BatchRow).where(BatchRow.id == batch_id, BatchRow.run_id.is_not(None), *conditions)
        row = session.scalar(query.options(undefer(BatchRow.places)).with_for_update())
        return cls(session, row.run_id, row) if row and row.run_id else None

    @property
    def need(self) -> Need:
        return read_need(self.row.need)

    def record(self, results: Sequence[Result]) -> None:
        """Its last result ends the batch, and the last batch ends the run."""
        places = read_places(self.row)
        results = without_outgrown_issues(self._session, results)
        if not (results := [result for result in results if (result.case, result.target) in places]):
            return
        final = results if self.need.step is Step.DIAGNOSE else self._not_held_back(results)
        fresh = [(places.pop(pair), result) for result in final if (pair := (result.case, result.target)) in places]
        added = 0
        if self.need.step is Step.DIAGNOSE:
            add_gains(self._session, self._run_id, *fresh[0])
        else:
            added = add_results(self._session, self._run_id, fresh)
            if self.row.diagnose_at and self.row.state is BatchState.LEASED:
                self.row.diagnose_at = to_document(where_it_ran(self._session, self.row))
        write_places(self.row, places)
        if fresh:
            self.row.losses = 0  # whatever killed earlier workers, it was not in the way
        if added:
            self._session.execute(update(RunRow).filter_by(id=self._run_id).values(done=RunRow.done + added))
        if not places:
            self.close()

    def forward(self, parcel: str) -> None:
        """What is converted goes to a device. What a device finds comes back, and then returns to that device."""
        need = self.need.then(Step.EXECUTE if self.need.step is Step.CONVERT else Step.CONVERT)
        if need.step is Step.CONVERT:
            ran = where_it_ran(self._session, self.row)
            there = {"device": ran.device and self.row.worker, "device_class": ran.device_class}
            need = need.model_copy(update={"placement": need.placement.model_copy(update=there)})
        self.row.parcel, self.row.need, self.row.losses = parcel, need.text, 0
        requeue(self.row)

    def give_up(self, verdict: Verdict, message: str) -> None:
        """End the batch with that verdict for all that is left. A finding stays one, though nobody diagnoses it."""
        if finding := finding_of(self._session, self.row):
            self.record([finding.excused(f"It was not diagnosed. {message}")])
        elif self.row.remaining:
            self.record(results_for(open_jobs(self.row), verdict, message))
        else:
            self.close()

    def split_up(self, steps: dict[str, Step]) -> None:
        """Replace the batch by one for each target, which begins with the step given for it."""
        places = read_places(self.row)
        for jobs in by_target(open_jobs(self.row)):
            need = Need.of(Step.VERIFY, jobs)
            self.add_sibling(new_batch(need.then(steps[need.targets[0]]), self.row.priority, jobs, places))
        write_places(self.row, {})
        self.close()

    def add_sibling(self, batch: BatchRow) -> None:
        batch.run_id = self._run_id
        self._session.add(batch)

    def close(self) -> None:
        slices = select(BatchRow).where(BatchRow.parent_id == self.row.id).order_by(BatchRow.id).with_for_update()
        for batch in (self.row, *(self._session.scalars(slices) if self.need.step is Step.DIAGNOSE else ())):
            batch.state, batch.lease_until = BatchState.DONE, None
        run = lock_run(self._session, self._run_id)  # of two last batches, the later then sees that it is the last
        unfinished = select(BatchRow.id).where(BatchRow.run_id == run.id, UNFINISHED)
        if run.state.is_over or self._session.scalar(unfinished.limit(1)) is not None:
            return
        if run.cancelled_by:
            end_run(self._session, run, RunState.CANCELLED)
        elif not self._queue_diagnoses():
            end_run(self._session, run, RunState.FINISHED)

    def _not_held_back(self, results: Sequence[Result]) -> list[Result]:
        """A finding waits for its second conversion. If that comes to nothing, the finding stands as it was."""
        held, final = read_held(self.row), []
        for result in results:
            earlier = held.pop(pair := (result.case, result.target), None)
            if self.need.holds_back(result):
                held[pair] = result
            elif earlier and earlier.verdict.is_finding and not result.verdict.is_finding:
                final.append(earlier.noted(f"Its second try ended as {result.verdict}: {result.message}"))
            else:
                final.append(result)
        write_held(self.row, held)
        return final

    def _queue_diagnoses(self) -> bool:
        """When every result is in, as in a local run, so that one of many alike can stand in for the rest."""
        asking = select(BatchRow).where(BatchRow.run_id == self._run_id, BatchRow.diagnose_at.is_not(None))
        jobs: dict[Pair, tuple[Job, Placement]] = {}
        for batch in self._session.scalars(asking.order_by(BatchRow.id)).all():
            place, batch.diagnose_at = from_document(Placement, batch.diagnose_at or ""), None
            jobs |= {(job.name, target.text): (job, place) for job in all_jobs(batch) for target in job.targets}
        if not jobs:
            return False
        stored = select(ResultRow.position, ResultRow.document).where(ResultRow.run_id == self._run_id)
        if not any(job.diagnosis and job.diagnosis.layers for job, _ in jobs.values()):
            stored = stored.where(ResultRow.verdict != Verdict.PASS)
        rows = self._session.execute(stored.order_by(ResultRow.position))
        results = {position: from_document(Result, document) for position, document in rows}
        wanted = {at: each for at, each in results.items() if needs_diagnosis(jobs[each.case, each.target][0], each)}
        asked = [(jobs[each.case, each.target][0], each) for each in wanted.values()]
        for position, (job, result) in zip(wanted, assigned(asked), strict=True):
            place = jobs[pair := (result.case, result.target)][1]
            if result is not wanted[position]:
                add_gains(self._session, self._run_id, position, result)
            if job:
                (job,) = jobs_for([job], {pair})
                if place.device and place.device_class and result.environment.device:  # its batch may have moved on
                    place = place.model_copy(update={"device_class": result.environment.device})
                need = Need.of(Step.DIAGNOSE, [job], place)
                self.add_sibling(new_batch(need, self.row.priority, [job], {pair: position}))
        return bool(wanted)


def where_it_ran(session: Session, batch: BatchRow) -> Placement:
    need = read_need(batch.need)
    if need.step is Step.CONVERT:  # the converter failed, but slices that it takes go on to a device
        devices = [member.profile for member in members(session) if member.profile.is_device]
        any_device = ANY_DEVICE if any(map(need.then(Step.EXECUTE).is_met_by, devices)) else None
        return need.placement.model_copy(update={"device": need.placement.device or any_device})
    # It may have been started again since, under another id.
    namesakes = select(WorkerRow.profile).where(WorkerRow.name == batch.worker)
    likeliest = namesakes.order_by((WorkerRow.id == batch.worker_id).desc(), WorkerRow.seen_at.desc())
    if (profile := session.scalar(likeliest.limit(1))) is None:
        went_to_a_device = need.step is Step.EXECUTE and need.placement == ANYWHERE
        return Placement(device=batch.worker) if went_to_a_device else need.placement
    worker = from_document(Profile, profile)
    if not worker.is_device:
        return Placement(device_class=worker.device_class)
    # Only its operator can say that another device is of the same kind.
    return Placement(device=ANY_DEVICE if worker.device_class else worker.name, device_class=worker.device_class)


def finding_of(session: Session, batch: BatchRow) -> Result | None:
    """What the batch is to diagnose."""
    if read_need(batch.need).step is not Step.DIAGNOSE or batch.run_id is None:
        return None
    (position,) = read_places(batch).values()
    return to_work_on(session, batch.run_id, position)
