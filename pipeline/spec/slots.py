"""What a spec expects at each place, read off its type annotations."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Union, get_args, get_origin

from pydantic import BaseModel, Tag

from opverify.pipeline.spec.base import TensorName


@dataclass
class Slot:
    fields: dict[str, "Slot"] = field(default_factory=dict)  # the keys of a spec, or of all its kinds
    kinds: dict[str, "Slot"] = field(default_factory=dict)  # by tag, where one of several specs may stand
    each: "Slot | None" = None  # the items of a list, or the values of a mapping with free keys
    scalars: set[object] = field(default_factory=set)
    keyed_by_tensor: bool = False

    def child(self, step: str | int) -> "Slot":
        return self.fields.get(str(step)) or self.each or _ANYTHING

    @property
    def takes_only_text(self) -> bool:
        if self.scalars:
            return self.scalars <= {str, Path}
        return self.each is not None and self.each.takes_only_text  # one name may stand for a list of them

    @property
    def takes_only_numbers(self) -> bool:
        return bool(self.scalars) and self.scalars <= {int, float}


_ANYTHING = Slot()


@cache
def slot_of(model_class: type[BaseModel]) -> Slot:
    slot = Slot()
    _allow(slot, model_class)
    return slot


def _allow(slot: Slot, annotation: object) -> None:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        slot.kinds |= {note.tag: slot_of(arguments[0]) for note in arguments[1:] if isinstance(note, Tag)}
        _allow(slot, arguments[0])
    elif origin in (Union, UnionType):
        for choice in arguments:
            _allow(slot, choice)
    elif origin in (tuple, list, Sequence, dict):
        slot.each = slot.each or Slot()
        slot.keyed_by_tensor = origin is dict and arguments[0] == TensorName
        for item in arguments[1:] if origin is dict else arguments:
            _allow(slot.each, item)
    elif isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for name, info in annotation.model_fields.items():
            _allow(slot.fields.setdefault(name, Slot()), info.annotation)
    elif annotation not in (NoneType, Ellipsis):
        slot.scalars.add(origin or annotation)
