"""Seeing to it that every batch is run, whatever happens to workers and messages."""

import logging
import time
from collections.abc import Sequence
from datetime import timedelta
from typing import TYPE_CHECKING

from sqlalchemy import ColumnElement, func, select, update

from opverify.pipeline.core.errors import Unavailable
from opverify.pipeline.spec.verdicts import Verdict
from opverify.pipeline.store.database import Store, database_time
from opverify.pipeline.store.tables import BatchRow, BatchState
from opverify.workers.protocol.routing import Need, Profile, Step, read_need
from opverify.workers.queue.batch_rows import read_held, requeue
from opverify.workers.queue.locked_batch import LockedBatch
from opverify.workers.queue.locked_errand import lock_batch
from opverify.workers.queue.roster import Member, members, ready_ones, why_unmet

if TYPE_CHECKING:
    from opverify.workers.protocol.broker import Broker

log = logging.getLogger(__name__)

MOST_LOSSES = 4
_SENT_AT_ONCE = 200
_IN_FLIGHT = timedelta(seconds=10)  # how long a message that has left the queue may take to become a claim
_HELD_WAIT = timedelta(minutes=2)  # findings do not wait long for a device that has gone
_QUEUED = BatchRow.state == BatchState.QUEUED


class Coordinator:
    """All that matters is in the database, so it may be killed at any time, and several may run.

    While the server or the database was away no worker could be heard, so for `grace_seconds` none counts as lost.
    """

    def __init__(self, store: Store, broker: "Broker | None", wait_seconds: float, grace_seconds: float = 0) -> None:
        self._store, self._broker = store, broker
        self._wait, self._grace_seconds = timedelta(seconds=wait_seconds), grace_seconds
        self._listening_since: float | None = None

    def step(self) -> bool:
        """True when there may be more to do at once."""
        listening_since, self._listening_since = self._listening_since or time.monotonic(), None
        is_settled = time.monotonic() - listening_since >= self._grace_seconds
        if is_settled:
            self._take_back_leases()
        served = self._review_needs()
        if is_settled:
            self._expire()
        self._listening_since = listening_since  # not reached if the database has failed
        if self._broker is None:
            return False
        self._notice_lost_messages(self._broker)
        return self._send_waiting(self._broker, served)

    def _take_back_leases(self) -> None:
        with self._store.reading() as session:
            lapsed = (BatchRow.state == BatchState.LEASED, BatchRow.lease_until < database_time(session))
        for batch_id in self._ids(*lapsed):
            with self._store.writing() as session:
                if (batch := lock_batch(session, batch_id, *lapsed)) is None:
                    continue
                row = batch.row
                log.warning("Worker %s stopped answering.", row.worker, extra={"run": row.run_id, "batch": row.id})
                requeue(row)
                row.losses += 1
                if row.losses >= MOST_LOSSES:
                    batch.give_up(
                        Verdict.ERROR,
                        f"Given up after {row.losses} workers in a row died or stopped answering on this case's "
                        f"batch; see the log of the last, {row.worker}.",
                    )

    def _review_needs(self) -> set[str]:
        """Those of the waiting batches' needs that somebody meets."""
        with self._store.reading() as session:
            waiting = session.execute(select(BatchRow.need, BatchRow.problem).where(_QUEUED).distinct()).all()
            workers = members(session) if waiting else []
        ready, served = ready_ones(workers), set()
        for text, noted in waiting:
            need = read_need(text)
            if steps := _other_way(need, workers):
                self._split_up(need, steps)
                continue
            if not (unmet := need.unmet_part(ready)):
                served.add(text)
            if (problem := why_unmet(unmet, workers) if unmet else None) != noted:
                self._note(need, problem)
        return served

    def _split_up(self, need: Need, steps: dict[str, Step]) -> None:
        for batch_id in self._ids(_QUEUED, BatchRow.need == need.text):
            with self._store.writing() as session:
                if batch := LockedBatch.lock(session, batch_id, _QUEUED, BatchRow.need == need.text):
                    batch.split_up(steps)

    def _note(self, need: Need, problem: str | None) -> None:
        if problem:
            log.warning("Work is waiting. %s", problem)
        with self._store.reading() as session:
            since = func.coalesce(BatchRow.unserved_since, database_time(session)) if problem else None
        self._change_waiting(BatchRow.need == need.text, problem=problem, unserved_since=since)

    def _expire(self) -> None:
        with self._store.reading() as session:
            now = database_time(session)
        for wait, only in ((self._wait, _QUEUED), (_HELD_WAIT, BatchRow.held.is_not(None))):
            for batch_id in self._ids(*(overdue := (_QUEUED, only, BatchRow.unserved_since < now - wait))):
                with self._store.writing() as session:
                    batch = lock_batch(session, batch_id, *overdue)
                    if batch and (wait is self._wait or len(read_held(batch.row)) == batch.row.remaining):
                        waited = f"{wait.total_seconds():g} s" + " (OPVERIFY_WAIT_SECONDS)" * (wait is self._wait)
                        batch.give_up(Verdict.SKIPPED, f"Nobody took it in {waited}. {batch.row.problem}")

    def _notice_lost_messages(self, broker: "Broker") -> None:
        if broker.was_emptied():
            self._change_waiting(BatchRow.sent_at.is_not(None), sent_at=None)
            broker.mark()
            return
        with self._store.reading() as session:
            overdue = BatchRow.sent_at < database_time(session) - _IN_FLIGHT
            queues = session.execute(select(BatchRow.need, BatchRow.priority).where(_QUEUED, overdue).distinct()).all()
        for need, priority in queues:
            # Only to an empty queue: sending by age alone would flood one that is merely long.
            if not broker.has_messages(read_need(need).queue, priority):
                self._change_waiting(overdue & (BatchRow.need == need) & (BatchRow.priority == priority), sent_at=None)

    def _send_waiting(self, broker: "Broker", served: set[str]) -> bool:
        """They count as sent beforehand, so that no other coordinator sends them too."""
        if not served:
            return False
        unsent = select(BatchRow.id, BatchRow.need, BatchRow.priority).where(
            _QUEUED, BatchRow.sent_at.is_(None), BatchRow.need.in_(served)
        )
        unsent = unsent.order_by(BatchRow.priority, BatchRow.id).limit(_SENT_AT_ONCE).with_for_update(skip_locked=True)
        with self._store.writing() as session:
            if batches := session.execute(unsent).all():
                chosen = update(BatchRow).where(BatchRow.id.in_([each.id for each in batches]))
                session.connection().execute(chosen.values(sent_at=database_time(session)))
        for place, (batch_id, need, priority) in enumerate(batches):
            try:
                broker.send(batch_id, read_need(need).queue, priority)
            except Unavailable:
                self._change_waiting(BatchRow.id.in_([each.id for each in batches[place:]]), sent_at=None)
                raise
        return len(batches) == _SENT_AT_ONCE

    def _ids(self, *conditions: ColumnElement[bool]) -> Sequence[int]:
        with self._store.reading() as session:
            return session.scalars(select(BatchRow.id).where(*conditions).order_by(BatchRow.id)).all()

    def _change_waiting(self, condition: ColumnElement[bool], **values: object) -> None:
        chosen = select(BatchRow.id).where(_QUEUED, condition).order_by(BatchRow.id).with_for_update()
        with self._store.writing() as session:
            session.connection().execute(update(BatchRow).where(BatchRow.id.in_(chosen)).values(values))


def _other_way(need: Need, workers: Sequence[Member]) -> dict[str, Step] | None:
    """For a batch that no CPU worker should do whole: how each of its targets begins, if that gets any further."""
    if need.step is not Step.VERIFY:
        return None
    ready, known = ready_ones(workers), [member.profile for member in workers]
    alone = [Need(step=Step.VERIFY, targets=(target,), format=need.format) for target in need.targets]
    ways = [each.then(Step.CONVERT) if _belongs_on_a_device(each, ready, known) else each for each in alone]
    if ways == alone and (not need.unmet_part(ready) or all(way.unmet_part(ready) for way in ways)):
        return None
    return {way.targets[0]: way.step for way in ways}


def _belongs_on_a_device(need: Need, ready: Sequence[Profile], known: Sequence[Profile]) -> bool:
    """Even one that is out of service, so that the run says what it is waiting for."""
    is_served = any(need.is_met_by(worker.without_spares()) for worker in ready)
    if is_served or not any(map(need.then(Step.CONVERT).is_met_by, ready)):
        return False
    return any(worker.is_device and need.then(Step.EXECUTE).is_met_by(worker) for worker in known)
