"""Files that a suite may then name."""

from typing import Annotated

from flask import request
from pydantic import WithJsonSchema

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.core.limits import UPLOAD_BYTES
from opverify.pipeline.spec.base import Spec
from opverify.pipeline.spec.results import Record
from opverify.pipeline.store.roles import Role
from opverify.pipeline.store.uploads import save_upload
from opverify.web.api.frame import ApiRoutes
from opverify.web.context import current_lab, current_user
from opverify.web.security import takes_up_to

routes = ApiRoutes("uploads")


class UploadQuery(Spec):
    name: str | None = None
    """The file's name, whose ending tells its format. A form's file has one already."""


class UploadForm(Record):
    file: Annotated[bytes, WithJsonSchema({"type": "string", "format": "binary"})]


class UploadedFile(Record):
    path: str
    """It stands wherever a suite takes a path."""
    sha256: str


@routes.operation(
    "POST",
    "/uploads",
    "upload_file",
    Role.MEMBER,
    status=201,
    takes={"application/octet-stream": bytes, "multipart/form-data": UploadForm},
)
@takes_up_to(UPLOAD_BYTES)
def upload(query: UploadQuery) -> UploadedFile:
    """Store a file."""
    name = query.name
    if request.mimetype == "multipart/form-data" and (file := request.files.get("file")):
        source, name = file.stream, name or file.filename
    elif request.mimetype != "multipart/form-data":
        source = request.stream
    else:
        raise InvalidInput('The form has no file under the name "file".')
    if not name:
        raise InvalidInput("Give the file's name, whose ending tells its format: /api/v1/uploads?name=model.keras")
    saved = save_upload(current_lab().store, source, name, current_user())
    return UploadedFile(path=str(saved.reference), sha256=saved.digest)
