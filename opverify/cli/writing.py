"""The files that --json, --csv, --junit and --html name. The name - stands for standard output."""

import json
from collections.abc import Iterable, Sequence
from datetime import datetime
from pathlib import Path

import click

from opverify.pipeline.core.errors import InvalidInput

_FILE_FLAGS = {
    "json_file": "--json",
    "csv_file": "--csv",
    "junit_file": "--junit",
    "html_file": "--html",
    "markdown_file": "--markdown",
}


def check_output_files() -> None:
    """Refuse those of the current command that cannot or must not be written. Call it before work that takes long."""
    flags_by_place: dict[object, str] = {}
    for key, flag in _FILE_FLAGS.items():
        if file := click.get_current_context().params.get(key):
            if (other := flags_by_place.setdefault(file if file == "-" else Path(file).resolve(), flag)) != flag:
                raise InvalidInput(f"{other} and {flag} both write to {file}. Give each its own file.")
            if file != "-":
                _refuse_unwritable(Path(file))


def prints_a_file() -> bool:
    """Then what is meant for people stays away from standard output."""
    return any(click.get_current_context().params.get(key) == "-" for key in _FILE_FLAGS)


def write_text(file: str, chunks: Iterable[str], encoding: str = "utf-8") -> None:
    from opverify.pipeline.data.files import os_errors_reported

    check_output_files()
    with os_errors_reported("write", Path(file)), click.open_file(file, "w", encoding=encoding) as output:
        output.writelines(chunks)


def write_json(file: str, document: object) -> None:
    write_text(file, [json.dumps(document, indent=2, allow_nan=False, default=_to_the_second), "\n"])


def write_csv(file: str, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from opverify.pipeline.report.csv_export import csv_lines

    # Without the byte order mark, Excel reads a file as the local code page.
    write_text(file, csv_lines(headings, rows), "utf-8" if file == "-" else "utf-8-sig")


def _to_the_second(time: datetime) -> str:
    return time.isoformat(timespec="seconds")


def _refuse_unwritable(path: Path) -> None:
    from opverify.pipeline.data.files import os_errors_reported

    given = (value for key, value in click.get_current_context().params.items() if key not in _FILE_FLAGS)
    with os_errors_reported("write", path):
        if path.is_file() and path.resolve() in (Path(one).resolve() for one in given if isinstance(one, str | Path)):
            raise InvalidInput(f"The report would overwrite {path}, which this command reads. Name another file.")
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists():
            path.touch()
            path.unlink()
        elif path.is_file():
            with path.open("r+b") as old:
                if b"\0" in old.read(1024):
                    raise InvalidInput(f"The report would overwrite {path}, which is not a report. Name another file.")
