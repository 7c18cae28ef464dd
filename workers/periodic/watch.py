"""Whether the lab would know of a regression, and say so: its schedules, reviews and digests."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import exists, func, or_, select
from sqlalchemy.orm import Session, aliased

from opverify.pipeline.core.errors import some_of
from opverify.pipeline.history.gaps import told_gaps
from opverify.pipeline.store.database import Store, database_time
from opverify.pipeline.store.history_tables import DeliveryRow, ReviewRow, ScheduledRunRow
from opverify.pipeline.store.tables import RunRow
from opverify.workers.periodic.schedules import StoredSchedule, list_schedules

_LATE = timedelta(minutes=10)  # each of these steps takes seconds


@dataclass(frozen=True)
class Watch:
    schedules: dict[str, list[str]]  # the problems of each
    unreviewed_runs: list[int]
    undelivered_digests: int

    @property
    def blind_spots(self) -> list[str]:
        """Where a regression would not have been seen."""
        found = [f'Schedule "{name}": {" ".join(problems)}' for name, problems in self.schedules.items() if problems]
        if self.unreviewed_runs:
            runs = some_of(f"#{each}" for each in self.unreviewed_runs)
            found.append(f"Runs that are over, and whose comparison with the history is overdue: {runs}.")
        return found

    @property
    def problems(self) -> list[str]:
        undelivered = f"Digests that could not be delivered: {self.undelivered_digests:,}. See: opverify digest list"
        return [*self.blind_spots, *[undelivered] * bool(self.undelivered_digests)]


def watch_over(store: Store) -> Watch:
    schedules = {each.schedule.name: schedule_problems(store, each) for each in list_schedules(store)}
    with store.reading() as session:
        late = database_time(session) - _LATE
        return Watch(schedules, _unreviewed(session, late), _undelivered(session, late))


def schedule_problems(store: Store, stored: StoredSchedule) -> list[str]:
    """Why its latest slot has no run, and the gaps of its latest runs that are over."""
    problems = [stored.note] if stored.note else []
    with store.reading() as session:
        if stored.next_due and stored.next_due < database_time(session) - _LATE:
            problems.append(f"It was due at {stored.next_due:%F %R} UTC and has not started. See the server's log.")
        over = select(ScheduledRunRow.run_id).join(RunRow, RunRow.id == ScheduledRunRow.run_id)
        over = over.where(ScheduledRunRow.schedule_id == stored.id, RunRow.finished_at.is_not(None))
        latest = over.where(ScheduledRunRow.twin_id.is_(None)).order_by(ScheduledRunRow.run_id.desc()).limit(1)
        if fixed := session.scalar(latest):
            problems += told_gaps(session, (fixed, *session.scalars(over.where(ScheduledRunRow.twin_id == fixed))))
    return problems


def _unreviewed(session: Session, late: datetime) -> list[int]:
    settled = exists().where(ReviewRow.run_id == RunRow.id, ReviewRow.settled)
    # A run with a fresh seed waits for its twin.
    twin = aliased(RunRow)
    waits = exists().where(
        ScheduledRunRow.run_id == RunRow.id, ScheduledRunRow.twin_id == twin.id, twin.finished_at.is_(None)
    )
    query = select(RunRow.id).where(RunRow.process.is_(None), RunRow.finished_at < late, ~settled, ~waits)
    return list(session.scalars(query.order_by(RunRow.id)))


def _undelivered(session: Session, late: datetime) -> int:
    stuck = or_(DeliveryRow.problem.is_not(None), DeliveryRow.created_at < late)
    return session.scalar(select(func.count()).where(DeliveryRow.delivered_at.is_(None), stuck)) or 0
