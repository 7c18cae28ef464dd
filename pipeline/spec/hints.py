"""A value or an input's data as one line of text, as flags and forms take them, and back."""

import json
import math
import re
from pathlib import Path

import yaml

from opverify.pipeline.spec.data import DataSpec
from opverify.pipeline.spec.reading import parse_mapping

_RANGES = ("uniform", "log_uniform", "normal", "integers")
_IMAGE_SETTING = re.compile(r", *(\w+) *=")


def read_value(text: str) -> object:
    """A number, a boolean or a list as JSON or Python writes it; anything else is text."""
    try:
        return json.loads(text.lower() if text.lower() in ("true", "false") else text)
    except (ValueError, RecursionError):
        return text


def value_text(value: object) -> str:
    is_plain = isinstance(value, str) and value.isidentifier() and read_value(value) == value
    return str(value) if is_plain else json.dumps(value, separators=(",", ":"))


def read_data(text: str) -> dict[str, object]:
    """`KIND:ARGUMENTS`, or a mapping as in a suite."""
    if text.lstrip().startswith("{"):
        return parse_mapping(text, DataSpec, f'The data "{text[:200]}"')
    kind, _, arguments = (part.strip() for part in text.partition(":"))
    if kind in ("file", "constant"):
        return {kind: arguments if kind == "file" else read_value(arguments)}
    if kind == "images":
        path, *settings = _IMAGE_SETTING.split(arguments)
        return {kind: {"path": path} | dict(zip(settings[::2], map(_factor, settings[1::2]), strict=True))}
    return {kind: [read_value(argument.strip()) for argument in arguments.split(",")]}


def _factor(text: str) -> object:
    """It may be a fraction, as in 1/255."""
    above, _, below = text.partition("/")
    try:
        return float(above) / float(below)
    except (ValueError, ZeroDivisionError):
        return read_value(text.strip())


def naming_the_inputs(data: dict[str, object], inputs: Path, name: str) -> dict[str, object]:
    """A lab's messages call the case's `inputs` by their bare `name`, so pictures of that name are those."""
    images = data.get("images")
    if isinstance(images, dict) and images.get("path") == name:
        return data | {"images": images | {"path": inputs}}
    return data


def data_text(data: DataSpec) -> str:
    given = json.loads(data.model_dump_json(exclude_defaults=True))
    if len(given) == 1 and (kind := next(iter(given))) in _RANGES:
        return f"{kind}:{','.join(value_text(end).removesuffix('.0') for end in given[kind])}"
    if any(isinstance(each, str) for each in given.get("choice", ())):  # PyYAML would leave "1e-30" unquoted
        return json.dumps(given, ensure_ascii=False)
    return yaml.safe_dump(given, default_flow_style=True, width=math.inf).strip()
