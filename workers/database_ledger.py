"""The ledger for a worker that reaches the database and the artifacts itself."""

from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from opverify.pipeline.spec.results import Result
from opverify.pipeline.store.database import Store, database_time
from opverify.pipeline.store.tables import BatchRow, BatchState, RunRow, RunState
from opverify.workers.batches import LockedBatch
from opverify.workers.ledger import Lease


class DatabaseLedger:
    def __init__(self, store: Store, lease_seconds: float) -> None:
        self._store, self._lease_seconds = store, lease_seconds

    def claim(self, worker: str, batch_id: int | None) -> Lease | None:
        waiting = select(BatchRow).where(BatchRow.state == BatchState.QUEUED).order_by(BatchRow.id).limit(1)
        if batch_id is not None:
            waiting = waiting.where(BatchRow.id == batch_id)
        with self._store.writing() as session:
            # A named batch is waited for: the coordinator may hold its row to note that the message was sent.
            batch = session.scalar(waiting.with_for_update(skip_locked=batch_id is None))
            if batch is None:
                return None
            batch.state, batch.worker, batch.attempt = BatchState.LEASED, worker, batch.attempt + 1
            self._renew(session, batch)
            started = update(RunRow).where(RunRow.id == batch.run_id, RunRow.state == RunState.QUEUED)
            session.execute(started.values(state=RunState.RUNNING))
            jobs = tuple(LockedBatch(session, batch).open_jobs())
            return Lease(batch.id, batch.attempt, batch.run_id, self._lease_seconds, jobs)

    def heartbeat(self, lease: Lease) -> bool:
        return self.report(lease, ())

    def report(self, lease: Lease, results: Sequence[Result]) -> bool:
        with self._store.writing() as session:
            if (batch := _held(session, lease)) is None:
                return False
            self._renew(session, batch)
            if results:
                LockedBatch(session, batch).record(results)
            return True

    def release(self, lease: Lease) -> None:
        with self._store.writing() as session:
            if batch := _held(session, lease):
                batch.state, batch.lease_until, batch.sent_at = BatchState.QUEUED, None, None

    def fetch(self, digest: str, destination: Path) -> None:
        self._store.artifacts.copy_to(digest, destination)

    def _renew(self, session: Session, batch: BatchRow) -> None:
        batch.lease_until = database_time(session) + timedelta(seconds=self._lease_seconds)


def _held(session: Session, lease: Lease) -> BatchRow | None:
    """The batch, locked, if this attempt still has it."""
    mine = (BatchRow.id == lease.batch_id, BatchRow.attempt == lease.attempt, BatchRow.state == BatchState.LEASED)
    return session.scalar(select(BatchRow).where(*mine).with_for_update())
