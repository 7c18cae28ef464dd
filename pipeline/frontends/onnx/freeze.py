"""From a subgraph and its data to what a converter gets."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from onnx import ModelProto, helper, numpy_helper

from opverify.pipeline.core.frozen import FrozenGraph
from opverify.pipeline.core.tensors import Shape, Tensors, common_shape, dtype_name, shapes_agree
from opverify.pipeline.frontends.base import Trial
from opverify.pipeline.frontends.onnx.cut import Subgraph
from opverify.pipeline.frontends.onnx.flow import is_quantised
from opverify.pipeline.frontends.onnx.types import code_of, give_shapes, inferred_types, shape_of
from opverify.pipeline.frontends.onnx.weights import serialised, without_large_weights

FORMAT = "onnx"


def untrue_shape(model: ModelProto, trials: Sequence[Trial]) -> str | None:
    """Of those that it states. They stay behind where an input's size is opened after the export."""
    graph = model.graph
    for trial in trials:
        if not all(shapes_agree(shape_of(each.type), trial.inputs[each.name].shape) for each in graph.input):
            return None  # the case overrules it
        found: dict[str, Shape | None] = {}
        if graph.value_info:
            types = inferred_types(model, {name: each.shape for name, each in trial.inputs.items()}, afresh=True)
            found = {name: shape_of(kind) for name, kind in types.items()}
        found |= {name: each.shape for name, each in trial.outputs.items()}
        for each in (*graph.output, *graph.value_info):
            if not shapes_agree(stated := shape_of(each.type), real := found.get(each.name)):
                return f'The file states {list(stated or ())} for "{each.name}", which is {list(real or ())}.'
    return None


def freeze(
    subgraph: Subgraph, shapes: Mapping[str, Shape], constants: Tensors, outputs: Sequence[Tensors]
) -> FrozenGraph:
    """Give the inputs these shapes, and put in the values of those that are `constants`."""
    model, large = without_large_weights(subgraph.model)
    graph = model.graph
    give_shapes(graph, shapes)
    for place in reversed(range(len(graph.input))):
        if (name := graph.input[place].name) in constants:
            graph.initializer.append(numpy_helper.from_array(constants[name], name))
            del graph.input[place]
    shaped = []
    for port, described in zip(subgraph.outputs, graph.output, strict=True):
        shape = common_shape([each[port.name].shape for each in outputs])
        shaped.append(replace(port, dtype=dtype_name(outputs[0][port.name].dtype), shape=shape))
        if shape_of(described.type) is None:  # the standard's checker asks for a rank
            sizes = None if shape is None else [None] * len(shape)
            described.type.CopyFrom(helper.make_tensor_type_proto(code_of(shaped[-1].dtype), sizes))
    fed = tuple(replace(port, shape=shapes[port.name]) for port in subgraph.inputs if port.name not in constants)
    quantised, nodes = is_quantised(subgraph.model if large else model), len(graph.node)
    data, weights = serialised(model, large)
    return FrozenGraph(data, fed, tuple(shaped), nodes, format=FORMAT, fake_quantised=quantised, weights=weights)
