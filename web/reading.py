"""A request's query, form or body as a pydantic model. What does not fit is an InvalidInput, and so a 400."""

import json
from typing import TypeVar

from flask import request
from pydantic import BaseModel
from werkzeug.datastructures import MultiDict

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.spec.reading import validated
from opverify.pipeline.spec.slots import slot_of
from opverify.web.context import is_for_a_program

Model = TypeVar("Model", bound=BaseModel)


def read_query(kind: type[Model]) -> Model:
    return validated(kind, _given(kind, request.args, "The query"), "The query")


def read_form(kind: type[Model], **exactly: object) -> Model:
    """Text is stripped. `exactly` has the fields that the view has read by itself."""
    return validated(kind, _given(kind, request.form, "The form") | exactly, "The form")


def read_body(kind: type[Model]) -> Model:
    """JSON, whatever the Content-Type says. No body is an empty object."""
    try:
        document = json.loads(request.get_data() or b"{}")
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"The body is not JSON: {error}.") from None
    try:
        return validated(kind, document, "The body")
    except UnicodeEncodeError:
        raise InvalidInput("The body holds an escape for half a character, such as \\ud83d. Remove it.") from None


def _given(kind: type[BaseModel], given: MultiDict[str, str], source: str) -> dict[str, object]:
    """A field that is a tuple takes its key several times."""
    fields = slot_of(kind).fields
    data: dict[str, object] = {}
    for key, values in given.lists():
        if not is_for_a_program():  # a browser also sends what was left blank, and links pick up foreign keys
            values = [value.strip() for value in values if value.strip() and key in fields]
        if values and key in fields and fields[key].each:
            data[key] = values
        elif len(values) > 1:
            raise InvalidInput(f'{source} gives "{key}" twice. Keep one.')
        elif values:
            data[key] = values[0]
    return data
