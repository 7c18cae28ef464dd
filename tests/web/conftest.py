import re

import pytest

from opverify.pipeline.settings import Settings
from opverify.pipeline.store.tokens import create_token
from opverify.web.app import create_app
from opverify.workers.lab import Lab


@pytest.fixture
def store_settings(tmp_path):
    return Settings(home=tmp_path / "home", database_url=None, broker_url=None)


@pytest.fixture
def app(store, store_settings):
    return create_app(Lab(store_settings, store, 0), hosts=["localhost", "::1"], sign_in_key="the-key")


@pytest.fixture
def token(store):
    return create_token(store, "ci")


@pytest.fixture
def api(app, token):
    client = app.test_client()
    client.environ_base["HTTP_AUTHORIZATION"] = f"Bearer {token}"
    return client


@pytest.fixture
def visitor(app):
    """A browser's part: `send` posts a form with the CSRF token of a page."""
    client = app.test_client()

    def send(path, **fields):
        csrf_token = re.search(r'name="csrf_token" value="([^"]+)"', client.get("/sign-in").text)[1]
        return client.post(path, data={"csrf_token": csrf_token, **fields})

    client.send = send
    return client


@pytest.fixture
def member(visitor):
    visitor.get("/sign-in?key=the-key")
    return visitor
