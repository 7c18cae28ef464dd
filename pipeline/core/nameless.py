"""Files without a name, for what is too large to copy from one process to the next.

They pass between processes as descriptors, and the system frees each when the last that holds it lets go, however that
process ends. Like the codec, this needs nothing but NumPy.
"""

import hashlib
import mmap
import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import cast

from opverify.pipeline.core.errors import Unavailable

LARGE_BYTES = 32 << 20  # of a graph or a converted file
_PIECE_BYTES = 1 << 20

_folder: ContextVar[Path | None] = ContextVar("folder", default=None)


@contextmanager
def shelving_in(folder: Path | None) -> Iterator[None]:
    """Have new files lie on that folder's disk. The temporary folder, which is the default, may be memory."""
    token = _folder.set(folder)
    try:
        yield
    finally:
        _folder.reset(token)


class NamelessFile:
    """It owns its descriptor."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        weakref.finalize(self, os.close, descriptor)

    @classmethod
    def new(cls) -> "NamelessFile":
        with _disk_errors_reported(), tempfile.TemporaryFile(dir=_folder.get()) as file:
            return cls(os.dup(file.fileno()))

    @classmethod
    def holding(cls, parts: Iterable[bytes]) -> "NamelessFile":
        file = cls.new()
        for part in parts:
            file.append(part)
        return file

    @property
    def size(self) -> int:
        return os.fstat(self.descriptor).st_size

    def append(self, data: bytes) -> None:
        with _disk_errors_reported(), open(self.descriptor, "ab", closefd=False) as file:
            file.write(data)

    def read(self, start: int, end: int) -> bytes:
        """Not through a map, whose pages would count as the process's memory."""
        data = os.pread(self.descriptor, end - start, start)
        return data + self.read(start + len(data), end) if 0 < len(data) < end - start else data

    def pieces(self) -> Iterator[bytes]:
        size = self.size
        return (self.read(start, min(start + _PIECE_BYTES, size)) for start in range(0, size, _PIECE_BYTES))

    def view(self) -> bytes:
        """It takes no memory until it is read. It can be measured, compared, parsed and written, but has no methods."""
        mapped = _Mapped(self.descriptor, 0, access=mmap.ACCESS_READ)
        mapped.file = self
        return cast(bytes, memoryview(mapped))


class _Mapped(mmap.mmap):
    file: NamelessFile


def file_behind(content: object) -> NamelessFile | None:
    """If it is a whole view of one."""
    is_whole = isinstance(content, memoryview) and isinstance(content.obj, _Mapped) and len(content) == len(content.obj)
    return content.obj.file if is_whole else None  # type: ignore[attr-defined]


def digest_of(content: bytes) -> str:
    digest = hashlib.sha256()
    for piece in file.pieces() if (file := file_behind(content)) else [content]:
        digest.update(piece)
    return digest.hexdigest()


@contextmanager
def _disk_errors_reported() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Unavailable(
            f"Cannot keep the samples, outputs or weights in {_folder.get() or tempfile.gettempdir()}: "
            f"{error.strerror}. Make room there, or give fewer samples."
        ) from None
