"""Settings from the OPVERIFY_* environment variables."""

import os
import tempfile
from pathlib import Path
from typing import Literal

from platformdirs import user_data_path
from pydantic import Field, HttpUrl, PositiveFloat, ValidationError, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from opverify.pipeline.core.errors import InvalidInput, Unavailable


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="OPVERIFY_", env_ignore_empty=True, frozen=True)

    home: Path = Field(default_factory=lambda: user_data_path("opverify"))
    database_url: str | None = None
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

    @field_validator("home", "targets_file")
    @classmethod
    def _absolute(cls, path: Path | None) -> Path | None:
        return path and path.expanduser().absolute()


def read_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        first = error.errors()[0]
        raise InvalidInput(f"OPVERIFY_{str(first['loc'][0]).upper()}={first['input']}: {first['msg']}.") from None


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
