"""From a subgraph and its data to what a converter gets."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import tensorflow as tf
from tensorflow.core.framework.graph_pb2 import GraphDef

from opverify.pipeline.core.frozen import FrozenGraph, Port
from opverify.pipeline.core.tensors import Shape, Tensors, common_shape, plain_name
from opverify.pipeline.frontends.tensorflow.graphs.attributes import output_types
from opverify.pipeline.frontends.tensorflow.graphs.cut import Subgraph
from opverify.pipeline.frontends.tensorflow.graphs.editing import become_constant, become_placeholder, fresh_name
from opverify.pipeline.frontends.tensorflow.graphs.flow import is_fake_quantised
from opverify.pipeline.frontends.tensorflow.graphs.nodes import (
    LAST_PRODUCER_WITH_VAGUE_SHAPES,
    data_inputs,
    endpoint,
    full_name,
    originals_of,
)
from opverify.pipeline.frontends.tensorflow.graphs.weights import LargeWeights


def freeze(
    subgraph: Subgraph, shapes: Mapping[str, Shape], constants: Tensors, outputs: Sequence[Tensors]
) -> FrozenGraph:
    """Give the inputs these shapes, and put in the values of those that are `constants`."""
    graph_def = (large := LargeWeights(subgraph.graph_def)).left_out()
    graph_def.versions.producer = max(graph_def.versions.producer, LAST_PRODUCER_WITH_VAGUE_SHAPES + 1)
    ports = {port.node: port for port in subgraph.inputs}
    for node in graph_def.node:
        if (port := ports.get(node.name)) and port.name in constants:
            become_constant(node, constants[port.name], port.dtype)
        elif port:
            become_placeholder(node, port.dtype, shapes[port.name])
    fed = [replace(port, shape=shapes[port.name]) for port in subgraph.inputs if port.name not in constants]
    shaped = [
        replace(port, shape=common_shape([each[port.name].shape for each in outputs])) for port in subgraph.outputs
    ]
    taps, tapped = _taps(graph_def, shaped)
    return FrozenGraph(
        large.put_back(graph_def),
        tuple(fed),
        tapped,
        len(graph_def.node),
        taps=taps.SerializeToString(),
        has_functions=bool(graph_def.library.function),
        fake_quantised=is_fake_quantised(graph_def),
    )


def refrozen(graph: FrozenGraph, graph_def: GraphDef) -> FrozenGraph:
    """With other nodes between the same inputs and outputs. These keep their taps, by which a file's are told apart."""
    nodes = {node.name: node for node in graph_def.node}
    outputs = [replace(port, aliases=originals_of(port.tensor, nodes)) for port in graph.outputs]
    taps, tapped = _taps(graph_def, outputs)
    data = graph_def.SerializeToString(deterministic=True)
    return replace(graph, data=data, outputs=tapped, nodes=len(nodes), taps=taps.SerializeToString())


def _taps(graph_def: GraphDef, outputs: Sequence[Port]) -> tuple[GraphDef, tuple[Port, ...]]:
    """A Reshape that changes nothing, for each output that other nodes read too or that has no node to itself."""
    nodes = {node.name: node for node in graph_def.node}
    readers = Counter(endpoint(reference) for node in graph_def.node for reference in data_inputs(node))
    taps, taken, tapped = GraphDef(), {*nodes, *(port.tap for port in outputs if port.tap)}, []
    for port in outputs:
        tensor = port.tensor
        name, index = endpoint((tensor, *port.aliases)[-1])
        if nodes[name].op == "IdentityN":  # converters drop it, and MNN's would hand each tap its first input
            tensor = full_name(nodes[name].input[index])
            port = replace(port, aliases=(*port.aliases, tensor))
        chain = [endpoint(each) for each in (port.tensor, *port.aliases)]
        source = nodes[chain[-1][0]]
        shared = sum(readers[each] for each in chain) >= len(chain) or source.op == "Placeholder"
        if port.tap or shared or (len(output_types(source)) > 1 and len(outputs) > 1) or chain[-1][1] > 0:
            read = plain_name(tensor)  # MNN takes "x:0" for another tensor than "x", and would make an input of it
            dtype = {"T": {"type": tf.as_dtype(port.dtype).as_datatype_enum}}
            shape = taps.node.add(name=fresh_name("tap/shape", taken), op="Shape", input=[read], attr=dtype)
            port = replace(port, tap=port.tap or fresh_name("tap", taken))
            taps.node.add(name=port.tap, op="Reshape", input=[read, shape.name], attr=dtype)
        tapped.append(port)
    return taps, tuple(tapped)
