"""The runs that make up the history of a suite, which is known by its name."""

from datetime import datetime

from sqlalchemy import Select, func, select
from sqlalchemy.orm import Session

from opverify.pipeline.spec.op_cases import RANDOM_GRAPH
from opverify.pipeline.store.history_tables import ReviewRow, ScheduledRunRow
from opverify.pipeline.store.tables import ResultRow, RunRow

COMES_AGAIN = ResultRow.op.is_distinct_from(RANDOM_GRAPH)  # a random graph is run once, so it has no series
_LATEST_RUNS = 2000


def suite_names(session: Session) -> list[str]:
    """Of the latest runs. Those that a schedule starts come first, and then the most recent."""
    scheduled = ScheduledRunRow.schedule_id.label("schedule")
    latest = _counted().add_columns(RunRow.name, scheduled).limit(_LATEST_RUNS).subquery()
    by_name = select(latest.c.name).group_by(latest.c.name)
    return list(session.scalars(by_name.order_by(func.count(latest.c.schedule) == 0, func.max(latest.c.id).desc())))


def runs_of_suite(
    session: Session, name: str, limit: int, before: int | None = None, schedule_id: int | None = None
) -> dict[int, datetime]:
    """Their numbers and times, the newest first."""
    query = _counted().add_columns(RunRow.created_at).where(RunRow.name == name).limit(limit)
    query = query.where(ScheduledRunRow.schedule_id == schedule_id) if schedule_id else query
    return dict(session.execute(query.where(RunRow.id < before) if before else query).all())


def has_a_fresh_seed(session: Session, run_id: int) -> bool:
    return session.scalar(select(ScheduledRunRow.twin_id).filter_by(run_id=run_id)) is not None


def _counted() -> Select[int]:
    """Without re-runs and cancelled runs, and without the fresh seeds, which ask other questions each night."""
    return (
        select(RunRow.id)
        .join(ReviewRow, ReviewRow.run_id == RunRow.id)
        .outerjoin(ScheduledRunRow, ScheduledRunRow.run_id == RunRow.id)
        .where(ReviewRow.counts, ReviewRow.settled, ScheduledRunRow.twin_id.is_(None))
        .order_by(RunRow.id.desc())
    )
