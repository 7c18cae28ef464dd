"""Who is asking: a bearer token for the API, a session for the pages."""

import hmac
import re

from flask import Blueprint, current_app, g, redirect, render_template, request, session, url_for
from flask.typing import ResponseReturnValue
from werkzeug.datastructures import WWWAuthenticate
from werkzeug.exceptions import Forbidden, Unauthorized

from opverify.pipeline.store.tokens import is_still_valid, valid_token
from opverify.web.context import current_lab, is_for_a_program

routes = Blueprint("access", __name__)

OPERATOR = "operator"  # whoever has the link that the server printed

_OPEN_TO_ALL = ("static", "api.health", "access.sign_in_page", "access.sign_in")
_ONLY_FOR_WORKERS = "This is a worker's token, which reaches only batches. Make another: opverify token create NAME"
_NOT_FOR_WORKERS = "This token only submits runs. Make one for a worker with: opverify token create NAME --worker"
_OWN_PAGE = re.compile(r"/(\w[\w/]*)?(\?[\w=&-]*)?", re.ASCII)


def require_user() -> ResponseReturnValue | None:
    """Every route is closed unless it is listed as open."""
    if request.endpoint in _OPEN_TO_ALL:
        return None
    if is_for_a_program():
        g.user = _bearer()
    elif "user" in session and ("token" not in session or is_still_valid(current_lab().store, session["token"])):
        g.user = session["user"]
    else:
        wanted = request.full_path.rstrip("?") if request.method == "GET" and request.path != "/" else None
        return redirect(url_for("access.sign_in_page", next=wanted))
    return None


@routes.get("/sign-in")
def sign_in_page() -> ResponseReturnValue:
    if "key" not in request.args:
        return render_template("sign_in.html")
    if hmac.compare_digest(request.args["key"].encode(), current_app.config["SIGN_IN_KEY"].encode()):
        return _begin_session(user=OPERATOR)
    problem = "This link is not the server's current one. It prints a new link each time that it starts."
    return render_template("sign_in.html", problem=problem), 403


@routes.post("/sign-in")
def sign_in() -> ResponseReturnValue:
    if token := valid_token(current_lab().store, request.form.get("token", "")):
        if token.for_worker:
            return render_template("sign_in.html", problem=_ONLY_FOR_WORKERS), 403
        return _begin_session(user=token.name, token=token.id)
    return render_template("sign_in.html", problem="This token is unknown or has been revoked."), 403


@routes.post("/sign-out")
def sign_out() -> ResponseReturnValue:
    session.clear()
    return redirect(url_for("access.sign_in_page"), 303)


def _bearer() -> str:
    given = request.authorization
    if not given or given.type != "bearer" or not given.token:
        problem = "Send the header Authorization: Bearer TOKEN. Make a token with: opverify token create NAME"
    elif token := valid_token(current_lab().store, given.token):
        if token.for_worker != request.path.startswith("/api/v1/worker/"):
            raise Forbidden(_ONLY_FOR_WORKERS if token.for_worker else _NOT_FOR_WORKERS)
        return token.name
    else:
        problem = "This token is unknown or has been revoked. Make a new one with: opverify token create NAME"
    raise Unauthorized(problem, www_authenticate=WWWAuthenticate("bearer"))


def _begin_session(**identity: object) -> ResponseReturnValue:
    session.clear()
    session.update(identity)
    session.permanent = True
    wanted = request.args.get("next", "")
    return redirect(wanted if _OWN_PAGE.fullmatch(wanted) else url_for("runs.index"), 303)
