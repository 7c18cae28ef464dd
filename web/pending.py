"""A form that was sent after its sign-in had ended. The sign-in page carries it, and its user can then send it."""

import json
import re
from contextlib import suppress
from dataclasses import asdict, dataclass

from flask import request
from pydantic import TypeAdapter, ValidationError
from werkzeug.exceptions import RequestEntityTooLarge

PASSWORD_FIELDS = ("password", "current", "new", "again")
OWN_PAGE = re.compile(r"/(?![/\\])[^\x00-\x1f\x7f\\]*")


@dataclass(frozen=True)
class PendingForm:
    path: str
    fields: list[tuple[str, str]]
    had_files: bool

    def __str__(self) -> str:
        return json.dumps(asdict(self))


def is_from_our_own_page() -> bool:
    """A browser says so with each form, and no other site can make it lie."""
    return request.headers.get("Origin") == request.host_url.rstrip("/")


def sent_form() -> PendingForm | None:
    """None for one that holds a password, or more than a stranger may send."""
    with suppress(RequestEntityTooLarge):
        if is_from_our_own_page() and request.form and not any(map(request.form.get, PASSWORD_FIELDS)):
            fields = [(name, value) for name, value in request.form.items(multi=True) if name != "csrf_token"]
            return PendingForm(request.full_path.rstrip("?"), fields, any(request.files.values()))
    return None


def carried_form() -> PendingForm | None:
    with suppress(ValidationError):
        form = TypeAdapter(PendingForm).validate_json(request.form.get("pending", ""))
        return form if OWN_PAGE.fullmatch(form.path) else None
    return None
