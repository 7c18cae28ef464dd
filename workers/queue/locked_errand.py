"""What may happen to a batch of an errand, inside the transaction that has locked it."""

from collections.abc import Sequence
from typing import Self

from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session

from opverify.pipeline.core.documents import from_document
from opverify.pipeline.spec.results import Result
from opverify.pipeline.spec.verdicts import Verdict
from opverify.pipeline.store.database import database_time
from opverify.pipeline.store.tables import BatchRow, BatchState, ErrandRow, ResultRow
from opverify.workers.protocol.ledger import InspectionAnswer
from opverify.workers.protocol.routing import Need, Step, read_need
from opverify.workers.queue.gains import add_gains, to_work_on
from opverify.workers.queue.locked_batch import LockedBatch


class LockedErrand:
    def __init__(self, session: Session, errand: ErrandRow, row: BatchRow) -> None:
        self._session, self._errand, self.row = session, errand, row

    @classmethod
    def lock(cls, session: Session, batch_id: int, *conditions: ColumnElement[bool]) -> Self | None:
        """The errand is locked first, so that a diagnosis and its slice never wait for each other."""
        chosen = (BatchRow.id == batch_id, *conditions)
        if (errand_id := session.scalar(select(BatchRow.errand_id).where(*chosen))) is None:
            return None
        errand = session.get_one(ErrandRow, errand_id, with_for_update={"key_share": True})
        query = select(BatchRow).where(*chosen).with_for_update().execution_options(populate_existing=True)
        return cls(session, errand, row) if (row := session.scalar(query)) else None

    @property
    def need(self) -> Need:
        return read_need(self.row.need)

    def record(self, results: Sequence[Result]) -> None:
        if self.need.step is not Step.DIAGNOSE or not (before := subject_of(self._session, self._errand.id)):
            return
        after, row = results[0], self._session.get_one(ResultRow, self._errand.result_id)
        has_gained = after.fix_search or (after.diagnosis, after.layers) != (before.diagnosis, before.layers)
        if has_gained:
            add_gains(self._session, row.run_id, row.position, after)
        if not (after.fix_search if self._errand.seeks_fix else has_gained):
            news = (note for note in after.notes if note not in before.notes)
            self._errand.failure = " ".join(news) or "It found nothing new."
        self.close()

    def answer(self, document: str) -> None:
        self._errand.answer, self._errand.failure = document, from_document(InspectionAnswer, document).failure
        self.close()

    def give_up(self, _: Verdict, message: str) -> None:
        if self.row.parent_id is None:  # a slice's diagnosis hears that it got no answer
            self._errand.failure = message
        self.close()

    def add_sibling(self, batch: BatchRow) -> None:
        batch.errand_id = self._errand.id
        self._session.add(batch)

    def close(self) -> None:
        slices = select(BatchRow).where(BatchRow.parent_id == self.row.id).order_by(BatchRow.id).with_for_update()
        for batch in (self.row, *self._session.scalars(slices)):
            batch.state, batch.lease_until = BatchState.DONE, None
        if self.row.parent_id is None:
            self._errand.finished_at = database_time(self._session)


def lock_batch(session: Session, batch_id: int, *conditions: ColumnElement[bool]) -> LockedBatch | LockedErrand | None:
    return LockedBatch.lock(session, batch_id, *conditions) or LockedErrand.lock(session, batch_id, *conditions)


def subject_of(session: Session, errand_id: int) -> Result | None:
    """The result that the errand is to diagnose."""
    place = select(ResultRow.run_id, ResultRow.position).join(ErrandRow).where(ErrandRow.id == errand_id)
    row = session.execute(place).one_or_none()
    return to_work_on(session, *row) if row else None


def run_served_by(session: Session, batch: BatchRow) -> int | None:
    """The run whose files the batch reads and adds to. An inspection has none."""
    of_result = select(ResultRow.run_id).join(ErrandRow).where(ErrandRow.id == batch.errand_id)
    return batch.run_id or session.scalar(of_result)
