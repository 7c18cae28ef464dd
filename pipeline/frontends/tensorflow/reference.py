"""TensorFlow's own result, from its plain CPU kernels with no graph optimisation."""

import re
from collections.abc import Collection, Sequence
from types import TracebackType
from typing import Self

import numpy as np
import tensorflow as tf

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.core.frozen import Port
from opverify.pipeline.core.tensors import Array, Shape, Tensors, numpy_dtype
from opverify.pipeline.frontends.base import Rejected
from opverify.pipeline.frontends.tensorflow.graphs.cut import Subgraph, plain_shape
from opverify.pipeline.frontends.tensorflow.graphs.nodes import every_node, op_def
from opverify.pipeline.frontends.tensorflow.graphs.weights import LargeWeights
from opverify.pipeline.frontends.tensorflow.layout import runnable_on_cpu

# A NaN from these can vanish in a ReLU or an ArgMax, and runtimes then differ through no fault of theirs.
_LIMITED = frozenset(["Log", "Log1p", "Sqrt", "Rsqrt", "Pow", "Asin", "Acos", "Acosh", "Atanh", "Xlogy", "Xlog1py"])
_CONFIG = tf.compat.v1.ConfigProto(
    device_count={"GPU": 0},
    inter_op_parallelism_threads=-1,  # in the calling thread
    graph_options={"rewrite_options": {"disable_meta_optimizer": True}, "optimizer_options": {"opt_level": -1}},
)


class Reference:
    def __init__(self, subgraph: Subgraph, seeds: Collection[str] = ()) -> None:
        """`seeds` are the constants that were variables, and that the source changes with each random draw."""
        self.subgraph = subgraph
        self._seeds = [node for node in subgraph.graph_def.node if node.name in seeds and node.op == "Const"]
        self.graph_def = runnable_on_cpu(subgraph.graph_def)
        large = LargeWeights(self.graph_def)
        try:
            self.weights = large.arrays()
            with tf.Graph().as_default() as self.graph:
                tf.import_graph_def(large.as_inputs(), name="")
        except (ValueError, TypeError, tf.errors.OpError) as error:
            raise InvalidInput(f"TensorFlow cannot load the graph: {_cause(str(error))}") from None
        self._session = tf.compat.v1.Session(graph=self.graph, config=_CONFIG)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        self._session.close()

    @property
    def may_be_random(self) -> bool:
        definitions = (op_def(node.op) for node in every_node(self.graph_def))
        return bool(self._seeds) or any(each and each.is_stateful for each in definitions)

    def run_again(self, inputs: Tensors, number: int) -> dict[str, Array]:
        """The outputs of a later call of the source, whose seeds have moved on."""
        seeds = {f"{node.name}:0": tf.make_ndarray(node.attr["value"].tensor) ^ (number + 1) for node in self._seeds}
        return self.run(inputs, more=seeds)[0]

    def shape_of(self, port: Port) -> Shape | None:
        return plain_shape(self.graph.get_tensor_by_name(port.tensor).shape)

    def nan_sources(self) -> list[str]:
        if any(node.op == "Switch" for node in self.graph_def.node):  # a tensor in a branch or loop cannot be fetched
            return []
        return [f"{node.name}:0" for node in self.graph_def.node if node.op in _LIMITED]

    def run(
        self, inputs: Tensors, inner: Sequence[str] = (), more: Tensors | None = None
    ) -> tuple[dict[str, Array], list[Array]]:
        feeds = {port.tensor: inputs[port.name] for port in self.subgraph.inputs} | dict(more or {})
        ports = self.subgraph.outputs
        results = self._fetch([*(port.tensor for port in ports), *inner], feeds)
        outputs = {port.name: _array(each, port.dtype) for port, each in zip(ports, results, strict=False)}
        return outputs, [np.asarray(each) for each in results[len(ports) :]]

    def inner(self, tensor: str, feeds: Tensors) -> Array:
        """One tensor, from only the tensors that it needs."""
        return np.asarray(self._fetch([tensor], feeds)[0])

    def _fetch(self, tensors: Sequence[str], feeds: Tensors) -> list[object]:
        weights = {f"{name}:0": values for name, values in self.weights.items()}
        try:
            return list(self._session.run(tensors, {**weights, **feeds}))
        except (ValueError, tf.errors.OpError) as error:
            text = getattr(error, "message", str(error))
            node = getattr(error, "node_def", None)
            place = f' at "{node.name}" ({node.op})' if node else ""
            raise Rejected(f"TensorFlow rejects the graph{place}: {_cause(text)}") from None


def _array(values: object, dtype: str) -> Array:
    return np.asarray(values, numpy_dtype(dtype.removeprefix("q")))  # quantised dtypes are plain integers


def _cause(text: str) -> str:
    """Newer messages put the cause after a Python stack that means nothing to the user."""
    text = re.sub(r"(?s)^Graph execution error:(.*\nNode: '[^\n]*'\n)?", "", text)
    return text.strip().partition("\n")[0].partition(" for '{{node")[0][:400]
