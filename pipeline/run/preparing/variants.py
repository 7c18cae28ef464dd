"""Sort calls by the graph that each needs, and freeze those graphs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations

import numpy as np

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.core.frozen import FrozenGraph, Port
from opverify.pipeline.core.limits import GIB, GRAPHS_BYTES
from opverify.pipeline.core.shelves import Shelver
from opverify.pipeline.core.tensors import Shape, Tensors, are_the_same
from opverify.pipeline.frontends.base import Trial
from opverify.pipeline.frontends.inputs.parsed import flags_after_parser
from opverify.pipeline.run.prepared import Draw, Variant
from opverify.pipeline.run.preparing.opening import open_case
from opverify.pipeline.run.preparing.signature import Signature
from opverify.pipeline.spec.jobs import Case
from opverify.pipeline.spec.op_cases import OpCase

_MOST_SIZES_LISTED = 64


@dataclass(frozen=True)
class Made:
    """A draw, with what it was made from."""

    signature: Signature
    trial: Trial
    draw: Draw


@dataclass
class _Entry:
    """One graph of a variant."""

    signature: Signature
    shapes: Mapping[str, Shape]
    first: Trial
    places: list[int] = field(default_factory=list)
    unlike: dict[object, Trial] = field(default_factory=dict)  # one for each way in which the outputs' shapes vary
    twins: set[tuple[Port, Port]] | None = None  # state, and another output that has always had its values
    calibration: Shelver[Tensors] = field(default_factory=lambda: Shelver(Tensors))

    def add(self, trial: Trial, place: int) -> None:
        for name in (port.name for port in self.signature.constants):
            if not are_the_same(trial.inputs[name], self.first.inputs[name]):
                raise InvalidInput(f'Input "{name}" is to be a constant, but its samples differ.')
        self.places.append(place)
        shapes = ((values.shape, self.first.outputs[name].shape) for name, values in trial.outputs.items())
        likeness = tuple((len(own), *map(int.__eq__, own, first)) for own, first in shapes)
        self.unlike.setdefault(likeness, trial)
        if self.twins is None:
            self.twins = {pair for pair in combinations(self.signature.graph.ports.outputs, 2) if pair[1].is_state}
        self.twins = {(a, b) for a, b in self.twins if np.array_equal(trial.outputs[a.name], trial.outputs[b.name])}

    def frozen(self, case: Case, calls: int, one_of_several: bool) -> FrozenGraph:
        signature, graph = self.signature, self.signature.graph
        given = {port.name: self.shapes[port.name] for port in signature.inputs if not port.is_state}
        if graph.follows_sizes and any(port.shape != given.get(port.name, port.shape) for port in signature.inputs):
            shapes = case.input_shapes | given if isinstance(case, OpCase) else given  # its values are no inputs
            ((graph, _),) = open_case(case.model_copy(update={"input_shapes": shapes, "carry": {}}))
        frozen = graph.freeze(list(self.unlike.values()), [port.name for port in signature.constants], self.shapes)
        return replace(
            frozen,
            outputs=tuple(self._with_its_twin(port, frozen.outputs) for port in frozen.outputs),
            draws=tuple(self.places),
            draws_in_all=calls,
            one_of_several=one_of_several,
            after_parser=flags_after_parser(case, signature.graph, signature.reference),
            stateful=signature.has_hidden_state,
            unfed=signature.unfed.ports(self.first.inputs, self.shapes) if signature.unfed else (),
        )

    def _with_its_twin(self, port: Port, outputs: Sequence[Port]) -> Port:
        """A converter may keep only one of the two. That is no fault of it, since it is we who ask for the state."""
        twins = {twin.name for twin, state in self.twins or () if state.name == port.name}
        twin = next((each for each in outputs if each.name in twins), None)
        return replace(port, aliases=(*port.aliases, (twin.tensor, *twin.aliases)[-1])) if twin else port


@dataclass
class _Variant:
    entries: dict[object, tuple[int, _Entry]] = field(default_factory=dict)
    draws: Shelver[Draw] = field(default_factory=lambda: Shelver(Draw))
    sizes: list[dict[str, Shape]] = field(default_factory=list)


class Variants:
    """All the calls of sequences share one. Other calls share one where they share a graph."""

    def __init__(self, case: Case, calls: int, one_of_several: bool) -> None:
        self._case, self._calls, self._one_of_several = case, calls, one_of_several
        self._variants: dict[object, _Variant] = {}

    def add(self, made: Made, place: int) -> None:
        signature, draw = made.signature, made.draw
        shapes = signature.shapes_to_convert(made.trial.inputs)
        key = signature, tuple(shapes.values())
        variant = self._variants.setdefault(None if draw.step else key, _Variant())
        number, entry = variant.entries.setdefault(key, (len(variant.entries), _Entry(signature, shapes, made.trial)))
        entry.add(made.trial, place)
        variant.draws.append(replace(draw, entry=number))
        shown = [port.name for port in signature.inputs if not port.is_state and port.name in draw.inputs]
        if (size := {name: draw.inputs[name].shape for name in shown}) not in variant.sizes:
            variant.sizes[_MOST_SIZES_LISTED - 1 :] = [size]

    def add_calibration(self, signature: Signature, inputs: Tensors) -> None:
        key = signature, tuple(signature.shapes_to_convert(inputs).values())
        fed = {port.name: inputs[port.name] for port in signature.inputs if port not in signature.constants}
        for variant in (each for each in self._variants.values() if key in each.entries):
            variant.entries[key][1].calibration.append(fed)

    def frozen(self) -> tuple[Variant, ...]:
        return tuple(map(self._frozen, self._variants.values()))

    def _frozen(self, variant: _Variant) -> Variant:
        graphs = (entry.frozen(self._case, self._calls, self._one_of_several) for _, entry in variant.entries.values())
        first = next(graphs)
        size = sum(map(len, first.files.values()))
        if not self._one_of_several and len(variant.entries) > 1 and size * len(variant.entries) > GRAPHS_BYTES:
            raise InvalidInput(
                f"The target needs fixed sizes, and these steps have {len(variant.entries)}. A graph of "
                f"{size >> 20:,} MiB for each is past the limit of {GRAPHS_BYTES // GIB} GiB in all. "
                "Give fewer --steps, and the sizes of the first with --input-shape."
            )
        calibration = tuple(entry.calibration.items() for _, entry in variant.entries.values())
        return Variant(first, variant.draws.items(), tuple(graphs), tuple(variant.sizes), calibration)
