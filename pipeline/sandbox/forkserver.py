"""The owner's handle on a zygote."""

import contextlib
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection
from multiprocessing.reduction import send_handle
from pathlib import Path

from opverify.pipeline.core.errors import Unavailable
from opverify.pipeline.sandbox.child import read_log
from opverify.pipeline.sandbox.environment import child_environment
from opverify.pipeline.sandbox.wire import hear, tell

_NEEDS = "must be Python 3.11 or later with NumPy"


@dataclass(frozen=True)
class Interpreter:
    python: Path
    packages: tuple[str, ...] = ()  # those of ours that it may import, beside opverify
    isolated: bool = False  # from PYTHONPATH, which could replace a pinned runtime with another
    libraries: tuple[Path, ...] = ()  # folders that its dynamic linker searches first
    emulator: tuple[str, ...] = ()  # the command that runs it


OURS = Interpreter(Path(sys.executable))


class ForkServer:
    """Starts its zygote when first needed, and again if that has died. Threads may share it."""

    def __init__(self, interpreter: Interpreter = OURS) -> None:
        self._interpreter = interpreter
        self._lock = threading.Lock()
        self._closed = False
        self._zygote: _Zygote | None = None

    @property
    def has_started(self) -> bool:
        return self._zygote is not None

    def preload(self, modules: tuple[str, ...]) -> None:
        """Have later children start with these imported. It returns at once."""
        with self._control() as zygote:
            tell(zygote.control, ("import", modules))

    def fork(self, modules: tuple[str, ...], calls: int, log: int) -> int:
        with self._control() as zygote:
            tell(zygote.control, ("import", modules))
            tell(zygote.control, ("fork",))
            for descriptor in (calls, log):
                send_handle(zygote.control, descriptor, zygote.process.pid)
            pid: int = hear(zygote.control)
            zygote.children.add(pid)
            return pid

    def end(self, pid: int) -> int | None:
        """Kill a child and return its exit code, or None if it went down with its zygote."""
        with contextlib.suppress(Unavailable), self._control() as zygote:
            if pid in zygote.children:
                zygote.children.remove(pid)
                tell(zygote.control, ("end", pid))
                code: int = hear(zygote.control)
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
                self._zygote = _Zygote(self._interpreter)
            try:
                yield self._zygote
            except (EOFError, OSError):
                log = read_log(self._zygote.log.fileno(), 500).strip()
                self._drop()
                under = "" if self._interpreter == OURS else f" under {self._interpreter.python}, which {_NEEDS}"
                raise Unavailable(f"The sandbox died while it loaded its libraries{under}. {log}") from None

    def _drop(self) -> None:
        if zygote := self._zygote:
            self._zygote = None
            zygote.control.close()
            zygote.process.wait()
            zygote.log.close()


class _Zygote:
    def __init__(self, interpreter: Interpreter) -> None:
        lent = [f"{name}={sys.modules[name].__file__}" for name in ("opverify", *interpreter.packages)]
        # -P keeps the user's own modules out, and -u makes native code's log unbuffered too.
        python = [*interpreter.emulator, str(interpreter.python), "-I" if interpreter.isolated else "-P", "-u"]
        ours, theirs = socket.socketpair()
        self.log = tempfile.TemporaryFile()  # noqa: SIM115
        self.children: set[int] = set()
        with ours, theirs:
            try:
                self.process = subprocess.Popen(
                    [*python, Path(__file__).with_name("launch.py"), str(theirs.fileno()), *lent],
                    pass_fds=[theirs.fileno()],
                    env=child_environment(interpreter.libraries),
                    stdin=subprocess.DEVNULL,
                    stdout=self.log,
                    stderr=self.log,
                    start_new_session=True,  # Ctrl-C is for the owner, which then closes the sandbox
                )
            except OSError as error:
                self.log.close()
                raise Unavailable(f"Cannot start {python[0]}: {error.strerror}.") from None
            self.control = Connection(ours.detach())
