"""Keep our other work off the machine while something is timed. It holds across threads and processes."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class MachineLock:
    """Each user has its own, since a lock belongs to an open file."""

    def __init__(self, folder: Path) -> None:
        self._machine = (folder / "machine.lock").open("a")
        self._turn = (folder / "turn.lock").open("a")  # without a queue, steady work would keep a timing out for ever

    @contextmanager
    def shared(self) -> Iterator[None]:
        self._take(fcntl.LOCK_SH)
        try:
            yield
        finally:
            fcntl.flock(self._machine, fcntl.LOCK_UN)

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Inside `shared`."""
        fcntl.flock(self._machine, fcntl.LOCK_UN)
        self._take(fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.flock(self._machine, fcntl.LOCK_SH)

    def close(self) -> None:
        self._machine.close()
        self._turn.close()

    def _take(self, kind: int) -> None:
        fcntl.flock(self._turn, fcntl.LOCK_EX)
        try:
            fcntl.flock(self._machine, kind)
        finally:
            fcntl.flock(self._turn, fcntl.LOCK_UN)
