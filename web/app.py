"""The Flask application."""

import pkgutil
from collections.abc import Iterator, Sequence
from importlib import import_module

from flask import Blueprint, Flask

from opverify.web import api, errors, formatting, once, pages, passwords, provider, security, sessions, worker_api
from opverify.web.context import LAB, may
from opverify.workers.server.lab import Lab


def create_app(lab: Lab, *, hosts: Sequence[str], sign_in_key: str) -> Flask:
    """It answers only under the names in `hosts`. `sign_in_key` is the secret of the link that the server prints."""
    app = Flask(__name__)
    app.extensions[LAB] = lab
    app.add_template_global(may)
    sessions.install(app, lab.settings.home, sign_in_key)
    security.install(app, hosts)
    provider.install(app, lab.settings)
    once.install(app)
    passwords.install(app, lab.settings.broker_url)
    errors.install(app)
    formatting.install(app)
    for routes in (worker_api.routes, *_topics()):
        app.register_blueprint(routes)
    return app


def _topics() -> Iterator[Blueprint]:
    """The `routes` of every module in api/ and pages/."""
    for package in (api, pages):
        for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
            if routes := getattr(import_module(module.name), "routes", None):
                yield routes
