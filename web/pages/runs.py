"""The list of runs, and one run."""

from flask import Blueprint, flash, redirect, render_template, url_for
from flask.typing import ResponseReturnValue

from opverify.pipeline.history.baselines import list_baselines, pin_baseline, unpin_baseline
from opverify.pipeline.store.roles import Role
from opverify.pipeline.store.tables import RunState
from opverify.web.access import needs
from opverify.web.api import faults, outcomes
from opverify.web.api import runs as api
from opverify.web.context import current_lab, current_user, run_or_404
from opverify.web.reading import read_query
from opverify.workers.queue.control import cancel_run, waits_of

routes = Blueprint("runs", __name__)

_FIRST_FINDINGS = outcomes.ResultsQuery(per_page=8)


@routes.get("/runs")
@needs(Role.VIEWER)
def index() -> ResponseReturnValue:
    query, baselines = read_query(api.RunsQuery), {each.run_id for each in list_baselines(current_lab().store)}
    return render_template("runs/index.html", query=query, runs=api.index(query), states=RunState, baselines=baselines)


@routes.get("/runs/<int:run_id>")
@needs(Role.VIEWER)
def show(run_id: int) -> ResponseReturnValue:
    lab, run, query = current_lab(), run_or_404(run_id), read_query(outcomes.ResultsQuery)
    is_whole = query.page == 1 and not query.conditions  # or else the reader has come for the list
    return render_template(
        "runs/show.html",
        run=run,
        query=query,
        summary=outcomes.summary(run_id),
        findings=outcomes.findings(run_id, _FIRST_FINDINGS) if is_whole else None,
        faults=faults.index(faults.FaultsQuery(run=run_id, per_page=_FIRST_FINDINGS.per_page)) if is_whole else None,
        results=outcomes.results(run_id, query),
        waits=waits_of(lab.store, run.id, lab.settings.wait_seconds),
    )


@routes.get("/runs/<int:run_id>/findings")
@needs(Role.VIEWER)
def findings(run_id: int) -> ResponseReturnValue:
    run, query = run_or_404(run_id), read_query(outcomes.ResultsQuery)
    parts = {"summary": outcomes.summary(run_id), "findings": outcomes.findings(run_id, query)}
    return render_template("runs/findings.html", run=run, query=query, **parts)


@routes.get("/runs/<int:run_id>/report")
@needs(Role.VIEWER)
def download(run_id: int) -> ResponseReturnValue:
    return api.report(run_id, read_query(api.ReportQuery))


@routes.post("/runs/<int:run_id>/cancel")
@needs(Role.MEMBER)
def cancel(run_id: int) -> ResponseReturnValue:
    cancel_run(current_lab().store, run_id, current_user())
    return _to(run_id)


@routes.post("/runs/<int:run_id>/retry")
@needs(Role.MEMBER)
def retry(run_id: int) -> ResponseReturnValue:
    return _to(api.retry(run_id).id)


@routes.post("/runs/<int:run_id>/repeat")
@needs(Role.MEMBER)
def repeat(run_id: int) -> ResponseReturnValue:
    return _to(api.repeat(run_id).id)


@routes.post("/runs/<int:run_id>/pin")
@needs(Role.MEMBER)
def pin(run_id: int) -> ResponseReturnValue:
    pin_baseline(current_lab().store, run_id, current_user())
    flash("Later runs of this name are compared with this one.")
    return _to(run_id)


@routes.post("/runs/<int:run_id>/unpin")
@needs(Role.MEMBER)
def unpin(run_id: int) -> ResponseReturnValue:
    unpin_baseline(current_lab().store, run_id)
    flash("Each run of this name is compared with the one before it again.")
    return _to(run_id)


def _to(run_id: int) -> ResponseReturnValue:
    return redirect(url_for("runs.show", run_id=run_id), 303)
