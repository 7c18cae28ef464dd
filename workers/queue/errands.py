"""Errands: work for one worker that is no part of a run, such as a look into a model. They travel as batches do."""

from datetime import datetime
from enum import StrEnum

from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session

from opverify.pipeline.spec.results import Record
from opverify.pipeline.store.database import database_time
from opverify.pipeline.store.tables import BatchRow, BatchState, ErrandRow
from opverify.workers.protocol.routing import read_need
from opverify.workers.queue.roster import members, ready_ones, why_unmet


class ErrandState(StrEnum):
    QUEUED = "queued"
    WAITING = "waiting"
    RUNNING = "running"
    FINISHED = "finished"
    FAILED = "failed"

    @property
    def is_over(self) -> bool:
        return self in (ErrandState.FINISHED, ErrandState.FAILED)


class Errand(Record):
    id: int
    state: ErrandState
    """It is `queued` while the workers are busy, and `waiting` while there is none that could take it."""
    reason: str | None = None
    """Why it is waiting, or has failed."""
    worker: str | None = None
    asked_by: str
    asked_at: datetime


def add_errand(session: Session, batch: BatchRow, asked_by: str, **about: object) -> ErrandRow:
    row = ErrandRow(asked_by=asked_by, asked_at=database_time(session), **about)
    session.add(row)
    session.flush()
    batch.errand_id = row.id
    session.add(batch)
    return row


def latest_errand(session: Session, which: ColumnElement[bool]) -> ErrandRow | None:
    return session.scalar(select(ErrandRow).where(which).order_by(ErrandRow.id.desc()).limit(1))


def described(session: Session, row: ErrandRow) -> Errand:
    batch = session.scalars(select(BatchRow).filter_by(errand_id=row.id, parent_id=None)).one()
    state, reason = ErrandState.RUNNING, row.failure
    if row.finished_at:
        state = ErrandState.FAILED if row.failure else ErrandState.FINISHED
    elif batch.state is BatchState.QUEUED:  # as it is now: the coordinator's note may be a step behind
        workers = members(session)
        unmet = read_need(batch.need).unmet_part(ready_ones(workers))
        state, reason = (ErrandState.WAITING, why_unmet(unmet, workers)) if unmet else (ErrandState.QUEUED, None)
    return Errand(
        id=row.id, state=state, reason=reason, worker=batch.worker, asked_by=row.asked_by, asked_at=row.asked_at
    )
