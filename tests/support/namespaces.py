"""Run a test's body where it may mount disks and cut networks, without root and without touching the host's."""

import subprocess
import sys
from pathlib import Path
from shlex import quote

_ROOT = Path(__file__).parents[2]
_CALL = "import runpy, sys, pathlib; runpy.run_path(sys.argv[1])[sys.argv[2]](pathlib.Path(sys.argv[3]))"
# With process ids of its own, so that nothing which it starts can outlive it.
_UNSHARE = ["unshare", "--map-root-user", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]


def with_small_disks(folder, megabytes):
    """What goes before a command. It is nobody there, since PostgreSQL refuses root."""
    mounts = [f"mount -t tmpfs -o size={size}m small {quote(str(folder / name))}" for name, size in megabytes.items()]
    for name in megabytes:
        (folder / name).mkdir()
    steps = ["ip link set lo up", *mounts, 'unshare --map-user=nobody --map-group=65534 "$@"', "exit"]
    return [*_UNSHARE, "sh", "-ec", "; ".join(steps), "sh"]


def in_namespaces(function, folder, disks=None):
    unshare = with_small_disks(folder, disks) if disks else _UNSHARE
    allowed = subprocess.run([*_UNSHARE, "true"], capture_output=True, text=True)
    assert allowed.returncode == 0, f"This test needs user namespaces, which the system refuses: {allowed.stderr}"
    call = [sys.executable, "-c", _CALL, function.__code__.co_filename, function.__name__, folder]
    done = subprocess.run([*unshare, *call], cwd=_ROOT, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr


def system(command, *more):
    subprocess.run([*command.split(), *map(str, more)], check=True)
