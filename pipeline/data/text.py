"""Tensors as flat text: values in row-major order between whitespace, commas or semicolons."""

import re
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import Any

import numpy as np

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.core.limits import GIB, TENSOR_ELEMENTS, TENSOR_TEXT_BYTES
from opverify.pipeline.core.tensors import Array, is_inexact
from opverify.pipeline.data.fitting import rounded_to

_BLOCK = 1 << 20  # characters or values at a time, since a Python object for each value of a large tensor is costly
_PIECE = re.compile(rf"(?s:.{{1,{_BLOCK}}})[^ \t\n,;]*")
# Not a spreadsheet's #N/A or #DIV/0!, nor the 1.#INF of old C libraries: those stand for values.
_COMMENT = re.compile(r"#(?<!\S#)(?!N/A|[A-Z/0]+[!?]).*")
_MINUS = str.maketrans({"\N{MINUS SIGN}": "-"})
_SPACES = str.maketrans(dict.fromkeys(',;\t\n[]"', " ")) | _MINUS
_QUOTED = re.compile(r'"[^"\n]*"')
_BOOLEANS = {"true": "1", "false": "0"}
_GAP = re.compile(r"[^\s,;] *(?:(?:[,;] *){2,}|(?:\t *){2,})[^\s,;]|\n *[,;]+ *[^\s,;]")
_FIELD_WITH_COMMA = re.compile(r"(?<![^\s;\"])[^\s;\",]*,[^\s;\"]+")
_DECIMAL_COMMA = re.compile(r"[-+]?(?:\d+|\d{1,3}(?:\.\d{3})+),\d+(?:[eE][-+]?\d+)?")
_THOUSANDS_COMMA = re.compile(r"[-+]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?")
_WHOLE_DIGITS = 20  # of the largest uint64


def read_text(path: Path, dtype: np.dtype[Any] | None, size: int | None) -> Array:
    """The values, flat, as `dtype` or, if it is None or cannot hold them, in a dtype that can.

    `size` is how many are expected, if that is known. It settles whether `1,5` is two values, and `1,,5` three.
    """
    if dtype is not None and dtype.kind == "O":
        return np.array([line.encode() for line in _text_of(path).removesuffix("\n").split("\n")], dtype=object)
    return values_in(uncommented(path), path, dtype, size)


def uncommented(path: Path) -> str:
    return _COMMENT.sub("", _text_of(path))


def values_in(
    text: str, path: Path, dtype: np.dtype[Any] | None, size: int | None, *, commas_separate: bool = False
) -> Array:
    """With `commas_separate`, it is known that no comma outside quotes stands inside a number."""
    blocks, count = [], 0
    for piece in _PIECE.finditer(text):
        if not (words := _words(piece[0])):
            continue
        if (count := count + len(words)) > TENSOR_ELEMENTS:
            raise InvalidInput(f"{path} is past the limit of {TENSOR_ELEMENTS:,} elements.")
        try:
            blocks.append(_numbers(words, dtype))
        except ValueError:
            raise _not_a_number(text, piece, path) from None
    if count != size:
        _refuse_gaps(text, path)
        if not commas_separate or '"' in text:
            _refuse_ambiguous_commas(text, path, may_have_fractions=dtype is None or is_inexact(dtype))
    if len({block.dtype for block in blocks}) > 1:
        blocks = [block if block.dtype.kind == "c" else block.astype(np.float64) for block in blocks]
    return np.concatenate(blocks) if blocks else np.empty(0, dtype)


def write_text(path: Path, values: Array) -> None:
    """One value a line, with the digits that read back as the same value."""
    flat = np.ravel(values)
    with path.open("w", encoding="ascii") as file:
        for start in range(0, flat.size, _BLOCK):
            file.writelines(f"{word}\n" for word in _spelled(flat[start : start + _BLOCK]))


def _spelled(values: Array) -> Iterator[str]:
    if values.dtype.kind == "b":
        values = values.astype(np.uint8)
    if is_inexact(values.dtype) and values.dtype.kind != "c" and values.dtype.itemsize <= 4:
        return map("{:.9g}".format, values.astype(np.float32).tolist())
    return map(repr, values.tolist())


def _text_of(path: Path) -> str:
    if path.stat().st_size > TENSOR_TEXT_BYTES:
        raise InvalidInput(f"{path} is past the limit of {TENSOR_TEXT_BYTES // GIB} GiB for text. Save it as .npy.")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InvalidInput(f"{path} is not UTF-8 text. Save it as UTF-8 or, if it is raw data, name it .bin.") from None


def _words(text: str) -> list[str]:
    # Not str.split(): a no-break space between digits groups thousands, and must not make two values.
    return [bare for word in text.translate(_SPACES).split(" ") if (bare := word.strip())]


def _numbers(words: list[str], dtype: np.dtype[Any] | None) -> Array:
    if dtype is None:
        for widest in (np.int64, np.uint64):
            with suppress(ValueError, OverflowError):
                return np.array(list(map(int, words)), widest)
    elif not is_inexact(dtype):
        with suppress(ValueError, OverflowError, InvalidOperation):
            whole = list(map(_whole, words))
            if dtype.kind != "b" or set(whole) <= {0, 1}:
                return np.array(whole, dtype)
    try:
        wide = np.array(list(map(float, words)))
    except ValueError:
        wide = np.array(list(map(_number, words)))
    narrow = None if dtype is None else rounded_to(wide, dtype)
    return wide if narrow is None else narrow


def _whole(word: str) -> int:
    """np.savetxt spells 7 as 7.000e+00, and a float would lose the last digits of a large integer."""
    number = Decimal(_BOOLEANS.get(word.lower(), word))
    if not number.is_finite() or number.adjusted() > _WHOLE_DIGITS or number != number.to_integral_value():
        raise ValueError(word)
    return int(number)


def _number(word: str) -> float | complex:
    return complex(word) if "j" in word else float(_BOOLEANS.get(word.lower(), word))


def is_number(word: str) -> bool:
    try:
        _number(word)
    except ValueError:
        return False
    return True


def line_at(text: str, position: int) -> int:
    return text.count("\n", 0, position) + 1


def _not_a_number(text: str, piece: re.Match[str], path: Path) -> InvalidInput:
    for line, written in enumerate(piece[0].split("\n"), line_at(text, piece.start())):
        for word in _words(written):
            if not is_number(word):
                way_out = "Write values such as -1.5, 2e-3 or nan, and start a title or header line with #."
                if word == "...":
                    way_out = "NumPy leaves values out when it prints a large array; save it with np.save."
                return InvalidInput(f"{path}, line {line}: {word[:40]!r} is not a number. {way_out}")
    return InvalidInput(f"{path} holds something that is not a number.")


def _refuse_gaps(text: str, path: Path) -> None:
    if any(separator in text for separator in ",;\t") and (gap := _GAP.search(f"\n{text}")):
        raise InvalidInput(
            f"{path}, line {line_at(text, gap.start())}: a value is missing before a separator. "
            "Fill it in; nan is allowed."
        )


def _refuse_ambiguous_commas(text: str, path: Path, *, may_have_fractions: bool) -> None:
    """Refuse commas that could stand inside a number: one that is in quotes, or all of the file's."""

    def could_be_one(field: re.Match[str]) -> bool:
        word = field[0].strip('"').translate(_MINUS)
        return bool(_THOUSANDS_COMMA.fullmatch(word) or (may_have_fractions and _DECIMAL_COMMA.fullmatch(word)))

    if "," not in text:
        return
    first = next(filter(could_be_one, _QUOTED.finditer(text)), None)
    if not first and all(map(could_be_one, _FIELD_WITH_COMMA.finditer(text))):
        first = _FIELD_WITH_COMMA.search(text)
    if first:
        shown = first[0].strip('"')[:40]
        raise InvalidInput(
            f'{path}, line {line_at(text, first.start())}: "{shown}" may be one number or several. '
            "Write numbers with a decimal point and no thousands separator, and put a space between them."
        )
