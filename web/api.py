"""The JSON API."""

from flask import Blueprint, Response, request, url_for
from flask.typing import ResponseReturnValue

from opverify.pipeline.errors import InvalidInput
from opverify.pipeline.limits import SUITE_BYTES, UPLOAD_BYTES
from opverify.pipeline.report.json_report import report_json
from opverify.pipeline.spec.reading import parse_suite
from opverify.pipeline.store.results import read_results
from opverify.pipeline.store.runs import list_runs
from opverify.pipeline.store.uploads import save_upload
from opverify.web.context import current_lab, current_user, run_or_404
from opverify.web.security import takes_up_to

routes = Blueprint("api", __name__)


@routes.get("/healthz")
def health() -> ResponseReturnValue:
    """Ready means able to take a run, which needs the database but not the broker."""
    list_runs(current_lab().store, limit=0)
    return {"status": "ok"}


@routes.post("/api/v1/runs")
@takes_up_to(SUITE_BYTES)
def submit() -> ResponseReturnValue:
    try:
        text = request.get_data().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InvalidInput("The body is not UTF-8 text. Send a suite as JSON; files go to /api/v1/uploads.") from None
    run_id = current_lab().submit(parse_suite(text, "The body"), current_user())
    return {"id": run_id}, 202, {"Location": url_for("api.progress", run_id=run_id)}


@routes.get("/api/v1/runs/<int:run_id>")
def progress(run_id: int) -> ResponseReturnValue:
    return run_or_404(run_id).as_json()


@routes.get("/api/v1/runs/<int:run_id>/report")
def report(run_id: int) -> ResponseReturnValue:
    results = read_results(current_lab().store, run_or_404(run_id).id)
    return Response(report_json(results), mimetype="application/json")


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
