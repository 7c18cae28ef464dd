import stat
from io import BytesIO

import pytest

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.core.settings import Settings
from opverify.pipeline.store.artifacts import MissingFile
from opverify.pipeline.store.backups import back_up, restore_backup
from opverify.pipeline.store.database import open_store
from opverify.pipeline.store.results import read_results
from opverify.pipeline.store.roles import Role
from opverify.pipeline.store.runs import find_run, list_runs
from opverify.pipeline.store.tokens import create_token, valid_token
from opverify.pipeline.store.uploads import locate_upload, save_upload
from opverify.pipeline.store.users import add_user, user_with_password
from opverify.workers.queue.batches import submit_run
from tests.support.history import Nights
from tests.support.stores import a_job, a_ledger, a_plan, results_of


@pytest.fixture
def other_store(store_settings, postgresql, tmp_path):
    """An empty one, on the other kind of database."""
    url = None if store_settings.database_url else postgresql.new_database()
    with open_store(Settings(home=tmp_path / "other", database_url=url)) as opened:
        yield opened


def test_a_restored_lab_has_its_history_files_and_tokens_and_carries_on(store, other_store, tmp_path):
    Nights(store).each("pass", "mismatch")
    token, upload = create_token(store, "ci"), save_upload(store, BytesIO(b"model"), "m.pb", "ci")
    queued = submit_run(store, a_plan([a_job()]), "ci")
    assert back_up(store, tmp_path / "backup") == restore_backup(tmp_path / "backup", other_store)

    assert list_runs(other_store, 10) == list_runs(store, 10)
    assert list(read_results(other_store, 2)) == list(read_results(store, 2))
    assert Nights(other_store).states() == [("broke", "open")]
    assert valid_token(other_store, token)
    assert locate_upload(other_store, upload.reference)
    ledger = a_ledger(other_store)
    ledger.report(ledger.claim("worker", None).ticket, results_of([a_job()]))
    assert find_run(other_store, queued).state == "finished"
    assert submit_run(other_store, a_plan([a_job()]), "ci") == queued + 1


def test_accounts_are_restored_and_only_the_backups_owner_can_read_them(store, other_store, tmp_path):
    add_user(store, "ada", Role.MEMBER, "a few words")
    token = create_token(store, "laptop", owner="ada")
    (folder := tmp_path / "backup").mkdir(mode=0o755)
    back_up(store, folder)
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    restore_backup(folder, other_store)
    assert user_with_password(other_store, "ada", "a few words").name == valid_token(other_store, token).owner == "ada"


def test_nothing_is_overwritten_and_a_backup_that_was_cut_short_is_refused(store, tmp_path):
    create_token(store, "ci")
    back_up(store, folder := tmp_path / "backup")
    with pytest.raises(InvalidInput, match="not empty"):
        back_up(store, folder)
    with pytest.raises(InvalidInput, match="already holds tokens"):
        restore_backup(folder, store)
    (folder / "backup-complete").unlink()
    with pytest.raises(InvalidInput, match="not a complete backup"):
        restore_backup(folder, store)


def test_a_damaged_file_is_named_by_a_backup_and_stops_a_restore(store, other_store, tmp_path):
    damaged, good = (save_upload(store, BytesIO(content), "m.pb", "ci").digest for content in (b"one", b"two"))
    store.artifacts.path_of(damaged).write_bytes(b"rot")
    (problem,) = back_up(store, tmp_path / "backup").problems
    assert damaged in problem
    next((tmp_path / "backup").rglob(good)).write_bytes(b"rot")
    with pytest.raises(MissingFile, match="damaged"):
        restore_backup(tmp_path / "backup", other_store)
