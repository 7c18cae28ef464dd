"""The OpenAPI 3.1 document. spectree writes it from what frame.py declares, and none of its own routes is served."""

import copy
import re
from collections.abc import Callable
from functools import cache
from importlib.metadata import version
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import JsonSchemaMode, JsonSchemaValue
from spectree import SpecTree
from spectree.model_adapter.pydantic_adapter import PydanticModelAdapter
from spectree.plugins.flask_plugin import FlaskPlugin

from opverify.pipeline.spec.schema import SpecSchemas
from opverify.web.api.examples import BODIES
from opverify.web.errors import ErrorAnswer

PLAIN: dict[type, JsonSchemaValue] = {
    str: {"type": "string"},
    bytes: {"type": "string", "format": "binary"},
    dict: {"type": "object"},
}
MEDIA: dict[str, tuple[dict[str, type], ...]] = {}  # what each operation takes and gives; spectree knows JSON alone

_SCHEMAS = "#/components/schemas/"
_shapes: dict[str, JsonSchemaValue] = {}


class _Backend(FlaskPlugin):
    def validate(self, view: Callable[..., object], /, *_: Any, **arguments: Any) -> object:  # type: ignore[override]
        """spectree's own takes a body of broken JSON for an empty one, and reads a streamed answer whole."""
        return view(**arguments)


class _Models(PydanticModelAdapter):
    def json_schema(self, model: type, *, ref_template: str, mode: JsonSchemaMode = "validation") -> JsonSchemaValue:
        schema = TypeAdapter(model).json_schema(ref_template=ref_template, mode=mode, schema_generator=SpecSchemas)
        own = {key: value for key, value in schema.items() if key != "$defs"}
        for name, shape in (schema.get("$defs", {}) | {_name(model): own}).items():
            if _shapes.setdefault(name, shape) != shape:  # spectree would describe both as one of them
                raise TypeError(f"The API has two shapes with the name {name}. Rename one of the models.")
        return schema


def _name(model: type) -> str:
    return re.sub(r"^Page\[(\w+)\]$", r"\1Page", model.__name__)


described = SpecTree(
    backend=_Backend,
    model_adapter=_Models(),  # type: ignore[arg-type]
    mode="strict",
    annotations=False,
    naming_strategy=_name,
    nested_naming_strategy=lambda _, name: re.sub(r"^Page_(\w+)_$", r"\1Page", name),
    validation_error_status=400,
    validation_error_model=ErrorAnswer,
    title="opverify",
    version=version("opverify"),
    security_schemes=[{"name": "token", "data": {"type": "http", "scheme": "bearer"}}],
)


@cache
def openapi_document() -> dict[str, Any]:
    document: dict[str, Any] = copy.deepcopy(described.spec)
    for methods in document["paths"].values():
        for entry in methods.values():
            _complete(entry)
    schemas, text = document["components"]["schemas"], repr(document)  # a query's model is spelled out as parameters
    document["components"]["schemas"] = {name: schemas[name] for name in schemas if f"{_SCHEMAS}{name}'" in text}
    return document


def _complete(entry: dict[str, Any]) -> None:
    failure, (takes, gives) = entry["responses"].pop("400"), MEDIA[entry["operationId"]]
    (answer,) = entry["responses"].values()
    entry["responses"]["default"] = failure | {"description": "A failure"}
    if takes:
        entry["requestBody"] = {"required": True, "content": _content(takes)}
    if example := BODIES.get(entry["operationId"]):
        entry["requestBody"]["content"]["application/json"]["example"] = example
    if gives:
        answer["content"] = _content(gives)
    for schema in (parameter["schema"] for parameter in entry["parameters"]):
        if schema.get("format") == "int32":  # of a number in a path
            schema |= {"format": "int64", "minimum": 0}
        if {"type": "null"} in schema.get("anyOf", ()):  # a query cannot say null; it leaves the key out
            schema["anyOf"].remove({"type": "null"})
            schema.pop("default", None)


def _content(kinds: dict[str, type]) -> dict[str, object]:
    return {media: {"schema": PLAIN.get(kind) or {"$ref": _SCHEMAS + _name(kind)}} for media, kind in kinds.items()}
