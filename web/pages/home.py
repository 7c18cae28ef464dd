"""The first page of the morning."""

from flask import Blueprint, redirect, render_template, url_for
from flask.typing import ResponseReturnValue

from opverify.pipeline.ops.builtin import find_builtin_suite
from opverify.pipeline.store.roles import Role
from opverify.web.access import needs
from opverify.web.context import current_lab, current_user
from opverify.workers.server.overview import overview_of

routes = Blueprint("home", __name__)


@routes.get("/")
@needs(Role.VIEWER)
def show() -> ResponseReturnValue:
    return render_template("home/show.html", overview=overview_of(current_lab()))


@routes.post("/smoke")
@needs(Role.MEMBER)
def start_smoke() -> ResponseReturnValue:
    suite = find_builtin_suite("smoke")
    return redirect(url_for("runs.show", run_id=current_lab().submit(suite, current_user())), 303)
