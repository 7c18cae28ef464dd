"""The list of workers."""

from flask import Blueprint, render_template
from flask.typing import ResponseReturnValue

from opverify.pipeline.store.roles import Role
from opverify.web.access import needs
from opverify.web.context import current_lab
from opverify.workers.roster import list_workers

routes = Blueprint("workers", __name__)


@routes.get("/workers")
@needs(Role.VIEWER)
def index() -> ResponseReturnValue:
    return render_template("workers.html", workers=list_workers(current_lab().store))
