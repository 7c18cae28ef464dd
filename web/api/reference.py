"""The API's description of itself."""

from flask import Response, jsonify

from opverify.pipeline.store.roles import Role
from opverify.web.api.frame import JSON, api_routes, operation
from opverify.web.api.openapi import openapi_document

routes = api_routes("reference")


@routes.get("/openapi.json")
@operation("get_openapi_document", Role.VIEWER, gives={JSON: dict})
def document() -> Response:
    """This document."""
    return jsonify(openapi_document())
