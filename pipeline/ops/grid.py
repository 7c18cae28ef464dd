"""An op case with lists of choices, as one case for each combination."""

import itertools
import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import JsonValue

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.core.limits import SUITE_CASES
from opverify.pipeline.spec.op_cases import Grid, OpCase, is_list_of_lists
from opverify.pipeline.spec.shapes import format_shape

_LONGEST_NAME = 500
# Of every op in tf.raw_ops that maps tensors to tensors on a CPU; a test holds this against TensorFlow's registry.
_LISTS_IN_EVERY_OP = frozenset(
    {
        *("strides", "dilations", "explicit_paddings", "ksize", "ksizes", "rates", "pooling_ratio", "padding_list"),
        *("window_strides", "explicit_padding", "lhs_dilation", "rhs_dilation", "area_range", "aspect_ratio_range"),
        *("shape", "value", "boundaries", "row_partition_types", "branches", "output_shapes", "output_types"),
        *("key", "ngram_widths", "select_cols", "field_names", "labels", "bad_color"),
        *("axes", "border", "order"),  # of the patterns
    }
)
_LISTS_IN_ONE_OP = {
    ("squeeze", "axis"),
    *((op, "Tout") for op in ("if", "statelessif", "case", "statelesscase", "partitionedcall", "symbolicgradient")),
}


@dataclass(frozen=True)
class _Choice:
    label: str
    field: str
    value: Any  # a mapping is laid over what the field holds


def combinations(case: OpCase) -> Iterator[OpCase]:
    """Each is named after the case and its own choices, so a longer list renames nothing."""
    name = case.name or case.op
    axes = _axes(case)
    if (count := math.prod(map(len, axes))) > SUITE_CASES:
        raise InvalidInput(f'The grid of "{name}" has {count:,} cases, and the limit is {SUITE_CASES:,}. Split it up.')
    for choices in itertools.product(*axes):
        labels = " ".join(choice.label for choice in choices)
        changes: dict[str, Any] = {"name": f"{name} ({labels})"[:_LONGEST_NAME] if labels else name, "grid": None}
        for choice in choices:
            before = changes.get(choice.field, getattr(case, choice.field))
            changes[choice.field] = before | choice.value if isinstance(before, dict) else choice.value
        yield case.model_copy(update=changes)


def _axes(case: OpCase) -> list[list[_Choice]]:
    grid = case.grid or Grid()
    axes = [
        [_Choice(dtype, "dtype", dtype) for dtype in grid.dtype or ()],
        [
            _Choice(";".join(f"{name}:{format_shape(shape)}" for name, shape in shapes.items()), "input_shapes", shapes)
            for shapes in grid.input_shapes or ()
        ],
    ]
    by_field: dict[str, Mapping[str, Any]] = {"attrs": _listed_attributes(case) | grid.attrs, "values": grid.values}
    for field, choices in by_field.items():
        for key, values in choices.items():
            axes.append([_Choice(f"{key}={_text(value)}", field, {key: value}) for value in values])
    return [axis for axis in axes if axis]


def _listed_attributes(case: OpCase) -> dict[str, JsonValue]:
    def is_choices(name: str, value: JsonValue) -> bool:
        # Only its library knows which attributes of a custom op hold a list, so a flat one is left as it is.
        return isinstance(value, list) and bool(value) and not (case.op_libraries or takes_a_list(case.op, name))

    return {name: value for name, value in case.attrs.items() if is_list_of_lists(value) or is_choices(name, value)}


def takes_a_list(op: str, attribute: str) -> bool:
    """For any other attribute, a list is a grid's choices. The tables let suites expand without TensorFlow."""
    return attribute in _LISTS_IN_EVERY_OP or (op.casefold(), attribute) in _LISTS_IN_ONE_OP


def _text(value: JsonValue) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
