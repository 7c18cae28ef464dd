"""A run: its progress, its results, and what can be done to it."""

from dataclasses import dataclass, field

from flask import Response, abort, send_file

from opverify.pipeline.core.documents import to_document
from opverify.pipeline.history.standing import Standing, is_concluded, standing_of
from opverify.pipeline.report.json_report import Report
from opverify.pipeline.spec.base import Spec
from opverify.pipeline.spec.results import Record
from opverify.pipeline.store.references import plain_file_name
from opverify.pipeline.store.results import read_results
from opverify.pipeline.store.roles import Role
from opverify.pipeline.store.run_files import is_reproducer
from opverify.pipeline.store.runs import Run, browse_runs
from opverify.pipeline.store.tables import RunState
from opverify.web.api.accepting import KeyHeader, StartedRun, accepted, idempotency_key
from opverify.web.api.frame import JSON, api_routes, operation
from opverify.web.api.paging import Page, Paging
from opverify.web.context import current_lab, current_user, run_or_404
from opverify.web.downloads import ReportFormat, report_download
from opverify.workers.queue.control import WaitingWork, cancel_run, repeat_run, retry_run, waits_of

routes = api_routes("runs")

_LINES, _FILE = "application/x-ndjson", "application/octet-stream"


@dataclass(frozen=True)
class RunProgress(Run):
    """`done` and `total` count results, one for each case and target."""

    waiting: list[WaitingWork] = field(default_factory=list)


class RunStanding(Record):
    standing: Standing | None
    """Null until the history has reviewed the run."""


class RunsQuery(Paging):
    state: RunState | None = None
    search: str | None = None
    """A part of the run's name or of its submitter's, in any letter case."""


class ReportQuery(Spec):
    format: ReportFormat = "json"


@routes.get("/runs")
@operation("list_runs", Role.VIEWER)
def index(query: RunsQuery) -> Page[Run]:
    """The runs, the newest first."""
    return runs_page(query)


@routes.get("/runs/<int:run_id>")
@operation("get_run", Role.VIEWER)
def progress(run_id: int) -> RunProgress:
    """A run's progress."""
    return _progress(run_id)


@routes.post("/runs/<int:run_id>/cancel")
@operation("cancel_run", Role.MEMBER)
def cancel(run_id: int) -> RunProgress:
    """Cancel a run. What is left becomes `skipped`."""
    cancel_run(current_lab().store, run_id, current_user())
    return _progress(run_id)


@routes.post("/runs/<int:run_id>/retry")
@operation("retry_run", Role.MEMBER, status=202, headers=KeyHeader)
def retry(run_id: int) -> StartedRun:
    """Start a new run of a run's `error` results."""
    new_id = retry_run(current_lab().store, run_id, current_user(), idempotency_key())
    current_lab().wake()
    return accepted(new_id)


@routes.post("/runs/<int:run_id>/repeat")
@operation("repeat_run", Role.MEMBER, status=202, headers=KeyHeader)
def repeat(run_id: int) -> StartedRun:
    """Start a new run of all of a run's cases and targets.

    It is judged by the stored rules and known regressions of today.
    """
    new_id = repeat_run(current_lab().store, run_id, current_user(), idempotency_key())
    current_lab().wake()
    return accepted(new_id)


@routes.get("/runs/<int:run_id>/report")
@operation(
    "get_run_report", Role.VIEWER, gives={JSON: Report, "application/xml": str, "text/html": str, "text/csv": str}
)
def report(run_id: int, query: ReportQuery) -> Response:
    """The report, with the results so far, in the suite's order. Every format says if they are not all."""
    return report_download(run_or_404(run_id), query.format)


@routes.get("/runs/<int:run_id>/documents")
@operation("get_run_documents", Role.VIEWER, gives={_LINES: str})
def documents(run_id: int) -> Response:
    """The results as they are stored, one a line.

    Unlike the report, they keep NaN, so they are not strict JSON.
    """
    results = read_results(current_lab().store, run_or_404(run_id).id)
    return Response((f"{to_document(result)}\n" for result in results), mimetype=_LINES)


@routes.get("/runs/<int:run_id>/standing")
@operation("get_run_standing", Role.VIEWER)
def standing(run_id: int) -> RunStanding:
    """A run's news and regressions."""
    store, run = current_lab().store, run_or_404(run_id)
    return RunStanding(standing=standing_of(store, run.id) if is_concluded(store, run.id) else None)


@routes.get("/runs/<int:run_id>/files/<sha256>/<name>")
@operation("get_run_file", Role.VIEWER, gives={_FILE: bytes})
def file(run_id: int, sha256: str, name: str) -> Response:
    """A reproducer as a zip file. A result's `reproducers` are such paths."""
    store = current_lab().store
    if not is_reproducer(store, run_or_404(run_id).id, sha256):
        abort(404, f"Run {run_id} has no such reproducer.")
    path, name = store.artifacts.path_of(sha256), plain_file_name(name)
    return send_file(path, mimetype=_FILE, as_attachment=True, download_name=name, etag=False)


def runs_page(query: RunsQuery) -> Page[Run]:
    filters = [query.state] if query.state else [], query.search
    return query.answer(*browse_runs(current_lab().store, *filters, skip=query.skip, limit=query.per_page))


def _progress(run_id: int) -> RunProgress:
    lab, run = current_lab(), run_or_404(run_id)
    return RunProgress(**vars(run), waiting=waits_of(lab.store, run.id, lab.settings.wait_seconds))
