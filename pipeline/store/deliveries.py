"""Where digests go, and how each delivery stands."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from opverify.pipeline.core.errors import InvalidInput, suggest
from opverify.pipeline.store.database import Store, database_time, insert_new
from opverify.pipeline.store.history_tables import DeliveryRow, DestinationRow

MOST_ATTEMPTS = 10
_FIRST_WAIT = timedelta(minutes=1)  # it doubles each time, and is longer than an attempt can take


@dataclass(frozen=True)
class Digest:
    title: str
    lines: tuple[str, ...]


@dataclass(frozen=True)
class Destination:
    name: str
    shown: str


@dataclass(frozen=True)
class Letter:
    """A delivery that the caller is to attempt."""

    id: int
    destination: str
    url: str
    title: str
    body: str
    run_id: int | None


@dataclass(frozen=True)
class Delivery:
    id: int
    destination: str
    run_id: int | None
    title: str
    attempts: int
    problem: str | None
    created_at: datetime
    due_at: datetime | None
    delivered_at: datetime | None

    @property
    def state(self) -> str:
        if self.delivered_at:
            return "delivered"
        return "failed" if not self.due_at else "retrying" if self.problem else "waiting"


def add_destination(store: Store, name: str, url: str, shown: str) -> None:
    with store.writing() as session:
        added = insert_new(session, DestinationRow).values(name=name, url=url, shown=shown)
        if session.scalar(added.returning(DestinationRow.id)) is None:
            raise InvalidInput(f'There is a destination "{name}" already. Remove it, or choose another name.')


def remove_destination(store: Store, name: str) -> None:
    with store.writing() as session:
        session.delete(_destination(session, name))


def destination_url(store: Store, name: str) -> str:
    with store.reading() as session:
        return _destination(session, name).url


def list_destinations(store: Store) -> list[Destination]:
    with store.reading() as session:
        rows = session.execute(select(DestinationRow.name, DestinationRow.shown).order_by(DestinationRow.id))
        return [Destination(*row) for row in rows]


def has_destinations(session: Session) -> bool:
    return session.scalar(select(DestinationRow.id).limit(1)) is not None


def queue_digest(session: Session, digest: Digest, run_id: int | None) -> None:
    now = database_time(session)
    message = {"run_id": run_id, "title": digest.title, "body": "\n".join(digest.lines), "created_at": now}
    for destination_id in session.scalars(select(DestinationRow.id)).all():
        session.add(DeliveryRow(destination_id=destination_id, **message, attempts=0, due_at=now))


def claim_letter(store: Store) -> Letter | None:
    """The next attempt is booked before this one is made, so a sender that dies loses nothing."""
    with store.writing() as session:
        now = database_time(session)
        due = select(DeliveryRow).where(DeliveryRow.due_at <= now).order_by(DeliveryRow.id).limit(1)
        if (row := session.scalar(due.with_for_update(skip_locked=True))) is None:
            return None
        row.due_at = now + _FIRST_WAIT * 2 ** min(row.attempts, MOST_ATTEMPTS)
        row.attempts += 1
        destination = session.get_one(DestinationRow, row.destination_id)
        return Letter(row.id, destination.name, destination.url, row.title, row.body, row.run_id)


def record_attempt(store: Store, letter: Letter, problem: str | None) -> None:
    with store.writing() as session:
        if row := session.get(DeliveryRow, letter.id):  # its destination may have been removed meanwhile
            row.problem = problem
            if problem is None:
                row.delivered_at = database_time(session)
            if problem is None or row.attempts >= MOST_ATTEMPTS:
                row.due_at = None


def make_failed_deliveries_due(store: Store) -> None:
    with store.writing() as session:
        failed = update(DeliveryRow).where(DeliveryRow.delivered_at.is_(None), DeliveryRow.problem.is_not(None))
        session.execute(failed.values(due_at=database_time(session)))


def list_deliveries(store: Store, limit: int) -> list[Delivery]:
    """The newest first."""
    query = select(DeliveryRow, DestinationRow.name).join(DestinationRow).order_by(DeliveryRow.id.desc()).limit(limit)
    with store.reading() as session:
        return [
            Delivery(r.id, name, r.run_id, r.title, r.attempts, r.problem, r.created_at, r.due_at, r.delivered_at)
            for r, name in session.execute(query)
        ]


def _destination(session: Session, name: str) -> DestinationRow:
    if row := session.scalar(select(DestinationRow).where(DestinationRow.name == name)):
        return row
    raise InvalidInput(
        f'There is no destination "{name}". {suggest(name, session.scalars(select(DestinationRow.name)))}'
    )
