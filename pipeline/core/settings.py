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
    database_url: str | None = None
    artifacts_url: str | None = None
    broker_url: str | None = None
    server_url: str | None = None
    public_url: HttpUrl | None = None
    token: str | None = Field(default=None, repr=False)
    targets_file: Path | None = None
    lease_seconds: PositiveFloat = 60
    wait_seconds: float = Field(default=6 * 3600, gt=0, le=1e9)
    keep_days: float | None = Field(default=None, gt=0, le=36_500)
    log_format: Literal["text", "json"] = "text"
    memory_gb: PositiveFloat = 8
    cache_gb: float = Field(default=5, ge=0)
    quota_gb: PositiveFloat | None = None
    quota_results: PositiveInt | None = None
    oidc_issuer: HttpUrl | None = None
    oidc_client_id: str | None = Field(default=None, validate_default=True)
    oidc_client_secret: str | None = Field(default=None, repr=False)
    oidc_name_claim: str = "email"
    oidc_role: Literal["viewer", "member"] | None = None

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
