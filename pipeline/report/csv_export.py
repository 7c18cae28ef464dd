"""CSV for spreadsheets, in which users' text stays text."""

import csv
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import IO

from opverify.pipeline.report.details import printable

_STARTS_A_FORMULA = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")  # and their full-width forms


def write_csv(file: IO[str], headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    # Quoted throughout, since some spreadsheets also split at semicolons and tabs.
    writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(headings)
    writer.writerows(map(_cell, row) for row in rows)


def _cell(value: object) -> object:
    if isinstance(value, datetime):
        return value.isoformat(timespec="seconds")
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(_STARTS_A_FORMULA) else text
