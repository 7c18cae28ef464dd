"""Turn a model or data path into one upload."""

import os
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.core.limits import GIB, UPLOAD_BYTES
from opverify.pipeline.core.sources import companions_of, files_of
from opverify.pipeline.store.references import plain_file_name


def uploaded(given: Path, upload: Callable[[Path, str], str]) -> Path:
    """What stands for the path in a suite. A folder goes as a zip file, and so does a file that needs its neighbours.

    `upload` takes a file and its name, and returns its reference.
    """
    path = Path(os.path.normpath(given))
    try:
        files = files_of(path) + companions_of(path)
        if sum(file.stat().st_size for file in files) > UPLOAD_BYTES:
            raise InvalidInput(f"{path} is past the limit of {UPLOAD_BYTES // GIB} GiB for an upload.")
        if files == [path]:
            return Path(upload(path, path.name))
        name = plain_file_name(path.name)
        with tempfile.NamedTemporaryFile() as archive:
            with zipfile.ZipFile(archive, "w", strict_timestamps=False) as packed:
                for file in sorted(set(files)):
                    inside = file.is_relative_to(path)
                    packed.write(file, name / file.relative_to(path) if inside else file.relative_to(path.parent))
            archive.flush()
            return Path(upload(Path(archive.name), "files.zip"), name)
    except OSError as error:
        raise InvalidInput(f"Cannot read {error.filename or path}: {error.strerror}.") from None
