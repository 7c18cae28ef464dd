"""Ending the runs that a command could not end itself."""

from sqlalchemy import ColumnElement, exists, select

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.history.conclusion import conclude
from opverify.pipeline.history.review import review_run
from opverify.pipeline.store.database import Store
from opverify.pipeline.store.history_tables import ReviewRow
from opverify.pipeline.store.runs import existing_run, finish_run
from opverify.pipeline.store.tables import RunRow, RunState


def close_killed_runs(store: Store) -> None:
    """Those whose command is known to be gone. Of another host's, nothing is known."""
    for name in store.presence.departed():
        _close(store, (RunRow.process == name) | (RunRow.process.is_not(None) & (RunRow.state == RunState.CANCELLED)))


def close_run(store: Store, run_id: int) -> None:
    """On someone's word that its command is gone."""
    with store.reading() as session:
        run = existing_run(session, run_id)
    if run.process is None:
        raise InvalidInput(f"Run {run_id} is the lab's. End it with: opverify cancel {run_id}")
    if run.state.is_over:
        raise InvalidInput(f"Run {run_id} is {run.state} already.")
    if run.process in store.presence.here():
        raise InvalidInput(f"The command of run {run_id} is still there ({run.process}). Let it finish, or end it.")
    _close(store, RunRow.process == run.process)


def _close(store: Store, which: ColumnElement[bool]) -> None:
    """A run that had finished stays so, and only lacks its last steps. Its re-run must be over before those."""
    is_settled = exists().where(ReviewRow.run_id == RunRow.id, ReviewRow.settled)
    with store.reading() as session:
        left = select(RunRow.id).where(which, RunRow.finished_at.is_(None) | ~is_settled)
        run_ids = session.scalars(left.order_by(RunRow.id)).all()
    for run_id in run_ids:
        finish_run(store, run_id, cancelled=True)
    for run_id in run_ids:
        review_run(store, run_id)
        conclude(store, run_id)
