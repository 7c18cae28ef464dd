"""The ledger itself. A worker with the database's password calls it directly, and any other through the server."""

import json
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import IO

from sqlalchemy import ColumnElement, bindparam, delete, select, update
from sqlalchemy.orm import Session, undefer

from opverify.pipeline.core.documents import to_document
from opverify.pipeline.diagnose.progress import Step as Progress
from opverify.pipeline.spec.results import Result
from opverify.pipeline.store.artifacts import MissingFile
from opverify.pipeline.store.database import Store, database_time, insert_new
from opverify.pipeline.store.run_files import add_run_files, run_has_file
from opverify.pipeline.store.tables import BatchRow, BatchState, RunRow, RunState, WorkerRow
from opverify.workers.protocol.ledger import Lease, Orders, SliceState, Ticket
from opverify.workers.protocol.routing import Priority, Profile, Step, read_need
from opverify.workers.queue.batch_rows import all_jobs, new_batch, open_jobs, requeue
from opverify.workers.queue.batches import uploads_of
from opverify.workers.queue.locked_batch import finding_of
from opverify.workers.queue.locked_errand import LockedErrand, lock_batch, run_served_by, subject_of
from opverify.workers.queue.outlook import Outlook
from opverify.workers.queue.roster import members, ready_ones

_HEARD_FROM = update(WorkerRow).where(WorkerRow.id == bindparam("worker"))


class DatabaseLedger:
    def __init__(self, store: Store, lease_seconds: float) -> None:
        self._store, self._lease_seconds = store, lease_seconds
        self._outlook: Outlook | None = None

    def check_in(self, worker: Profile, sickness: str | None) -> Orders:
        with self._store.writing() as session:
            if not (outlook := self._outlook) or not outlook.can_be_shared:
                outlook = self._outlook = Outlook.read(session)
            news = {"sickness": sickness, "seen_at": (now := outlook.now), "alive_until": self._lease_end(now)}
            if not session.connection().execute(_HEARD_FROM, {"worker": worker.id, **news}).rowcount:
                row = {"id": worker.id, "name": worker.name, "profile": to_document(worker), "joined_at": now, **news}
                session.execute(insert_new(session, WorkerRow).values(row))
                outlook = replace(outlook, workers=outlook.workers + 1)
        return Orders(
            queues=tuple({need.queue for need in outlook.needs if need.is_met_by(worker)}),
            drained=worker.name in outlook.drained,
            lease_seconds=self._lease_seconds,
            workers=outlook.workers,
        )

    def check_out(self, worker_id: str) -> None:
        with self._store.writing() as session:
            session.execute(delete(WorkerRow).filter_by(id=worker_id))

    def claim(self, worker_id: str, batch_id: int | None) -> Lease | None:
        with self._store.writing() as session:
            worker = next(iter(ready_ones(members(session, WorkerRow.id == worker_id))), None)
            batch = _most_urgent(session, worker) if batch_id is None else _named(session, worker, batch_id)
            if not worker or not batch:
                return None
            batch.state, batch.attempt = BatchState.LEASED, batch.attempt + 1
            batch.worker_id, batch.worker = worker.id, worker.name
            batch.lease_until = self._lease_end(database_time(session))
            batch.problem = batch.unserved_since = batch.progress = None
            need, run_id = read_need(batch.need), run_served_by(session, batch)
            finding = finding_of(session, batch)
            if batch.errand_id and need.step is Step.DIAGNOSE:
                finding = subject_of(session, batch.errand_id)
            started = update(RunRow).where(RunRow.id == batch.run_id, RunRow.state == RunState.QUEUED)
            session.execute(started.values(state=RunState.RUNNING))
        return Lease(
            ticket=Ticket(batch.id, batch.attempt),
            run_id=run_id,
            unit=worker.name if worker.is_device else None,
            seconds=self._lease_seconds,
            need=need,
            jobs=tuple(all_jobs(batch) if need.step is Step.INSPECT else open_jobs(batch)),
            parcel=batch.parcel,
            finding=finding,
        )

    def report(self, ticket: Ticket, results: Sequence[Result], progress: Progress | None = None) -> bool:
        with self._store.writing() as session:
            if not results:
                until, told = self._lease_end(database_time(session)), progress and json.dumps(vars(progress))
                renew = update(BatchRow).where(*_held(ticket)).values(lease_until=until, progress=told)
                return bool(session.connection().execute(renew).rowcount)
            if (batch := lock_batch(session, ticket.batch_id, *_held(ticket))) is None:
                return False
            batch.row.lease_until = self._lease_end(database_time(session))
            batch.record(results)
            return True

    def release(self, ticket: Ticket) -> None:
        with self._store.writing() as session:
            if batch := session.scalar(select(BatchRow).where(*_held(ticket)).with_for_update()):
                requeue(batch)

    def forward(self, ticket: Ticket, parcel: str) -> None:
        with self._store.writing() as session:
            if (batch := lock_batch(session, ticket.batch_id, *_held(ticket))) is None:
                return
            if batch.need.step is Step.SLICE:
                batch.row.answer = parcel
                batch.close()
            elif isinstance(batch, LockedErrand):
                batch.answer(self._store.artifacts.path_of(parcel).read_text())
            else:
                batch.forward(parcel)

    def slice(self, ticket: Ticket, parcel: str) -> SliceState:
        with self._store.writing() as session:
            if (parent := lock_batch(session, ticket.batch_id, *_held(ticket))) is None:
                return SliceState(is_over=True)
            if asked := session.scalar(select(BatchRow).filter_by(parent_id=ticket.batch_id, parcel=parcel)):
                if asked.problem:  # no device is left, so the diagnosis waits in the queue rather than in a slot
                    asked.state = BatchState.DONE
                    requeue(parent.row)
                return SliceState(is_over=asked.state is BatchState.DONE, answer=asked.answer)
            asked = new_batch(parent.need.then(Step.SLICE), Priority.AWAITED, (), {})
            asked.parent_id, asked.parcel = ticket.batch_id, parcel
            parent.add_sibling(asked)
            return SliceState(is_over=False)

    def fetch(self, ticket: Ticket, digest: str, destination: Path) -> None:
        self.check_access(ticket, digest)
        self._store.artifacts.copy_to(digest, destination)

    def check_access(self, ticket: Ticket, digest: str) -> None:
        """A worker reads only the files of a run that it is working on, or of the model that it inspects."""
        if (run_id := self._run_of(ticket)) is None:
            with self._store.reading() as session:
                if digest not in uploads_of(all_jobs(session.get_one(BatchRow, ticket.batch_id))):
                    raise MissingFile(f"The file {digest[:12]} does not belong to batch {ticket.batch_id}.")
        elif not run_has_file(self._store, run_id, digest):
            raise MissingFile(f"The file {digest[:12]} does not belong to run {run_id}.")

    def deposit(self, ticket: Ticket, file: Path, keep: bool = False) -> str:
        with file.open("rb") as source:
            return self.deposit_stream(ticket, source, keep)

    def deposit_stream(self, ticket: Ticket, source: IO[bytes], keep: bool, digest: str | None = None) -> str:
        run_id = self._run_of(ticket)
        artifact = self._store.artifacts.put(source, digest)
        if run_id is not None:  # an inspection's answer is read at once, and then nothing names its file
            with self._store.writing() as session:
                add_run_files(session, run_id, [artifact.digest], keep=keep)
        return artifact.digest

    def _run_of(self, ticket: Ticket) -> int | None:
        with self._store.reading() as session:
            if (batch := session.scalar(select(BatchRow).where(*_held(ticket)))) is None:
                raise MissingFile(f"Batch {ticket.batch_id} is no longer this worker's, and nor are its files.")
            return run_served_by(session, batch)

    def _lease_end(self, now: datetime) -> datetime:
        return now + timedelta(seconds=self._lease_seconds)


def _held(ticket: Ticket) -> tuple[ColumnElement[bool], ...]:
    return BatchRow.id == ticket.batch_id, BatchRow.attempt == ticket.attempt, BatchRow.state == BatchState.LEASED


_WAITING = (
    select(BatchRow)
    .where(BatchRow.state == BatchState.QUEUED)
    .options(undefer(BatchRow.jobs), undefer(BatchRow.places))
)


def _named(session: Session, worker: Profile | None, batch_id: int) -> BatchRow | None:
    # The row is waited for: the coordinator may hold it to note something of it.
    batch = session.scalar(_WAITING.where(BatchRow.id == batch_id).with_for_update())
    if batch and not (worker and read_need(batch.need).is_met_by(worker)):
        batch.sent_at = None  # its message is used up
        return None
    return batch


def _most_urgent(session: Session, worker: Profile | None) -> BatchRow | None:
    needs = session.scalars(select(BatchRow.need).where(BatchRow.state == BatchState.QUEUED).distinct()).all()
    met = [need for need in needs if worker and read_need(need).is_met_by(worker)]
    query = _WAITING.where(BatchRow.need.in_(met), BatchRow.problem.is_(None))
    return session.scalar(query.order_by(BatchRow.priority, BatchRow.id).limit(1).with_for_update(skip_locked=True))
