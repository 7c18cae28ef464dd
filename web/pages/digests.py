"""Where digests go, and whether they arrived."""

from flask import Blueprint, render_template
from flask.typing import ResponseReturnValue

from opverify.pipeline.store.roles import Role
from opverify.web.access import needs
from opverify.web.api import digests as api
from opverify.web.api.paging import Paging
from opverify.web.reading import read_query

routes = Blueprint("digests", __name__)


@routes.get("/settings/digests")
@needs(Role.ADMIN)
def index() -> ResponseReturnValue:
    deliveries = api.deliveries(read_query(Paging))
    return render_template("settings/digests.html", destinations=api.all_destinations(), page=deliveries)
