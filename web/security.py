"""Checks and headers that apply to every request."""

from collections.abc import Callable, Sequence
from typing import Any
from urllib.parse import urlsplit

from flask import Flask, Request, Response, abort, current_app, g, request
from flask_talisman import Talisman
from flask_wtf import CSRFProtect
from werkzeug.routing import IntegerConverter

from opverify.pipeline.core.limits import SUITE_BYTES
from opverify.web.access import View, check_role, identify
from opverify.web.pending import is_from_our_own_page

_SMALL_BODY_BYTES = 1 << 20
_POLICY = {
    "default-src": "'none'",
    **dict.fromkeys(("script-src", "style-src", "img-src", "connect-src", "form-action"), "'self'"),
    **dict.fromkeys(("base-uri", "frame-ancestors"), "'none'"),
}


class Number(IntegerConverter):
    """`<int:...>` in a route. One that no database could hold is a 404."""

    regex = r"[0-9]{1,18}"


class _WholeRequest(Request):
    def get_data(self, *arguments: Any, **options: Any) -> Any:
        """werkzeug cuts a body without a length at the limit, and half a suite may still parse."""
        data = super().get_data(*arguments, **options)
        if self.content_length is None and len(data) == self.max_content_length:
            abort(413)
        return data


def install(app: Flask, hosts: Sequence[str]) -> None:
    app.request_class = _WholeRequest
    app.url_map.converters["int"] = Number
    app.config.update(
        ALLOWED_HOSTS=frozenset(host.lower().strip("[]") for host in hosts),
        MAX_CONTENT_LENGTH=_SMALL_BODY_BYTES,
        MAX_FORM_MEMORY_SIZE=SUITE_BYTES,  # of one field, which may be a pasted suite
        WTF_CSRF_CHECK_DEFAULT=False,
        WTF_CSRF_TIME_LIMIT=None,  # as long as the session, since a form may stay open overnight
    )
    CSRFProtect(app)
    Talisman(
        app,
        content_security_policy=_POLICY,
        frame_options="DENY",
        referrer_policy="same-origin",
        strict_transport_security_include_subdomains=False,
        force_https=False,  # a laptop has no certificate
        session_cookie_secure=False,  # sessions.py decides for each request
    )
    # In this order, so that a body is read only from someone who may send it.
    for check in (_check_host, identify, check_role, _apply_body_limit, _check_csrf):
        app.before_request(check)
    app.after_request(_add_headers)


def takes_up_to(size: int) -> Callable[[View], View]:
    """Let a view's request be larger than the small default."""

    def mark(view: View) -> View:
        vars(view)["body_limit"] = size
        return view

    return mark


def _check_host() -> None:
    """Otherwise another site could point its own name at this server and use it from a visitor's browser.

    Flask's TRUSTED_HOSTS cuts each name at its first colon, and so cannot admit an IPv6 address.
    """
    try:
        name = urlsplit(f"//{request.host}").hostname
    except ValueError:
        name = None
    if name not in current_app.config["ALLOWED_HOSTS"]:
        abort(400, f'This server does not answer to the name "{request.host}". Its operator can add --allow-host NAME.')


def _apply_body_limit() -> None:
    if limit := getattr(current_app.view_functions.get(request.endpoint or ""), "body_limit", None):
        request.max_content_length = limit


def _check_csrf() -> None:
    by_token = "caller" in g and g.caller.by_token  # no browser adds one by itself
    # The token of an older tab is stale once its user has signed in again.
    if request.endpoint and not by_token and not is_from_our_own_page():
        current_app.extensions["csrf"].protect()


def _add_headers(response: Response) -> Response:
    response.headers["Cross-Origin-Opener-Policy"] = "same-origin"
    response.headers.setdefault("Cache-Control", "no-store")
    return response
