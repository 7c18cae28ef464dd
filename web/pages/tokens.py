"""Tokens."""

from flask import Blueprint, flash, redirect, render_template, url_for
from flask.typing import ResponseReturnValue

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.store.roles import Role
from opverify.web.access import needs
from opverify.web.api import tokens as api
from opverify.web.context import may
from opverify.web.once import acted
from opverify.web.reading import read_form

routes = Blueprint("tokens", __name__, url_prefix="/settings/tokens")


@routes.get("")
@needs(Role.VIEWER)
def index() -> ResponseReturnValue:
    return _page()


@routes.post("")
@needs(Role.VIEWER)
def create() -> ResponseReturnValue:
    """No redirect, since the secret would have to wait in the cookie."""
    try:
        return acted(_page(created=api.create(read_form(api.NewToken))))
    except InvalidInput as problem:
        return _page(problem=problem), 400


@routes.post("/<int:token_id>/revoke")
@needs(Role.VIEWER)
def revoke(token_id: int) -> ResponseReturnValue:
    flash(f'The token "{api.revoke(token_id).name}" is revoked.')
    return redirect(url_for(".index"), 303)


def _page(created: api.CreatedToken | None = None, problem: InvalidInput | None = None) -> str:
    tokens = sorted(api.visible_tokens(), key=lambda token: (token.revoked_at is not None, -token.id))
    roles = [role for role in Role if may(role) or may(Role.ADMIN)]
    return render_template("settings/tokens.html", tokens=tokens, roles=roles, created=created, problem=problem)
