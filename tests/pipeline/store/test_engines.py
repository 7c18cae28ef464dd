import psycopg
import pytest
from sqlalchemy import text

from opverify.pipeline.core.errors import Unavailable
from opverify.pipeline.core.settings import Settings
from opverify.pipeline.store.database import open_store
from opverify.pipeline.store.runs import list_runs, start_run
from tests.support.servers import PgBouncer, running
from tests.support.stores import a_job, a_plan


def test_an_old_sqlite_is_refused_by_name(tmp_path, monkeypatch):
    monkeypatch.setattr("sqlite3.sqlite_version_info", (3, 34, 1))
    with pytest.raises(Unavailable, match=r"needs 3\.35 or later"):
        open_store(Settings(home=tmp_path))


def test_behind_a_pooler_clients_share_a_session_and_leave_nothing_in_it(tmp_path, postgresql):
    with running(PgBouncer, behind=postgresql) as pooler:
        settings = Settings(home=tmp_path, database_url=pooler.new_database())
        with open_store(settings) as one, open_store(settings) as other:
            for store in (one, other) * 8:  # often enough for the driver to prepare its statements
                start_run(store, a_plan([a_job()]))
            assert len(list_runs(one, 99)) == 16
            with one.reading() as session:
                assert session.scalar(text("SHOW jit")) == "off"
        with psycopg.connect(settings.database_url) as stranger:
            assert stranger.execute("SHOW jit").fetchone() == ("on",)
