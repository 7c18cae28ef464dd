"""The OpenAPI 3.1 document, from what the routes declare. Its schemas are pydantic's own."""

import inspect
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from http import HTTPStatus
from importlib.metadata import version
from typing import Any

from flask import Flask, Response, current_app, jsonify
from pydantic import TypeAdapter
from pydantic.json_schema import JsonSchemaMode, JsonSchemaValue

from opverify.pipeline.spec.schema import SpecSchemas
from opverify.pipeline.store.roles import Role
from opverify.web.api.frame import JSON, Content, Operation, api_routes, operation
from opverify.web.errors import ErrorAnswer
from opverify.web.security import Number

routes = api_routes("reference")

Schemas = dict[tuple[Any, JsonSchemaMode], JsonSchemaValue]

_SCHEMAS = "#/components/schemas/"
_VARIABLE = re.compile(r"<(?:(\w+)(?:\((.*?)\))?:)?(\w+)>")
_PLAIN = {str: {"type": "string"}, bytes: {"type": "string", "format": "binary"}}


@dataclass(frozen=True)
class _Route:
    rule: str
    method: str
    tag: str
    docstring: str
    declared: Operation


class _ApiSchemas(SpecSchemas):
    def normalize_name(self, name: str) -> str:
        return super().normalize_name(re.sub(r"^Page\[(\w+)\]$", r"\1Page", name))


@routes.get("/openapi.json")
@operation("get_openapi_document", Role.VIEWER, gives={JSON: dict[str, Any]})
def document() -> Response:
    """This document."""
    return jsonify(openapi_document())


def openapi_document() -> dict[str, Any]:
    return _document(tuple(current_app.view_functions.values()))


@cache
def _document(_views: object) -> dict[str, Any]:
    found = sorted(_routes_of(current_app), key=lambda route: route.rule)
    schemas, definitions = _schemas([route.declared for route in found])
    paths: dict[str, dict[str, object]] = {}
    for route in found:
        paths.setdefault(_VARIABLE.sub(r"{\3}", route.rule), {})[route.method] = _entry(route, schemas, definitions)
    # A query's model is spelled out as parameters, so nothing refers to it.
    queries = {_name(schemas[route.declared.query, "validation"]) for route in found if route.declared.query}
    referred = repr([paths, definitions])
    kept = {name: each for name, each in definitions.items() if name not in queries or f"{_SCHEMAS}{name}'" in referred}
    return {
        "openapi": "3.1.0",
        "info": {"title": "opverify", "version": version("opverify")},
        "paths": paths,
        "components": {"schemas": kept, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    }


def _routes_of(app: Flask) -> Iterator[_Route]:
    for rule in app.url_map.iter_rules():
        view = app.view_functions[rule.endpoint]
        if declared := getattr(view, "operation", None):
            tag = vars(app.blueprints[rule.endpoint.partition(".")[0]])["tag"]
            for method in sorted(set(rule.methods or ()) - {"HEAD", "OPTIONS"}):
                yield _Route(rule.rule, method.lower(), tag, inspect.getdoc(view) or "", declared)


def _schemas(operations: list[Operation]) -> tuple[Schemas, dict[str, JsonSchemaValue]]:
    """All in one go, so that pydantic tells apart models of one name, and a model's two directions."""
    wanted: list[tuple[Any, JsonSchemaMode]] = [(ErrorAnswer, "serialization")]
    for each in operations:
        wanted += [(kind, "validation") for kind in (each.query, *each.takes.values()) if kind]
        wanted += [(kind, "serialization") for kind in each.gives.values()]
    adapters = [(kind, mode, TypeAdapter(kind)) for kind, mode in dict.fromkeys(wanted)]
    schemas, shared = TypeAdapter.json_schemas(
        adapters, ref_template=f"{_SCHEMAS}{{model}}", schema_generator=_ApiSchemas
    )
    return schemas, shared["$defs"]


def _entry(route: _Route, schemas: Schemas, definitions: dict[str, JsonSchemaValue]) -> dict[str, object]:
    def content(kinds: Content, mode: JsonSchemaMode) -> dict[str, object]:
        return {
            "content": {media: {"schema": _PLAIN.get(kind) or schemas[kind, mode]} for media, kind in kinds.items()}
        }

    declared = route.declared
    summary, _, description = route.docstring.partition("\n")
    query = definitions[_name(schemas[declared.query, "validation"])] if declared.query else {}
    answer = content(declared.gives, "serialization") if declared.gives else {}
    entry: dict[str, object] = {
        "operationId": declared.name,
        "tags": [route.tag],
        "summary": summary,
        "description": description.strip(),
        "security": [{"token": [declared.role.value]}] if declared.role else [],
        "parameters": [*_in_path(route.rule), *_in_query(query), *_in_headers(declared)],
        "responses": {
            str(declared.status): {"description": HTTPStatus(declared.status).phrase, **answer},
            "default": {"description": "A failure", **content({JSON: ErrorAnswer}, "serialization")},
        },
    }
    if declared.takes:
        entry["requestBody"] = {"required": True, **content(declared.takes, "validation")}
    return entry


def _in_path(rule: str) -> Iterator[dict[str, object]]:
    for converter, choices, name in _VARIABLE.findall(rule):
        schema: dict[str, object] = {"type": "string", "minLength": 1}
        if converter == "int":
            schema = {"type": "integer", "minimum": 0, "maximum": Number.LARGEST}
        elif converter == "any":
            schema = {"type": "string", "enum": re.findall(r"""[^\s,"']+""", choices)}
        yield {"name": name, "in": "path", "required": True, "schema": schema}


def _in_query(model: JsonSchemaValue) -> Iterator[dict[str, object]]:
    for name, field in model.get("properties", {}).items():
        # A query cannot say null; it leaves the key out.
        schema = {
            key: value for key, value in field.items() if key not in ("title", "description") and value is not None
        }
        if choices := [each for each in schema.pop("anyOf", ()) if each != {"type": "null"}]:
            schema |= choices[0] if len(choices) == 1 else {"anyOf": choices}
        described = {"required": name in model.get("required", ()), "description": field.get("description", "")}
        yield {"name": name, "in": "query", **described, "schema": schema}


def _in_headers(declared: Operation) -> Iterator[dict[str, object]]:
    for name, description in declared.headers.items():
        yield {"name": name, "in": "header", "description": description, "schema": {"type": "string"}}


def _name(reference: JsonSchemaValue) -> str:
    return str(reference["$ref"]).removeprefix(_SCHEMAS)
