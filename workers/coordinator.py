"""Seeing to it that every batch is run, whatever happens to workers and messages."""

import logging
from datetime import timedelta
from typing import TYPE_CHECKING

from sqlalchemy import ColumnElement, select, update

from opverify.pipeline.store.database import Store, database_time
from opverify.pipeline.store.tables import BatchRow, BatchState
from opverify.workers.batches import LockedBatch, errors_for

if TYPE_CHECKING:
    from opverify.workers.broker import Broker

log = logging.getLogger(__name__)

MOST_LOSSES = 3
_SENT_AT_ONCE = 200
_IN_FLIGHT = timedelta(seconds=10)  # how long a message that has left the queue may take to become a claim


class Coordinator:
    """It keeps nothing in memory, so it may be killed at any time, and several may run."""

    def __init__(self, store: Store, broker: "Broker | None") -> None:
        self._store, self._broker = store, broker

    def step(self) -> bool:
        """True when there may be more to do at once."""
        while self._take_back_a_lease():
            pass
        if self._broker is None:
            return False
        if self._broker.was_emptied():
            self._forget_sending(BatchRow.sent_at.is_not(None))
            self._broker.mark()
        elif not self._broker.has_messages():
            # Only then: sending by age alone would flood a queue that no worker serves.
            with self._store.reading() as session:
                overdue = database_time(session) - _IN_FLIGHT
            self._forget_sending(BatchRow.sent_at < overdue)
        return self._send_waiting(self._broker)

    def _take_back_a_lease(self) -> bool:
        with self._store.writing() as session:
            expired = select(BatchRow).where(
                BatchRow.state == BatchState.LEASED, BatchRow.lease_until < database_time(session)
            )
            if (batch := session.scalar(expired.limit(1).with_for_update(skip_locked=True))) is None:
                return False
            log.warning("Run %d: worker %s stopped answering for batch %d.", batch.run_id, batch.worker, batch.id)
            batch.state, batch.lease_until, batch.sent_at = BatchState.QUEUED, None, None
            batch.losses += 1
            if batch.losses >= MOST_LOSSES:
                message = (
                    f"Given up after {batch.losses} workers died or stopped answering on this case's batch; "
                    f"see the log of the last, {batch.worker}."
                )
                locked = LockedBatch(session, batch)
                locked.record(errors_for(locked.open_jobs(), message))
            return True

    def _forget_sending(self, condition: ColumnElement[bool]) -> None:
        lost = select(BatchRow.id).where(BatchRow.state == BatchState.QUEUED, condition).order_by(BatchRow.id)
        with self._store.writing() as session:
            session.execute(update(BatchRow).where(BatchRow.id.in_(lost.with_for_update())).values(sent_at=None))

    def _send_waiting(self, broker: "Broker") -> bool:
        unsent = select(BatchRow.id, BatchRow.attempt).where(
            BatchRow.state == BatchState.QUEUED, BatchRow.sent_at.is_(None)
        )
        with self._store.reading() as session:
            batches = session.execute(unsent.order_by(BatchRow.id).limit(_SENT_AT_ONCE)).all()
        for batch_id, attempt in batches:
            broker.send(batch_id)
            with self._store.writing() as session:
                sent = update(BatchRow).where(BatchRow.id == batch_id, BatchRow.attempt == attempt)
                session.execute(sent.values(sent_at=database_time(session)))
        return len(batches) == _SENT_AT_ONCE
