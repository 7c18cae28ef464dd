"""Who is asking, and whether they may. A route that declares no role is closed to all."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from flask import abort, current_app, g, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from werkzeug.datastructures import WWWAuthenticate
from werkzeug.exceptions import Unauthorized

from opverify.pipeline.store.roles import Role
from opverify.pipeline.store.tokens import note_use, valid_token
from opverify.web.context import Caller, current_lab, is_for_a_program
from opverify.web.pending import sent_form
from opverify.web.sessions import signed_in

View = TypeVar("View", bound=Callable[..., object])

ANYONE = None

_NOTING = ThreadPoolExecutor(1, "token use")
_NO_TOKEN = "Send the header Authorization: Bearer TOKEN. Make a token with: opverify token create NAME"
_BAD_TOKEN = "This token is unknown, has expired or has been revoked. Make a new one with: opverify token create NAME"
_ONLY_FOR_WORKERS = "This is a worker's token, which reaches only batches. Make another: opverify token create NAME"
_NOT_FOR_WORKERS = "This is no worker's token. Make one for a worker with: opverify token create NAME --worker"


def needs(role: Role | None) -> Callable[[View], View]:
    """Declare a view's least role, or ANYONE. It goes under the route's decorator."""

    def mark(view: View) -> View:
        vars(view)["least_role"] = role
        return view

    return mark


def identify() -> None:
    if request.endpoint in ("static", "api_health.health"):  # these must not wait for, or fail with, a look-up
        return
    caller = _bearer() if is_for_a_program() and "Authorization" in request.headers else signed_in()
    if caller:
        g.caller, g.user = caller, caller.name


def check_role() -> ResponseReturnValue | None:
    declared = vars(current_app.view_functions[request.endpoint]) if request.endpoint else {}
    if request.endpoint == "static" or declared.get("least_role", Role.ADMIN) is ANYONE:
        return None
    if "caller" not in g:
        return _to_sign_in()
    if request.endpoint:  # or else Flask goes on to answer 404 or 405
        _check(g.caller.role, declared.get("least_role") or abort(403, "This route declares no role, so it is closed."))
    return None


def _check(role: Role, needed: Role) -> None:
    if role.includes(needed):
        return
    if Role.WORKER in (role, needed):
        abort(403, _ONLY_FOR_WORKERS if role is Role.WORKER else _NOT_FOR_WORKERS)
    abort(403, f"This takes the role {needed}, and yours is {role}. An admin can change that.")


def _bearer() -> Caller:
    given = request.authorization
    if not given or given.type != "bearer" or not given.token:
        raise _unauthorized(_NO_TOKEN)
    if (token := valid_token(current_lab().store, given.token)) is None:
        raise _unauthorized(_BAD_TOKEN)
    if not token.was_used_lately:  # apart from the request, which must not wait for a writer or fail with a full disk
        _NOTING.submit(note_use, current_lab().store, token)
    return Caller(token.owner or token.name, token.role, has_account=token.owner is not None, by_token=True)


def _to_sign_in() -> ResponseReturnValue:
    if is_for_a_program():
        raise _unauthorized(_NO_TOKEN)
    if request.method == "POST" and (pending := sent_form()):
        problem = "Your sign-in has ended, so nothing was done. Sign in, and you can send the form as you filled it in."
        return render_template("access/sign_in.html", problem=problem, pending=pending), 403
    wanted = request.full_path.rstrip("?") if request.method == "GET" and request.full_path != "/?" else None
    return redirect(url_for("access.sign_in_page", next=wanted))


def _unauthorized(problem: str) -> Unauthorized:
    return Unauthorized(problem, www_authenticate=WWWAuthenticate("bearer"))
