"""Every failure as one JSON shape for programs, and as a page for people."""

import errno
import logging
import tempfile
from http import HTTPStatus

from flask import Flask, Response, render_template, request
from flask_wtf.csrf import CSRFError
from werkzeug.exceptions import (
    BadRequest,
    Gone,
    HTTPException,
    RequestEntityTooLarge,
    ServiceUnavailable,
    UnprocessableEntity,
)
from werkzeug.exceptions import NotFound as NoSuchPage

from opverify.pipeline.core.errors import NotFound, OpverifyError, Unavailable
from opverify.pipeline.core.limits import GIB
from opverify.pipeline.core.printable import printable
from opverify.pipeline.spec.results import Record
from opverify.pipeline.store.artifacts import DiskFull, MissingFile
from opverify.web.context import is_for_a_program
from opverify.workers.queue.batches import KeyReused

log = logging.getLogger(__name__)

_DISK_FULL = "The server's disk is full, and nothing was stored. Its operator can free space with `opverify prune`."
_TOO_MUCH_TEXT = "The form has too much text, or too many fields. Go back, and put large tensors in files."


class ErrorDetail(Record):
    status: int
    message: str
    """Names the thing, the cause and the way out."""


class ErrorAnswer(Record):
    error: ErrorDetail


def install(app: Flask) -> None:
    app.register_error_handler(HTTPException, _answer)
    app.register_error_handler(OpverifyError, lambda error: _answer(BadRequest(str(error))))
    app.register_error_handler(NotFound, lambda error: _answer(NoSuchPage(str(error))))
    app.register_error_handler(Unavailable, _unavailable)
    app.register_error_handler(DiskFull, _disk_full)
    app.register_error_handler(OSError, _cannot_spool)
    app.register_error_handler(MissingFile, _missing_file)
    app.register_error_handler(KeyReused, lambda error: _answer(UnprocessableEntity(str(error))))
    app.register_error_handler(CSRFError, _stale_form)
    app.register_error_handler(RequestEntityTooLarge, _too_large)


def _past_the_limit(size: int) -> str:
    return f"The request is past the limit of {f'{size // GIB} GiB' if size >= GIB else f'{size >> 20} MiB'}."


def _answer(error: HTTPException) -> Response:
    status, message = HTTPStatus(error.code or 500), error.description or ""
    headers = [(name, value) for name, value in error.get_headers() if name != "Content-Type"]
    if is_for_a_program():
        answer = ErrorAnswer(error=ErrorDetail(status=status, message=printable(message)))
        return Response(answer.model_dump_json() + "\n", status, headers, mimetype="application/json")
    return Response(render_template("error.html", status=status, message=message), status, headers)


def _unavailable(outage: Unavailable) -> Response:
    log.warning("%s", outage)  # it names hosts and folders, which are for the operator
    return _answer(ServiceUnavailable("The server cannot use something that it needs; its log says why. Try again."))


def _disk_full(outage: DiskFull) -> Response:
    log.error("%s", outage)
    error = HTTPException(_DISK_FULL)
    error.code = HTTPStatus.INSUFFICIENT_STORAGE
    return _answer(error)


def _cannot_spool(error: OSError) -> Response:
    """A form's files pass through the temporary folder."""
    if error.errno not in (errno.ENOSPC, errno.EDQUOT):
        raise error
    return _disk_full(DiskFull(f"Cannot take a request's files into {tempfile.gettempdir()}: {error.strerror}."))


def _missing_file(missing: MissingFile) -> Response:
    log.warning("%s", missing)
    return _answer(Gone("The server does not have that file, or not for this batch; its log says why."))


def _stale_form(_: CSRFError) -> Response:
    return _answer(BadRequest("This form is from an earlier session or another site. Load the page again and retry."))


def _too_large(_: RequestEntityTooLarge) -> Response:
    limit = request.max_content_length or 0
    whole = request.content_length is None or request.content_length > limit
    return _answer(RequestEntityTooLarge(_past_the_limit(limit) if whole else _TOO_MUCH_TEXT))
