"""Files kept under the SHA-256 of their content."""

import hashlib
import os
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from opverify.pipeline.errors import InvalidInput, Unavailable

DIGEST = re.compile(r"[0-9a-f]{64}")

_CHUNK_BYTES = 1 << 20


@dataclass(frozen=True)
class Artifact:
    digest: str
    size: int


class Artifacts:
    """An artifact is there whole or not at all, and is checked whenever it is taken out."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def put(self, source: IO[bytes]) -> Artifact:
        try:
            incoming = self._folder / "incoming"
            incoming.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=incoming) as scratch:
                partial = Path(scratch, "partial")
                with partial.open("wb") as file:
                    artifact = _copy(source, file)
                    file.flush()
                    os.fsync(file.fileno())
                path = self._path(artifact.digest)
                path.parent.mkdir(exist_ok=True)
                partial.replace(path)  # also over a copy that is there, which mends a damaged one
        except OSError as error:
            raise Unavailable(f"Cannot store a file in {self._folder}: {error.strerror}.") from None
        return artifact

    def has(self, digest: str) -> bool:
        return self._path(digest).is_file()

    def copy_to(self, digest: str, destination: Path) -> None:
        """A copy, not a link, so that nothing done to it reaches the stored file."""
        if not self.has(digest):
            raise Unavailable(
                f"The stored file {digest[:12]} is not in {self._folder}. A worker needs the server's OPVERIFY_HOME."
            )
        try:
            with self._path(digest).open("rb") as source, destination.open("wb") as file:
                intact = _copy(source, file).digest == digest
        except OSError as error:
            raise Unavailable(f"Cannot copy the stored file {digest[:12]}: {error.strerror}.") from None
        if not intact:
            destination.unlink()
            raise Unavailable(f"The stored file {digest[:12]} is damaged: its hash differs. Upload it again.")

    def _path(self, digest: str) -> Path:
        if not DIGEST.fullmatch(digest):
            raise InvalidInput(f'"{digest}" is not a SHA-256 digest.')
        return self._folder / digest[:2] / digest


def _copy(source: IO[bytes], destination: IO[bytes]) -> Artifact:
    digest, size = hashlib.sha256(), 0
    while chunk := source.read(_CHUNK_BYTES):
        digest.update(chunk)
        size += destination.write(chunk)
    return Artifact(digest.hexdigest(), size)
