"""One's own password, and for an admin the accounts."""

from flask import Blueprint, flash, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from opverify.pipeline.core.errors import InvalidInput, about
from opverify.pipeline.store.roles import USER_ROLES, Role
from opverify.pipeline.store.users import SHORTEST_PASSWORD, find_user, list_users
from opverify.web.access import needs
from opverify.web.api import users as api
from opverify.web.context import current_caller, current_lab
from opverify.web.passwords import change_own_password, limits_guesses
from opverify.web.reading import read_form

routes = Blueprint("users", __name__, url_prefix="/settings")
routes.context_processor(lambda: {"roles": USER_ROLES, "shortest_password": SHORTEST_PASSWORD})


@routes.get("/password")
@needs(Role.VIEWER)
def password_page() -> ResponseReturnValue:
    caller = current_caller()
    by_provider = caller.has_account and not find_user(current_lab().store, caller.name).has_password
    return render_template("settings/password.html", by_provider=by_provider)


@routes.post("/password")
@limits_guesses
@needs(Role.VIEWER)
def own_password() -> ResponseReturnValue:
    current, new, again = (request.form.get(key, "") for key in ("current", "new", "again"))
    try:
        with about("again"):
            if new != again:
                raise InvalidInput("The new password and its repetition differ.")
        change_own_password(current, new)
    except InvalidInput as problem:
        return render_template("settings/password.html", problem=problem), 400
    flash("Your password is changed, and your other sessions have ended.")
    return redirect(url_for(".password_page"), 303)


@routes.get("/users")
@needs(Role.ADMIN)
def index() -> ResponseReturnValue:
    return _list()


@routes.post("/users")
@needs(Role.ADMIN)
def add() -> ResponseReturnValue:
    try:
        added = api.add(read_form(api.NewUser, password=request.form.get("password") or None))
    except InvalidInput as problem:
        return _list(problem), 400
    return _done(added, "is added")


@routes.get("/users/<name>")
@needs(Role.ADMIN)
def show(name: str) -> ResponseReturnValue:
    return _one(name)


@routes.post("/users/<name>")
@needs(Role.ADMIN)
def change(name: str) -> ResponseReturnValue:
    try:
        changed = api.change(name, read_form(api.UserChange, password=request.form.get("password") or None))
    except InvalidInput as problem:
        return _one(name, problem), 400
    return _done(changed, "is saved")


@routes.post("/users/<name>/remove")
@needs(Role.ADMIN)
def remove(name: str) -> ResponseReturnValue:
    api.remove(name)
    flash(f'"{name}" is removed.')
    return redirect(url_for(".index"), 303)


def _list(problem: InvalidInput | None = None) -> str:
    accounts = [api.User.of(user) for user in list_users(current_lab().store)]
    return render_template("settings/users.html", accounts=accounts, problem=problem)


def _one(name: str, problem: InvalidInput | None = None) -> str:
    account = api.User.of(find_user(current_lab().store, name))
    return render_template("settings/user.html", account=account, problem=problem)


def _done(account: api.User, news: str) -> ResponseReturnValue:
    ends_the_link = account.role is Role.ADMIN and not current_caller().has_account
    more = " The lab has an admin now, so the printed link no longer holds." if ends_the_link else ""
    flash(f'"{account.name}" {news}.{more}')
    return redirect(url_for(".index"), 303)
