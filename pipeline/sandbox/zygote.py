"""The process that children are forked from. It imports libraries once and starts no thread.

It lives for as long as its socket is open. However its owner ends, it then ends every child and cleans up.
This module and `child` run under other interpreters too, so they need nothing but NumPy.
"""

import contextlib
import gc
import importlib
import os
import shutil
import signal
import socket
import sys
import tempfile
from collections.abc import Iterator
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from pathlib import Path

from opverify.pipeline.sandbox import child
from opverify.pipeline.sandbox.environment import silence_usage_reports
from opverify.pipeline.sandbox.processes import adopt_orphans, end_descendants
from opverify.pipeline.sandbox.wire import hear, tell

# TensorFlow imports these if it can, which takes a third of its time. Whoever needs them can still import them later.
_NOT_NEEDED_BY = {"tensorflow": ("keras.src.optimizers", "jax", "scipy", "h5py")}


def main() -> None:
    control = Connection(socket.socket(fileno=int(sys.argv[1])).detach())
    scratch = Path(tempfile.mkdtemp(prefix="opverify-"))
    os.environ["TMPDIR"] = tempfile.tempdir = str(scratch)  # so that what converters leave behind goes too
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    silence_usage_reports()
    adopt_orphans()
    children: set[int] = set()
    try:
        _serve(control, scratch, children)
    except (EOFError, OSError):
        pass
    finally:
        for pid in children:
            _end(pid)
        end_descendants()
        shutil.rmtree(scratch, ignore_errors=True)
        os._exit(0)  # unloading TensorFlow takes a second and gains nothing


def _serve(control: Connection, scratch: Path, children: set[int]) -> None:
    while True:
        match hear(control):
            case ("import", modules):
                _import(modules)
            case ("fork",):
                calls, log = recv_handle(control), recv_handle(control)
                if (pid := os.fork()) == 0:
                    control.close()
                    child.run(Connection(calls), log, scratch)
                os.close(calls)
                os.close(log)
                children.add(pid)
                tell(control, pid)
            case ("end", pid):
                children.remove(pid)
                code = _end(pid)
                end_descendants(but=children)  # those that left the child's group are ours now
                tell(control, code)


def _import(modules: list[str]) -> None:
    gc.disable()  # collecting while TensorFlow loads finds nothing and costs a fifth of the time
    for module in modules:
        # The child meets the same failure, and reports it with its case.
        with contextlib.suppress(Exception), _withheld(_NOT_NEEDED_BY.get(module, ())):
            importlib.import_module(module)
    gc.freeze()  # a collection in a child would otherwise copy every shared page
    gc.enable()


@contextlib.contextmanager
def _withheld(modules: tuple[str, ...]) -> Iterator[None]:
    absent = [name for name in modules if name not in sys.modules]
    sys.modules.update(dict.fromkeys(absent))  # type: ignore[arg-type]  # None makes an import fail
    try:
        yield
    finally:
        for name in absent:
            del sys.modules[name]


def _end(pid: int) -> int:
    """Kill a child and its group; its exit code is negative for a signal."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)
    os.kill(pid, signal.SIGKILL)  # it may not have made its own group yet
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
