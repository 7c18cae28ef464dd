"""What took long to make, kept in files under a hash of all that went into it."""

import contextlib
import os
import tempfile
from pathlib import Path
from typing import TypeVar

from opverify.pipeline.core.errors import Unavailable
from opverify.pipeline.core.message_files import read_message, write_message
from opverify.pipeline.core.nameless import shelving_in
from opverify.pipeline.core.shelves import Message

Entry = TypeVar("Entry")

_MOST_FOR_A_DATA_SET = 0.25  # of the cache, or it would push out all else


class Cache:
    """It is only ever a short cut: whatever cannot be read or written is worked out again."""

    def __init__(self, folder: Path, most_bytes: int) -> None:
        self._folder, self._most_bytes = folder, most_bytes
        self._written = 0
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True, mode=0o700)

    def get(self, key: str, kind: type[Entry]) -> Entry | None:
        path = self._folder / key
        try:
            with path.open("rb") as file, shelving_in(self._folder):
                stored_as, entry = read_message(file).value(tuple[str, kind])  # type: ignore[valid-type]
            os.utime(path)
        except (OSError, Unavailable):  # a damaged reference would be held against the runtime
            return None
        return entry if stored_as == key else None

    def put(self, key: str, entry: object) -> None:
        if not self._most_bytes:
            return
        with contextlib.suppress(OSError, Unavailable), shelving_in(self._folder):
            message = Message.of((key, entry), tuple[str, type(entry)])  # type: ignore[misc]
            if message.files and message.size > self._most_bytes * _MOST_FOR_A_DATA_SET:
                return
            self._written += message.size
            with tempfile.NamedTemporaryFile(dir=self._folder, delete=False) as file:
                write_message(message, file)
            Path(file.name).replace(self._folder / key)
        if self._written > self._most_bytes / 10:
            self.trim()

    def drop(self, key: str) -> None:
        with contextlib.suppress(OSError):
            (self._folder / key).unlink()

    def trim(self) -> None:
        """Drop what was used longest ago, down to the limit."""
        written, self._written = self._written, 0
        entries = []
        with contextlib.suppress(OSError):
            for entry in os.scandir(self._folder) if written else ():
                with contextlib.suppress(FileNotFoundError):  # another process was writing or trimming
                    entries.append((entry.stat().st_mtime, entry.stat().st_size, entry.name))
        room = self._most_bytes
        for _, size, key in sorted(entries, reverse=True):
            if (room := room - size) < 0:
                self.drop(key)
