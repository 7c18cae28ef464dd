"""An op of the catalogue as lists and forms show it."""

from dataclasses import dataclass
from functools import cache

from opverify.pipeline.ops.cases import cases_of
from opverify.pipeline.ops.index import FAMILY_OF, OPS
from opverify.pipeline.spec.hints import value_text


@dataclass(frozen=True)
class OpSummary:
    name: str
    gradient: bool
    family: str
    cases: int
    dtypes: tuple[str, ...]
    arguments: tuple[str, ...]
    attributes: dict[str, tuple[str, ...]]  # each with the values that its cases give it


@cache
def summary_of(name: str) -> OpSummary:
    op, cases = OPS[name], cases_of(OPS[name])
    attributes: dict[str, dict[str, None]] = {}
    for key, value in (pair for case in cases for pair in case.attrs.items()):
        attributes.setdefault(key, {})[value_text(value)] = None
    return OpSummary(
        name,
        op.gradient,
        FAMILY_OF[name],
        len(cases),
        tuple(dict.fromkeys(str(case.dtype) for case in cases)),
        tuple(op.arguments.split()),
        {key: tuple(values) for key, values in attributes.items()},
    )
