"""Files that users send to a lab, and the references by which their suites name them."""

import re
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import IO, Self

from opverify.pipeline.errors import InvalidInput
from opverify.pipeline.store.artifacts import DIGEST
from opverify.pipeline.store.database import Store, database_time, insert_new
from opverify.pipeline.store.tables import UploadRow

_REFERENCE = re.compile(rf"upload:(?P<digest>{DIGEST.pattern})/(?P<name>.+)")
_LONGEST_NAME_BYTES = 200


@dataclass(frozen=True)
class Upload:
    digest: str
    name: str  # its suffix tells the format, and its stem names the case

    @property
    def reference(self) -> str:
        """What stands in a suite where a path would."""
        return f"upload:{self.digest}/{self.name}"

    @classmethod
    def parse(cls, reference: Path | str) -> Self:
        match = _REFERENCE.fullmatch(str(reference))
        if not match or match["name"] != _plain_file_name(match["name"]):
            raise InvalidInput(
                f'"{reference}" is not an upload, and a submitted suite cannot name files on the server. '
                'Send the file to POST /api/v1/uploads and write the "path" of the answer.'
            )
        return cls(match["digest"], match["name"])


def save_upload(store: Store, source: IO[bytes], name: str, uploaded_by: str) -> Upload:
    name = _plain_file_name(name)
    artifact = store.artifacts.put(source)
    if artifact.size == 0:
        raise InvalidInput(f'"{name}" is empty. Check the file and send it again.')
    with store.writing() as session:
        row = {"digest": artifact.digest, "size": artifact.size, "uploaded_by": uploaded_by}
        session.execute(insert_new(session, UploadRow).values(**row, uploaded_at=database_time(session)))
    return Upload(artifact.digest, name)


def locate_upload(store: Store, reference: Path) -> Path:
    """The `locate` for a submitted suite: nothing but a reference to an upload passes."""
    upload = Upload.parse(reference)
    with store.reading() as session:
        known = session.get(UploadRow, upload.digest) is not None
    if not known or not store.artifacts.has(upload.digest):
        raise InvalidInput(f'This server has no upload "{upload.name}" with the hash {upload.digest}. Send it again.')
    return reference


def _plain_file_name(name: str) -> str:
    """Without folders, and without what would end a value in a target spec or disturb a terminal."""
    name = "".join(c if c.isprintable() and c != "," else "_" for c in PureWindowsPath("/", name).name).strip()
    if len(name.encode()) > _LONGEST_NAME_BYTES:
        name = name[:25] + name[-25:]  # at most four bytes each
    return name if name.strip(".") else "upload"
