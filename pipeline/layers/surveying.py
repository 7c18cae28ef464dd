"""What the reference computes inside a graph, and graphs of some of its parts."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from opverify.pipeline.core.frozen import FrozenGraph, Port
from opverify.pipeline.core.tensors import Array, Shape, Tensors, dtype_name
from opverify.pipeline.frontends.base import Graph, Reference
from opverify.pipeline.frontends.registry import format_of
from opverify.pipeline.layers.anatomy import Anatomy
from opverify.pipeline.layers.slices import Recipe, Survey


def survey(graph: FrozenGraph, calls: Sequence[Tensors]) -> Survey:
    """Of the last of these calls."""
    thawed = format_of(graph).front_end().thaw(graph)
    nodes, outputs = thawed.nodes(), {port.name: port.tensor for port in graph.outputs}
    anatomy = Anatomy(nodes, outputs)
    read = {anatomy.source(tensor) for node in nodes for tensor in node.inputs}
    tensors = sorted(filter(anatomy.can_cut, read))
    with thawed.reference() as reference:
        runs = [dict(zip(tensors, map(_fed, reference.run(inputs, tensors)[1]), strict=True)) for inputs in calls]
        axes = {each: _open_axes(reference, each, runs) for each in tensors} if graph.has_open_sizes else {}
    open_axes = {tensor: each for tensor, each in axes.items() if each}
    return Survey(thawed.frame(), nodes, outputs, runs[-1], open_axes, tuple(runs[:-1]))


def _open_axes(reference: Reference, tensor: str, runs: Sequence[Tensors]) -> tuple[int, ...]:
    """Those that the source leaves open or, where it does not even know the rank, all that may vary."""
    shapes = [run[tensor].shape for run in runs]
    if (stated := reference.shape_of(Port(tensor, tensor, "", None))) is not None:
        return tuple(axis for axis, size in enumerate(stated) if size == -1)
    axes = enumerate(zip(*shapes, strict=False))
    return tuple(axis for axis, sizes in axes if len(set(sizes)) > 1 or axis < len(shapes[-1]) - 1)


def assembled(recipe: Recipe, shapes: Mapping[str, Shape]) -> tuple[Graph, Mapping[str, str]]:
    """With the tensor that each of its inputs stands in for."""
    ports = [Port(each, each, dtype_name(values.dtype), shapes[each]) for each, values in recipe.inputs.items()]
    front_end = format_of(recipe.frame).front_end()
    return front_end.assemble(recipe.frame, recipe.nodes, ports, recipe.constants, recipe.outputs)


def inner_values(recipe: Recipe, tensors: Sequence[str]) -> Tensors:
    """Of a slice, in the reference."""
    given = {**recipe.inputs, **recipe.constants}
    computed = [each for each in tensors if each not in given]
    shown = replace(recipe, outputs={f"value_{place}": each for place, each in enumerate(computed)})
    graph, fed = assembled(shown, {tensor: values.shape for tensor, values in recipe.inputs.items()})
    with graph.reference() as reference:
        outputs, _ = reference.run({name: recipe.inputs[tensor] for name, tensor in fed.items()})
    return given | {tensor: _fed(outputs[name]) for name, tensor in shown.outputs.items()}


def _fed(values: Array) -> Array:
    return np.asarray(values, object) if dtype_name(values.dtype) == "string" else values
