"""Run a test's body where it may mount disks and cut networks, without root and without touching the host's."""

import subprocess
import sys
from pathlib import Path

_ROOT = Path(__file__).parents[2]
_CALL = "import runpy, sys, pathlib; runpy.run_path(sys.argv[1])[sys.argv[2]](pathlib.Path(sys.argv[3]))"


def in_namespaces(function, folder):
    # With process ids of its own, so that nothing which it starts can outlive it.
    unshare = ["unshare", "--map-root-user", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
    allowed = subprocess.run([*unshare, "true"], capture_output=True, text=True)
    assert allowed.returncode == 0, f"This test needs user namespaces, which the system refuses: {allowed.stderr}"
    call = [sys.executable, "-c", _CALL, function.__code__.co_filename, function.__name__, folder]
    done = subprocess.run([*unshare, *call], cwd=_ROOT, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr


def system(command, *more):
    subprocess.run([*command.split(), *map(str, more)], check=True)
