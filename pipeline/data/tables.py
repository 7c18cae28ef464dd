"""The layout of a text file: its rows and columns, and the header and index that pandas writes around them."""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.core.tensors import Array, Shape
from opverify.pipeline.data.fitting import fixed_size, row_sizes
from opverify.pipeline.data.text import is_number, line_at, read_text, uncommented, values_in

_LINE = re.compile(r'^[ \t,;"]*[^\s,;"].*', re.MULTILINE)  # not the empty rows of a spreadsheet
_VALUE = re.compile(r'[^ \t\n,;"\[\]]*[^\s,;"\[\]][^ \t\n,;"\[\]]*')
# What a cell begins with if it is a value, a mistyped one, or a mark for a missing one.
_NO_NAME = re.compile(
    r"[\s\[(]*[-+\N{MINUS SIGN}]?[\d.#]|\s*[-+]?(nan|inf|infinity|true|false|n/?a|null|none)\W*$", re.I
)
_WORD = re.compile(r"\d+[ _-]?[^\W\d_]{2}")  # a name may begin with a number too, as 2nd_floor does
_INDEX_NAMES = ("", "index", "Unnamed: 0")
_ID_NAME = re.compile(r"(^|[ _])(id|ID)$|Id$")
_MOST_HEADER_LINES = 8
_ROWS_LOOKED_AT = 1000


@dataclass(frozen=True)
class _Table:
    text: str  # the values alone, each on the line where it stood
    columns: int | None = None  # None for a plain list of values
    commas_separate: bool = False  # its header shows that none stands inside a number


def read_table(path: Path, dtype: np.dtype[Any] | None, shape: Shape | None) -> Array:
    """Like `read_text`, for a file that may have a header and an index. A table keeps its rows and columns."""
    if dtype is not None and dtype.kind == "O":
        return _strings(path, dtype)
    table = _table_in(uncommented(path), path, shape)
    values = values_in(table.text, path, dtype, fixed_size(shape), commas_separate=table.commas_separate)
    return values.reshape(-1, table.columns) if table.columns else values


def _strings(path: Path, dtype: np.dtype[Any]) -> Array:
    """A line each, unless pandas has written its index beside them."""
    lines = read_text(path, dtype, None)
    if path.suffix.lower() != ".csv" or len(lines) < 2 or not lines[0].startswith(b","):
        return lines
    try:
        header, *rows = csv.reader(f"{line.decode()}\n" for line in lines)
    except csv.Error:
        return lines
    if not rows or not all(len(row) == len(header) and row[0].isdecimal() for row in rows):
        return lines
    return np.array([[cell.encode() for cell in row[1:]] for row in rows], object)


def _table_in(text: str, path: Path, shape: Shape | None) -> _Table:
    """`text` has no comments. `shape` is what the values are for, and settles what is otherwise ambiguous."""
    if re.match(r"\s*\[", text):  # NumPy wraps the rows that it prints
        return _Table(text, _columns(text.replace("\n", " ").replace("]", "\n"), path))
    lines = list(islice(_LINE.finditer(text), _ROWS_LOOKED_AT))
    if not lines:
        return _Table(text)
    delimiter = next((each for each in ";\t," if each in lines[-1][0]), None)
    names = 0
    while names < min(len(lines) - 1, _MOST_HEADER_LINES) and _is_header(
        _cells(lines[names][0], delimiter), names == 0
    ):
        names += 1
    if len(lines) - names > 1 and not names and _is_numbered_header(text, lines, delimiter, path, shape):
        names = 1
    header = _cells(lines[names - 1][0], delimiter) if names else []
    rows = [_cells(line[0], delimiter) for line in lines[names:]] if delimiter else []
    if names:
        start = lines[names - 1].end()
        text = "\n" * text.count("\n", 0, start) + text[start:]
    # A title has fewer cells than the rows below it.
    if delimiter and len(header) > 1 and all(len(row) == len(header) for row in rows):
        text = _gaps_as_nan(text, delimiter, _named_columns(header))
    if delimiter and _has_index(header, rows, shape):
        text = re.sub(rf'(?m)^(?:"[^"\n]*"|[^{delimiter}\n]*){delimiter}', "", text)
    columns = _columns(text, path)
    is_list = not header and (columns == 1 or len(lines) == 1)
    return _Table(text, None if is_list else columns, delimiter == "," and len(header) > 1)


def _cells(line: str, delimiter: str | None) -> list[str]:
    if delimiter is None:
        return line.split()
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter))]
    except csv.Error:  # a cell that is too long to be one
        return [line]


def _is_header(cells: list[str], is_first: bool) -> bool:
    values = [cell for cell in cells if _NO_NAME.match(cell) and not _WORD.match(cell)]
    # Above an index with no name, whole numbers such as years are names too.
    return not values or (is_first and cells[0] == "" and all(map(str.isdecimal, values)))


def _named_columns(header: list[str]) -> int:
    """A spreadsheet may add empty columns."""
    return max(place for place, cell in enumerate(header, start=1) if cell)


def _is_numbered_header(
    text: str, lines: list[re.Match[str]], delimiter: str | None, path: Path, shape: Shape | None
) -> bool:
    """Where columns have no names, pandas numbers them from 0, and that line could be a row of values."""
    cells = _cells(lines[0][0], delimiter)
    if cells != _counted(len(cells)) or (delimiter is None and (len(cells) > 1 or path.suffix.lower() == ".txt")):
        return False
    if (size := fixed_size(shape)) is not None:
        return _count(text) - len(cells) == size
    if _has_no_integers(_cells(line[0], delimiter) for line in lines[1:]):
        return True
    if shape is None:  # with nothing to fit, such a line is compared like any other
        return False
    raise InvalidInput(
        f'{path}, line {line_at(text, lines[0].start())}: "{lines[0][0][:40]}" may be a header of pandas, or values. '
        "If it is a header, start it with #. If not, put a line of column names above it."
    )


def _has_index(header: list[str], rows: list[list[str]], shape: Shape | None) -> bool:
    if len(header) > 1 and header[0] in _INDEX_NAMES and len(header) == len(rows[0]):
        return True
    if not shape or shape[-1] == -1 or len(rows) < (1 if header else 2):
        return False
    columns, labels = len(rows[0]), [row[0] for row in rows]
    is_one_too_many = columns not in row_sizes(shape) and columns - 1 in row_sizes(shape)
    counts = labels in (_counted(len(rows)), _counted(len(rows) + 1)[1:])
    if header:
        return is_one_too_many and (
            (counts and len(rows) > 1) or bool(_ID_NAME.search(header[0])) or not any(map(is_number, labels))
        )
    return is_one_too_many and counts and _has_no_integers(row[1:] for row in rows)


def _has_no_integers(rows: Iterable[list[str]]) -> bool:
    """Then integers beside them are labels, since pandas writes a whole float as 1.0."""
    return not any(cell.lstrip("+-").isdecimal() for row in rows for cell in row)


def _gaps_as_nan(text: str, delimiter: str, columns: int) -> str:
    """pandas leaves the cell of a NaN empty."""

    def filled(line: re.Match[str]) -> str:
        cells = _cells(line[0], delimiter)
        if all(cells[:columns]) or delimiter in "".join(cells):
            return line[0]
        return delimiter.join([*(cell or "nan" for cell in cells[:columns]), *cells[columns:]])

    return _LINE.sub(filled, text)


def _columns(text: str, path: Path) -> int | None:
    """None where the rows differ, as they do in text that is merely wrapped."""
    if not re.search(r"[ \t,;]", text):
        return 1
    widths = _widths(text)
    columns, _ = next(widths, (None, None))
    for width, line in widths:
        if width != columns and path.suffix.lower() == ".txt":
            return None
        if width != columns:
            raise InvalidInput(
                f"{path}, line {line_at(text, line.start())}: this row has {width} values, "
                f"and the first has {columns}. Fill every column; nan is allowed."
            )
    return columns


def _widths(text: str) -> Iterator[tuple[int, re.Match[str]]]:
    return ((width, line) for line in _LINE.finditer(text) if (width := _count(line[0])))


def _count(text: str) -> int:
    return sum(1 for _ in _VALUE.finditer(text))


def _counted(count: int) -> list[str]:
    return [str(number) for number in range(count)]
