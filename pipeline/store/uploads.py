"""Files that users send to a lab."""

import shutil
import tempfile
import zipfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import IO

from sqlalchemy import update

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.core.source_formats import format_in, onnx_models_among
from opverify.pipeline.spec.cases import ModelCase
from opverify.pipeline.spec.jobs import Case
from opverify.pipeline.store.artifacts import Artifact
from opverify.pipeline.store.database import Store, database_time, insert_new
from opverify.pipeline.store.references import Upload, plain_file_name
from opverify.pipeline.store.tables import UploadRow


def save_upload(store: Store, source: IO[bytes], name: str, uploaded_by: str) -> Upload:
    name = plain_file_name(name)

    def admit(artifact: Artifact) -> None:
        """Before the file is kept, so that refused ones do not fill the disk."""
        if artifact.size == 0:
            raise InvalidInput(f'"{name}" is empty. Check the file and send it again.')
        with store.reading() as session:
            store.quotas.admit_upload(session, uploaded_by, name, artifact)

    artifact = store.artifacts.put(source, admit=admit)
    with store.writing() as session:
        store.quotas.admit_upload(session, uploaded_by, name, artifact)
        row = {"digest": artifact.digest, "size": artifact.size, "uploaded_by": uploaded_by}
        now = database_time(session)
        session.execute(insert_new(session, UploadRow).values(**row, uploaded_at=now))
        session.execute(update(UploadRow).filter_by(digest=artifact.digest).values(uploaded_at=now))  # for retention
    return Upload(artifact.digest, name)


def save_together(store: Store, files: Mapping[str, IO[bytes]], uploaded_by: str) -> Upload:
    """An ONNX file and its data, by their names, as one upload."""
    named = {plain_file_name(name): source for name, source in files.items()}
    if len(models := onnx_models_among(named)) != 1:
        raise InvalidInput("Several files must be one .onnx file and its data. Send any other model as one zip file.")
    with tempfile.TemporaryFile() as archive:
        with zipfile.ZipFile(archive, "w") as packed:
            for name in sorted(named):
                with packed.open(zipfile.ZipInfo(name), "w", force_zip64=True) as member:
                    shutil.copyfileobj(named[name], member)
        archive.seek(0)
        return replace(save_upload(store, archive, "files.zip", uploaded_by), member=models[0])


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


def format_of_uploaded(store: Store, case: Case) -> str:
    return format_of_upload(store, Upload.parse(case.model)) if isinstance(case, ModelCase) else case.format


def format_of_upload(store: Store, upload: Upload) -> str:
    return format_in(store.artifacts.path_of(upload.digest), upload.own_name)
