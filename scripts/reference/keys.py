"""The keys that users write and read, from the classes that hold them."""

import dataclasses
from collections.abc import Iterator
from typing import Any, Literal, get_args, get_origin, get_type_hints

from pydantic import BaseModel
from pydantic_core import PydanticUndefined

from opverify.pipeline.core import limits
from opverify.pipeline.core.causes import Cause
from opverify.pipeline.core.settings import Settings
from opverify.pipeline.report.json_report import Report, ReportFault, ReportGroup
from opverify.pipeline.spec.cases import Entry, GraphCase, ModelCase
from opverify.pipeline.spec.comparison import Comparison, Metrics
from opverify.pipeline.spec.costs import Cost
from opverify.pipeline.spec.data import DataSpec, Images
from opverify.pipeline.spec.diagnoses import Diagnosis, Fault
from opverify.pipeline.spec.fidelity import LayerFidelity
from opverify.pipeline.spec.fixes import Fix
from opverify.pipeline.spec.function_cases import FunctionCase
from opverify.pipeline.spec.op_cases import OpCase, RandomGraph, Sweep
from opverify.pipeline.spec.recipes import Board, Recipe
from opverify.pipeline.spec.results import Environment, Result
from opverify.pipeline.spec.rows import Rows
from opverify.pipeline.spec.rules import KnownIssue, Scope, ToleranceRule
from opverify.pipeline.spec.suites import Suite
from opverify.pipeline.targets.registry import TARGETS, options_of
from scripts.reference.fields import code, meanings, table

_SUITE = {
    "The suite": Suite,
    "Any case": Entry,
    "A model, an op or a function": GraphCase,
    "A model": ModelCase,
    "An op": OpCase,
    "A function": FunctionCase,
    "A sweep": Sweep,
    "A random graph": RandomGraph,
    "Data": DataSpec,
    "Images": Images,
    "Rows": Rows,
    "A rule or a known issue": Scope,
    "A tolerance rule": ToleranceRule,
    "A known issue": KnownIssue,
}
_REPORT = {
    "The report": Report,
    "A result": Result,
    "Its environment": Environment,
    "One of its outputs": Comparison,
    "An output's metrics": Metrics,
    "One of its costs": Cost,
    "A layer of its fidelity": LayerFidelity,
    "Its diagnosis": Diagnosis,
    "A fault of a diagnosis": Fault,
    "Its fix": Fix,
    "A group of the report": ReportGroup,
    "A fault of the report": ReportFault,
}
_COMMON_OPTIONS = {
    "model": "A file that you converted",
    "calibration": "Tensor files to calibrate an int8 conversion on",
    "emulate": "An [Arm processor](../processors.md#arm-emulated)",
    "python": "The interpreter of your own build",
    "rewritten": "A [mended source](../fixes.md), which is converted in the place of the case's",
}


def of_suites() -> Iterator[str]:
    for title, kind in _SUITE.items():
        yield from _section(title, kind)


def of_settings() -> Iterator[str]:
    yield from _section("Settings", Settings, spelled=lambda name: f"OPVERIFY_{name.upper()}")
    yield from ("", "## Limits", "", "Input past one of these is refused before it is read whole.")
    yield from table(("What", "Limit"), ((what, _amount(name)) for name, what in meanings(limits).items() if what))


def of_targets() -> Iterator[str]:
    yield from table(
        ("Where a target has", "It names"), ((code([name]), what) for name, what in _COMMON_OPTIONS.items())
    )
    for name, target in TARGETS.items():
        options, said = options_of(name), {}
        for each in (each for each in reversed(target.__mro__) if dataclasses.is_dataclass(each)):
            said |= meanings(each)
        own = (each for each in options.values() if each.name not in _COMMON_OPTIONS)
        rows = ((code([each.name]), _values(each.default, each.choices), said[each.name]) for each in own)
        yield from ("", f"## {name}", *table(("Option", "Values, the default first", "Note"), rows))
        if common := [each for each in _COMMON_OPTIONS if each in options]:
            yield from ("", f"Also {code(common)}.")
    yield from _section("A command target", Recipe)
    yield from _section("Its board", Board)


def of_the_report() -> Iterator[str]:
    yield from ("", "`opverify schema report` prints the types of these, and the records within them.")
    causes = {name.lower(): (text,) for name, text in meanings(Cause).items()}
    yield from _described("Causes", Cause, ("`cause`", "Means"), causes)
    for title, kind in _REPORT.items():
        aliases = {name: field.alias for name, field in getattr(kind, "model_fields", {}).items()}
        rows = {aliases.get(name) or name: (text,) for name, text in meanings(kind).items()}
        yield from _described(title, kind, ("Key", "Holds"), rows)


def _section(title: str, kind: type, spelled: Any = str) -> Iterator[str]:
    defaults, hints = _defaults(kind), get_type_hints(kind)
    rows = {
        spelled(name): (_values(defaults[name], _choices(hints[name])), text)
        for name, text in meanings(kind).items()
        if name in defaults and name != "origin"  # a rule's, which users do not write
    }
    return _described(title, kind, ("Key", "Default, and choices", "Meaning"), rows)


def _described(title: str, kind: type, headings: tuple[str, ...], rows: dict[str, tuple[str, ...]]) -> Iterator[str]:
    """Keys of which nothing is said share one line."""
    yield from ("", f"## {title}")
    if (summary := kind.__dict__.get("__doc__")) and not summary.startswith(f"{kind.__name__}("):
        yield from ("", " ".join(summary.split()))
    if described := [(code([name]), *cells) for name, cells in rows.items() if any(cells)]:
        yield from table(headings, described)
    if bare := [name for name, cells in rows.items() if not any(cells)]:
        yield from ("", f"{'Also ' * bool(described)}{code(bare)}.")


def _defaults(kind: type) -> dict[str, object]:
    if issubclass(kind, BaseModel):
        return {name: None if field.default_factory else field.default for name, field in kind.model_fields.items()}
    return {field.name: field.default for field in dataclasses.fields(kind)}


def _choices(hint: Any) -> tuple[object, ...]:
    if get_origin(hint) is Literal:
        return get_args(hint)
    return tuple(choice for each in get_args(hint) for choice in _choices(each))


def _values(default: object, choices: tuple[object, ...]) -> str:
    if default is PydanticUndefined:
        return f"Required; {code(choices)}" if choices else "Required"
    has_a_default = isinstance(default, str | int | float) and default != ""
    listed = code(dict.fromkeys([*[default] * has_a_default, *choices]))
    return f"None; {listed}" if choices and not has_a_default else listed


def _amount(name: str) -> str:
    value = getattr(limits, name)
    if not name.endswith("_BYTES"):
        return f"{value:,}"
    return f"{round(value / limits.GIB):,} GiB" if value >= limits.GIB else f"{value >> 20} MiB"
