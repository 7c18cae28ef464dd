"""The list of runs, and one run."""

from collections.abc import Callable, Iterable, Iterator
from math import ceil

from flask import Blueprint, Response, abort, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from opverify.pipeline.report.html import report_html
from opverify.pipeline.report.json_report import report_json
from opverify.pipeline.report.junit import report_junit
from opverify.pipeline.spec.results import Result
from opverify.pipeline.spec.verdicts import Verdict
from opverify.pipeline.store.results import findings_first, read_results
from opverify.pipeline.store.roles import Role
from opverify.pipeline.store.runs import list_runs
from opverify.web.access import needs
from opverify.web.context import current_lab, current_user, run_or_404
from opverify.workers.control import cancel_run, retry_run, waits_of

routes = Blueprint("runs", __name__)

PAGE_SIZE = 50

_REPORTS: dict[str, tuple[str, Callable[[Iterable[Result], str], Iterator[str]]]] = {
    "json": ("application/json", lambda results, _: report_json(results)),
    "xml": ("application/xml", report_junit),
    "html": ("text/html", report_html),
}


@routes.get("/")
@needs(Role.VIEWER)
def index() -> ResponseReturnValue:
    runs = list_runs(current_lab().store, PAGE_SIZE + 1, before=request.args.get("before", type=int))
    return render_template("runs.html", runs=runs[:PAGE_SIZE], has_older=len(runs) > PAGE_SIZE)


@routes.get("/runs/<int:run_id>")
@needs(Role.VIEWER)
def show(run_id: int) -> ResponseReturnValue:
    run = run_or_404(run_id)
    verdict = request.args.get("verdict", type=Verdict)
    pages = max(ceil((run.verdicts.get(verdict, 0) if verdict else run.done - run.pruned) / PAGE_SIZE), 1)
    page = min(max(request.args.get("page", 1, type=int), 1), pages)
    results = findings_first(current_lab().store, run.id, verdict=verdict, skip=(page - 1) * PAGE_SIZE, limit=PAGE_SIZE)
    waits = waits_of(current_lab().store, run.id, current_lab().settings.wait_seconds)
    return render_template("run.html", run=run, results=results, waits=waits, verdict=verdict, page=page, pages=pages)


@routes.post("/runs/<int:run_id>/cancel")
@needs(Role.MEMBER)
def cancel(run_id: int) -> ResponseReturnValue:
    cancel_run(current_lab().store, run_or_404(run_id).id, current_user())
    return redirect(url_for("runs.show", run_id=run_id), 303)


@routes.post("/runs/<int:run_id>/retry")
@needs(Role.MEMBER)
def retry(run_id: int) -> ResponseReturnValue:
    new_id = retry_run(current_lab().store, run_or_404(run_id).id, current_user())
    current_lab().wake()
    return redirect(url_for("runs.show", run_id=new_id), 303)


@routes.get("/runs/<int:run_id>/report.<suffix>")
@needs(Role.VIEWER)
def download(run_id: int, suffix: str) -> ResponseReturnValue:
    run = run_or_404(run_id)
    mimetype, write = _REPORTS.get(suffix) or abort(404, f"A report ends in one of: {', '.join(_REPORTS)}.")
    headers = {"Content-Disposition": f"attachment; filename=run-{run.id}.{suffix}"}
    return Response(write(read_results(current_lab().store, run.id), run.name), headers=headers, mimetype=mimetype)
