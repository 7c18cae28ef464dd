"""Input shapes, in the spellings of Huawei's ATC, Polygraphy and OpenVINO."""

import re
from typing import Annotated, TypeAlias

from pydantic import BeforeValidator

from opverify.pipeline.errors import InvalidInput
from opverify.pipeline.limits import TENSOR_RANK
from opverify.pipeline.tensors import plain_name

ANY_SIZE = -1
ANY_RANK = -2

Dimension: TypeAlias = int | tuple[int, int]  # a size, ANY_SIZE, or a range with both ends included

_BRACKETED = re.compile(r"[\s,;]*(?P<name>[^\[\]]*?)\s*:?\s*\[(?P<sizes>[^\[\]]*)\][\s,;]*")
_RANGE = re.compile(r"(\d{1,18})\s*(?:~|\.\.)\s*(\d{1,18})")


def parse_input_shapes(text: str) -> dict[str, tuple[Dimension, ...]]:
    """Read `a:1,2;b:3` (ATC), `a:[1,2] b:[3]` (Polygraphy) or `a[1,2],b[3]` (OpenVINO)."""
    shapes: dict[str, tuple[Dimension, ...]] = {}
    for name, sizes in _entries(text):
        if not name:
            raise InvalidInput(f'The shape "{text}" names no input. Write it as NAME:SIZES, for example x:1,784')
        if name in shapes:
            raise InvalidInput(f'"{text}" gives the shape of "{name}" twice.')
        try:
            shapes[name] = parse_shape(sizes)
        except ValueError as error:
            raise InvalidInput(f'The shape of "{name}" is wrong: {error}.') from None
    return shapes


def _entries(text: str) -> list[tuple[str, str]]:
    if "[" not in text and "]" not in text:
        parts = [entry.rpartition(":") for entry in text.split(";") if entry.strip()] or [("", "", "")]
        return [(plain_name(name.strip()), sizes) for name, _, sizes in parts]
    entries, position = [], 0
    while position < len(text):
        if not (match := _BRACKETED.match(text, position)):
            raise InvalidInput(f'Cannot read the shape at "{text[position:]}". Write it as, for example, x:[1,784]')
        entries.append((plain_name(match["name"]), match["sizes"]))
        position = match.end()
    return entries


def parse_shape(shape: object) -> tuple[Dimension, ...]:
    """One shape, from a list of sizes or from text such as `1,-1,8~16`."""
    if isinstance(shape, str):
        sizes = shape.strip().strip("[]()").strip().removesuffix(",")
        shape = sizes.split(",") if sizes else []
    elif isinstance(shape, int):
        shape = [shape]
    if not isinstance(shape, list | tuple):
        raise ValueError("a shape is a list of sizes, such as [1, 784], or [] for a scalar")
    if len(shape) > TENSOR_RANK:
        raise ValueError(f"it has {len(shape)} dimensions, and the limit is {TENSOR_RANK}")
    dimensions = tuple(map(_dimension, shape))
    # To ATC, a lone -2 is an unknown rank; beside other sizes it can only be an unknown size.
    return dimensions if len(dimensions) == 1 else tuple(ANY_SIZE if d == ANY_RANK else d for d in dimensions)


def _dimension(size: object) -> Dimension:
    text = "~".join(map(str, size)) if isinstance(size, list | tuple) else str(size).strip()
    if text in ("?", "None"):
        return ANY_SIZE
    if bounds := _RANGE.fullmatch(text):
        low, high = map(int, bounds.groups())
        if low > high:
            raise ValueError(f"the range {text} runs backwards")
        return low if low == high else (low, high)
    if not re.fullmatch(r"-?\d{1,18}", text):
        raise ValueError(f'"{text}" is not a size; use a whole number, -1 for any size, or a range such as 1~10')
    if int(text) < ANY_RANK:
        raise ValueError(f"{text} is not a size; only -1 and -2 may be negative")
    return int(text)


def format_shape(shape: tuple[Dimension, ...]) -> str:
    """The sizes as ATC spells them."""
    return ",".join(str(size) if isinstance(size, int) else f"{size[0]}~{size[1]}" for size in shape)


ShapeSpec = Annotated[
    tuple[Dimension, ...],
    BeforeValidator(parse_shape, json_schema_input_type=list[int | str | tuple[int, int] | None] | str | int),
]
