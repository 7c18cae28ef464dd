"""The workers that a lab knows, and which of them may be given work."""

import math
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
from opverify.workers.protocol.ledger import heartbeat_seconds
from opverify.workers.protocol.routing import Need, Profile

_SILENT_ONES_SHOWN = timedelta(days=1)
_LEAST_SILENCE_SECONDS, _MISSED_HEARTBEATS = 15, 3  # its batches stay its own until their lease ends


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
    batches: int = 0  # that it holds; only `list_workers` counts them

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
        leased = select(BatchRow.worker_id, func.count()).filter_by(state=BatchState.LEASED)
        held = dict(session.execute(leased.group_by(BatchRow.worker_id)).all())
        found = [replace(each, batches=held.get(each.profile.id, 0)) for each in found]
        pace = heartbeat_seconds(math.inf, count_alive(session, now))
    since = now - timedelta(seconds=max(_LEAST_SILENCE_SECONDS, _MISSED_HEARTBEATS * pace))
    found = [replace(each, state=WorkerState.SILENT) if each.seen_at < since else each for each in found]
    latest = {member.profile.name: member for member in sorted(found, key=lambda member: member.seen_at)}
    return [each for each in found if each.state is not WorkerState.SILENT or latest[each.profile.name] is each]


def members(session: Session, *conditions: ColumnElement[bool]) -> list[Member]:
    is_alive, is_drained = WorkerRow.alive_until >= database_time(session), DrainRow.name.is_not(None)
    query = select(WorkerRow.profile, WorkerRow.sickness, WorkerRow.seen_at, is_alive, is_drained).where(*conditions)
    rows = session.execute(query.outerjoin(DrainRow, DrainRow.name == WorkerRow.name).order_by(WorkerRow.name))
    return [
        Member(_profile(profile), _state(alive, drained, sickness), sickness, seen_at)
        for profile, sickness, seen_at, alive, drained in rows
    ]


def count_alive(session: Session, now: datetime) -> int:
    return session.execute(select(func.count()).where(WorkerRow.alive_until >= now)).scalar_one()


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


def _state(alive: bool, drained: bool, sickness: str | None) -> WorkerState:
    if not alive:
        return WorkerState.SILENT
    if drained:
        return WorkerState.DRAINED
    return WorkerState.QUARANTINED if sickness else WorkerState.READY


@lru_cache(maxsize=1 << 14)
def _profile(document: str) -> Profile:
    return from_document(Profile, document)
