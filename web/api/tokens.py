"""Tokens: the caller's own, and for an admin all of them."""

from typing import Annotated

from flask import abort
from pydantic import Field

from opverify.pipeline.core.errors import NotFound
from opverify.pipeline.spec.base import Spec
from opverify.pipeline.spec.results import Record
from opverify.pipeline.store.roles import Role
from opverify.pipeline.store.tokens import (
    LONGEST_NAME,
    MOST_DAYS,
    Token,
    create_token,
    list_tokens,
    revoke_token,
    valid_token,
)
from opverify.web.api.frame import ApiRoutes
from opverify.web.api.paging import Page, Paging
from opverify.web.context import current_caller, current_lab, may

routes = ApiRoutes("tokens")


class CreatedToken(Record):
    secret: str
    """It cannot be had again."""
    token: Token


class NewToken(Spec):
    name: Annotated[str, Field(min_length=1, max_length=LONGEST_NAME)]
    role: Role = Role.MEMBER
    """At most the caller's own. Only an admin makes a worker's."""
    shared: bool = False
    """It belongs to the lab and outlives its maker's account, as a worker's always does. Only for an admin."""
    days: Annotated[int, Field(ge=1, le=MOST_DAYS)] | None = None
    """It expires after so many."""


def visible_tokens() -> list[Token]:
    caller, store = current_caller(), current_lab().store
    if may(Role.ADMIN):
        return list_tokens(store)
    return list_tokens(store, caller.name) if caller.has_account else []


@routes.operation("GET", "/tokens", "list_tokens", Role.VIEWER)
def index(query: Paging) -> Page[Token]:
    """The tokens of the caller's account, or for an admin all, without their secrets."""
    return query.cut(visible_tokens())


@routes.operation("POST", "/tokens", "create_token", Role.VIEWER, status=201)
def create(body: NewToken) -> CreatedToken:
    """Make a token.

    It takes a browser's session, or an admin's token.
    """
    caller, store = current_caller(), current_lab().store
    is_the_labs = body.shared or body.role is Role.WORKER or not caller.has_account
    if caller.by_token and not may(Role.ADMIN):  # or revoking a leaked token would not be the end of it
        abort(403, "Only an admin's token makes tokens. Sign in, and make one on the page Tokens.")
    if is_the_labs and not may(Role.ADMIN):
        abort(403, "Only an admin makes a worker's token or a shared one.")
    secret = create_token(store, body.name, body.role, None if is_the_labs else caller.name, body.days)
    return CreatedToken(secret=secret, token=valid_token(store, secret) or abort(409, "It was revoked at once."))


@routes.operation("POST", "/tokens/<int:token_id>/revoke", "revoke_token", Role.VIEWER)
def revoke(token_id: int) -> Token:
    """End a token at once."""
    if (token := next((each for each in visible_tokens() if each.id == token_id), None)) is None:
        raise NotFound(f"You have no token {token_id}.")
    if not may(Role.ADMIN) and not may(token.role):
        abort(403, f"Token {token_id} has the role {token.role}, which is above yours.")
    return token if token.revoked_at else revoke_token(current_lab().store, token_id)
