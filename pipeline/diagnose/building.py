"""The half of diagnosis that needs a front end. It runs in the reference's child."""

from collections.abc import Collection

import numpy as np

from opverify.pipeline.core.frozen import FrozenGraph
from opverify.pipeline.core.precision import Precision
from opverify.pipeline.core.tensors import Array, Tensors, dtype_name
from opverify.pipeline.diagnose.anatomy import Anatomy
from opverify.pipeline.diagnose.slices import MOST_IN_A_SHAPE, Recipe, Survey
from opverify.pipeline.frontends.base import Trial
from opverify.pipeline.frontends.registry import format_of
from opverify.pipeline.run.prepared import Draw, Variant


def survey(graph: FrozenGraph, inputs: Tensors) -> Survey:
    thawed = format_of(graph).front_end().thaw(graph)
    nodes, outputs = thawed.nodes(), {port.name: port.tensor for port in graph.outputs}
    anatomy = Anatomy(nodes, outputs)
    read = {anatomy.source(tensor) for node in nodes for tensor in node.inputs}
    tensors = sorted(filter(anatomy.can_cut, read))
    with thawed.reference() as reference:
        values = reference.run(inputs, tensors)[1]
    return Survey(thawed.frame(), nodes, outputs, dict(zip(tensors, map(_fed, values), strict=True)))


def build(recipe: Recipe, precisions: Collection[Precision]) -> Variant:
    """A slice, with its reference and budget measured as for any case."""
    front_end = format_of(recipe.frame).front_end()
    graph, inputs = front_end.assemble(recipe.frame, recipe.nodes, recipe.inputs, recipe.constants, recipe.outputs)
    with graph.reference() as reference:
        trial, oracle = Trial("slice", inputs, reference.run(inputs)[0]), reference.oracle()
        by_precision = {precision: oracle.of([trial], precision, None)[0] for precision in precisions}
    return Variant(graph.freeze([trial]), (Draw(trial.label, inputs, by_precision),))


def count_weights(graph: FrozenGraph) -> int:
    """The values in its constants, other than lone numbers and the like of shapes."""
    flow = format_of(graph).front_end().thaw(graph).flow()
    sizes = ((each.size, str(each.dtype).startswith(("int", "uint"))) for each in flow.values())
    return sum(size for size, is_integer in sizes if size > (MOST_IN_A_SHAPE if is_integer else 1))


def _fed(values: Array) -> Array:
    return np.asarray(values, object) if dtype_name(values.dtype) == "string" else values
