"""Runs: starting one, recording its results, and listing them."""

import itertools
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from opverify.pipeline.core.errors import NotFound
from opverify.pipeline.spec.extent import Extent
from opverify.pipeline.spec.jobs import Plan
from opverify.pipeline.spec.results import Result
from opverify.pipeline.spec.verdicts import Verdict
from opverify.pipeline.store.columns import LARGEST_ID, contains
from opverify.pipeline.store.database import Store, database_time
from opverify.pipeline.store.results import add_results
from opverify.pipeline.store.tables import RunRow, RunState
from opverify.pipeline.store.tallies import verdicts_of


@dataclass(frozen=True)
class Run:
    id: int
    name: str
    state: RunState
    done: int
    total: int
    verdicts: dict[Verdict, int]  # in order of precedence
    submitted_by: str | None
    created_at: datetime
    finished_at: datetime | None
    pruned: int = 0  # results that retention has dropped


def start_run(store: Store, plan: Plan, *, needs_history: bool = False) -> int:
    """Begin a run that this process carries out itself."""
    with store.writing() as session:
        run = add_run(session, plan, RunState.RUNNING)
        run.process, run.needs_history = store.presence.enter(), needs_history
        return run.id


def record_results(
    store: Store, run_id: int, results: Iterable[Result], position_of: Callable[[Result], int] | None = None
) -> None:
    """One transaction for them all. A case and target that the run already has is left as it is."""
    arrived = list(results)  # before the transaction, since they may be slow to come
    with store.writing() as session:
        run = lock_run(session, run_id)
        positions = map(position_of, arrived) if position_of else itertools.count(run.done)
        run.done += add_results(session, run_id, list(zip(positions, arrived, strict=False)))


def finish_run(store: Store, run_id: int, cancelled: bool = False) -> None:
    with store.writing() as session:
        end_run(session, lock_run(session, run_id), RunState.CANCELLED if cancelled else RunState.FINISHED)


def add_run(session: Session, plan: Plan, state: RunState, submitted_by: str | None = None) -> RunRow:
    now = database_time(session)
    run = RunRow(name=plan.name, state=state, total=plan.total, done=0, submitted_by=submitted_by, created_at=now)
    session.add(run)
    session.flush()
    return run


def lock_run(session: Session, run_id: int) -> RunRow:
    """After any of its batches and as late as can be, since all its workers take turns here."""
    return session.get_one(RunRow, run_id, with_for_update={"key_share": True}, populate_existing=True)


def end_run(session: Session, run: RunRow, state: RunState) -> None:
    if not run.state.is_over:
        run.state, run.finished_at = state, database_time(session)


def existing_run(session: Session, run_id: int) -> RunRow:
    if 0 < run_id <= LARGEST_ID and (run := session.get(RunRow, run_id)):
        return run
    raise NotFound(f"There is no run {run_id}. See: opverify runs")


def find_run(store: Store, run_id: int) -> Run:
    with store.reading() as session:
        return _with_verdicts(session, [existing_run(session, run_id)])[0]


def extent_of(run: RunRow) -> Extent:
    return Extent(run.total, not run.state.is_over, run.state is RunState.CANCELLED, run.pruned or 0)


def read_extent(store: Store, run_id: int) -> Extent:
    """Read it before the results, or a run may end between the two and seem whole."""
    with store.reading() as session:
        return extent_of(existing_run(session, run_id))


def list_runs(store: Store, limit: int) -> list[Run]:
    """The newest first."""
    query = select(RunRow).order_by(RunRow.id.desc()).limit(limit)
    with store.reading() as session:
        return _with_verdicts(session, session.scalars(query).all())


def run_names(store: Store, limit: int) -> list[tuple[int, str, datetime]]:
    """The newest first, with their numbers and times. Nothing is counted."""
    with store.reading() as session:
        rows = session.execute(
            select(RunRow.id, RunRow.name, RunRow.created_at).order_by(RunRow.id.desc()).limit(limit)
        )
        return [(row.id, row.name, row.created_at) for row in rows]


def browse_runs(
    store: Store, states: Collection[RunState] = (), search: str | None = None, *, skip: int, limit: int
) -> tuple[list[Run], int]:
    """One page with the newest first, and how many there are. `search` is a part of the name or of the submitter."""
    which = [contains(search, RunRow.name, RunRow.submitted_by)] if search else []
    which += [RunRow.state.in_(states)] if states else []
    with store.reading() as session:
        rows = session.scalars(select(RunRow).where(*which).order_by(RunRow.id.desc()).offset(skip).limit(limit)).all()
        return _with_verdicts(session, rows), session.execute(select(func.count(RunRow.id)).where(*which)).scalar_one()


def _with_verdicts(session: Session, rows: Sequence[RunRow]) -> list[Run]:
    verdicts = verdicts_of(session, [row.id for row in rows])
    return [
        Run(
            id=row.id,
            name=row.name,
            state=row.state,
            done=row.done,
            total=row.total,
            verdicts=verdicts[row.id],
            submitted_by=row.submitted_by,
            created_at=row.created_at,
            finished_at=row.finished_at,
            pruned=row.pruned or 0,
        )
        for row in rows
    ]
