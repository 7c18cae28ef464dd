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
        self._machine = (folder / "machine.lock").open("a")
        self._turn = (folder / "turn.lock").open("a")  # without a queue, steady work would keep a timing out for ever
        self._interrupted = threading.Event()

    @contextmanager
    def shared(self) -> Iterator[None]:
        with self._holding(self._turn, fcntl.LOCK_EX):
            self._take(self._machine, fcntl.LOCK_SH)
        try:
            yield
        finally:
            fcntl.flock(self._machine, fcntl.LOCK_UN)

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Inside `shared`."""
        fcntl.flock(self._machine, fcntl.LOCK_UN)
        with self._holding(self._turn, fcntl.LOCK_EX):
            with self._holding(self._machine, fcntl.LOCK_EX):
                yield
            self._take(self._machine, fcntl.LOCK_SH)

    def interrupt(self) -> None:
        """From any thread: end the wait that is under way, and later ones."""
        self._interrupted.set()

    def close(self) -> None:
        self._machine.close()
        self._turn.close()

    @contextmanager
    def _holding(self, file: IO[str], kind: int) -> Iterator[None]:
        self._take(file, kind)
        try:
            yield
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)

    def _take(self, file: IO[str], kind: int) -> None:
        """Or go on without it, if those who hold it are suspended, and so use no processor."""
        silent_until: float | None = time.monotonic() + _SILENT_SECONDS
        while True:
            with suppress(BlockingIOError):
                return fcntl.flock(file, kind | fcntl.LOCK_NB)
            if (holders := _holders_of(file)) and all(map(_is_suspended, holders)):
                return None
            if silent_until and time.monotonic() > silent_until and holders != {os.getpid()}:
                others = ", ".join(map(str, sorted(holders - {os.getpid()})))
                who = f"another opverify (process {others})" if others else "another opverify"
                log.warning("Waiting for %s: while a case is timed, nothing else runs in this home.", who)
                silent_until = None
            if self._interrupted.wait(_PAUSE_SECONDS):
                raise Unavailable("The wait for a quiet machine was ended.")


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
