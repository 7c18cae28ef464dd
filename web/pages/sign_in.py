"""Signing in and out."""

from flask import Blueprint, g, redirect, render_template, request, session, url_for
from flask.typing import ResponseReturnValue

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.store.users import has_had_an_admin
from opverify.web.access import ANYONE, identify, needs
from opverify.web.context import current_lab
from opverify.web.passwords import checked_user, limits_guesses
from opverify.web.pending import OWN_PAGE, carried_form
from opverify.web.provider import to_the_provider, user_back_from_the_provider
from opverify.web.sessions import begin_session, begin_session_by_link, end_session

routes = Blueprint("access", __name__)

_LONGEST_ADDRESS = 1500  # so that the cookie stays under a browser's limit


@routes.get("/sign-in")
@needs(ANYONE)
def sign_in_page() -> ResponseReturnValue:
    if "key" not in request.args:
        return _form()
    if begin_session_by_link(request.args["key"]):
        return _onward(request.args.get("next", ""))
    return _form("This link no longer holds. It ends when the server stops, and when the lab gets an admin."), 403


@routes.post("/sign-in")
@limits_guesses
@needs(ANYONE)
def sign_in() -> ResponseReturnValue:
    user = checked_user(request.form.get("name", ""), request.form.get("password", ""))
    if user is None:
        return _form("The name or the password is wrong."), 403
    begin_session(user)
    if pending := carried_form():
        identify()
        g.pop("csrf_token", None)  # of the session that has just been replaced
        return render_template("access/pending.html", pending=pending)
    return _onward(request.args.get("next", ""))


@routes.get("/sign-in/provider")
@needs(ANYONE)
def through_the_provider() -> ResponseReturnValue:
    session["next"] = request.args.get("next", "")[:_LONGEST_ADDRESS]
    return to_the_provider(url_for(".back_from_the_provider", _external=True))


@routes.get("/sign-in/callback")
@needs(ANYONE)
def back_from_the_provider() -> ResponseReturnValue:
    try:
        user = user_back_from_the_provider()
    except InvalidInput as refusal:
        return _form(str(refusal)), 403
    wanted = session.get("next", "")
    begin_session(user)
    return _onward(wanted)


@routes.post("/sign-out")
@needs(ANYONE)
def sign_out() -> ResponseReturnValue:
    end_session()
    return redirect(url_for("access.sign_in_page"), 303)


def _form(problem: str | None = None) -> str:
    has_link = not has_had_an_admin(current_lab().store)
    return render_template("access/sign_in.html", problem=problem, has_link=has_link, pending=carried_form())


def _onward(wanted: str) -> ResponseReturnValue:
    return redirect(request.script_root + (wanted if OWN_PAGE.fullmatch(wanted) else "/"), 303)
