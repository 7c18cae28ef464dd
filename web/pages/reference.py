"""The OpenAPI document as a page."""

import json
import re
import shlex
from collections import defaultdict
from typing import Any

from flask import Blueprint, render_template, request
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
            topics[entry["tags"][0]].append((method, path, entry, _curl(method, path, entry)))
    return render_template("settings/reference.html", topics=topics, schemas=document["components"]["schemas"])


def _curl(method: str, path: str, entry: dict[str, Any]) -> str:
    url = request.url_root.rstrip("/") + re.sub(r"\{(\w+)\}", lambda name: name[1].upper(), path)
    words = ["-X", method.upper()] if method != "get" else []
    content = entry.get("requestBody", {}).get("content", {})
    if body := content.get("application/json", {}).get("example"):
        words += ["-H", "Content-Type: application/json", "-d", json.dumps(body)]
    elif "multipart/form-data" in content:
        words += ["-F", "file=@net.pb"]
    return f'curl -H "Authorization: Bearer $OPVERIFY_TOKEN" {shlex.join([*words, url])}'
