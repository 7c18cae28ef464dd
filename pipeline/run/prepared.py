"""A prepared case: all that any target needs, as plain data."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from opverify.pipeline.core.frozen import FrozenGraph
from opverify.pipeline.core.precision import Precision
from opverify.pipeline.core.tensors import Tensors
from opverify.pipeline.judge.expectation import Expectation


@dataclass(frozen=True)
class Draw:
    label: str
    inputs: Tensors  # those that are fed
    expectations: Mapping[Precision, tuple[Expectation, ...]]  # one for each output

    @property
    def expected(self) -> Tensors:
        return {each.name: each.values for each in next(iter(self.expectations.values()))}


@dataclass(frozen=True)
class Variant:
    """The graph at one size. Its draws share one conversion."""

    graph: FrozenGraph
    draws: tuple[Draw, ...]

    @property
    def inputs(self) -> list[Tensors]:
        return [draw.inputs for draw in self.draws]


@dataclass(frozen=True)
class Prepared:
    variants: tuple[Variant, ...]
    notes: tuple[str, ...]
    versions: Mapping[str, str]
    files: Mapping[str, str] = field(default_factory=dict)  # the hash of each file that the case reads
