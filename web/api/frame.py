"""How a route of the API is declared. Its checks, its JSON and its entry in the OpenAPI document follow from that.

    routes = ApiRoutes("rules")  # its endpoints are api_rules.*

    @routes.operation("POST", "/rules/<int:rule_id>/retire", "retire_rule", Role.MEMBER)  # the name is its operationId
    def retire(rule_id: int, query: SomeSpec, body: RuleRetirement) -> StoredRule:
        '''The first line is the summary; the rest is the description.'''

`query` and `body` are optional, and are pydantic models. The answer is a model or a dataclass; a list is a
`paging.Page` of them, and None is a 204. Raise InvalidInput for a 400 and NotFound for a 404.

The function stays a plain one, so a page calls it too. Only the page's own role is checked then.
"""

from collections.abc import Callable
from functools import wraps
from types import NoneType
from typing import Any, get_type_hints

import spectree
from flask import Blueprint, Response, g, url_for
from pydantic import BaseModel, TypeAdapter
from pydantic_core import PydanticSerializationError, to_json

from opverify.pipeline.report.json_report import without_surrogates
from opverify.pipeline.store.roles import Role
from opverify.web.access import View, needs
from opverify.web.api.openapi import MEDIA, PLAIN, described
from opverify.web.reading import read_body, read_query

PREFIX = "/api/v1"
JSON = "application/json"

Content = dict[str, Any]  # by media type: a model, or str, bytes or dict
_Served = Callable[..., Response]


class ApiRoutes(Blueprint):
    def __init__(self, topic: str, prefix: str = PREFIX) -> None:
        super().__init__(f"api_{topic}", __name__, url_prefix=prefix)
        self._topic = topic

    def operation(
        self,
        method: str,
        path: str,
        name: str,
        role: Role | None,
        *,
        status: int = 200,
        takes: Content | None = None,
        gives: Content | None = None,
        headers: type[BaseModel] | None = None,
        guard: Callable[[_Served], _Served] = lambda served: served,
    ) -> Callable[[View], View]:
        """`takes` describes a body that the view reads by itself, `gives` a Response that it makes by itself, and
        `headers` the optional ones that it reads. `guard` is a decorator that acts before the body is read."""

        def declare(view: View) -> View:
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
                content = _strict_json(adapter.dump_python(result, by_alias=True))
                return Response(content, status, g.get("answer_headers"), mimetype=JSON)

            taken, given = {JSON: body} if body else takes or {}, {JSON: answer} if adapter else gives or {}
            MEDIA[name] = taken, given
            model = None if given.get(JSON) in PLAIN else given.get(JSON)
            describe: Callable[[object], _Served] = described.validate(
                operation_id=name,
                tags=[self._topic],
                security={"token": [role.value]} if role else {},
                query=query,
                headers=headers,
                json=taken.get(JSON),
                form=taken.get("multipart/form-data"),
                resp=spectree.Response(**{f"HTTP_{status if given else 204}": model}),
            )
            self.add_url_rule(path, view_func=guard(needs(role)(describe(checked))), methods=[method])
            return view

        return declare


def set_location(endpoint: str, **values: Any) -> None:
    """Where the thing that this request has made can be read. A page's answer does not get the header."""
    g.answer_headers = {"Location": url_for(endpoint, **values)}


def _strict_json(value: object) -> bytes:
    try:
        return to_json(value, inf_nan_mode="null") + b"\n"
    except (PydanticSerializationError, UnicodeEncodeError):
        return to_json(without_surrogates(value), inf_nan_mode="null") + b"\n"
