import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

from opverify.pipeline.core.errors import Unavailable
from opverify.pipeline.core.lazy import Lazy
from opverify.pipeline.sandbox.forkserver import ForkServer
from opverify.pipeline.sandbox.sandbox import ChildDied, DeadlinePassed, OutOfMemory, Sandbox
from tests.support import hazards
from tests.support.servers import is_alive, wait_until

ROOT = Path(__file__).parents[3]


@pytest.fixture
def sandbox(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    server = ForkServer()
    sandbox = Sandbox(server, (), memory_bytes=400 << 20)
    yield sandbox
    sandbox.close()
    server.close()


def test_a_child_lives_on_until_it_is_renewed(sandbox):
    first, second = (sandbox.call(hazards.pid, timeout=60) for _ in range(2))
    sandbox.renew()
    assert os.getpid() != first == second != sandbox.call(hazards.pid, timeout=60)


@pytest.mark.parametrize(
    ("hazard", "timeout", "failure", "cause"),
    [
        (hazards.segfault, 60, ChildDied, "SIGSEGV"),
        (hazards.hang_in_native_code, 0.5, DeadlinePassed, "0.5 s"),
        (hazards.eat_memory, 60, OutOfMemory, "memory cap"),
        (hazards.eat_memory_and_chatter, 60, OutOfMemory, "memory cap"),
        (hazards.get_killed, 60, OutOfMemory, "SIGKILL"),
        (hazards.leave, 60, ChildDied, "status"),
    ],
)
def test_whatever_ends_a_child_ends_only_that_call(sandbox, hazard, timeout, failure, cause):
    with pytest.raises(failure, match=cause):
        sandbox.call(hazard, timeout=timeout)
    assert sandbox.call(hazards.divide, 2, 2, timeout=60) == 1


def test_the_deadline_is_for_each_step_of_a_call_that_has_many(sandbox):
    sandbox.call(hazards.pid, timeout=60)
    sandbox.call(hazards.dawdle, [0.1] * 25, timeout=2)
    with pytest.raises(DeadlinePassed):
        sandbox.call(hazards.dawdle, [0, 0, 600], timeout=0.5)


def test_a_sequence_past_the_memory_cap_goes_in_and_out_and_outlives_the_child(sandbox):
    answer = sandbox.call(hazards.negate, Lazy(lambda number: np.full(1 << 17, number), range(450)), timeout=60)
    sandbox.renew()
    assert [each[-1] for each in answer] == [-number for number in range(450)]


def test_the_log_holds_what_native_code_printed_in_the_last_call_alone(sandbox):
    sandbox.call(hazards.complain, "an earlier case", timeout=60)
    with pytest.raises(ChildDied):
        sandbox.call(hazards.segfault, timeout=60)
    assert "last words from native code" in sandbox.log
    assert "earlier" not in sandbox.log
    assert "\0" not in sandbox.log


def test_an_exception_of_ours_is_an_error_with_its_traceback_in_the_log(sandbox):
    with pytest.raises(Unavailable, match="ZeroDivisionError"):
        sandbox.call(hazards.divide, 1, 0, timeout=60)
    assert "Traceback" in sandbox.log


def test_a_child_that_died_while_idle_is_not_held_against_the_next_call(sandbox):
    child = psutil.Process(sandbox.call(hazards.pid, timeout=60))
    child.kill()
    wait_until(lambda: child.status() == psutil.STATUS_ZOMBIE, "the child's death")
    assert sandbox.call(hazards.divide, 2, 2, timeout=60) == 1


def test_no_file_and_no_buffer_holds_an_earlier_answer(sandbox):
    assert sandbox.call(hazards.leave_a_file, timeout=60) == sandbox.call(hazards.leave_a_file, timeout=60) == []
    for values in (20_000, 20):  # glibc keeps small blocks in a cache of their own
        assert (sandbox.call(hazards.read_unwritten_memory, values, timeout=60) < -20).all()


def test_a_child_gets_no_credentials(sandbox, monkeypatch):
    secrets = ("OPVERIFY_TOKEN", "OPVERIFY_DATABASE_URL", "PGPASSWORD", "AWS_SECRET_ACCESS_KEY", "GITHUB_TOKEN")
    for name in secrets:
        monkeypatch.setenv(name, "hunter2")
    monkeypatch.setenv("SOME_SERVICE", "redis://:hunter2@localhost")
    monkeypatch.setenv("ASCEND_HOME", "/opt/ascend")
    seen = sandbox.call(hazards.environment, timeout=60)
    assert "hunter2" not in str(seen)
    assert (seen["ASCEND_HOME"], seen["ORT_DISABLE_TELEMETRY"]) == ("/opt/ascend", "1")


OWNER = """
import sys
from opverify.pipeline.sandbox.forkserver import ForkServer
from opverify.pipeline.sandbox.sandbox import Sandbox
from tests.support.hazards import hang_in_native_code
Sandbox(ForkServer(), (), 1 << 32).call(hang_in_native_code, sys.argv[1], timeout=600)
"""


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_a_killed_owner_leaves_no_process_and_no_file(tmp_path, how):
    pids, scratch = tmp_path / "pids", tmp_path / "scratch"
    scratch.mkdir()
    environment = os.environ | {"PYTHONPATH": str(ROOT), "TMPDIR": str(scratch)}
    with subprocess.Popen([sys.executable, "-c", OWNER, pids], env=environment) as owner:
        wait_until(lambda: pids.exists() and pids.read_text().endswith("\n"), "the hang")
        family = [int(pid) for pid in pids.read_text().split()]
        owner.send_signal(how)
    wait_until(lambda: not any(map(is_alive, family)), "the end of every child")
    assert list(scratch.iterdir()) == []


def test_a_long_wait_that_is_not_the_targets_doing_is_named_once(sandbox, monkeypatch, caplog):
    sandbox.call(hazards.wait_for, "a moment", 0.1, timeout=60)
    monkeypatch.setattr("opverify.pipeline.sandbox.sandbox._SILENT_SECONDS", 0)
    sandbox.call(hazards.wait_for, "the board", 1.0, timeout=60)
    assert caplog.messages == ["Waiting for the board."]
