"""A graph that a target converts in the place of the case's. It runs in the reference's child."""

from dataclasses import replace
from pathlib import Path

from opverify.pipeline.core.errors import InvalidInput, some_of
from opverify.pipeline.core.frozen import FrozenGraph
from opverify.pipeline.core.tensors import Tensors, shapes_agree
from opverify.pipeline.frontends.base import Trial
from opverify.pipeline.frontends.registry import format_of
from opverify.pipeline.spec.cases import ModelCase


def in_the_place_of(graph: FrozenGraph, path: Path, sample: Tensors) -> FrozenGraph:
    """It is opened as any source is, and so can do no more than compute."""
    outputs = tuple(dict.fromkeys(port.in_the_file(graph.format) for port in graph.outputs))
    case = ModelCase(model=path, outputs=outputs, op_libraries=tuple(map(Path, graph.op_libraries)))
    if case.format != graph.format:
        raise InvalidInput(f"{path.name} is not in the format of the model that it is to stand for.")
    opened = format_of(graph).front_end().open(case)
    ports = {port.tensor: port for port in graph.inputs}
    own = {port.name: ports.get(port.tensor) for port in opened.ports.inputs}
    unlike = (
        port.name
        for port in opened.ports.inputs
        if not ((due := own[port.name]) and due.dtype == port.dtype and shapes_agree(due.shape, port.shape))
    )
    if names := some_of(f'"{name}"' for name in unlike):
        raise InvalidInput(f"The case has no input like {names} of {path.name}. Give the sizes that it was made for.")
    inputs = {name: sample[port.name] for name, port in own.items() if port}
    with opened.reference() as reference:
        trial = Trial("", inputs, reference.run(inputs)[0])
    frozen = opened.freeze([trial], (), {name: port.shape or () for name, port in own.items() if port})
    return replace(
        graph, data=frozen.data, weights=frozen.weights, nodes=frozen.nodes, has_functions=frozen.has_functions
    )
