"""The workers that a lab knows, and which of them may be given work."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from enum import StrEnum
from functools import lru_cache

from sqlalchemy import ColumnElement, delete, exists, func, select
from sqlalchemy.orm import Session, aliased

from opverify.pipeline.core.documents import from_document
from opverify.pipeline.core.errors import NotFound, suggest
from opverify.pipeline.store.columns import moment
from opverify.pipeline.store.database import Store, database_time, insert_new
from opverify.pipeline.store.tables import BatchRow, BatchState, DrainRow, WorkerRow
from opverify.workers.protocol.routing import Need, Profile

_SILENT_ONES_SHOWN = timedelta(days=1)
_MISSED = timedelta(seconds=15)  # several heartbeats; its batches stay its own until their lease ends


class WorkerState(StrEnum):
    READY = "ready"
    QUARANTINED = "quarantined"
    DRAINED = "drained"
    SILENT = "silent"


@dataclass(frozen=True)
class Member:
    profile: Profile
    state: WorkerState
    sickness: str | None
    seen_at: datetime
    batches: int  # that it holds

    def as_json(self) -> dict[str, object]:
        return {
            **self.profile.model_dump(include={"name", "host", "is_device", "device_class", "labels", "versions"}),
            "targets": [offer.text for offer in self.profile.runs],
            "slots": self.profile.slots,
            "state": self.state,
            "sickness": self.sickness,
            "seen_at": moment(self.seen_at),
            "batches": self.batches,
        }


def list_workers(store: Store) -> list[Member]:
    """Those that are there, and those that have lately gone silent and not come back under their name."""
    with store.reading() as session:
        now, successor = database_time(session), aliased(WorkerRow)
        # One that has not been heard since a namesake joined was killed and started again, or it is back in a moment.
        is_replaced = exists().where(successor.name == WorkerRow.name, successor.joined_at > WorkerRow.seen_at)
        found = members(session, WorkerRow.seen_at > now - _SILENT_ONES_SHOWN, ~is_replaced)
    found = [replace(each, state=WorkerState.SILENT) if now - each.seen_at > _MISSED else each for each in found]
    latest = {member.profile.name: member for member in sorted(found, key=lambda member: member.seen_at)}
    return [each for each in found if each.state is not WorkerState.SILENT or latest[each.profile.name] is each]


def members(session: Session, *conditions: ColumnElement[bool]) -> list[Member]:
    held = select(func.count()).where(BatchRow.state == BatchState.LEASED, BatchRow.worker_id == WorkerRow.id)
    query = select(WorkerRow, DrainRow.name.is_not(None), held.scalar_subquery()).where(*conditions)
    rows = session.execute(query.outerjoin(DrainRow, DrainRow.name == WorkerRow.name).order_by(WorkerRow.name)).all()
    now = database_time(session)
    return [
        Member(_profile(row.profile), _state(row, drained, now), row.sickness, row.seen_at, batches)
        for row, drained, batches in rows
    ]


def ready_ones(workers: Sequence[Member]) -> list[Profile]:
    return [member.profile for member in workers if member.state is WorkerState.READY]


def why_unmet(need: Need, workers: Sequence[Member]) -> str:
    """For a need that no ready worker meets."""
    reasons = {
        f'"{member.profile.name}" is {member.state}{f" ({member.sickness})" if member.sickness else ""}.'
        for member in workers
        if need.is_met_by(member.profile)
    }
    return " ".join([f"No worker {need.wording}.", *sorted(reasons)[:3]])


def set_drained(store: Store, name: str, drained: bool) -> None:
    """A drained worker finishes what it holds and is given no more. It goes by name, so it outlasts a restart."""
    with store.writing() as session:
        known = session.scalars(select(WorkerRow.name).union(select(DrainRow.name))).all()
        if name not in known:
            raise NotFound(f'There is no worker "{name}". {suggest(name, known)}')
        session.execute(
            insert_new(session, DrainRow).values(name=name) if drained else delete(DrainRow).filter_by(name=name)
        )


def _state(row: WorkerRow, drained: bool, now: datetime) -> WorkerState:
    if row.alive_until < now:
        return WorkerState.SILENT
    if drained:
        return WorkerState.DRAINED
    return WorkerState.QUARANTINED if row.sickness else WorkerState.READY


@lru_cache(maxsize=1024)
def _profile(document: str) -> Profile:
    return from_document(Profile, document)
