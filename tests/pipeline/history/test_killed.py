"""The run of a command that was killed is cancelled, and that of one which may be alive is not."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.history.gaps import gaps_of
from opverify.pipeline.history.killed import close_killed_runs, close_run
from opverify.pipeline.history.standing import is_concluded, standing_of
from opverify.pipeline.store.database import open_store
from opverify.pipeline.store.retention import prune
from opverify.pipeline.store.runs import find_run, finish_run
from tests.support.history import Nights

COMMAND = """
from opverify.pipeline.core.settings import read_settings
from opverify.pipeline.store.database import open_store
from tests.support.history import Nights
store = open_store(read_settings())
print(Nights(store).start("pass")[0], flush=True)
input()
"""


@contextmanager
def a_command(settings):
    chosen = {"OPVERIFY_HOME": str(settings.home), "OPVERIFY_DATABASE_URL": settings.database_url or ""}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": os.environ | chosen}
    with subprocess.Popen([sys.executable, "-c", COMMAND], **pipes) as command:
        try:
            yield command, int(command.stdout.readline())
        finally:
            command.kill()


def state_of(store, run_id):
    close_killed_runs(store)
    return find_run(store, run_id).state


def test_a_run_goes_on_while_its_command_is_suspended_and_is_no_all_clear_once_that_is_killed(store, store_settings):
    (nights := Nights(store)).each("pass", "mismatch")
    with a_command(store_settings) as (command, run_id):
        command.send_signal(signal.SIGSTOP)
        assert state_of(store, run_id) == "running"
        with pytest.raises(InvalidInput, match="is still there"):
            close_run(store, run_id)
    assert state_of(store, run_id) == "cancelled"  # though it had all its results
    with store.reading() as session:
        assert "Could not finish" in gaps_of(session, run_id)[0]
    assert (nights.states(), standing_of(store, run_id).is_in_history) == ([("broke", "open")], False)
    nights.run("pass")
    prune(store, keep_days=0)
    assert (find_run(store, run_id).pruned, find_run(store, run_id).verdicts) == (1, {"pass": 1})
    assert len(store.presence.here()) == 1


def test_a_run_that_had_finished_when_its_command_died_still_joins_the_history(store, store_settings):
    (nights := Nights(store)).run("pass")
    with open_store(store_settings) as other:
        finish_run(other, run_id := Nights(other).start("mismatch")[0])
    assert (state_of(store, run_id), is_concluded(store, run_id)) == ("finished", True)
    assert nights.states() == [("broke", "open")]


@pytest.mark.parametrize("store_settings", ["postgresql"], indirect=True)
def test_a_run_of_another_host_is_ended_only_there_or_on_someones_word(store, store_settings, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("socket.gethostname", lambda: "another")
        with open_store(store_settings) as one, open_store(store_settings) as two:
            first, second = (Nights(each).start("pass")[0] for each in (one, two))
        later = open_store(store_settings)
    assert (state_of(store, first), state_of(store, second)) == ("running", "running")
    close_run(store, first)
    assert (state_of(store, first), state_of(store, second)) == ("cancelled", "running")
    with pytest.raises(InvalidInput, match="cancelled already"):
        close_run(store, first)
    with later:
        assert state_of(later, second) == "cancelled"
