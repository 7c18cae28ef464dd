"""Two runs side by side."""

from flask import Blueprint, render_template, request
from flask.typing import ResponseReturnValue

from opverify.pipeline.store.roles import Role
from opverify.web.access import needs
from opverify.web.api import diff as api
from opverify.web.reading import read_query
from opverify.web.run_choices import run_choices

routes = Blueprint("diff", __name__)


@routes.get("/diff")
@needs(Role.VIEWER)
def show() -> ResponseReturnValue:
    if not request.args.get("after"):
        return render_template("diff/show.html", diff=None, runs=run_choices())
    diff = api.show(query := read_query(api.DiffQuery))
    return render_template("diff/show.html", query=query, diff=diff, runs=run_choices(diff.before, diff.after))
