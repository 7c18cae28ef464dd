"""API tokens. Only their hashes are kept."""

import hashlib
import secrets
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from sqlalchemy import bindparam, select, update

from opverify.pipeline.core.errors import InvalidInput, NotFound, suggest
from opverify.pipeline.store.columns import storable
from opverify.pipeline.store.database import Store, database_time
from opverify.pipeline.store.roles import Role
from opverify.pipeline.store.tables import TokenRow, UserRow
from opverify.pipeline.store.users import user_row

LONGEST_NAME, MOST_DAYS = 100, 3650

_PREFIX = 12
_LATELY = timedelta(minutes=5)
_WITH_OWNERS = select(TokenRow, UserRow.role).outerjoin(UserRow).order_by(TokenRow.id)
_BY_DIGEST = _WITH_OWNERS.where(TokenRow.digest == bindparam("digest"), TokenRow.revoked_at.is_(None))


@dataclass(frozen=True)
class Token:
    id: int
    name: str
    role: Role  # never above its owner's present one
    owner: str | None  # None for a token of the lab itself
    created_at: datetime
    revoked_at: datetime | None
    prefix: str | None  # of its secret, by which one that turns up can be told
    expires_at: datetime | None
    last_used_at: datetime | None  # to within some minutes

    @property
    def has_expired(self) -> bool:
        return self.expires_at is not None and self.expires_at <= datetime.now(UTC)

    @property
    def was_used_lately(self) -> bool:
        return self.last_used_at is not None and datetime.now(UTC) - self.last_used_at < _LATELY


def create_token(
    store: Store, name: str, role: Role = Role.MEMBER, owner: str | None = None, days: int | None = None
) -> str:
    """The secret, which cannot be had again. Names may repeat, so that a token can be replaced without a gap."""
    name = name.strip()
    if not 0 < len(name) <= LONGEST_NAME or not name.isprintable():
        raise InvalidInput(f"A token's name is 1 to {LONGEST_NAME} printable characters, such as ci or laptop.")
    secret = f"opv_{secrets.token_hex(32)}"
    with store.writing() as session:
        if owner is not None:
            user = user_row(session, owner)
            if not user.role.includes(role):
                raise InvalidInput(f'"{user.name}" has the role {user.role}, so no token of theirs can have {role}.')
            owner = user.name
        now = database_time(session)
        times = {"created_at": now, "expires_at": now + timedelta(days=days) if days else None}
        session.add(
            TokenRow(name=name, digest=_digest(secret), prefix=secret[:_PREFIX], role=role, owner=owner, **times)
        )
    return secret


def valid_token(store: Store, secret: str) -> Token | None:
    with store.reading() as session:
        found = session.execute(_BY_DIGEST, {"digest": _digest(secret.strip())}).first()
        return token if found and not (token := _token(*found)).has_expired else None


def note_use(store: Store, token: Token) -> None:
    with store.writing() as session:
        session.execute(update(TokenRow).filter_by(id=token.id).values(last_used_at=database_time(session)))


def list_tokens(store: Store, owner: str | None = None) -> list[Token]:
    """Of that user, or else all."""
    with store.reading() as session:
        rows = session.execute(_WITH_OWNERS.where(TokenRow.owner == owner) if owner else _WITH_OWNERS)
        return [_token(*row) for row in rows]


def revoke_token(store: Store, name_or_id: str | int) -> Token:
    """Text is a number or else a name."""
    with store.writing() as session:
        valid = session.scalars(select(TokenRow).where(TokenRow.revoked_at.is_(None)).order_by(TokenRow.id)).all()
        meant = [row for row in valid if str(row.id) == str(name_or_id)]
        meant = meant or [row for row in valid if row.name == name_or_id]
        if not meant:
            others = suggest(str(name_or_id), (row.name for row in valid))
            raise NotFound(f'There is no valid token "{name_or_id}". {others}')
        if len(meant) > 1:
            numbers = ", ".join(str(row.id) for row in meant)
            raise InvalidInput(f'Several tokens are named "{name_or_id}". Give the number of one: {numbers}.')
        meant[0].revoked_at = database_time(session)
        return _token(*session.execute(_WITH_OWNERS.where(TokenRow.id == meant[0].id)).one())


def _digest(secret: str) -> str:
    # 256 random bits cannot be guessed, so a slow password hash would add nothing.
    return hashlib.sha256(storable(secret).encode()).hexdigest()


def _token(row: TokenRow, owners_role: Role | None) -> Token:
    role = row.role if owners_role is None or owners_role.includes(row.role) else owners_role
    more = row.revoked_at, row.prefix, row.expires_at, row.last_used_at
    return Token(row.id, row.name, role, row.owner, row.created_at, *more)
