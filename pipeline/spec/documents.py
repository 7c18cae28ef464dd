"""YAML and JSON text as dicts and lists, within the limits, and the line on which something stands.

Scalars without quotes keep their spelling, because only the suite's own types can tell the node
name `1.10` from the number 1.1.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeAlias

import yaml

from opverify.pipeline.core.errors import InvalidInput, suggest
from opverify.pipeline.core.limits import SUITE_BYTES, SUITE_NESTING, SUITE_NODES

Place: TypeAlias = tuple[str | int, ...]  # the keys and indices that lead to a value

TOO_DEEP = f"this is nested deeper than the limit of {SUITE_NESTING} levels."
_TOO_MANY = f"the suite is past the limit of {SUITE_NODES:,} values. Put large tensors in files."
_MERGE = "<<"
_TEXT_TAGS = ("!", "tag:yaml.org,2002:str")
_CORE_KINDS = ("str", "int", "float", "bool", "null", "map", "seq")
_PLAIN_TAGS = (None, "!", *(f"tag:yaml.org,2002:{kind}" for kind in _CORE_KINDS))

# YAML 1.2, in which `1e-5` is a number, `010` is ten, and `no` and `1:30` are text.
_WORDS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_NUMBER = re.compile(
    r"(?P<whole>[-+]?[0-9]{1,300}(?:_[0-9]{3}){0,100})|(?P<based>0x[0-9a-fA-F]{1,200}|0o[0-7]{1,200})"
    r"|(?P<real>[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?)|(?P<special>[-+]?\.(?i:inf|nan))"
)


@dataclass(slots=True)
class Unquoted:
    """A scalar that reads as a number, a boolean or nothing."""

    text: str

    @property
    def value(self) -> bool | int | float | None:
        if not (number := _NUMBER.fullmatch(self.text)):
            return _WORDS[self.text]
        if number.lastgroup in ("whole", "based"):
            return int(self.text, 10 if number.lastgroup == "whole" else 0)
        return float(self.text.replace(".", "") if number.lastgroup == "special" else self.text)


def describe(source: str, line: int | None, place: Place, problem: str) -> str:
    """`suite.yaml, line 4, cases[0].timeout: problem`."""
    path = "".join(f"[{step}]" if isinstance(step, int) else f".{step[:80]}" for step in place).removeprefix(".")
    return ", ".join(filter(None, (source, f"line {line}" if line else "", path))) + f": {problem}"


def load_document(text: str, source: str) -> object:
    # Counting the separators bounds the parser's memory before it starts.
    if sum(map(text.count, ",[{")) > SUITE_NODES:
        raise InvalidInput(f"{source}: {_TOO_MANY}")
    try:
        return json.loads(text, parse_float=Unquoted, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError):
        pass  # JSON is YAML, whose parser is slower but also knows on which line a key is repeated
    try:
        return _Builder(text, source).document()
    except yaml.MarkedYAMLError as error:
        raise InvalidInput(_syntax_error(error, text, source)) from None
    except yaml.reader.ReaderError as error:
        line = _utf8(text)[: error.position].count(b"\n") + 1
        problem = "this holds a control character. Save the suite as plain UTF-8 text."
        raise InvalidInput(describe(source, line, (), problem)) from None


def line_of(text: str, place: Place) -> int | None:
    """The line of `place` or, where it is missing or comes through an alias, of what would hold it."""
    line = None
    with suppress(yaml.YAMLError):  # some JSON escapes are not YAML
        events = _events(text)
        event = next((event for event in events if isinstance(event, yaml.NodeEvent)), None)
        for step in place:
            if not isinstance(event, yaml.CollectionStartEvent) or not (child := _child(events, event, step)):
                break
            line, event = child
    return line


def _events(text: str) -> Iterator[Any]:
    return iter(yaml.parse(_utf8(text), Loader=yaml.CBaseLoader))


def _utf8(text: str) -> bytes:
    return text.encode(errors="surrogatepass")  # the parser then refuses a lone surrogate, and says where


def _child(events: Iterator[Any], parent: Any, step: str | int) -> tuple[int, Any] | None:
    for index, first in enumerate(events):
        if isinstance(first, yaml.CollectionEndEvent):
            break
        keyed = isinstance(parent, yaml.MappingStartEvent)
        value = next(events) if keyed else first
        if step == (getattr(first, "value", None) if keyed else index):
            return first.start_mark.line + 1, value
        depth = int(isinstance(value, yaml.CollectionStartEvent))
        while depth:
            inner = next(events)
            depth += isinstance(inner, yaml.CollectionStartEvent) - isinstance(inner, yaml.CollectionEndEvent)
    return None


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    if len(mapping := dict(pairs)) < len(pairs):
        raise ValueError("a key is repeated")
    return mapping


def _syntax_error(error: yaml.MarkedYAMLError, text: str, source: str) -> str:
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    if "nesting depth" in str(error.problem):  # libyaml looks ahead, and may meet its own limit before ours
        return describe(source, line, (), TOO_DEEP)
    written = "".join(text.split("\n", line)[line - 1 : line])
    problem = f"this is not valid YAML or JSON: {error.problem}"
    if error.context_mark and error.context_mark.line + 1 != line:
        problem += f", {error.context} that starts on line {error.context_mark.line + 1}"
    if re.match(r" *\t", written) and "flow" not in str(error.context):
        way_out = "Indent with spaces, not tabs."
    elif re.search(r"(?m)^[ \t]*(//|/\*|```)", text):
        way_out = "Remove the lines that start with //, /* or ```; a comment starts with #."
    elif "\N{NO-BREAK SPACE}" in text:
        way_out = "The file holds no-break spaces, as text copied from a web page does. Replace them with spaces."
    elif "escape" in str(error.problem) or "hexdecimal" in str(error.problem):
        way_out = "Write paths with / or in single quotes."
    elif "alias" in str(error.context):
        way_out = "Put a glob that starts with * in quotes."
    else:
        way_out = "Check the indentation, commas and brackets, and put text that holds a colon in quotes."
    return describe(source, line, (), f"{problem}. {way_out}")


class _Builder:
    """Builds from the parser's events, so that a limit is met before the rest of the text is read."""

    def __init__(self, text: str, source: str) -> None:
        self._events = _events(text)
        self._source = source
        self._anchors: dict[str, tuple[object, int, int]] = {}  # each with its nodes and characters
        self._nodes = self._characters = 0

    def document(self) -> object:
        document = None
        for event in self._events:
            if isinstance(event, yaml.NodeEvent) and getattr(event, "value", None) != "":
                if document is not None:
                    raise self._refusal(event, (), "a second document starts here. Keep one suite in each file.")
                document = self._node(event, ())
        return document

    def _node(self, event: Any, place: Place) -> object:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event, place)
        if event.tag not in _PLAIN_TAGS:
            raise self._refusal(event, place, f'the tag "{event.tag}" means nothing in a suite. Remove it.')
        nodes, characters = self._nodes, self._characters
        value: object
        if isinstance(event, yaml.ScalarEvent):
            self._count(event, place, 1, len(event.value))
            quoted = event.tag in _TEXT_TAGS if event.tag else event.style
            is_text = quoted or not (event.value in _WORDS or _NUMBER.fullmatch(event.value))
            value = event.value if is_text else Unquoted(event.value)
        elif len(place) >= SUITE_NESTING:
            raise self._refusal(event, place[:4], TOO_DEEP)
        else:
            self._count(event, place, 1, 0)
            value = self._mapping(place) if isinstance(event, yaml.MappingStartEvent) else self._sequence(place)
        if event.anchor:
            self._anchors[event.anchor] = value, self._nodes - nodes, self._characters - characters
        return value

    def _alias(self, event: Any, place: Place) -> object:
        if event.anchor not in self._anchors:
            way_out = suggest(event.anchor, self._anchors) if self._anchors else "If it is a glob, put it in quotes."
            raise self._refusal(event, place, f"the alias *{event.anchor} has no finished anchor before it. {way_out}")
        value, nodes, characters = self._anchors[event.anchor]
        self._count(event, place, nodes, characters)
        return value

    def _sequence(self, place: Place) -> list[object]:
        items: list[object] = []
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            items.append(self._node(event, (*place, len(items))))
        return items

    def _mapping(self, place: Place) -> dict[str, object]:
        mapping: dict[str, object] = {}
        merged: dict[str, object] = {}
        lines: dict[str, int] = {}
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            key = self._node(event, place)
            key = key.text if isinstance(key, Unquoted) else key
            if not isinstance(key, str):
                raise self._refusal(event, place, 'a key must be text. In a shape, write -1 or "?" for any size.')
            if key in lines:
                problem = f'the key "{key}" is repeated; it is also on line {lines[key]}. Keep one.'
                raise self._refusal(event, place, problem)
            lines[key] = event.start_mark.line + 1
            value = self._node(next(self._events), (*place, key))
            if key != _MERGE:
                mapping[key] = value
                continue
            for base in value if isinstance(value, list) else [value]:
                if not isinstance(base, dict):
                    raise self._refusal(event, place, "<< merges mappings, as in <<: *defaults.")
                merged = base | merged
        return merged | mapping

    def _count(self, event: Any, place: Place, nodes: int, characters: int) -> None:
        self._nodes += nodes
        self._characters += characters
        if self._nodes > SUITE_NODES:
            raise self._refusal(event, place, f"with its aliases expanded, {_TOO_MANY}")
        if self._characters > SUITE_BYTES:
            problem = f"with its aliases expanded, the suite is past the limit of {SUITE_BYTES >> 20} MiB."
            raise self._refusal(event, place, problem)

    def _refusal(self, event: Any, place: Place, problem: str) -> InvalidInput:
        return InvalidInput(describe(self._source, event.start_mark.line + 1, place, problem))
