"""What the commands that list stored things have in common."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from opverify.pipeline.store.database import Store

json_option = click.option(
    "--json", "json_file", type=click.Path(dir_okay=False, allow_dash=True), help="Write JSON to FILE; - prints it."
)


def command_store() -> "Store":
    """The configured store, open until the command ends."""
    from opverify.pipeline.settings import read_settings
    from opverify.pipeline.store.database import open_store

    return click.get_current_context().with_resource(open_store(read_settings()))


def write_json(file: str, document: object) -> None:
    import json

    from opverify.pipeline.errors import InvalidInput

    try:
        with click.open_file(file, "w", encoding="utf-8") as output:
            output.write(json.dumps(document, indent=2, allow_nan=False) + "\n")
    except OSError as error:
        raise InvalidInput(f"Cannot write {file}: {error.strerror}.") from None


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]], if_empty: str) -> None:
    from rich.table import Column, Table
    from rich.text import Text

    from opverify.pipeline.report.details import printable
    from opverify.pipeline.report.terminal import new_console

    table = Table(*(Column(heading, overflow="fold") for heading in headings), box=None, pad_edge=False)
    for row in rows:
        cells = (f"{cell.astimezone():%Y-%m-%d %H:%M}" if isinstance(cell, datetime) else str(cell) for cell in row)
        table.add_row(*(Text(printable(cell)) for cell in cells))
    new_console().print(table if table.row_count else Text(if_empty))
