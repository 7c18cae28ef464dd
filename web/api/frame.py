"""How a route of the API is declared. Its checks, its JSON and its entry in the OpenAPI document follow from that.

    routes = api_routes("rules")  # its endpoints are api_rules.*

    @routes.post("/rules/<int:rule_id>/retire")
    @operation("retire_rule", Role.MEMBER)  # the name is its operationId, and so a promise
    def retire(rule_id: int, query: SomeSpec, body: RuleRetirement) -> StoredRule:
        '''The first line is the summary; the rest is the description.'''

`query` and `body` are optional, and are pydantic models. The answer is a model or a dataclass; a list is a
`paging.Page` of them, and None is a 204. Raise InvalidInput for a 400 and NotFound for a 404.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import wraps
from types import NoneType
from typing import Any, get_type_hints

from flask import Blueprint, Response, after_this_request
from pydantic import BaseModel, TypeAdapter
from pydantic_core import PydanticSerializationError, to_json

from opverify.pipeline.report.json_report import without_surrogates
from opverify.pipeline.store.roles import Role
from opverify.web.access import needs
from opverify.web.reading import read_body, read_query

PREFIX = "/api/v1"
JSON = "application/json"

Content = Mapping[str, Any]  # by media type: a model, or str or bytes


@dataclass(frozen=True)
class Operation:
    name: str
    role: Role | None
    status: int
    query: type[BaseModel] | None
    takes: Content
    gives: Content
    headers: Mapping[str, str]


def api_routes(topic: str, prefix: str = PREFIX, tag: str | None = None) -> Blueprint:
    """The document lists them under the tag, which by default is the topic."""
    routes = Blueprint(f"api_{topic}", __name__, url_prefix=prefix)
    vars(routes)["tag"] = tag or topic
    return routes


def operation(
    name: str,
    role: Role | None,
    *,
    status: int = 200,
    takes: Content | None = None,
    gives: Content | None = None,
    headers: Mapping[str, str] | None = None,
) -> Callable[[Callable[..., object]], Callable[..., Response]]:
    """`takes` describes a body that the view reads by itself, `gives` a Response that it makes by itself, and
    `headers` the optional ones that it reads."""

    def declare(view: Callable[..., object]) -> Callable[..., Response]:
        hints = get_type_hints(view)
        query, body, answer = hints.get("query"), hints.get("body"), hints["return"]
        adapter: TypeAdapter[Any] | None = None if gives or answer is NoneType else TypeAdapter(answer)

        @wraps(view)
        def checked(**arguments: object) -> Response:
            if query:
                arguments["query"] = read_query(query)
            if body:
                arguments["body"] = read_body(body)
            result = view(**arguments)
            if isinstance(result, Response):
                return result
            if adapter is None:
                return Response(status=204)
            return Response(_strict_json(adapter.dump_python(result, by_alias=True)), status, mimetype=JSON)

        taken, given = {JSON: body} if body else takes or {}, {JSON: answer} if adapter else gives or {}
        vars(checked)["operation"] = Operation(name, role, status if given else 204, query, taken, given, headers or {})
        return needs(role)(checked)

    return declare


def set_location(url: str) -> None:
    """Where the thing that this request has made can be read."""

    @after_this_request
    def add(response: Response) -> Response:
        response.location = url
        return response


def _strict_json(value: object) -> bytes:
    try:
        return to_json(value, inf_nan_mode="null") + b"\n"
    except (PydanticSerializationError, UnicodeEncodeError):
        return to_json(without_surrogates(value), inf_nan_mode="null") + b"\n"
