import errno
import hashlib
from io import BytesIO

import pytest

from opverify.pipeline.core.errors import InvalidInput, Unavailable
from opverify.pipeline.store.artifacts import Artifact, Artifacts

CONTENT = bytes(range(256)) * 10_000


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def test_equal_content_is_kept_once_under_its_hash(tmp_path):
    artifacts = Artifacts(tmp_path / "kept")
    first, second = artifacts.put(BytesIO(CONTENT)), artifacts.put(BytesIO(CONTENT))
    assert first == second == Artifact(hashlib.sha256(CONTENT).hexdigest(), len(CONTENT))
    assert len(files_in(tmp_path)) == 1
    artifacts.copy_to(first.digest, tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == CONTENT


def test_a_transfer_that_breaks_off_leaves_nothing(tmp_path):
    class Breaking(BytesIO):
        def read(self, size):
            if self.tell():
                raise OSError(errno.ENOSPC, "No space left on device")
            return super().read(size)

    with pytest.raises(Unavailable, match="No space left"):
        Artifacts(tmp_path).put(Breaking(CONTENT))
    assert files_in(tmp_path) == []


def test_a_damaged_artifact_is_refused_until_it_is_stored_again(tmp_path):
    artifacts = Artifacts(tmp_path / "kept")
    digest = artifacts.put(BytesIO(CONTENT)).digest
    files_in(tmp_path)[0].write_bytes(CONTENT[::-1])
    with pytest.raises(Unavailable, match="damaged"):
        artifacts.copy_to(digest, tmp_path / "copy")
    assert not (tmp_path / "copy").exists()
    artifacts.put(BytesIO(CONTENT))
    artifacts.copy_to(digest, tmp_path / "copy")


def test_only_a_digest_names_an_artifact(tmp_path):
    with pytest.raises(InvalidInput, match="not a SHA-256"):
        Artifacts(tmp_path).has("../opverify.db")
