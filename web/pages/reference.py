"""The OpenAPI document as a page."""

from collections import defaultdict

from flask import Blueprint, render_template
from flask.typing import ResponseReturnValue

from opverify.pipeline.store.roles import Role
from opverify.web.access import needs
from opverify.web.api.openapi import openapi_document

routes = Blueprint("reference", __name__)


@routes.get("/settings/api")
@needs(Role.VIEWER)
def show() -> ResponseReturnValue:
    document, topics = openapi_document(), defaultdict(list)
    for path, methods in sorted(document["paths"].items()):
        for method, entry in methods.items():
            topics[entry["tags"][0]].append((method, path, entry))
    return render_template("settings/reference.html", topics=topics, schemas=document["components"]["schemas"])
