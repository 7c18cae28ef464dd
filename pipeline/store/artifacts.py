"""Files kept under the SHA-256 of their content."""

import errno
import hashlib
import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from opverify.pipeline.core.errors import InvalidInput, Unavailable

DIGEST = re.compile(r"[0-9a-f]{64}")

_CHUNK_BYTES = 1 << 20


class MissingFile(Unavailable):
    """A stored file is gone or damaged, and waiting will not bring it back."""


class DiskFull(Unavailable):
    pass


@dataclass(frozen=True)
class Artifact:
    digest: str
    size: int


@dataclass(frozen=True)
class Listed(Artifact):
    written: float


class Artifacts:
    """An artifact is there whole or not at all, and is checked whenever it is taken out."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def put(
        self, source: IO[bytes], digest: str | None = None, admit: Callable[[Artifact], None] | None = None
    ) -> Artifact:
        """With a digest, only if the content has it. `admit` may refuse it too, by raising."""
        try:
            incoming = self.folder / "incoming"
            incoming.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=incoming) as scratch:
                partial = Path(scratch, "partial")
                with partial.open("wb") as file:
                    artifact = _copy(source, file)
                    file.flush()
                    os.fsync(file.fileno())
                if digest not in (None, artifact.digest):
                    raise Unavailable(f"The file {str(digest)[:12]} was damaged on its way: its hash differs.")
                if admit:
                    admit(artifact)
                self._keep(partial, artifact)
        except OSError as error:
            kind = DiskFull if error.errno in (errno.ENOSPC, errno.EDQUOT) else Unavailable
            raise kind(f"Cannot store a file in {self.folder}: {error.strerror}.") from None
        return artifact

    def has(self, digest: str) -> bool:
        return self.size_of(digest) is not None

    def size_of(self, digest: str) -> int | None:
        try:
            return self._path(digest).stat().st_size
        except (FileNotFoundError, NotADirectoryError):
            return None

    def path_of(self, digest: str) -> Path:
        """For streaming it to someone who checks the hash."""
        if not self.has(digest):
            raise MissingFile(
                f"The stored file {digest[:12]} is not in {self.folder}. "
                "A worker needs the server's OPVERIFY_HOME, or else OPVERIFY_SERVER_URL."
            )
        return self._path(digest)

    def copy_to(self, digest: str, destination: Path) -> None:
        """A copy, not a link, so that nothing done to it reaches the stored file."""
        try:
            with self.path_of(digest).open("rb") as source, destination.open("wb") as file:
                intact = _copy(source, file).digest == digest
        except OSError as error:
            raise Unavailable(f"Cannot copy the stored file {digest[:12]}: {error.strerror}.") from None
        if not intact:
            destination.unlink()
            raise MissingFile(f"The stored file {digest[:12]} is damaged: its hash differs. Upload it again.")

    def listing(self) -> Iterator[Listed]:
        for path in self.folder.glob("??/*"):
            with suppress(FileNotFoundError):
                if DIGEST.fullmatch(path.name):
                    status = path.stat()
                    yield Listed(path.name, status.st_size, status.st_mtime)

    def remove(self, digest: str) -> None:
        self._path(digest).unlink(missing_ok=True)

    def remove_partial_files(self, before: float) -> None:
        """Those that a killed process left."""
        for partial in self.folder.glob("incoming/*/partial"):
            with suppress(OSError):
                if partial.stat().st_mtime < before:
                    shutil.rmtree(partial.parent)

    def touch(self, digest: str) -> None:
        with suppress(OSError):
            os.utime(self._path(digest))

    def trim(self, most_bytes: int, spared_seconds: float = 0) -> None:
        """For a cache: drop what was put or touched longest ago, down to the limit."""
        for file in sorted(self.listing(), key=lambda each: -each.written):
            if (most_bytes := most_bytes - file.size) < 0 and time.time() - file.written >= spared_seconds:
                self.remove(file.digest)

    def _keep(self, file: Path, artifact: Artifact) -> None:
        path = self._path(artifact.digest)
        path.parent.mkdir(exist_ok=True)
        file.replace(path)  # also over a copy that is there, which mends a damaged one

    def _path(self, digest: str) -> Path:
        if not DIGEST.fullmatch(digest):
            raise InvalidInput(f'"{digest}" is not a SHA-256 digest.')
        return self.folder / digest[:2] / digest


def _copy(source: IO[bytes], destination: IO[bytes]) -> Artifact:
    digest, size = hashlib.sha256(), 0
    while chunk := source.read(_CHUNK_BYTES):
        digest.update(chunk)
        size += destination.write(chunk)
    return Artifact(digest.hexdigest(), size)
