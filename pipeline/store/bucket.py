"""Artifacts in S3, or in a store that speaks its protocol."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from opverify.pipeline.core.errors import Unavailable
from opverify.pipeline.store.artifacts import DIGEST, Artifact, Artifacts, DiskFull, Listed, MissingFile

_ABSENT = ("404", "NoSuchKey")
_FULL = ("XMinioStorageFull", "XMinioAdminBucketQuotaExceeded", "QuotaExceeded")
_IN_USE_SECONDS = 60  # between getting a cached file's path and opening it


class BucketArtifacts(Artifacts):
    """New files go to the bucket. Those that the folder had before stay there, and are still found."""

    def __init__(self, folder: Path, url: str, cache_bytes: int) -> None:
        super().__init__(folder)
        self._url = url
        self._bucket, _, self._prefix = f"{url}/".removeprefix("s3://").partition("/")
        self._cache, self._cache_bytes = Artifacts(folder.with_name("bucket-cache")), cache_bytes

    def size_of(self, digest: str) -> int | None:
        if (size := super().size_of(digest)) is not None:
            return size
        try:
            with self._s3() as s3:
                return int(s3.head_object(Bucket=self._bucket, Key=self._key(digest))["ContentLength"])
        except MissingFile:
            return None

    def path_of(self, digest: str) -> Path:
        if super().size_of(digest) is not None:
            return self._path(digest)
        self._cache.touch(digest)
        if not self._cache.has(digest):
            self._cache.trim(self._cache_bytes, _IN_USE_SECONDS)
            self._download(digest)
        return self._cache.path_of(digest)

    def copy_to(self, digest: str, destination: Path) -> None:
        try:
            super().copy_to(digest, destination)
        except MissingFile:  # the copy here may be damaged, and the bucket's whole
            self._download(digest)
            self._cache.copy_to(digest, destination)

    def listing(self) -> Iterator[Listed]:
        yield from super().listing()
        with self._s3() as s3:
            for page in s3.get_paginator("list_objects_v2").paginate(Bucket=self._bucket, Prefix=self._prefix):
                for entry in page.get("Contents", ()):
                    if DIGEST.fullmatch(digest := entry["Key"].removeprefix(self._prefix)):
                        yield Listed(digest, entry["Size"], entry["LastModified"].timestamp())

    def remove(self, digest: str) -> None:
        with self._s3() as s3:
            s3.delete_object(Bucket=self._bucket, Key=self._key(digest))
        super().remove(digest)
        self._cache.remove(digest)

    def remove_partial_files(self, before: float) -> None:
        super().remove_partial_files(before)
        self._cache.remove_partial_files(before)

    def _keep(self, file: Path, artifact: Artifact) -> None:
        with self._s3() as s3, file.open("rb") as content:
            s3.upload_fileobj(content, self._bucket, self._key(artifact.digest))
        super().remove(artifact.digest)  # which may be damaged

    def _download(self, digest: str) -> None:
        def is_whole(artifact: Artifact) -> None:
            if artifact.digest != digest:
                raise MissingFile(f"The stored file {digest[:12]} is damaged: its hash differs. Upload it again.")

        absent = f"The stored file {digest[:12]} is not in {self._url}."
        with self._s3(absent) as s3, closing(s3.get_object(Bucket=self._bucket, Key=self._key(digest))["Body"]) as body:
            self._cache.put(body, admit=is_whole)

    def _key(self, digest: str) -> str:
        return self._prefix + self._path(digest).name

    @cached_property
    def _client(self) -> Any:
        import boto3
        from botocore.config import Config

        config = Config(connect_timeout=5, retries={"mode": "standard"}, max_pool_connections=50)
        return boto3.Session().client("s3", config=config)

    @contextmanager
    def _s3(self, if_absent: str = "") -> Iterator[Any]:
        try:
            from botocore.exceptions import BotoCoreError, ClientError
        except ImportError:
            raise Unavailable("OPVERIFY_ARTIFACTS_URL needs boto3: pip install 'opverify[s3]'") from None
        try:
            yield self._client
        except (BotoCoreError, ClientError) as error:
            code = error.response["Error"].get("Code") if isinstance(error, ClientError) else None
            if code in _ABSENT:
                raise MissingFile(if_absent) from None
            kind = DiskFull if code in _FULL else Unavailable
            raise kind(f"Cannot use the bucket {self._url}: {str(error).rstrip('.')}.") from None
