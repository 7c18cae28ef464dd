import shutil
from io import BytesIO

import pytest

from opverify.pipeline.core.settings import Settings
from opverify.pipeline.spec.suites import Suite
from opverify.pipeline.store.database import open_store
from opverify.pipeline.store.results import read_results
from opverify.pipeline.store.uploads import save_upload
from opverify.workers.agent.presence import Presence
from opverify.workers.agent.profiles import cpu_worker
from opverify.workers.agent.slot import Slot
from opverify.workers.protocol.routing import ANYWHERE
from opverify.workers.queue.batches import submit_run
from opverify.workers.queue.database_ledger import DatabaseLedger
from opverify.workers.queue.planning import plan_for_the_lab
from tests.support.lab import TANH_GRAPH

# What the worker's children start with.
WITHOUT_MNN = """
import sys
from importlib import metadata
sys.modules["MNN"] = sys.modules["_tools"] = None
version = metadata.version
metadata.version = lambda name: version(name.replace("MNN", "not-installed"))
"""


@pytest.fixture
def store_settings(tmp_path):
    return Settings(home=tmp_path, database_url=None, broker_url=None)


@pytest.fixture
def submit(store):
    def submitted(target):
        model = save_upload(store, BytesIO(TANH_GRAPH), "tanh.pbtxt", "ci").reference
        suite = Suite(targets=[target], cases=[{"model": model, "input_shapes": {"x": [4]}}])
        return submit_run(store, plan_for_the_lab(store, suite, ANYWHERE), "ci")

    return submitted


def only_result(settings, run_id):
    with open_store(settings) as store:
        presence = Presence(settings, DatabaseLedger(store, 600), cpu_worker(is_only_worker=True))
        presence.check_in()
        slot = Slot(presence)
        try:
            assert slot.claim_and_run()
            assert not slot.claim_and_run()
        finally:
            slot.end_children()
            presence.stop()
        (result,) = read_results(store, run_id)
        return result


def test_a_worker_that_lacks_a_runtime_names_its_extra(submit, store_settings, monkeypatch, tmp_path):
    run_id = submit("mnn")
    (tmp_path / "sitecustomize.py").write_text(WITHOUT_MNN)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    result = only_result(store_settings, run_id)
    assert result.verdict == "error"
    assert "[mnn]" in result.message
    assert list((store_settings.home / "work").iterdir()) == []


def test_a_worker_that_cannot_see_an_upload_says_so(submit, store_settings):
    run_id = submit("xla")
    shutil.rmtree(store_settings.home / "artifacts")
    result = only_result(store_settings, run_id)
    assert result.verdict == "error"
    assert "needs the server's OPVERIFY_HOME" in result.message


def test_a_failure_of_the_worker_itself_becomes_the_result(submit, store_settings):
    run_id = submit("xla")
    (store_settings.home / "work").write_text("a file where the folder should be")
    result = only_result(store_settings, run_id)
    assert result.verdict == "error"
    assert "The worker failed (FileExistsError" in result.message
