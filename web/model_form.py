"""The form for one model, and the suite that it stands for."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path

from opverify.pipeline.errors import InvalidInput
from opverify.pipeline.spec.documents import load_document
from opverify.pipeline.spec.reading import validated
from opverify.pipeline.spec.shapes import Dimension, parse_input_shapes
from opverify.pipeline.spec.suites import Suite
from opverify.pipeline.store.references import Upload

FILE_FIELDS = ("model", "inputs")
TEXT_FIELDS = ("name", "input_shapes", "values", "outputs", "signature", "seed", "more_targets")


@dataclass
class ModelForm:
    """As it was typed, so that it can be shown again beside an error."""

    runtimes: list[str]
    text: dict[str, str] = field(default_factory=lambda: dict.fromkeys(TEXT_FIELDS, ""))
    files: dict[str, Upload] = field(default_factory=dict)

    def suite(self) -> Suite:
        if "model" not in self.files:
            raise InvalidInput("Choose a model file.")
        targets = [*self.runtimes, *_lines(self.text["more_targets"])]
        if not targets:
            raise InvalidInput("Pick at least one target.")
        name = self.text["name"].strip()
        case = {
            **{key: upload.reference for key, upload in self.files.items()},
            "name": name or None,
            "input_shapes": self._shapes(),
            "values": self._values(),
            "outputs": re.findall(r"[^\s,;]+", self.text["outputs"]),
            "signature": self.text["signature"].strip() or None,
        }
        suite = {"name": name or Path(self.files["model"].name).stem, "targets": targets, "cases": [case]}
        if seed := self.text["seed"].strip():
            suite["seed"] = seed
        return validated(Suite, suite, "The form")

    def _shapes(self) -> dict[str, tuple[Dimension, ...]]:
        shapes: dict[str, tuple[Dimension, ...]] = {}
        for line in _lines(self.text["input_shapes"]):
            for name, shape in parse_input_shapes(line).items():
                if shapes.setdefault(name, shape) != shape:
                    raise InvalidInput(f'The input "{name}" is given two shapes. Keep one.')
        return shapes

    def _values(self) -> dict[str, object]:
        values: dict[str, object] = {}
        for line in _lines(self.text["values"]):
            name, _, value = (part.strip() for part in line.partition("="))
            if not name or not value:
                raise InvalidInput(f'Write the value "{line}" as NAME=VALUE, for example keep_prob=1.0')
            if name in values:
                raise InvalidInput(f'The input "{name}" is given two values. Keep one.')
            values[name] = _as_in_a_suite(value, f'The value of "{name}"')
        return values


def _as_in_a_suite(text: str, source: str) -> object:
    return json.loads(json.dumps(load_document(text, source), default=lambda unquoted: unquoted.value))


def _lines(text: str) -> list[str]:
    return [line.strip() for line in text.splitlines() if line.strip()]
