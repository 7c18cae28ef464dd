"""Schedules as they are kept: what to run, where and when."""

import hashlib
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated

from pydantic import Field
from sqlalchemy import ColumnElement, func, select
from sqlalchemy.orm import Session

from opverify.pipeline.core.documents import from_document, to_document
from opverify.pipeline.core.errors import InvalidInput, NotFound, suggest
from opverify.pipeline.history.cron import next_slot
from opverify.pipeline.ops.graphs.rounds import EXPLORE
from opverify.pipeline.spec.base import Spec
from opverify.pipeline.spec.suites import Suite
from opverify.pipeline.store.columns import moment
from opverify.pipeline.store.database import Store, database_time, insert_new
from opverify.pipeline.store.history_tables import ScheduledRunRow, ScheduleRow
from opverify.workers.protocol.routing import ANYWHERE, Name, Placement

USUAL_EXPLORATION, LONGEST_EXPLORATION = 3600, 7 * 24 * 3600


class Schedule(Spec):
    name: Name
    cron: str
    time_zone: str
    suite: Suite | str
    """With its files as uploads, or a built-in suite's name, so that it grows with the catalogue."""
    targets: tuple[str, ...] = ()
    """They replace the suite's. NAME@latest is looked up for each run."""
    placement: Placement = ANYWHERE
    timing: bool = False
    fresh_seed: bool = False
    """Each run with the suite's own seed is followed by one with a new seed."""
    seconds: Annotated[float, Field(gt=0, le=LONGEST_EXPLORATION)] = USUAL_EXPLORATION
    """How long the suite `explore` goes on."""

    @property
    def explores(self) -> bool:
        return isinstance(self.suite, str) and self.suite.casefold() == EXPLORE

    @property
    def version(self) -> str:
        return hashlib.sha256(to_document(self).encode()).hexdigest()

    def slot_after(self, time: datetime) -> datetime:
        return next_slot(self.cron, self.time_zone, time)


@dataclass(frozen=True)
class StoredSchedule:
    id: int
    schedule: Schedule
    author: str
    next_due: datetime | None  # None while it is paused
    last_run_id: int | None
    note: str | None  # why its latest slot has no run

    @property
    def suite_name(self) -> str | None:
        return self.schedule.suite if isinstance(self.schedule.suite, str) else self.schedule.suite.name

    def as_json(self) -> dict[str, object]:
        return {
            **self.schedule.model_dump(mode="json", exclude={"suite"}),
            "suite": self.suite_name,
            "author": self.author,
            "paused": self.next_due is None,
            "next_due": moment(self.next_due),
            "last_run_id": self.last_run_id,
            "note": self.note,
        }


def save_schedule(
    store: Store, schedule: Schedule, author: str, *, replace: bool = False, seen: str | None = None
) -> None:
    """One that is replaced keeps its runs, and stays paused if it was. With `seen`, it must still be that version."""
    with store.writing() as session:
        due = schedule.slot_after(database_time(session))
        values = {"name": schedule.name, "document": to_document(schedule), "author": author}
        if session.scalar(insert_new(session, ScheduleRow).values(**values, next_due=due).returning(ScheduleRow.id)):
            return
        if not replace:
            taken = f'There is a schedule "{schedule.name}" already.'
            raise InvalidInput(f"{taken} Edit it, or give --replace.", {"name": f"{taken} Choose another name."})
        row = locked_schedule(session, schedule.name)
        if seen not in (None, from_document(Schedule, row.document).version):
            raise InvalidInput(f"{row.author} has changed this schedule meanwhile. Save again to replace their change.")
        row.document, row.author, row.next_due, row.note = values["document"], author, row.next_due and due, None
        row.saved_after_run = session.scalar(select(func.max(ScheduledRunRow.run_id)))


def pause_schedule(store: Store, name: str) -> None:
    with store.writing() as session:
        locked_schedule(session, name).next_due = None


def resume_schedule(store: Store, name: str) -> None:
    """The slots that passed during the pause are not made up for."""
    with store.writing() as session:
        row = locked_schedule(session, name)
        row.next_due = row.next_due or from_document(Schedule, row.document).slot_after(database_time(session))


def remove_schedule(store: Store, name: str) -> None:
    with store.writing() as session:
        session.delete(locked_schedule(session, name))


def find_schedule(store: Store, id_or_name: int | str) -> StoredSchedule:
    column = ScheduleRow.id if isinstance(id_or_name, int) else ScheduleRow.name
    for found in list_schedules(store, column == id_or_name):
        return found
    raise NotFound(f"There is no schedule {id_or_name}.")


def list_schedules(store: Store, *conditions: ColumnElement[bool]) -> list[StoredSchedule]:
    last_run_id = select(func.max(ScheduledRunRow.run_id)).where(ScheduledRunRow.schedule_id == ScheduleRow.id)
    query = select(ScheduleRow, last_run_id.scalar_subquery()).where(*conditions).order_by(ScheduleRow.id)
    with store.reading() as session:
        return [
            StoredSchedule(row.id, from_document(Schedule, row.document), row.author, row.next_due, run_id, row.note)
            for row, run_id in session.execute(query)
        ]


def locked_schedule(session: Session, name: str) -> ScheduleRow:
    if row := session.scalar(select(ScheduleRow).where(ScheduleRow.name == name).with_for_update()):
        return row
    raise NotFound(f'There is no schedule "{name}". {suggest(name, session.scalars(select(ScheduleRow.name)))}')
