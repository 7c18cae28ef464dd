"""Workers and devices."""

from flask import Blueprint, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from opverify.pipeline.store.roles import Role
from opverify.web.access import needs
from opverify.web.api.workers import all_workers
from opverify.web.context import current_lab
from opverify.workers.queue.roster import set_drained

routes = Blueprint("workers", __name__, url_prefix="/workers")


@routes.get("")
@needs(Role.VIEWER)
def index() -> ResponseReturnValue:
    return render_template("workers/index.html", workers=all_workers())


@routes.post("/<any(drain, resume):action>")
@needs(Role.ADMIN)
def control(action: str) -> ResponseReturnValue:
    set_drained(current_lab().store, request.form.get("name", ""), action == "drain")
    current_lab().wake()
    return redirect(url_for(".index"), 303)
