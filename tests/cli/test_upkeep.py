import json
import logging

import pytest
from click.testing import CliRunner

from opverify.cli.main import main
from opverify.pipeline.core.settings import Settings
from opverify.pipeline.store.runs import find_run
from opverify.workers.protocol.logs import formatter
from opverify.workers.queue.batches import submit_run
from tests.support.history import Nights
from tests.support.stores import a_job, a_ledger, a_plan, a_worker


@pytest.fixture
def store_settings(tmp_path):
    return Settings(home=tmp_path / "home", database_url=None)


@pytest.fixture
def opverify(tmp_path):
    def output(*words, status=0, home="home"):
        unset = dict.fromkeys(("OPVERIFY_DATABASE_URL", "OPVERIFY_KEEP_DAYS"))
        outcome = CliRunner().invoke(main, list(map(str, words)), env={"OPVERIFY_HOME": str(tmp_path / home), **unset})
        assert outcome.exit_code == status, outcome.output
        return outcome.output

    return output


def test_workers_are_listed_and_drained(opverify, store):
    a_ledger(store, a_worker("board", ["mnn:device=vulkan"], is_device=True, labels=["arm"]))
    opverify("workers", "drain", "board", "--wait")
    assert opverify("workers").splitlines()[1].split()[:6] == [
        "board",
        "device",
        "drained",
        "0",
        "mnn:device=vulkan",
        "arm",
    ]
    opverify("workers", "resume", "board")
    assert json.loads(opverify("workers", "--json", "-"))["workers"][0]["state"] == "ready"


def test_a_run_is_cancelled_on_the_database(opverify, store):
    opverify("cancel", submit_run(store, a_plan([a_job()]), "ci"))
    assert find_run(store, 1).state == "cancelled"
    assert "nothing to retry" in opverify("retry", 1, status=2)


def test_a_backup_brings_back_what_was_pruned(opverify, store, tmp_path):
    Nights(store).each("pass", "pass")
    opverify("backup", tmp_path / "backup")
    assert "--keep-days" in opverify("prune", status=2)
    assert "Dropped 1 results" in opverify("prune", "--keep-days", 0)
    assert "Restored 2 runs" in opverify("restore", tmp_path / "backup", home="new")
    reports = (json.loads(opverify("runs", "show", 1, "--json", "-", home=home)) for home in ("home", "new"))
    assert [len(report["results"]) for report in reports] == [0, 1]


def test_an_event_is_one_line_with_its_ids_whatever_a_case_is_called():
    record = logging.makeLogRecord({"msg": "two\nlines", "run": 7, "case": 'a "case"\n\x1b[2J'})
    assert formatter(as_json=False).format(record).endswith(r'two lines run=7 case="a \"case\"\n\u001b[2J"')
    assert json.loads(formatter(as_json=True).format(record))["case"] == record.case
