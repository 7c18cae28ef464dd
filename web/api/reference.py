"""The API's description of itself."""

from flask import Response, jsonify

from opverify.pipeline.store.roles import Role
from opverify.web.api.frame import JSON, ApiRoutes
from opverify.web.api.openapi import openapi_document

routes = ApiRoutes("reference")


@routes.operation("GET", "/openapi.json", "get_openapi_document", Role.VIEWER, gives={JSON: dict})
def document() -> Response:
    """This document."""
    return jsonify(openapi_document())
