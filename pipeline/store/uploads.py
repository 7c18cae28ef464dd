"""Files that users send to a lab."""

from pathlib import Path
from typing import IO

from sqlalchemy import update

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.store.database import Store, database_time, insert_new
from opverify.pipeline.store.references import Upload, plain_file_name
from opverify.pipeline.store.tables import UploadRow


def save_upload(store: Store, source: IO[bytes], name: str, uploaded_by: str) -> Upload:
    name = plain_file_name(name)
    artifact = store.artifacts.put(source)
    if artifact.size == 0:
        raise InvalidInput(f'"{name}" is empty. Check the file and send it again.')
    with store.writing() as session:
        row = {"digest": artifact.digest, "size": artifact.size, "uploaded_by": uploaded_by}
        now = database_time(session)
        session.execute(insert_new(session, UploadRow).values(**row, uploaded_at=now))
        session.execute(update(UploadRow).filter_by(digest=artifact.digest).values(uploaded_at=now))  # for retention
    return Upload(artifact.digest, name)


def locate_upload(store: Store, reference: Path) -> Path:
    """The `locate` for a submitted suite: nothing but a reference to an upload passes."""
    known_upload(store, reference)
    return reference


def known_upload(store: Store, reference: Path | str) -> Upload:
    upload = Upload.parse(reference)
    with store.reading() as session:
        known = session.get(UploadRow, upload.digest) is not None
    if not known or not store.artifacts.has(upload.digest):
        raise InvalidInput(f'This server has no upload "{upload.name}" with the hash {upload.digest}. Send it again.')
    return upload
