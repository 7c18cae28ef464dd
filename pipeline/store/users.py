"""Accounts. Only a salted scrypt hash of each password is kept."""

import hashlib
import re
import secrets
import unicodedata
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache

from sqlalchemy import select, update
from sqlalchemy.orm import Session
from werkzeug.security import check_password_hash, generate_password_hash

from opverify.pipeline.core.errors import InvalidInput, NotFound, about, suggest
from opverify.pipeline.store.columns import storable
from opverify.pipeline.store.database import Store, database_time, insert_new
from opverify.pipeline.store.history_tables import ScheduleRow
from opverify.pipeline.store.roles import USER_ROLES, Role
from opverify.pipeline.store.tables import MilestoneRow, UserRow

OPERATOR = "operator"  # whoever has the link that the server printed
SHORTEST_PASSWORD, LONGEST_PASSWORD = 10, 200

_FIRST_ADMIN = "first admin"
_NAME = re.compile(r"\w[\w.@+-]{0,63}")


@dataclass(frozen=True)
class User:
    name: str
    role: Role
    created_at: datetime
    has_password: bool
    session_key: str = field(repr=False)  # what a session holds; a new one ends them all


def add_user(store: Store, name: str, role: Role, password: str | None) -> User:
    """Without a password, the account waits for whoever the provider calls by this name."""
    with about("name"):
        _check_name(name := user_name(name))
    hashed = "" if password is None else _hashed(password)
    account = {"name": name, "role": _of_a_user(role), "password_hash": hashed, "session_key": _new_key()}
    with store.writing() as session, about("name"):
        new = insert_new(session, UserRow).values(**account, created_at=database_time(session))
        if (row := session.scalar(new.returning(UserRow))) is None:
            raise InvalidInput(f'There is a user "{name}" already. Choose another name, or change that account.')
        _note_an_admin(session, row)
        return _user(row)


def change_user(
    store: Store, name: str, *, role: Role | None = None, password: str | None = None, seen: Role | None = None
) -> User:
    """A new role or password ends the user's sessions. `seen` is the role that whoever changes it took them to have."""
    hashed = None if password is None else _hashed(password)  # slow, so not inside the transaction
    with store.writing() as session:
        row = user_row(session, name)
        role = None if role is seen else role
        with about("role"):
            if role and seen and row.role not in (seen, role):
                raise InvalidInput(f'"{row.name}" has been made {row.role} meanwhile. Save again to overrule that.')
        if hashed or role not in (None, row.role):
            row.role, row.password_hash = _of_a_user(role or row.role), hashed or row.password_hash
            row.session_key = _new_key()
        _note_an_admin(session, row)
        return _user(row)


def end_sessions(store: Store, name: str) -> None:
    with store.writing() as session:
        user_row(session, name).session_key = _new_key()


def remove_user(store: Store, name: str) -> None:
    """With their sessions and tokens. Their schedules are paused, and their name stays on what they did."""
    with store.writing() as session:
        session.delete(row := user_row(session, name))
        paused = {
            "next_due": None,
            "round_id": None,
            "note": f"It was paused when its author, {row.name}, was removed.",
        }
        session.execute(update(ScheduleRow).filter_by(author=row.name).values(paused))


def find_user(store: Store, name: str) -> User:
    with store.reading() as session:
        return _user(user_row(session, name, lock=False))


def list_users(store: Store) -> list[User]:
    with store.reading() as session:
        return [_user(row) for row in session.scalars(select(UserRow).order_by(UserRow.name))]


def has_had_an_admin(store: Store) -> bool:
    with store.reading() as session:
        return session.get(MilestoneRow, _FIRST_ADMIN) is not None


def user_with_password(store: Store, name: str, password: str) -> User | None:
    with store.reading() as session:
        row = session.get(UserRow, user_name(name))
    # An unknown name takes as long as a wrong password, so that the time tells no names.
    matches = check_password_hash((row and row.password_hash) or _hash_of_nobody(), _normal(password))
    return _user(row) if row and matches else None


def user_of_provider(store: Store, subject: str, name: str, role_if_new: Role | None) -> User:
    """The name counts only at the first sign-in, since a provider may later give it to someone else."""
    digest = hashlib.sha256(subject.encode()).hexdigest()
    with store.writing() as session:
        if row := session.scalar(select(UserRow).filter_by(subject=digest)):
            return _user(row)
        _check_name(name := user_name(name))
        if role_if_new:
            account = {"name": name, "role": role_if_new, "password_hash": "", "session_key": _new_key()}
            session.execute(insert_new(session, UserRow).values(**account, created_at=database_time(session)))
        if (row := session.get(UserRow, name, with_for_update=True)) is None:
            raise InvalidInput(f'This lab has no account "{name}". One of its admins can add it.')
        if row.password_hash or row.subject not in (None, digest):
            whose = "signs in with its password" if row.password_hash else "is that of someone else at the provider"
            raise InvalidInput(f'The account "{name}" {whose}. An admin can remove it, and add it for you.')
        row.subject = digest
        return _user(row)


def user_of_session(store: Store, session_key: str) -> User | None:
    with store.reading() as session:
        row = session.scalar(select(UserRow).filter_by(session_key=session_key))
        return _user(row) if row else None


def user_name(typed: str) -> str:
    return _normal(typed).strip().lower()


def user_row(session: Session, name: str, *, lock: bool = True) -> UserRow:
    if (row := session.get(UserRow, user_name(name), with_for_update=lock)) is None:
        raise NotFound(f'There is no user "{name}". {suggest(name, session.scalars(select(UserRow.name)))}')
    return row


def _note_an_admin(session: Session, row: UserRow) -> None:
    if row.role is Role.ADMIN:
        session.execute(insert_new(session, MilestoneRow).values(name=_FIRST_ADMIN))


def _check_name(name: str) -> None:
    if not _NAME.fullmatch(name):
        raise InvalidInput("A user's name is 1 to 64 letters, digits or any of . _ @ + -, such as an email address.")
    if name == OPERATOR:
        raise InvalidInput(f'The name "{OPERATOR}" stands for whoever has the sign-in link. Choose another.')


def _of_a_user(role: Role) -> Role:
    if role not in USER_ROLES:
        raise InvalidInput(f"A user's role is one of: {', '.join(USER_ROLES)}.")
    return role


@about("password")
def _hashed(password: str) -> str:
    if not SHORTEST_PASSWORD <= len(password) <= LONGEST_PASSWORD:
        raise InvalidInput(f"A password has {SHORTEST_PASSWORD} to {LONGEST_PASSWORD} characters. A few words will do.")
    return generate_password_hash(_normal(password))


@cache
def _hash_of_nobody() -> str:
    return _hashed(_new_key())


def _normal(text: str) -> str:
    """Keyboards differ in how they compose an accent."""
    return unicodedata.normalize("NFKC", storable(text))


def _new_key() -> str:
    return secrets.token_hex(32)


def _user(row: UserRow) -> User:
    return User(row.name, row.role, row.created_at, bool(row.password_hash), row.session_key)
