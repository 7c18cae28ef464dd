"""pydantic's errors in the user's words: the place, the cause and the way out."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from opverify.pipeline.core.errors import suggest
from opverify.pipeline.spec.documents import Place
from opverify.pipeline.spec.slots import Slot

_MOST_ERRORS = 1000
_LONGEST_VALUE = 60
_EXPECTED = {
    **dict.fromkeys(("tuple_type", "list_type"), "a list"),
    **dict.fromkeys(("dict_type", "model_type"), "keys with values"),
    **dict.fromkeys(("int_type", "int_parsing", "int_from_float"), "a whole number"),
    **dict.fromkeys(("float_type", "float_parsing"), "a number"),
    **dict.fromkeys(("bool_type", "bool_parsing"), "true or false"),
    "string_type": "text",
    "path_type": "a path",
}


@dataclass(frozen=True)
class Problem:
    place: Place
    text: str


def problems_in(error: ValidationError, data: object, root: Slot) -> Iterator[Problem]:
    """One for each innermost place: a union fails for each choice, and a list is also short of its failed items."""
    errors = [(details, *_follow(details, data, root)) for details in error.errors(include_url=False)[:_MOST_ERRORS]]
    covered = {place[:length] for _, place, _ in errors for length in range(len(place))}
    for details, place, slots in errors:
        if place not in covered:
            covered.add(place)
            yield _problem(details, place, slots)


def _follow(details: ErrorDetails, data: Any, slot: Slot) -> tuple[Place, list[Slot]]:
    """The error's place, without the names that pydantic gives to a union's choices, and the slots on the way."""
    place: Place = ()
    slots = [slot]
    for step in details["loc"]:
        if isinstance(step, str) and step in slot.kinds:
            slots.append(slot := slot.kinds[step])
        elif _holds(data, step):
            place, data = (*place, step), data[step]
            slots.append(slot := slot.child(step))
    return place, slots


def _holds(data: object, step: str | int) -> bool:
    if isinstance(data, list | tuple):
        return step in range(len(data))
    return isinstance(data, dict) and step in data


def _problem(details: ErrorDetails, place: Place, slots: list[Slot]) -> Problem:
    slot, given = slots[-1], details["input"]
    if details["type"] == "extra_forbidden" and place:
        return Problem(place, _unknown_key(str(place[-1]), slots[-2], slots[-3].kinds if len(slots) > 2 else {}))
    if slot.kinds and isinstance(given, dict):
        for key in given:
            if key not in slot.fields and get_close_matches(str(key).casefold(), slot.kinds):
                return Problem((*place, key), f'unknown key "{key}". {suggest(key, slot.kinds)}')
    return Problem(place, _cause(details))


def _unknown_key(key: str, holder: Slot, kinds: dict[str, Slot]) -> str:
    if key in kinds:
        return f"a case takes only one of the keys {', '.join(kinds)}."
    if owners := " or ".join(f'"{kind}"' for kind, other in kinds.items() if key in other.fields):
        return f'the key "{key}" is only for cases with {owners}.'
    return f'unknown key "{key}". {suggest(key, holder.fields)}'


def _cause(details: ErrorDetails) -> str:
    kind, given, context = details["type"], details["input"], details.get("ctx", {})
    if kind == "missing":
        last = details["loc"][-1]
        return f'the key "{last}" is missing.' if isinstance(last, str) else f"{_shown(given)} has too few values."
    if kind == "value_error":
        return f"{str(context['error']).removesuffix('.')}."
    if kind in ("too_short", "too_long"):
        bound = f"least {context['min_length']:,}" if kind == "too_short" else f"most {context['max_length']:,}"
        return f"this list has {len(given):,} items, and takes at {bound}."
    if kind in ("enum", "literal_error"):
        choices = re.findall(r"'([^']*)'", context["expected"])
        return f"{_shown(given)} is not allowed. {suggest(str(given), choices)}"
    if kind in _EXPECTED:
        return f"expected {_EXPECTED[kind]}, not {_shown(given)}."
    said = details["msg"]
    if said.startswith(("Input should", "String should")):
        return f"this {said.partition(' ')[2]}, not {_shown(given)}."
    return f"{said}."


def _shown(value: object) -> str:
    text = "an empty value" if value is None else json.dumps(value, default=str, ensure_ascii=False, skipkeys=True)
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."
