"""--json and --csv beside a table."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import click

from opverify.cli.listing import json_option
from opverify.pipeline.errors import InvalidInput


def export_options(command: Callable[..., Any]) -> Callable[..., Any]:
    file = click.Path(dir_okay=False, allow_dash=True)
    return json_option(click.option("--csv", "csv_file", type=file, help="Write CSV to FILE; - prints it.")(command))


def prints_an_export(json_file: str | None, csv_file: str | None) -> bool:
    """Then the table stays away from standard output."""
    if json_file and json_file == csv_file:
        raise InvalidInput(f"--json and --csv both write to {json_file}. Give each its own file.")
    return "-" in (json_file, csv_file)


def export_csv(file: str, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from opverify.pipeline.report.csv_export import csv_lines

    try:
        # Without the byte order mark, Excel reads a file as the local code page.
        with click.open_file(file, "w", encoding="utf-8" if file == "-" else "utf-8-sig") as output:
            output.writelines(csv_lines(headings, rows))
    except OSError as error:
        raise InvalidInput(f"Cannot write {file}: {error.strerror}.") from None


def say(text: str) -> None:
    """A line that holds users' names or vendors' messages."""
    from opverify.pipeline.report.details import printable

    click.echo(printable(text))
