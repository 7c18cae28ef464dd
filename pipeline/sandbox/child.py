"""The inside of a child: take a call, run it in an empty folder, send back what happened."""

import contextlib
import ctypes
import faulthandler
import os
import resource
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NoReturn, TypeVar

from opverify.pipeline.core.errors import OpverifyError, Unavailable
from opverify.pipeline.core.lazy import Lazy
from opverify.pipeline.core.nameless import shelving_in
from opverify.pipeline.core.shelves import Message
from opverify.pipeline.sandbox import wire
from opverify.pipeline.sandbox.processes import adopt_orphans

_PR_SET_PDEATHSIG = 1
_LIBC = ctypes.CDLL(None)
_LOG_TAIL = 16_000
_WORTH_A_RESET_SECONDS = 0.03  # each wakes the owner, which looks at its clock less often than this

T = TypeVar("T")

_owner: Connection | None = None
_clock_started = 0.0


def run(calls: Connection, log: int, scratch: Path) -> NoReturn:
    global _owner
    _owner = calls
    try:
        _detach(log)
        shelves = wire.hear(calls)
        while True:
            with (
                shelving_in(shelves and Path(shelves)),
                tempfile.TemporaryDirectory(dir=scratch, ignore_cleanup_errors=True) as folder,
            ):
                while _emptied(folder):  # no file of an earlier call can be mistaken for this one's
                    os.chdir(folder)
                    wire.send(calls, _answer(wire.Request(calls.recv_bytes(), wire.receive(calls))))
    finally:
        os._exit(1)


def _emptied(folder: str) -> bool:
    """Plain files go, which is cheaper than a new folder. Anything else may still be in use by a program."""
    try:
        for entry in list(os.scandir(folder)):
            if not entry.is_file(follow_symlinks=False):
                return False
            Path(entry).unlink()
    except OSError:
        return False
    return True


def _detach(log: int) -> None:
    os.setpgid(0, 0)
    adopt_orphans()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    for stream in (1, 2):
        os.dup2(log, stream)
    faulthandler.enable(all_threads=False)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if sys.platform == "linux":
        _LIBC.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        with contextlib.suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")  # the kernel should pick us before our owner


def _answer(request: wire.Request) -> Message:
    """The border: whatever a call raises is sent back as a value."""
    global _clock_started
    _clock_started = time.monotonic()
    try:
        function, arguments = wire.read_request(request)
        return wire.answer_for(function, function(*arguments))
    except OpverifyError as error:
        failure = error
    except Exception as error:  # noqa: BLE001
        traceback.print_exc()
        failure = Unavailable(f"opverify failed: {type(error).__name__}: {error}")
    return wire.answer_for(None, None, failure.failure)


def read_log(descriptor: int = 1, most: int = _LOG_TAIL) -> str:
    """The end of what the current call has printed, native code included."""
    start = max(0, os.fstat(descriptor).st_size - most)
    return os.pread(descriptor, most, start).decode(errors="replace")


def reset_the_clock() -> None:
    """The deadline is for one of many like steps, so that a long data set is not taken for a hang."""
    global _clock_started
    if _owner and (now := time.monotonic()) - _clock_started > _WORTH_A_RESET_SECONDS:
        _clock_started = now
        _owner.send_bytes(wire.RESET_THE_CLOCK)


def each_on_its_own_clock(items: Sequence[T]) -> Sequence[T]:
    """Whoever takes an item has the whole deadline for it."""

    def taken(place: int) -> T:
        reset_the_clock()
        return items[place]

    return Lazy(taken, range(len(items)))


@contextlib.contextmanager
def off_the_clock(waits_for: str = "") -> Iterator[None]:
    """Hold the deadline during a wait that says nothing about the target. If it lasts, the user is told what for."""
    global _owner
    owner, _owner = _owner, None  # so that an inner use leaves the clock alone
    if owner:
        owner.send_bytes(wire.STOP_THE_CLOCK + waits_for.encode())
    try:
        yield
    finally:
        if _owner := owner:
            _owner.send_bytes(wire.START_THE_CLOCK)
