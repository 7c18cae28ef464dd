import pytest

from opverify.pipeline.core.settings import Settings
from opverify.pipeline.store.tokens import create_token
from opverify.web.app import create_app
from opverify.workers.server.lab import Lab
from tests.support.web import a_browser, a_program, a_user


@pytest.fixture
def store_settings(request, tmp_path):
    """SQLite, unless a test is marked with tests.support.web.ON_BOTH_DATABASES."""
    on_postgresql = getattr(request, "param", None) == "postgresql"
    url = request.getfixturevalue("postgresql").new_database() if on_postgresql else None
    return Settings(home=tmp_path / "home", database_url=url, broker_url=None)


@pytest.fixture
def app(store, store_settings):
    return create_app(Lab(store_settings, store, 0), hosts=["localhost", "::1"], sign_in_key="the-key")


@pytest.fixture
def token(store):
    return create_token(store, "ci")


@pytest.fixture
def api(app, token):
    return a_program(app, token)


@pytest.fixture
def visitor(app):
    return a_browser(app)


@pytest.fixture
def viewer(app, store):
    return a_user(app, store, "viewer")


@pytest.fixture
def member(app, store):
    return a_user(app, store, "member")


@pytest.fixture
def admin(app, store):
    return a_user(app, store, "admin")
