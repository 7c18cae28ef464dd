"""Large weights. TensorFlow copies a constant several times as it imports and runs a graph, so these go around it."""

import math
from collections.abc import Iterator

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.framework.node_def_pb2 import NodeDef

from opverify.pipeline.core import tensors
from opverify.pipeline.core.nameless import NamelessFile
from opverify.pipeline.core.tensors import Array
from opverify.pipeline.frontends.tensorflow.graphs.editing import become_placeholder

_FLOATS = {each.as_datatype_enum for each in (tf.float16, tf.float32, tf.float64)}


class LargeWeights:
    def __init__(self, graph_def: GraphDef) -> None:
        self._graph_def = graph_def
        self._nodes = {node.name: node for node in graph_def.node if _is_large(node)}

    def arrays(self) -> dict[str, Array]:
        """In TensorFlow's own memory, which is aligned so that a session takes them as they are."""
        with tf.device("/CPU:0"):
            made = ((name, tf.make_ndarray(node.attr["value"].tensor)) for name, node in self._nodes.items())
            return {name: np.asarray(memoryview(tf.constant(values))) for name, values in made}

    def left_out(self) -> GraphDef:
        """A copy of the graph, in which they have only their dtypes and shapes."""
        source, hollow = self._graph_def, GraphDef()
        if not self._nodes:
            hollow.CopyFrom(source)
            return hollow
        hollow.MergeFrom(_frame_of(source))
        hollow.node.extend(_hollow(node) if node.name in self._nodes else node for node in source.node)
        return hollow

    def as_inputs(self) -> GraphDef:
        if not self._nodes:
            return self._graph_def
        for node in (hollow := self.left_out()).node:
            if node.name in self._nodes:
                become_placeholder(node, tf.as_dtype(node.attr["dtype"].type).name, _shape_of(node))
        return hollow

    def put_back(self, hollow: GraphDef) -> bytes:
        """Serialised. Messages that follow one another are read as one."""

        def parts() -> Iterator[GraphDef]:
            yield from (GraphDef(node=[self._nodes.get(node.name, node)]) for node in hollow.node)
            yield _frame_of(hollow)

        if not self._nodes:
            return bytes(hollow.SerializeToString(deterministic=True))
        return NamelessFile.holding(each.SerializeToString(deterministic=True) for each in parts()).view()


def _is_large(node: NodeDef) -> bool:
    if node.op != "Const" or node.input or "value" not in node.attr or node.attr["value"].tensor.dtype not in _FLOATS:
        return False
    return math.prod(_shape_of(node)) >= tensors.LARGE_WEIGHTS and not node.attr["value"].tensor.float_val


def _shape_of(node: NodeDef) -> tuple[int, ...]:
    return tuple(each.size for each in node.attr["value"].tensor.tensor_shape.dim)


def _hollow(node: NodeDef) -> NodeDef:
    own = node.attr["value"].tensor
    attrs = {"dtype": {"type": own.dtype}, "value": {"tensor": {"dtype": own.dtype, "tensor_shape": own.tensor_shape}}}
    return NodeDef(name=node.name, op=node.op, attr=attrs)


def _frame_of(graph_def: GraphDef) -> GraphDef:
    return GraphDef(**{field.name: value for field, value in graph_def.ListFields() if field.name != "node"})
