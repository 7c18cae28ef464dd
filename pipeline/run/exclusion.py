"""Keep our other work off the machine while something is timed. It holds across threads and processes."""

import fcntl
import logging
import os
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from opverify.pipeline.core.errors import Unavailable

log = logging.getLogger(__name__)

_PAUSE_SECONDS, _SILENT_SECONDS = 0.02, 2


class MachineLock:
    """Each user has its own, since a lock belongs to an open file."""

    def __init__(self, folder: Path) -> None:
        self._interrupted = threading.Event()
        self._machine = _LockFile(folder / "machine.lock", self._interrupted)
        # Without a queue, steady work would keep a timing out for ever.
        self._turn = _LockFile(folder / "turn.lock", self._interrupted)

    @contextmanager
    def shared(self) -> Iterator[None]:
        with self._turn.held():
            self._machine.take(fcntl.LOCK_SH)
        try:
            yield
        finally:
            self._machine.release()

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Inside `shared`."""
        self._machine.release()
        with self._turn.held():
            with self._machine.held():
                yield
            self._machine.take(fcntl.LOCK_SH)

    def interrupt(self) -> None:
        """From any thread: end the wait that is under way, and later ones."""
        self._interrupted.set()

    def close(self) -> None:
        self._machine.close()
        self._turn.close()


class _LockFile:
    """Holders that are suspended use no processor. They are left with the old file, and all others lock a new one."""

    def __init__(self, path: Path, interrupted: threading.Event) -> None:
        self._path, self._file, self._interrupted = path, path.open("a"), interrupted

    @contextmanager
    def held(self) -> Iterator[None]:
        self.take(fcntl.LOCK_EX)
        try:
            yield
        finally:
            self.release()

    def take(self, kind: int) -> None:
        silent_until: float | None = time.monotonic() + _SILENT_SECONDS
        while True:
            if self._is_replaced():
                self._file.close()
                self._file = self._path.open("a")
            with suppress(BlockingIOError):
                return fcntl.flock(self._file, kind | fcntl.LOCK_NB)
            holders = _holders_of(self._file)
            if holders and all(map(_is_suspended, holders)) and not self._is_replaced():
                self._path.unlink(missing_ok=True)
            elif silent_until and time.monotonic() > silent_until and holders != {os.getpid()}:
                others = ", ".join(map(str, sorted(holders - {os.getpid()})))
                who = f"another opverify (process {others})" if others else "another opverify"
                log.warning("Waiting for %s: while a case is timed, nothing else runs in this home.", who)
                silent_until = None
            if self._interrupted.wait(_PAUSE_SECONDS):
                raise Unavailable("The wait for a quiet machine was ended.")

    def release(self) -> None:
        fcntl.flock(self._file, fcntl.LOCK_UN)

    def close(self) -> None:
        self._file.close()

    def _is_replaced(self) -> bool:
        return os.fstat(self._file.fileno()).st_nlink == 0


def _holders_of(file: IO[str]) -> set[int]:
    """Only Linux tells, and only of the processes in our own container."""
    with suppress(OSError):
        own = rf"(?m)^\d+: FLOCK +\w+ +\w+ +([1-9]\d*) \w+:\w+:{os.fstat(file.fileno()).st_ino} "
        return set(map(int, re.findall(own, Path("/proc/locks").read_text())))
    return set()


def _is_suspended(pid: int) -> bool:
    import psutil

    with suppress(psutil.Error):
        return psutil.Process(pid).status() == psutil.STATUS_STOPPED
    return False
