import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import text

from opverify.pipeline.core.errors import InvalidInput, Unavailable
from opverify.pipeline.core.settings import Settings
from opverify.pipeline.store.database import open_store
from opverify.pipeline.store.runs import find_run, list_runs, lock_run, start_run
from opverify.pipeline.store.schema import MIGRATIONS, REVISION
from opverify.pipeline.store.tables import Base
from tests.support.servers import free_port
from tests.support.stores import a_job, a_plan

OPEN_WHEN_TOLD = """
import sys
from opverify.pipeline.core.settings import read_settings
from opverify.pipeline.store.database import open_store
print(flush=True)
sys.stdin.read()
open_store(read_settings()).close()
print("alembic" in sys.modules)
"""


def open_in_processes(settings, count):
    """Whether each of them imported Alembic."""
    chosen = {"OPVERIFY_HOME": str(settings.home), "OPVERIFY_DATABASE_URL": settings.database_url or ""}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "env": os.environ | chosen}
    processes = [subprocess.Popen([sys.executable, "-c", OPEN_WHEN_TOLD], **pipes) for _ in range(count)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.close()
    assert [process.wait() for process in processes] == [0] * count
    return [process.stdout.read().strip() == "True" for process in processes]


def test_the_migrations_give_the_tables_that_the_code_expects(store):
    with store.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []


def test_the_stated_revision_is_the_latest_migration():
    config = Config()
    config.set_main_option("script_location", MIGRATIONS)
    assert ScriptDirectory.from_config(config).get_current_head() == REVISION


def test_several_processes_open_an_empty_database_at_once_and_later_ones_need_no_alembic(store_settings):
    assert any(open_in_processes(store_settings, 3))
    assert open_in_processes(store_settings, 1) == [False]


def test_concurrent_updates_that_read_first_are_all_kept(store):
    run_id = start_run(store, a_plan([a_job()]))

    def count_one(_):
        with store.writing() as session:
            lock_run(session, run_id).done += 1

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(count_one, range(60)))
    assert find_run(store, run_id).done == 60


def test_a_reader_does_not_wait_for_a_writer(store):
    run_id = start_run(store, a_plan([a_job()]))
    with store.writing() as session:
        lock_run(session, run_id).done = 1
        session.flush()
        assert [run.done for run in list_runs(store, 5)] == [0]


def test_a_database_of_a_newer_version_is_refused(store, store_settings):
    with store.writing() as session:
        session.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(Unavailable, match="newer opverify"):
        open_store(store_settings)


@pytest.mark.parametrize("spelling", ["postgresql://me:hunter2@{}/lab", "postgres://me@{}/lab?password=hunter2"])
def test_an_unreachable_database_is_named_without_its_password(tmp_path, spelling):
    address = f"127.0.0.1:{free_port()}"
    with pytest.raises(Unavailable, match=f"me@{address}/lab: connection failed") as refusal:
        open_store(Settings(home=tmp_path, database_url=spelling.format(address)))
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("url", ["hunter2", "mysql://me:hunter2@db/lab", "sqlite://", "postgresql://me:a@hunter2@db/x"])
def test_a_url_that_cannot_be_used_is_refused_without_repeating_it(tmp_path, url):
    with pytest.raises(InvalidInput, match="OPVERIFY_DATABASE_URL") as refusal:
        open_store(Settings(home=tmp_path, database_url=url))
    assert "hunter2" not in str(refusal.value)


def test_a_home_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(Unavailable, match=r"Cannot write to .*file/home: Not a directory. Set OPVERIFY_HOME"):
        open_store(Settings(home=tmp_path / "file" / "home"))


def test_a_foreign_file_in_place_of_the_database_is_named_and_kept(tmp_path):
    (tmp_path / "opverify.db").write_text("my notes " * 100)
    with pytest.raises(Unavailable, match=r"opverify\.db: file is not a database"):
        open_store(Settings(home=tmp_path))
    assert (tmp_path / "opverify.db").read_text() == "my notes " * 100


def test_a_home_may_have_any_name(tmp_path):
    home = tmp_path / "50% of my?home #1 é"
    with open_store(Settings(home=home)):
        assert (home / "opverify.db").is_file()
