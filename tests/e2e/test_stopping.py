"""A command never waits in silence, and however it is stopped, it writes its reports."""

import json
import os
import pty
import signal
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from tests.support.history import negator
from tests.support.lab import OPVERIFY, op_suite
from tests.support.namespaces import in_namespaces, system
from tests.support.servers import wait_until

NEGATOR = ("run", "negator.json", "--json", "report.json")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPVERIFY_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("OPVERIFY_TARGETS_FILE", str(negator(tmp_path)))
    for target in ("negator", "mnn"):
        Path(f"{target}.json").write_text(json.dumps(op_suite(1, target)))


def opverify(*arguments):
    return subprocess.run([OPVERIFY, *arguments], capture_output=True, text=True, timeout=300)


@contextmanager
def at_work(**how):
    """A command whose runtime does not answer."""
    Path("hold").touch()

    def is_in_the_runtime():
        with suppress(psutil.Error):
            return any("negator.py" in str(each.cmdline()) for each in command.children(recursive=True))

    with psutil.Popen(["setsid", *["--ctty"] * bool(how), OPVERIFY, *NEGATOR], **how) as command:
        try:
            wait_until(is_in_the_runtime, "the runtime")
            yield command
        finally:
            with suppress(psutil.NoSuchProcess):
                command.kill()


def verdicts(report="report.json"):
    return [each["verdict"] for each in json.loads(Path(report).read_text())["results"]]


def test_a_timing_names_whom_it_waits_for_heeds_ctrl_c_and_does_not_wait_for_one_that_is_suspended():
    timing = ("run", "mnn.json", "--timing", "--json", "timed.json")
    with at_work() as sweep:
        with subprocess.Popen([OPVERIFY, *timing], stderr=subprocess.PIPE, text=True) as waiting:
            assert f"Waiting for another opverify (process {sweep.pid})" in waiting.stderr.readline()
            waiting.send_signal(signal.SIGINT)
            assert (waiting.wait(60), verdicts("timed.json")) == (3, ["skipped"])
        sweep.suspend()
        assert opverify(*timing).returncode == 0
    assert json.loads(Path("timed.json").read_text())["results"][0]["timing"]


def test_ctrl_c_that_is_pressed_again_and_again_still_leaves_the_report():
    with at_work() as command:
        wait_until(lambda: command.send_signal(signal.SIGINT) or command.poll() is not None, "it to end")
    assert verdicts() == ["skipped"]
    assert "cancelled" in opverify("runs").stdout


def test_a_terminal_that_is_closed_cancels_the_run_and_leaves_the_report():
    window, terminal = pty.openpty()
    with at_work(stdin=terminal, stdout=terminal, stderr=terminal) as command:
        os.close(terminal)
        os.close(window)
        assert (command.wait(60), verdicts()) == (3, ["skipped"])


def test_a_home_that_is_read_only_can_be_read_and_says_why_it_is_not_changed(tmp_path):
    assert opverify(*NEGATOR).returncode == 0
    in_namespaces(on_a_read_only_disk, tmp_path)


def on_a_read_only_disk(folder):
    system("mount --bind -o ro", folder / "home", folder / "home")
    assert "1 pass" in opverify("runs").stdout
    assert json.loads(opverify("runs", "show", "1", "--json", "-").stdout)["counts"]["pass"] == 1
    refused = opverify("runs", "forget", "1")
    assert (refused.returncode, "is read-only" in refused.stderr) == (3, True)


def test_a_home_that_may_not_be_entered_is_named(tmp_path):
    assert opverify(*NEGATOR).returncode == 0
    (tmp_path / "home").chmod(0)
    # In a namespace that maps no user, even root has no privilege.
    refused = subprocess.run(["unshare", "--user", OPVERIFY, "runs"], capture_output=True, text=True)
    (tmp_path / "home").chmod(0o700)
    assert (refused.returncode, "Permission denied. Set OPVERIFY_HOME" in " ".join(refused.stderr.split())) == (3, True)
