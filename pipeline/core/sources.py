"""The hashes of the files that a case reads. Freezing one model twice gives other bytes; these do not change."""

import hashlib
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.core.limits import GIB, UNPACKED_BYTES

_MOST_FILES = 200_000


def hash_sources(paths: Iterable[Path]) -> dict[str, str]:
    try:
        return {str(path): _hash(_whole_model(path)) for path in paths}
    except OSError as error:
        raise InvalidInput(f"Cannot read {error.filename}: {error.strerror}.") from None


def _whole_model(path: Path) -> Path:
    """The loaders take any part of a SavedModel for all of it, so a change to another part must change its hash."""
    if path.name in ("keras_metadata.pb", "fingerprint.pb"):
        folder = path.parent
    elif path.name.partition(".")[0] == "variables" and not path.is_dir():
        folder = path.absolute().parent.parent
    else:
        return path
    return next((file for file in sorted(folder.glob("saved_model.pb*")) if file.is_file()), path)


def _hash(path: Path) -> str:
    files = files_of(path)
    if len(files) > _MOST_FILES or sum(file.stat().st_size for file in files) > UNPACKED_BYTES:
        raise InvalidInput(f"{path} is past the limit of {UNPACKED_BYTES // GIB} GiB or {_MOST_FILES:,} files.")
    digests = []
    for file in files:
        with file.open("rb") as stream:
            digests.append(hashlib.file_digest(stream, "sha256").hexdigest())
    if files == [path]:
        return digests[0]
    root = path if path.is_dir() else path.parent
    listing = sorted(zip((str(file.relative_to(root)) for file in files), digests, strict=True))
    return hashlib.sha256(repr(listing).encode()).hexdigest()


def files_of(path: Path) -> list[Path]:
    """With the neighbours that hold the weights of a SavedModel or a checkpoint."""
    if path.is_dir():
        found = list(islice(path.glob("**/*"), _MOST_FILES + 1))
        found += [file for link in found if link.is_symlink() and link.is_dir() for file in link.glob("**/*")]
    elif path.stem == "saved_model":
        found = [path, *path.parent.glob("variables/*")]
    elif path.suffix in (".meta", ".index") or path.name == "checkpoint" or ".data-" in path.name or not path.exists():
        found = [file for glob in ("checkpoint", "*.meta", "*.index", "*.data-*") for file in path.parent.glob(glob)]
    else:
        found = [path]
    return [file for file in found if file.is_file()]
