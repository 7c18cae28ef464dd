"""Settings from the OPVERIFY_* environment variables."""

import os
import re
import tempfile
from pathlib import Path
from typing import Literal

from pydantic import Field, HttpUrl, PositiveFloat, PositiveInt, ValidationError, ValidationInfo, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from opverify.pipeline.core.errors import InvalidInput, Unavailable
from opverify.pipeline.core.home import home_folder


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="OPVERIFY_", env_ignore_empty=True, frozen=True)

    home: Path = Field(default_factory=home_folder)
    """The SQLite database, artifacts and caches. By default `~/.local/share/opverify`."""
    database_url: str | None = None
    """`postgresql://...`, also through PgBouncer in any mode but `statement`, or `sqlite:////PATH` with SQLite 3.35 or
    later. By default `opverify.db` in the home.
    """
    artifacts_url: str | None = None
    """`s3://BUCKET/PREFIX`. By default `artifacts` in the home."""
    broker_url: str | None = None
    """`redis://...`, or `rediss://...` for TLS. Each lab needs a Redis database of its own."""
    server_url: str | None = None
    """A worker goes through this server. Without it, it needs the database and the artifacts."""
    public_url: HttpUrl | None = None
    """Where people reach the lab, for the link in a digest."""
    token: str | None = Field(default=None, repr=False)
    """For a worker with `OPVERIFY_SERVER_URL`, or for `--server`."""
    targets_file: Path | None = None
    """As `--targets-file`."""
    lease_seconds: PositiveFloat = 60
    """How long a silent worker keeps its batch."""
    wait_seconds: float = Field(default=6 * 3600, gt=0, le=1e9)
    """How long work that nobody serves waits before it is `skipped`."""
    keep_days: float | None = Field(default=None, gt=0, le=36_500)
    """Results are pruned after so many days. By default never."""
    log_format: Literal["text", "json"] = "text"
    """With `json`, one object a line."""
    memory_gb: PositiveFloat = 8
    """The most resident memory of one child process."""
    cache_gb: float = Field(default=5, ge=0)
    """The size of the cache of references and conversions; 0 switches it off."""
    quota_gb: PositiveFloat | None = None
    """For each user: the uploads that they were the first to send, until those are pruned."""
    quota_results: PositiveInt | None = None
    """For each user: the results that their runs still have to give."""
    oidc_issuer: HttpUrl | None = None
    """The provider of single sign-on."""
    oidc_client_id: str | None = Field(default=None, validate_default=True)
    oidc_client_secret: str | None = Field(default=None, repr=False)
    oidc_name_claim: str = "email"
    """The claim that names the account. `email` counts only with `email_verified`. Choose no other that people can set
    for themselves.
    """
    oidc_role: Literal["viewer", "member"] | None = None
    """Anyone whom the provider signs in gets an account with this role, also after an admin has removed it."""

    @field_validator("home", "targets_file")
    @classmethod
    def _absolute(cls, path: Path | None) -> Path | None:
        return path and path.expanduser().absolute()

    @field_validator("artifacts_url")
    @classmethod
    def _a_bucket(cls, url: str | None) -> str | None:
        if url and not re.fullmatch(r"s3://[\w.-]+(/[^?]*)?", url):
            raise ValueError("write s3://BUCKET/PREFIX. A server other than Amazon's goes in AWS_ENDPOINT_URL")
        return url

    @field_validator("oidc_issuer")
    @classmethod
    def _encrypted(cls, url: HttpUrl | None) -> HttpUrl | None:
        if url and url.scheme != "https" and url.host not in ("localhost", "127.0.0.1", "[::1]"):
            raise ValueError("a provider on another host needs https")
        return url

    @field_validator("oidc_client_id")
    @classmethod
    def _given_with_the_issuer(cls, client: str | None, given: ValidationInfo) -> str | None:
        if client is None and given.data.get("oidc_issuer"):
            raise ValueError("OPVERIFY_OIDC_ISSUER needs it")
        return client


def read_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        first = error.errors()[0]
        name, value = str(first["loc"][0]).upper(), re.sub(r"(?<=://).*@", "", str(first["input"] or ""))
        raise InvalidInput(f"OPVERIFY_{name}={value}: {first['msg'].removeprefix('Value error, ')}.") from None


def prepare_home(home: Path) -> None:
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)  # it will hold unreleased models
        tempfile.TemporaryFile(dir=home).close()
    except OSError as error:
        cause = "it is a file" if isinstance(error, FileExistsError) else error.strerror
        raise Unavailable(f"Cannot write to {home}: {cause}. Set OPVERIFY_HOME to a folder that you own.") from None


def core_count() -> int:
    """The cores that this process may use, which a container can set below the machine's."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
