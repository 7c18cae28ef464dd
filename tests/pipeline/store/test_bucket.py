"""Artifacts in a real MinIO."""

import secrets
from io import BytesIO

import boto3
import pytest

from opverify.pipeline.core.errors import InvalidInput, Unavailable
from opverify.pipeline.core.settings import Settings, read_settings
from opverify.pipeline.store import retention
from opverify.pipeline.store.artifacts import MissingFile
from opverify.pipeline.store.backups import back_up, restore_backup
from opverify.pipeline.store.database import open_store
from opverify.pipeline.store.uploads import known_upload, save_upload
from tests.support.servers import Minio, running


@pytest.fixture(scope="module")
def minio():
    with running(Minio) as server:
        yield server


@pytest.fixture
def opened(minio, tmp_path, monkeypatch):
    """Opens the named home. All have one prefix in the bucket."""
    for name, value in (minio.variables | {"OPVERIFY_ARTIFACTS_URL": f"s3://lab/{secrets.token_hex(4)}/"}).items():
        monkeypatch.setenv(name, value)
    return lambda home, **settings: open_store(Settings(home=tmp_path / home, **settings))


def upload(store, content):
    return save_upload(store, BytesIO(content), "net.pb", "ann")


def key_of(digest):
    listed = boto3.client("s3").list_objects_v2(Bucket="lab")["Contents"]
    return next(each["Key"] for each in listed if each["Key"].endswith(digest))


def test_hosts_with_one_database_share_files_and_no_folder(opened, postgresql, tmp_path):
    url, content = postgresql.new_database(), secrets.token_bytes(9 << 20)  # in several parts
    with opened("server", database_url=url) as server, opened("worker", database_url=url) as worker:
        sent = upload(server, content)
        assert not list(tmp_path.glob("server/*/??/*"))
        assert known_upload(worker, sent.reference) == sent
        assert worker.artifacts.size_of(sent.digest) == len(content)
        worker.artifacts.copy_to(sent.digest, tmp_path / "copy")
        assert (tmp_path / "copy").read_bytes() == content


def test_a_damaged_cache_is_mended_and_a_damaged_object_never_handed_out(opened, tmp_path):
    with opened("home") as store:
        digest = upload(store, b"whole").digest
        store.artifacts.path_of(digest).write_bytes(b"rotten")
        store.artifacts.copy_to(digest, tmp_path / "copy")
        assert (tmp_path / "copy").read_bytes() == b"whole"

        digest = upload(store, b"another").digest
        boto3.client("s3").put_object(Bucket="lab", Key=key_of(digest), Body=b"rotten")
        with pytest.raises(MissingFile, match="is damaged"):
            store.artifacts.copy_to(digest, tmp_path / "copy")
        with pytest.raises(MissingFile, match="is not in s3://lab/"):
            store.artifacts.path_of("0" * 64)


def test_pruning_takes_what_nothing_names_and_nothing_of_another_lab(opened, monkeypatch):
    with opened("one") as one, opened("other") as other:
        named, theirs = upload(one, b"named").digest, upload(other, b"theirs").digest
        stray = one.artifacts.put(BytesIO(b"stray")).digest
        assert retention.prune(one, None).files == 0
        monkeypatch.setattr(retention, "_SETTLING_SECONDS", -5)
        assert retention.prune(one, None).files == 1
        assert (one.artifacts.has(named), one.artifacts.has(stray), other.artifacts.has(theirs)) == (True, False, True)


def test_a_backup_holds_the_folders_files_and_the_buckets_and_restores_to_the_bucket(opened, tmp_path):
    with opened("home", artifacts_url=None) as store:
        earlier = upload(store, b"from before the bucket").digest
    with opened("home") as store:
        later = upload(store, b"in the bucket").digest
        assert back_up(store, tmp_path / "backup").files == 2
    assert {path.name for path in tmp_path.glob("backup/artifacts/??/*")} == {earlier, later}
    with opened("new") as store:
        restore_backup(tmp_path / "backup", store)
        assert not list(tmp_path.glob("new/artifacts/??/*"))
        assert store.artifacts.path_of(earlier).read_bytes() == b"from before the bucket"
        assert store.artifacts.path_of(later).read_bytes() == b"in the bucket"


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [("OPVERIFY_ARTIFACTS_URL", "s3://nosuch", "NoSuchBucket"), ("AWS_SECRET_ACCESS_KEY", "wrong", "Signature")],
)
def test_a_bucket_that_cannot_be_used_says_why(opened, monkeypatch, name, value, cause):
    monkeypatch.setenv(name, value)
    with opened("home") as store, pytest.raises(Unavailable, match=f"Cannot use the bucket s3://.*{cause}"):
        upload(store, b"a model")


def test_a_url_that_is_no_bucket_is_refused_without_its_password(monkeypatch):
    monkeypatch.setenv("OPVERIFY_ARTIFACTS_URL", "s3://key:hunter2@store.example.com/lab")
    with pytest.raises(InvalidInput, match="write s3://BUCKET/PREFIX") as refusal:
        read_settings()
    assert "hunter2" not in str(refusal.value)
