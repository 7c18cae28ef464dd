"""The half of diagnosis that needs a front end. It runs in the reference's child."""

from collections.abc import Collection

from opverify.pipeline.core.frozen import FrozenGraph
from opverify.pipeline.core.precision import Precision
from opverify.pipeline.frontends.base import Trial
from opverify.pipeline.frontends.registry import format_of
from opverify.pipeline.layers.slices import MOST_IN_A_SHAPE, Recipe
from opverify.pipeline.layers.surveying import assembled
from opverify.pipeline.run.prepared import Draw, Variant


def build(recipe: Recipe, precisions: Collection[Precision]) -> Variant:
    """A slice, with its reference and budget measured as for any case."""
    shapes = {
        tensor: tuple(-1 if axis in recipe.open_axes.get(tensor, ()) else size for axis, size in enumerate(each.shape))
        for tensor, each in recipe.inputs.items()
    }
    graph, tensors = assembled(recipe, shapes)
    trials, draws = [], []
    with graph.reference() as reference:
        oracle = reference.oracle()
        for number, call in enumerate((*recipe.earlier, recipe.inputs), start=1):
            inputs = {name: call[tensor] for name, tensor in tensors.items()}
            trials.append(trial := Trial(f"call {number}", inputs, reference.run(inputs)[0]))
            by_precision = {precision: oracle.of([trial], precision, None)[0] for precision in precisions}
            draws.append(Draw(trial.label, inputs, by_precision))
    return Variant(graph.freeze(trials, (), {name: shapes[tensor] for name, tensor in tensors.items()}), tuple(draws))


def count_weights(graph: FrozenGraph) -> int:
    """The values in its constants, other than lone numbers and the like of shapes."""
    flow = format_of(graph).front_end().thaw(graph).flow()
    sizes = ((each.size, str(each.dtype).startswith(("int", "uint"))) for each in flow.values())
    return sum(size for size, is_integer in sizes if size > (MOST_IN_A_SHAPE if is_integer else 1))
