"""Outputs that an application reads as a set of rows, or of which it reads only some."""

import re
from collections import Counter
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, model_validator

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.core.limits import TENSOR_RANK
from opverify.pipeline.spec.base import OneOrMany, Spec, TensorName

_Name = Annotated[TensorName, Field(min_length=1)]

_COLON = re.compile(r":(?!\d+\s*(?:[,:]|$))")  # but for the one in a tensor's name, as in "nms:1"
_SETTINGS = ("boxes", "count", "mask", "padding", "axis")
_FORM = "Write OUTPUTS:SETTINGS, as in boxes,scores:unordered,boxes=boxes,count=valid or hidden:mask=attention_mask"
_LONGEST_QUOTE = 200


class Rows(Spec):
    """Outputs whose rows belong together, such as a detector's boxes, scores and classes."""

    outputs: Annotated[tuple[_Name, ...], OneOrMany, Field(min_length=1)]
    axis: Annotated[int, Field(ge=0, lt=TENSOR_RANK)] | None = None
    """Along which the rows lie. Those before it are the batch. By default it follows from the shapes."""
    unordered: bool = False
    """The rows may come in any order."""
    boxes: _Name | None = None
    """The output by whose overlap unordered rows are paired. Its first four columns are opposite corners."""
    count: _Name | None = None
    """The input or output that says how many rows are real."""
    mask: _Name | None = None
    """The input or output that is zero where a row is padding."""
    padding: _Name | None = None
    """The input or output that is zero where a row is real."""

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        if self.boxes and not self.unordered:
            raise ValueError("`boxes` matches rows that come in any order, so it needs `unordered`")
        marks = list(filter(None, (self.count, self.mask, self.padding)))
        if not (self.unordered or marks):
            raise ValueError("it says nothing of the rows; add `unordered`, a `count` or a `mask`")
        if len(marks) > 1:
            raise ValueError("`count`, `mask` and `padding` each say which rows are real, so give only one")
        if self.boxes and self.boxes not in self.outputs:
            raise ValueError(f'the boxes "{self.boxes}" must be among its outputs')
        if self.count in self.outputs:
            raise ValueError(f'the count "{self.count}" has no rows itself, so leave it out of the outputs')
        return self

    def __str__(self) -> str:
        """As `parse_rows` reads it."""
        settings = [f"{key}={value}" for key in _SETTINGS if (value := getattr(self, key)) is not None]
        return f"{','.join(self.outputs)}:{','.join(['unordered'] * self.unordered + settings)}"


def parse_rows(text: str) -> tuple[Rows, ...]:
    """Read `boxes,scores:unordered,boxes=boxes,count=valid`. A ";" or a new line begins another group."""
    return tuple(_group(each.strip()) for each in re.split(r"[;\n]", text) if each.strip())


def _group(text: str) -> Rows:
    unreadable = f'Cannot read the rows "{text[:_LONGEST_QUOTE]}"'
    outputs, *rest = _COLON.split(text, maxsplit=1)
    fields: dict[str, object] = {"outputs": outputs.split(",")}
    for setting in filter(str.strip, "".join(rest).split(",")):
        key, equals, value = (part.strip() for part in setting.partition("="))
        if key not in (_SETTINGS if equals else ("unordered",)):
            known = "unordered, boxes=OUTPUT, count=NAME, mask=NAME, padding=NAME and axis=N"
            raise InvalidInput(f'{unreadable}: "{setting[:40]}" is none of {known}.')
        if key in fields:
            raise InvalidInput(f"{unreadable}: it gives `{key}` twice.")
        fields[key] = value if equals else True
    try:
        return Rows.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        cause = f"`{first['loc'][0]}` is empty or out of range" if first["loc"] else first["ctx"]["error"]
        raise InvalidInput(f"{unreadable}: {cause}. {_FORM}") from None


def _from_text(groups: object) -> object:
    listed = groups if isinstance(groups, list | tuple) else [groups]
    try:
        return [group for each in listed for group in (parse_rows(each) if isinstance(each, str) else [each])]
    except InvalidInput as error:
        raise ValueError(str(error)) from None


def _apart(groups: tuple[Rows, ...]) -> tuple[Rows, ...]:
    for name, times in Counter(name for group in groups for name in group.outputs).items():
        if times > 1:
            raise ValueError(f'"{name}" stands twice among the outputs; say all about its rows in one group')
    return groups


RowGroups = Annotated[
    tuple[Rows, ...],
    BeforeValidator(_from_text, json_schema_input_type=list[Rows | str] | Rows | str),
    AfterValidator(_apart),
]
