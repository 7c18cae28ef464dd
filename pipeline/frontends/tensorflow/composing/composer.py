"""Chain the ops of a random case, each on the result of an earlier one wherever it can be made to fit."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar
from uuid import uuid4

from opverify.pipeline.core.limits import RANDOM_GRAPH_OPS
from opverify.pipeline.data.generate import seeded
from opverify.pipeline.frontends.tensorflow.composing.draft import OPEN, Draft, Unfit, Value, count_ops, upstream
from opverify.pipeline.frontends.tensorflow.composing.glue import MOST_AXES, Glue
from opverify.pipeline.frontends.tensorflow.composing.operands import Caller
from opverify.pipeline.ops.graphs.moves import Move, Way, read_move, ways_of
from opverify.pipeline.spec.cases import ModelCase
from opverify.pipeline.spec.data import DataSpec
from opverify.pipeline.spec.op_cases import RandomCase

T = TypeVar("T")

_RANKS = (1, 2, 2, 3, 3, 4, 4, 4, 4, 4, MOST_AXES)
_SIZES = (1, 1, 2, 3, 3, 4, 4, 5, 6, 8)
_TRIES = 8  # of each kind, for one move
_STARTS = 5
_FILLER = Move("Neg", "float32")  # for a graph whose own ops fit nowhere
_OPEN_BATCH, _BRANCH, _REARRANGED, _INNER_OUTPUT = 0.15, 0.15, 0.15, 0.08


def composed(case: RandomCase) -> ModelCase:
    """As a model in the current folder. It follows from the case's moves and number, and not from the run's seed."""
    for start in range(_STARTS):
        composer = _Composer(case, start)
        for move in map(read_move, case.graph):
            composer.add(move)
        if composer.has_several_ops:
            break
    while not composer.has_several_ops:
        composer.add(_FILLER)
    graph_def, names = composer.draft.finished(composer.outputs())
    (model := Path(f"{uuid4().hex}.pb").absolute()).write_bytes(graph_def.SerializeToString())
    inputs = composer.draft.inputs_of(graph_def)
    return ModelCase(
        model=model,
        outputs=tuple(names),
        input_shapes={name: shape for name, (shape, _) in inputs.items()} | case.input_shapes,
        data={name: data for name, (_, data) in inputs.items()},
        draws=case.draws,
        timeout=case.timeout,
    )


class _Composer:
    def __init__(self, case: RandomCase, start: int) -> None:
        self._rng = seeded(case.number, case.graph, start)
        self.draft = Draft(self._rng)
        self._glue = Glue(self.draft, self._rng)
        shape = [self._one_of(_SIZES) for _ in range(self._one_of(_RANKS))]
        shape[0] = OPEN if self._rng.random() < _OPEN_BATCH else shape[0]
        self._readable = [self.draft.input(DataSpec(), read_move(case.graph[0]).dtype, tuple(shape))]
        self._results: list[Value] = []

    def add(self, move: Move) -> None:
        """It is left out if it fits nowhere, or would make the graph too large."""
        for attempt in self._attempts(move):
            with suppress(Unfit):
                results = attempt()
                if count_ops([*self._results, *results]) <= RANDOM_GRAPH_OPS:
                    self._results += results
                    self._readable += [each for each in results if each.can_be_read]
                return

    @property
    def has_several_ops(self) -> bool:
        return count_ops(self._results) > 1

    def outputs(self) -> list[Value]:
        read = {tensor.name for node in upstream(self._results) for tensor in node.inputs}
        return [each for each in self._results if each.tensor.name not in read or self._rng.random() < _INNER_OUTPUT]

    def _attempts(self, move: Move) -> Iterator[Callable[[], list[Value]]]:
        source = self._one_of(self._readable) if self._rng.random() < _BRANCH else self._readable[-1]
        if self._rng.random() < _REARRANGED:
            with suppress(Unfit):
                source = self._one_of((self._glue.reshaped, self._glue.transposed))(source)
        if own := {"Reshape": self._glue.reshaped, "Transpose": self._glue.transposed}.get(move.op):
            yield lambda: [own(self._glue.as_dtype(source, move.dtype))]
        ways = ways_of(move)
        of_its_rank = [way for way in ways if len(way.case.input_shapes[way.free[0]]) == len(source.shape)]
        for _ in range(_TRIES):
            yield partial(self._on, source, self._one_of(of_its_rank or ways), reshapes=False)
        for _ in range(_TRIES):
            yield partial(self._on, source, self._one_of(ways), reshapes=True)
        for _ in range(_TRIES):
            yield partial(self._on_a_new_input, self._one_of(ways))

    def _on(self, source: Value, way: Way, *, reshapes: bool) -> list[Value]:
        caller = Caller(self.draft, self._rng, way, self._readable)
        name = way.free[0] if self._rng.random() < 0.7 else self._one_of(way.free)
        value = self._glue.as_dtype(source, caller.dtypes[name])
        return caller.on(name, self._glue.at_rank(value, len(caller.shape_of(name))) if reshapes else value)

    def _on_a_new_input(self, way: Way) -> list[Value]:
        caller, name = Caller(self.draft, self._rng, way, self._readable), way.free[0]
        return caller.on(name, self.draft.input(caller.data_of(name), caller.dtypes[name], caller.shape_of(name)))

    def _one_of(self, choices: Sequence[T]) -> T:
        return choices[int(self._rng.integers(len(choices)))]
