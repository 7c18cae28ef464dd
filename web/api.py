"""The JSON API."""

import hashlib
import json

from flask import Blueprint, Response, abort, request, send_file, url_for
from flask.typing import ResponseReturnValue
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from opverify.pipeline.errors import InvalidInput
from opverify.pipeline.history.standing import is_concluded, standing_of
from opverify.pipeline.limits import SUITE_BYTES, UPLOAD_BYTES
from opverify.pipeline.report.json_report import report_json
from opverify.pipeline.spec.reading import parse_suite, validated
from opverify.pipeline.store.documents import to_document
from opverify.pipeline.store.references import plain_file_name
from opverify.pipeline.store.results import read_results
from opverify.pipeline.store.run_files import run_has_file
from opverify.pipeline.store.runs import list_runs
from opverify.pipeline.store.uploads import save_upload
from opverify.web.context import current_lab, current_user, run_or_404
from opverify.web.run_options import RunOptions
from opverify.web.security import takes_up_to
from opverify.workers.batches import IdempotencyKey
from opverify.workers.client import Selection
from opverify.workers.control import cancel_run, retry_run, waits_of
from opverify.workers.metrics import LabCollector
from opverify.workers.roster import list_workers

routes = Blueprint("api", __name__)


@routes.get("/healthz")
def health() -> ResponseReturnValue:
    """Ready means able to take a run, which needs the database but not the broker."""
    list_runs(current_lab().store, limit=0)
    return {"status": "ok"}


@routes.get("/metrics")
def metrics() -> ResponseReturnValue:
    lab = current_lab()
    collector = LabCollector(lab.store, lab.settings.home, lab.broker.is_up() if lab.broker else None)
    return Response(generate_latest(collector), content_type=CONTENT_TYPE_LATEST)


@routes.post("/api/v1/runs")
@takes_up_to(SUITE_BYTES)
def submit() -> ResponseReturnValue:
    try:
        text = request.get_data().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InvalidInput("The body is not UTF-8 text. Send a suite as JSON; files go to /api/v1/uploads.") from None
    return _submitted(Selection(suite=parse_suite(text, "The body")))


@routes.post("/api/v1/selections")
@takes_up_to(SUITE_BYTES)
def submit_selection() -> ResponseReturnValue:
    try:
        body = json.loads(request.get_data())
    except (ValueError, RecursionError):
        raise InvalidInput('The body is not JSON. Send {"suite": SUITE, "only": [CASE, ...]}.') from None
    return _submitted(validated(Selection, body, "The body"))


@routes.post("/api/v1/runs/<int:run_id>/cancel")
def cancel(run_id: int) -> ResponseReturnValue:
    cancel_run(current_lab().store, run_or_404(run_id).id, current_user())
    return progress(run_id)


@routes.post("/api/v1/runs/<int:run_id>/retry")
def retry(run_id: int) -> ResponseReturnValue:
    new_id = retry_run(current_lab().store, run_or_404(run_id).id, current_user(), _key())
    current_lab().wake()
    return _accepted(new_id)


@routes.get("/api/v1/runs/<int:run_id>")
def progress(run_id: int) -> ResponseReturnValue:
    lab, run = current_lab(), run_or_404(run_id)
    waits = waits_of(lab.store, run.id, lab.settings.wait_seconds)
    return run.as_json() | {"waiting": [wait.as_json() for wait in waits]}


@routes.get("/api/v1/runs/<int:run_id>/report")
def report(run_id: int) -> ResponseReturnValue:
    results = read_results(current_lab().store, run_or_404(run_id).id)
    return Response(report_json(results), mimetype="application/json")


@routes.get("/api/v1/runs/<int:run_id>/documents")
def documents(run_id: int) -> ResponseReturnValue:
    """The results as they are stored, one a line. Unlike the report, they keep NaN and can be read back."""
    results = read_results(current_lab().store, run_or_404(run_id).id)
    return Response((f"{to_document(result)}\n" for result in results), mimetype="application/x-ndjson")


@routes.get("/api/v1/runs/<int:run_id>/standing")
def standing(run_id: int) -> ResponseReturnValue:
    store, run = current_lab().store, run_or_404(run_id)
    return {"standing": standing_of(store, run.id).model_dump() if is_concluded(store, run.id) else None}


@routes.get("/api/v1/runs/<int:run_id>/files/<digest>/<name>")
def file(run_id: int, digest: str, name: str) -> ResponseReturnValue:
    store = current_lab().store
    if not run_has_file(store, run_or_404(run_id).id, digest):
        abort(404, f"Run {run_id} has no such file.")
    path, name = store.artifacts.path_of(digest), plain_file_name(name)
    return send_file(path, mimetype="application/octet-stream", as_attachment=True, download_name=name, etag=False)


@routes.get("/api/v1/workers")
def workers() -> ResponseReturnValue:
    lab = current_lab()
    listed = [member.as_json() for member in list_workers(lab.store)]
    return {"workers": listed, "default_targets": lab.default_targets(_options().placement)}


@routes.post("/api/v1/uploads")
@takes_up_to(UPLOAD_BYTES)
def upload() -> ResponseReturnValue:
    name = request.args.get("name")
    if request.mimetype == "multipart/form-data" and (file := request.files.get("file")):
        source, name = file.stream, name or file.filename
    elif request.mimetype != "multipart/form-data":
        source = request.stream
    else:
        raise InvalidInput('The form has no file under the name "file".')
    if not name:
        raise InvalidInput("Give the file's name, whose ending tells its format: /api/v1/uploads?name=model.keras")
    saved = save_upload(current_lab().store, source, name, current_user())
    return {"path": saved.reference, "sha256": saved.digest}, 201


def _submitted(selection: Selection) -> ResponseReturnValue:
    asked = _options()
    how = (asked.urgency, asked.placement, asked.diagnosis, _key(), selection.only)
    return _accepted(current_lab().submit(selection.suite, current_user(), *how))


def _options() -> RunOptions:
    for key, values in request.args.lists():
        if len(values) > 1:
            raise InvalidInput(f'The query gives "{key}" twice. Keep one.')
    return validated(RunOptions, request.args.to_dict(), "The query")


def _key() -> IdempotencyKey | None:
    if not (key := request.headers.get("Idempotency-Key")):
        return None
    return IdempotencyKey(key, f"{request.full_path} {hashlib.sha256(request.get_data()).hexdigest()}")


def _accepted(run_id: int) -> ResponseReturnValue:
    return {"id": run_id}, 202, {"Location": url_for("api.progress", run_id=run_id)}
