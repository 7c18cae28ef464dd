import pytest

from opverify.pipeline.core.settings import Settings
from opverify.pipeline.store.database import open_store
from tests.support.history import Nights


@pytest.fixture
def nights(tmp_path):
    """On SQLite alone, for what is decided in Python."""
    with open_store(Settings(home=tmp_path, database_url=None)) as store:
        yield Nights(store)


@pytest.fixture
def nights_anywhere(store):
    return Nights(store)
