"""The list of faults, and one fault."""

from flask import Blueprint, flash, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.history.faults import fault_targets
from opverify.pipeline.spec.diagnoses import FaultState
from opverify.pipeline.store.roles import Role
from opverify.web.access import needs
from opverify.web.api import faults as api
from opverify.web.context import current_lab
from opverify.web.reading import read_form, read_query

routes = Blueprint("faults", __name__, url_prefix="/faults")


@routes.get("")
@needs(Role.VIEWER)
def index() -> ResponseReturnValue:
    query = read_query(api.FaultsQuery)
    with current_lab().store.reading() as session:
        choices = {"targets": fault_targets(session), "states": list(FaultState)}
    return render_template("faults/index.html", query=query, found=api.index(query), **choices)


@routes.get("/<int:fault_id>")
@needs(Role.VIEWER)
def show(fault_id: int) -> ResponseReturnValue:
    return _page(fault_id)


@routes.post("/<int:fault_id>/triage")
@needs(Role.MEMBER)
def triage(fault_id: int) -> ResponseReturnValue:
    try:
        fault = api.triage(fault_id, read_form(api.NewFaultTriage))
    except InvalidInput as problem:
        return _page(fault_id, problem), 400
    flash(f"Fault {fault_id} is {fault.state}.")
    return redirect(url_for(".show", fault_id=fault_id), 303)


def _page(fault_id: int, problem: InvalidInput | None = None) -> str:
    fault = api.show(fault_id)
    return render_template(
        "faults/show.html",
        fault=fault,
        result=None,
        typed=request.form if problem else {"state": fault.state, "link": fault.link},
        problem=problem,
        states=list(FaultState),
    )
