"""Checks and headers that apply to every request."""

from collections.abc import Callable
from typing import TypeVar
from urllib.parse import urlsplit

from flask import Response, abort, current_app, request

View = TypeVar("View", bound=Callable[..., object])

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
}


def check_host() -> None:
    """Otherwise another site could point its own name at this server and use it from a visitor's browser."""
    try:
        name = urlsplit(f"//{request.host}").hostname
    except ValueError:
        name = None
    if name not in current_app.config["ALLOWED_HOSTS"]:
        abort(400, f'This server does not answer to the name "{request.host}". Its operator can add --allow-host NAME.')


def takes_up_to(size: int) -> Callable[[View], View]:
    """Let a view's request be larger than the small default."""

    def mark(view: View) -> View:
        vars(view)["body_limit"] = size
        return view

    return mark


def apply_body_limit() -> None:
    if limit := getattr(current_app.view_functions.get(request.endpoint or ""), "body_limit", None):
        request.max_content_length = limit


def add_headers(response: Response) -> Response:
    response.headers.update(HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")
    return response
