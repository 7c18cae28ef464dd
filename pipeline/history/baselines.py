"""Pinned runs. Later runs of the same name are compared with them."""

from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from opverify.pipeline.core.errors import InvalidInput, NotFound
from opverify.pipeline.history.tracked import lock_history
from opverify.pipeline.spec.verdicts import FINDINGS, Verdict
from opverify.pipeline.store.database import Store, database_time
from opverify.pipeline.store.history_tables import BaselineRow, ReviewRow
from opverify.pipeline.store.runs import existing_run
from opverify.pipeline.store.tables import ResultRow, RunRow, RunState


@dataclass(frozen=True)
class Baseline:
    run_id: int
    name: str
    author: str
    created_at: datetime


def baseline_for(session: Session, run: RunRow) -> int | None:
    pinned = select(BaselineRow.run_id).join(RunRow).where(RunRow.name == run.name, RunRow.id < run.id)
    return session.scalar(pinned.order_by(BaselineRow.created_at.desc()).limit(1))


def is_in_history(session: Session, run_id: int) -> bool:
    """It has finished and been reviewed, and is no re-run."""
    return bool(session.scalar(select(ReviewRow.counts).filter_by(run_id=run_id)))


def pin_baseline(store: Store, run_id: int, author: str) -> Baseline:
    """It replaces the baseline that the run's name had."""
    with store.writing() as session:
        lock_history(session)  # or two who pin at once would each miss the other's row
        run = existing_run(session, run_id)
        if not is_in_history(session, run_id):
            what = "is no part of the history" if run.state is RunState.FINISHED else f"is {run.state}"
            raise InvalidInput(f"Run {run_id} {what}, so it cannot be a baseline. Pin a run that has finished.")
        compared = select(ResultRow.id).where(
            ResultRow.run_id == run_id, ResultRow.verdict.in_((Verdict.PASS, *FINDINGS))
        )
        if session.scalar(compared.limit(1)) is None:
            raise InvalidInput(f"Run {run_id} compared nothing, so no later run could be held against it. Pin another.")
        namesakes = select(RunRow.id).where(RunRow.name == run.name)
        session.execute(delete(BaselineRow).where(BaselineRow.run_id.in_(namesakes)))
        session.add(row := BaselineRow(run_id=run_id, author=author, created_at=database_time(session)))
        return Baseline(run_id, run.name, author, row.created_at)


def unpin_baseline(store: Store, run_id: int) -> None:
    with store.writing() as session:
        if (row := session.get(BaselineRow, existing_run(session, run_id).id)) is None:
            raise NotFound(f"Run {run_id} is not a baseline. See: opverify baseline list")
        session.delete(row)


def list_baselines(store: Store) -> list[Baseline]:
    query = select(RunRow.id, RunRow.name, BaselineRow.author, BaselineRow.created_at).join(BaselineRow)
    with store.reading() as session:
        return [Baseline(*row) for row in session.execute(query.order_by(RunRow.id))]
