"""The Flask application."""

import hashlib
import secrets
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path

from filelock import FileLock
from flask import Flask
from flask_wtf import CSRFProtect

from opverify.web import access, api, errors, formatting, run_pages, security, submit_page, worker_api, worker_pages
from opverify.web.context import LAB
from opverify.workers.lab import Lab

_SMALL_BODY_BYTES = 1 << 20


def create_app(lab: Lab, *, hosts: Sequence[str], sign_in_key: str) -> Flask:
    """It answers only under the names in `hosts`. `sign_in_key` is the secret of the link that the server prints."""
    app = Flask(__name__)
    secret = _session_secret(lab.settings.home)
    app.extensions[LAB] = lab
    app.config.update(
        SECRET_KEY=secret,
        SIGN_IN_KEY=sign_in_key,
        ALLOWED_HOSTS=frozenset(host.lower().strip("[]") for host in hosts),
        MAX_CONTENT_LENGTH=_SMALL_BODY_BYTES,
        PERMANENT_SESSION_LIFETIME=timedelta(days=14),
        # Cookies ignore ports, so two labs on one host would otherwise sign each other's users out.
        SESSION_COOKIE_NAME=f"opverify_{hashlib.sha256(secret.encode()).hexdigest()[:8]}",
        SESSION_COOKIE_SAMESITE="Lax",
        WTF_CSRF_TIME_LIMIT=None,  # as long as the session, since a form may stay open overnight
    )
    # In this order, so that a large body is parsed only for someone who may send one.
    app.before_request(security.check_host)
    app.before_request(access.require_user)
    app.before_request(security.apply_body_limit)
    csrf = CSRFProtect(app)
    for module in (api, worker_api):  # no browser adds a bearer token by itself
        csrf.exempt(module.routes)
    app.after_request(security.add_headers)
    for module in (api, worker_api, access, run_pages, submit_page, worker_pages):
        app.register_blueprint(module.routes)
    errors.install(app)
    formatting.install(app)
    return app


def _session_secret(home: Path) -> str:
    """Made once for each home, so that sessions outlive a restart."""
    path = home / "session.key"
    with FileLock(f"{path}.lock"):
        path.touch(mode=0o600)
        if not path.stat().st_size:
            path.write_text(secrets.token_hex(32))
        return path.read_text()
