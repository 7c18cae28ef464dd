"""The first page of the morning."""

from flask import Blueprint, redirect, render_template, url_for
from flask.typing import ResponseReturnValue

from opverify.pipeline.ops.builtin import find_builtin_suite
from opverify.pipeline.store.roles import Role
from opverify.web.access import needs
from opverify.web.api import submit
from opverify.web.context import current_lab
from opverify.web.run_options import RunOptions
from opverify.workers.client.remote_run import SuiteSelection
from opverify.workers.server.overview import overview_of

routes = Blueprint("home", __name__)


@routes.get("/")
@needs(Role.VIEWER)
def show() -> ResponseReturnValue:
    return render_template("home/show.html", overview=overview_of(current_lab()))


@routes.post("/smoke")
@needs(Role.MEMBER)
def start_smoke() -> ResponseReturnValue:
    started = submit.selection(RunOptions(), SuiteSelection(suite=find_builtin_suite("smoke")))
    return redirect(url_for("runs.show", run_id=started.id), 303)
