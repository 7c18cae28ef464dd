"""Whether the command that carries out a run is still there.

It holds the lock of a file. The kernel frees that when the command dies, and not when it is suspended. Unlike a
process's number, it means the same in another container and after a reboot.
"""

import fcntl
import os
import secrets
import socket
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

from sqlalchemy import URL


class Presence:
    def __init__(self, url: URL, home: Path) -> None:
        # Hosts that share a server may share a home too, but not always its locks. So each looks only at its own.
        own = home / "commands" / socket.gethostname() / str(url.database)
        self._folder = Path(f"{url.database}-commands") if url.drivername == "sqlite" else own
        self._name = f"{socket.gethostname()}:{os.getpid()}:{secrets.token_hex(4)}"
        self._held: IO[bytes] | None = None

    def enter(self) -> str:
        """The name under which this command is there until it leaves."""
        with suppress(OSError):  # without a file it is never taken for dead
            if self._held is None:
                self._folder.mkdir(parents=True, exist_ok=True)
                self._held = (unseen := self._folder / f".{self._name}").open("wb")
                fcntl.flock(self._held, fcntl.LOCK_EX)
                unseen.rename(self._folder / self._name)
        return self._name

    def leave(self) -> None:
        if self._held:
            self._held.close()

    def departed(self) -> Iterator[str]:
        """The names of those that have ended or died. Each is forgotten once the caller has seen to it."""
        for name in self.here():
            try:
                file = (self._folder / name).open("r+b")
            except OSError:  # another has just seen to it, or it is another user's
                continue
            with file:
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except OSError:
                    continue
                yield name
                (self._folder / name).unlink(missing_ok=True)

    def here(self) -> dict[str, float]:
        """Those that have entered and are not forgotten, and since when."""
        since = {}
        for path in self._folder.glob("[!.]*"):
            with suppress(OSError):
                since[path.name] = path.stat().st_mtime
        return since
