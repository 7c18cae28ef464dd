"""Suite files, in YAML or JSON."""

import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TypeVar, cast

from pydantic import BaseModel, ValidationError

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.core.limits import SUITE_BYTES, SUITE_CASES, SUITE_NESTING
from opverify.pipeline.core.tensors import plain_name
from opverify.pipeline.spec.documents import TOO_DEEP, Place, Unquoted, describe, line_of, load_document
from opverify.pipeline.spec.packed import packed
from opverify.pipeline.spec.problems import Problem, problems_in
from opverify.pipeline.spec.slots import Slot, slot_of
from opverify.pipeline.spec.suites import Suite

M = TypeVar("M", bound=BaseModel)

IGNORED_KEYS = re.compile(r"^(x-|\$schema$)")  # a home for YAML anchors, and editors' link to the schema
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_MOST_PROBLEMS = 5
_FEW_CASES = 200
_EXAMPLE = 'A suite is a mapping with a list of cases, such as {"cases": [{"model": "net.pb"}]}.'
_TOO_LARGE = f"is past the limit of {SUITE_BYTES >> 20} MiB for a suite. Split it, or put large tensors in files."


def read_suite(path: Path, called: Path | None = None) -> Suite:
    """The paths in it stay as they were written. `called` is the file's name, where its path does not tell."""
    called = called or path
    try:
        with path.open("rb") as file:
            data = file.read(SUITE_BYTES + 1)
        if len(data) > SUITE_BYTES:
            raise InvalidInput(f"{called} {_TOO_LARGE}")
        text = data.decode("utf-8-sig")
    except OSError as error:
        raise InvalidInput(f"Cannot read the suite {called}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InvalidInput(f"{called} is not UTF-8 text. A suite is a YAML or JSON file, saved as UTF-8.") from None
    suite = parse_suite(text, str(called))
    return suite if suite.name else suite.model_copy(update={"name": called.stem})


def parse_suite(text: str, source: str) -> Suite:
    """`source` is what messages call the text."""
    if len(text) > SUITE_BYTES:
        raise InvalidInput(f"{source} {_TOO_LARGE}")
    text = text.removeprefix("\ufeff")
    document = load_document(text, source)
    if not isinstance(document, dict):
        raise InvalidInput(f"{source} is {'empty' if document is None else 'not a suite'}. {_EXAMPLE}")
    if isinstance(cases := document.get("cases"), list) and len(cases) > SUITE_CASES:
        raise InvalidInput(f"{source} has {len(cases):,} cases, past the limit of {SUITE_CASES:,}. Split it.")
    wanted = {key: value for key, value in document.items() if not IGNORED_KEYS.match(key)}
    data = _typed_mapping(wanted, Suite, source, text)
    try:
        return _long_suite(data) or Suite.model_validate(data)
    except ValidationError as error:
        raise _refusal(problems_in(error, data, slot_of(Suite)), source, text) from None


def _long_suite(data: dict[str, object]) -> Suite | None:
    """Packed, case by case. None also if it has a problem, whose place only the whole tells."""
    if isinstance(cases := data.get("cases"), list) and len(cases) > _FEW_CASES:
        with suppress(ValidationError):
            entries = packed(Suite.model_validate({"cases": [case]}).cases[0] for case in cases)
            return Suite.model_validate(data | {"cases": cases[:1]}).model_copy(update={"cases": entries})
    return None


def parse_mapping(text: str, model_class: type[BaseModel], source: str) -> dict[str, object]:
    """Some keys of a `model_class`, written as in a suite and within its limits. They are not validated yet."""
    if not isinstance(document := load_document(text, source), dict):
        raise InvalidInput(f"{source} is not a YAML mapping.")
    return _typed_mapping(document, model_class, source, text)


def validated(model_class: type[M], data: object, source: str) -> M:
    """`data` as a `model_class`, or one InvalidInput that says what is wrong with it, and where."""
    try:
        return model_class.model_validate(data)
    except ValidationError as error:
        raise _refusal(problems_in(error, data, slot_of(model_class)), source, "") from None


class _Refused(Exception):
    def __init__(self, place: Place, text: str) -> None:
        self.problem = Problem(place, text)


def _refusal(problems: Iterable[Problem], source: str, text: str) -> InvalidInput:
    first = list(islice(problems, _MOST_PROBLEMS + 1))
    lines = [describe(source, line_of(text, each.place), each.place, each.text) for each in first[:_MOST_PROBLEMS]]
    if len(first) > _MOST_PROBLEMS:
        lines.append("More problems follow these.")
    by_key = {str(each.place[0]): each.text[:1].upper() + each.text[1:] for each in first if each.place}
    return InvalidInput("\n".join(lines), by_key)


def _typed_mapping(
    mapping: dict[str, object], model_class: type[BaseModel], source: str, text: str
) -> dict[str, object]:
    try:
        return cast(dict[str, object], _typed(mapping, slot_of(model_class), ()))
    except _Refused as refused:
        raise _refusal([refused.problem], source, text) from None


def _typed(value: object, slot: Slot, place: Place) -> object:
    """Decide what each unquoted scalar is, by what is expected in its place."""
    if isinstance(value, str):
        if not value.isascii() and _SURROGATE.search(value):
            raise _Refused(place, "this holds an escape for half a character, such as \\ud83d. Remove it.")
        return value
    if not isinstance(value, dict | list):
        return _scalar(value, slot)
    if len(place) >= SUITE_NESTING:
        raise _Refused(place[:4], TOO_DEEP)
    if isinstance(value, list):
        each = slot.child(0)
        return [_typed(item, each, (*place, index)) for index, item in enumerate(value)]
    mapping = {key: _typed(item, slot.child(key), (*place, key)) for key, item in value.items()}
    if slot.keyed_by_tensor:
        _check_tensor_keys(mapping, place)
    # A key that is left empty has its default.
    return {key: item for key, item in mapping.items() if item is not None or key not in slot.fields}


def _scalar(written: object, slot: Slot) -> object:
    value = written.value if isinstance(written, Unquoted) else written
    # pydantic would take true for 1; as text it is refused.
    if value is not None and (slot.takes_only_text or (isinstance(value, bool) and slot.takes_only_numbers)):
        return written.text if isinstance(written, Unquoted) else str(value).lower()
    return value


def _check_tensor_keys(mapping: dict[str, object], place: Place) -> None:
    spellings: dict[str, str] = {}
    for key, value in mapping.items():
        if (first := spellings.setdefault(plain_name(key.strip()), key)) != key:
            raise _Refused((*place, key), f'"{key}" repeats "{first}", which is the same tensor. Keep one.')
        if value is None:
            raise _Refused((*place, key), f'"{key}" has no value. Write NAME: VALUE, with a space after the colon.')
