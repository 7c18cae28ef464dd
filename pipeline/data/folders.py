"""Listing users' folders: in natural order, and without what file managers leave behind."""

import os
import re
from itertools import islice
from pathlib import Path

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.core.limits import SAMPLES

_CLUTTER = ("__macosx", "__pycache__", "thumbs.db", "desktop.ini")
_NOTES = ("readme", "license", "licence")
_MOST_FILES = 10 * SAMPLES


def entries_of(folder: Path) -> list[Path]:
    """`sample2` comes before `sample10`."""
    with os.scandir(folder) as entries:
        names = list(islice((entry.name for entry in entries if is_listed(entry.name)), SAMPLES + 1))
    if len(names) > SAMPLES:
        raise InvalidInput(f"{folder} is past the limit of {SAMPLES:,} files or samples. Give a part of it.")
    return [folder / name for name in sorted(names, key=lambda name: (natural_order(Path(name).stem.casefold()), name))]


def files_under(folder: Path) -> list[Path]:
    files: list[Path] = []
    pending, visited = [folder], set()
    while pending:
        if not (path := pending.pop()).is_dir():
            files.append(path)
        elif (real := path.resolve()) not in visited:  # links may form a loop
            visited.add(real)
            pending += reversed(entries_of(path))
        if len(files) + len(visited) > _MOST_FILES:
            raise InvalidInput(f"{folder} is past the limit of {_MOST_FILES:,} files in all. Give a part of it.")
    return files


def is_listed(name: str) -> bool:
    folded = name.casefold()
    return not folded.startswith(".") and folded not in _CLUTTER and folded.removesuffix(".txt") not in _NOTES


def natural_order(name: str) -> list[str | int]:
    """A sort key under which "output_2" comes before "output_10"."""
    parts = re.split(r"([0-9]{1,100})", name)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]
