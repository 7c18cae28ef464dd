"""The owner's handle on a zygote."""

import contextlib
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from multiprocessing.connection import Connection
from multiprocessing.reduction import send_handle

from opverify.pipeline.errors import Unavailable
from opverify.pipeline.sandbox.child import read_log
from opverify.pipeline.sandbox.environment import child_environment


class ForkServer:
    """Starts its zygote when first needed, and again if that has died. Threads may share it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._closed = False
        self._zygote: _Zygote | None = None

    def preload(self, modules: tuple[str, ...]) -> None:
        """Have later children start with these imported. It returns at once."""
        with self._control() as zygote:
            zygote.control.send(("import", modules))

    def fork(self, modules: tuple[str, ...], calls: int, log: int) -> int:
        with self._control() as zygote:
            zygote.control.send(("import", modules))
            zygote.control.send(("fork",))
            for descriptor in (calls, log):
                send_handle(zygote.control, descriptor, zygote.process.pid)
            pid: int = zygote.control.recv()
            zygote.children.add(pid)
            return pid

    def end(self, pid: int) -> int | None:
        """Kill a child and return its exit code, or None if it went down with its zygote."""
        with contextlib.suppress(Unavailable), self._control() as zygote:
            if pid in zygote.children:
                zygote.children.remove(pid)
                zygote.control.send(("end", pid))
                code: int = zygote.control.recv()
                return code
        return None

    def close(self) -> None:
        self._closed = True
        if zygote := self._zygote:
            zygote.process.terminate()  # before the lock, which a thread may hold through a long import
        with self._lock:
            self._drop()

    @contextlib.contextmanager
    def _control(self) -> Iterator["_Zygote"]:
        with self._lock:
            if self._closed:
                raise Unavailable("The sandbox was closed.")
            if self._zygote is None or self._zygote.process.poll() is not None:
                self._drop()
                self._zygote = _Zygote()
            try:
                yield self._zygote
            except (EOFError, OSError):
                log = read_log(self._zygote.log.fileno(), 500).strip()
                self._drop()
                raise Unavailable(f"The sandbox died while it loaded its libraries. {log}") from None

    def _drop(self) -> None:
        if zygote := self._zygote:
            self._zygote = None
            zygote.control.close()
            zygote.process.wait()
            zygote.log.close()


class _Zygote:
    def __init__(self) -> None:
        ours, theirs = socket.socketpair()
        self.control = Connection(ours.detach())
        self.log = tempfile.TemporaryFile()  # noqa: SIM115
        self.children: set[int] = set()
        with theirs:
            self.process = subprocess.Popen(
                # -P keeps the user's own modules out, and -u makes native code's log unbuffered too.
                [sys.executable, "-P", "-u", "-m", "opverify.pipeline.sandbox.zygote", str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                env=child_environment(),
                stdin=subprocess.DEVNULL,
                stdout=self.log,
                stderr=self.log,
                start_new_session=True,  # Ctrl-C is for the owner, which then closes the sandbox
            )
