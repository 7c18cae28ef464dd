"""Having a worker look into an uploaded model. The server never opens one."""

import hashlib
from datetime import timedelta
from functools import partial

from sqlalchemy import or_
from sqlalchemy.orm import Session

from opverify.pipeline.errors import InvalidInput
from opverify.pipeline.inspection import Inspected
from opverify.pipeline.plan import located
from opverify.pipeline.spec.cases import ModelCase
from opverify.pipeline.spec.jobs import Job, runs_user_code
from opverify.pipeline.store.columns import LARGEST_ID
from opverify.pipeline.store.database import Store, database_time
from opverify.pipeline.store.documents import from_document, to_document
from opverify.pipeline.store.tables import ErrandRow
from opverify.pipeline.store.uploads import locate_upload
from opverify.workers.batches import new_batch
from opverify.workers.errands import Errand, add_errand, described, latest_errand
from opverify.workers.routing import Need, Priority, Step

_FAILURE_STANDS = timedelta(minutes=1)  # so that a page which asks until it has an answer gets to see it


class ModelInspection(Inspected, Errand):
    pass


def ask_for_inspection(store: Store, case: ModelCase, asked_by: str) -> ModelInspection:
    """The same question gets the same inspection, for as long as that is kept."""
    if runs_user_code(case):
        raise InvalidInput("A lab loads no library of custom ops. Use `opverify inspect` on your own machine.")
    case = located(case, partial(locate_upload, store))
    question = hashlib.sha256(to_document(case).encode()).hexdigest()
    with store.reading() as session:
        stands = or_(ErrandRow.failure.is_(None), ErrandRow.finished_at > database_time(session) - _FAILURE_STANDS)
        if row := latest_errand(session, (ErrandRow.question == question) & stands):
            return _inspection(session, row)
    job = Job(name=case.model.name, case_id=question, case=case, targets=(), seed=0, trusted=False)
    batch = new_batch(Need(step=Step.INSPECT, targets=()), Priority.AWAITED, [job], {})
    with store.writing() as session:
        return _inspection(session, add_errand(session, batch, asked_by, question=question))


def find_inspection(store: Store, number: int) -> ModelInspection | None:
    with store.reading() as session:
        row = session.get(ErrandRow, number) if 0 < number <= LARGEST_ID else None
        return _inspection(session, row) if row and row.question else None


def _inspection(session: Session, row: ErrandRow) -> ModelInspection:
    answer = from_document(Inspected, row.answer or "{}")
    return ModelInspection(**dict(described(session, row)), **dict(answer))
