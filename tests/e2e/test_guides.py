"""Every command of each guide, typed into one shell in a copy of the examples."""

import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.servers import free_port

ROOT = Path(__file__).parents[2]


def script_of(guide):
    """A line must end with 0, unless its comment says otherwise."""
    lines = "".join(re.findall(r"(?s)```sh\n(.*?)```", guide)).splitlines()
    for number, (command, _, status) in enumerate((line.partition("# exits with ") for line in lines), start=1):
        yield command
        yield f'case $? in {status.replace(" or ", "|") or 0}) ;; *) echo "Command {number} went wrong."; exit 1; esac'


def run(guide, folder):
    script = "\n".join(script_of(guide))
    for port in ("6379", "8000"):
        script = script.replace(port, str(free_port()))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    how = {"cwd": folder, "env": os.environ | {"OPVERIFY_HOME": str(folder / "home"), "PATH": path}}
    with (folder / "log").open("w") as log:
        shell = subprocess.Popen(["sh", "-c", script], stdout=log, stderr=log, start_new_session=True, **how)
    try:
        return shell.wait(900), (folder / "log").read_text()
    finally:
        with suppress(ProcessLookupError):  # what it left in the background
            os.killpg(shell.pid, signal.SIGKILL)


@pytest.mark.parametrize("guide", sorted(ROOT.glob("docs/guides/*.md")), ids=lambda path: path.stem)
def test_its_commands_end_as_it_says(guide, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    status, log = run(guide.read_text(encoding="utf-8"), tmp_path)
    assert (status, " pass" in log) == (0, True), log


def test_a_command_that_ends_otherwise_is_seen(tmp_path):
    assert run("```sh\nfalse  # exits with 1\ntrue  # exits with 1\n```", tmp_path) == (1, "Command 2 went wrong.\n")
