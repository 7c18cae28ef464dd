"""Where the home is. This loads at once, unlike the other settings."""

import os
from pathlib import Path

from platformdirs import user_data_path


def home_folder() -> Path:
    return Path(os.environ.get("OPVERIFY_HOME") or user_data_path("opverify")).expanduser().absolute()


def cache_folder(home: Path) -> Path:
    return home / "cache"
