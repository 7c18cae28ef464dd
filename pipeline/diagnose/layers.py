"""The layer table: each part's error alone and accumulated, and its time."""

from collections.abc import Iterator, Sequence

from opverify.pipeline.core.tensors import plain_name
from opverify.pipeline.diagnose.bench import Bench, OutOfTime
from opverify.pipeline.diagnose.localisation import draws_of
from opverify.pipeline.diagnose.progress import Tell
from opverify.pipeline.diagnose.slices import Survey, recipe_for
from opverify.pipeline.judge.standing import worst_of
from opverify.pipeline.run.judgement import Outcome
from opverify.pipeline.run.prepared import Prepared
from opverify.pipeline.spec.comparison import Comparison
from opverify.pipeline.spec.diagnoses import Layer, LayerError
from opverify.pipeline.spec.results import Result

_SHOWN_AT_ONCE = 8_000_000  # elements; each takes several float64 copies in the oracle


def with_layers(bench: Bench, prepared: Prepared, result: Result, tell: Tell) -> Result:
    _, variant, draw = next(draws_of(prepared, result))
    survey = bench.survey(variant, draw)
    parts = survey.anatomy.parts
    layers = [Layer(node=part.head.name, op=part.head.op) for part in parts]
    notes = result.notes
    try:
        tell("layers, accumulated", 0)
        for index, error in _accumulated(bench, survey, range(len(parts))):
            layers[index] = layers[index].model_copy(update={"accumulated": error})
        for index, layer in enumerate(layers):
            tell(f"layer {index + 1:,} of {len(parts):,}", index / len(parts))
            run = bench.run(recipe_for(survey, [index]))
            alone = {
                "alone": _error(run.outcome.draws[0] if run.outcome.draws else (), run.outcome),
                "shape": run.variant.graph.outputs[0].shape if run.variant else None,
                "ms": bench.milliseconds(run.variant) if run.variant and run.outcome.execution else None,
            }
            layers[index] = layer.model_copy(update=alone)
    except OutOfTime:
        notes += ("The layer table ran out of time. Raise --diagnose-seconds.",)
    return result.model_copy(update={"layers": tuple(layers), "notes": notes})


def _accumulated(bench: Bench, survey: Survey, indices: Sequence[int]) -> Iterator[tuple[int, LayerError]]:
    """Run the graph up to these parts with their tensors as outputs; in halves, if that is too much or fails."""
    anatomy = survey.anatomy
    shown = [tensor for index in indices for tensor in anatomy.parts[index].gives]
    if not shown:
        return
    size = sum(survey.values[tensor].size for tensor in shown if tensor in survey.values)
    if len(indices) == 1 or size <= _SHOWN_AT_ONCE:
        outcome = bench.run(recipe_for(survey, anatomy.upstream(indices), shown=shown)).outcome
        by_name = {each.output: each for draw in outcome.draws for each in draw}
        if by_name or len(indices) == 1:
            for index in indices:
                names = map(plain_name, anatomy.parts[index].gives)
                yield index, _error([by_name[name] for name in names if name in by_name], outcome)
            return
    yield from _accumulated(bench, survey, indices[: len(indices) // 2])
    yield from _accumulated(bench, survey, indices[len(indices) // 2 :])


def _error(comparisons: Sequence[Comparison], outcome: Outcome) -> LayerError:
    if not comparisons:
        return LayerError(verdict=outcome.verdict)
    worst = worst_of(comparisons)
    if (metrics := worst.metrics) is None:
        return LayerError(verdict=worst.verdict)
    return LayerError(
        verdict=worst.verdict, units=metrics.units, limit=metrics.limit, max_absolute=metrics.max_absolute
    )
