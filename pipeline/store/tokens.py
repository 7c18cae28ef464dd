"""API tokens. Only their hashes are kept."""

import hashlib
import secrets
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import ColumnElement, select

from opverify.pipeline.errors import InvalidInput, suggest
from opverify.pipeline.store.columns import storable
from opverify.pipeline.store.database import Store, database_time
from opverify.pipeline.store.tables import TokenRow

_LONGEST_NAME = 100


@dataclass(frozen=True)
class Token:
    id: int
    name: str
    for_worker: bool  # then it reaches batches and their files, and nothing else
    created_at: datetime
    revoked_at: datetime | None


def create_token(store: Store, name: str, for_worker: bool = False) -> str:
    """The secret, which cannot be had again. Names may repeat, so that a token can be replaced without a gap."""
    name = name.strip()
    if not 0 < len(name) <= _LONGEST_NAME or not name.isprintable():
        raise InvalidInput(f"A token's name is 1 to {_LONGEST_NAME} printable characters, such as ci or your own name.")
    secret = f"opv_{secrets.token_hex(32)}"
    with store.writing() as session:
        now = database_time(session)
        session.add(TokenRow(name=name, digest=_digest(secret), for_worker=for_worker, created_at=now))
    return secret


def valid_token(store: Store, secret: str) -> Token | None:
    return _valid(store, TokenRow.digest == _digest(secret.strip()))


def is_still_valid(store: Store, token_id: int) -> bool:
    return _valid(store, TokenRow.id == token_id) is not None


def list_tokens(store: Store) -> list[Token]:
    with store.reading() as session:
        return [_token(row) for row in session.scalars(select(TokenRow).order_by(TokenRow.id))]


def revoke_token(store: Store, name_or_id: str) -> Token:
    with store.writing() as session:
        valid = session.scalars(select(TokenRow).where(TokenRow.revoked_at.is_(None)).order_by(TokenRow.id)).all()
        meant = [row for row in valid if str(row.id) == name_or_id] or [row for row in valid if row.name == name_or_id]
        if not meant:
            others = suggest(name_or_id, (row.name for row in valid))
            raise InvalidInput(f'There is no valid token "{name_or_id}". {others}')
        if len(meant) > 1:
            numbers = ", ".join(str(row.id) for row in meant)
            raise InvalidInput(f'Several tokens are named "{name_or_id}". Give the number of one: {numbers}.')
        meant[0].revoked_at = database_time(session)
        return _token(meant[0])


def _valid(store: Store, condition: ColumnElement[bool]) -> Token | None:
    with store.reading() as session:
        row = session.scalar(select(TokenRow).where(condition, TokenRow.revoked_at.is_(None)))
        return _token(row) if row else None


def _digest(secret: str) -> str:
    # 256 random bits cannot be guessed, so a slow password hash would add nothing.
    return hashlib.sha256(storable(secret).encode()).hexdigest()


def _token(row: TokenRow) -> Token:
    return Token(row.id, row.name, row.for_worker, row.created_at, row.revoked_at)
