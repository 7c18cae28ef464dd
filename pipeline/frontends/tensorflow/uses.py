"""Where an input's values go: through casts, reshapes, slices and plain arithmetic, and into branches and loops."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.function_pb2 import FunctionDef
from tensorflow.python.framework.function_def_to_graph import function_def_to_graph

from opverify.pipeline.core.tensors import Array
from opverify.pipeline.frontends.routes import Arithmetic, Route, Slice, Use, line_of
from opverify.pipeline.frontends.tensorflow.graphs.nodes import FUNCTIONAL_OPS, bodies_of, functions_by_name
from opverify.pipeline.frontends.tensorflow.graphs.parsers import PARSERS
from opverify.pipeline.frontends.tensorflow.graphs.tables import FIND
from opverify.pipeline.frontends.tensorflow.reference import Reference

_REARRANGING = (
    *("Identity", "StopGradient", "Snapshot", "EnsureShape", "Cast", "Reshape", "ExpandDims", "Squeeze", "Transpose"),
    *("Tile", "BroadcastTo", "Enter", "Switch"),
)
_SLICING = ("StridedSlice", "Slice", "Unpack", "SplitV", "GatherV2")
# op -> the input whose values come out of it again
_HANDED_ON = {
    **dict.fromkeys((*_REARRANGING, *_SLICING, "Abs", "Pad", "PadV2", "ReverseV2", "ReverseSequence", "Exit"), 0),
    **dict.fromkeys(("TensorListFromTensor", "TensorListGetItem", "TensorListStack"), 0),
    **dict.fromkeys(("TensorArrayScatterV3", "TensorArrayReadV3"), 2),
    "Split": 1,
}
# op -> an input, and the output that has its values in another structure
_RESTRUCTURED = {
    **dict.fromkeys(("Unique", "UniqueV2", "GatherNd", "UnicodeEncode"), (0, 0)),
    **dict.fromkeys(("SparseFillEmptyRows", "SparseReorder", "SparseSlice"), (1, 1)),
    **dict.fromkeys(("UnicodeDecode", "UnicodeDecodeWithOffsets"), (0, 1)),
    "SparseToDense": (2, 0),
    "RaggedTensorToTensor": (1, 0),
}
_JOINING = ("Pack", "ConcatV2", "Merge", "Maximum", "Minimum")
_ARITHMETIC = {"Add": np.add, "AddV2": np.add, "Sub": np.subtract, "Mul": np.multiply}
_SIGNS: dict[str, Arithmetic] = {"Add": "+", "AddV2": "+", "Sub": "-", "Mul": "*", "RealDiv": "/"}
_POOLING = ("Sum", "Mean", "Max", "EuclideanNorm")


class Uses:
    def __init__(self, reference: Reference) -> None:
        self._graph, self._large_weights = reference.graph, reference.weights
        self._library = functions_by_name(reference.graph_def)
        self._bodies: dict[Any, list[Any]] = {}  # by the node that calls them
        self._callers: dict[Any, Any] = {}
        self._passed: dict[Any, Any] = {}  # from an argument that never changes to the caller's tensor

    def of(self, tensor: Any) -> list[Use]:
        """Of a tensor, or of its name."""
        uses, seen = [], set()
        pending = [(self._graph.get_tensor_by_name(tensor) if isinstance(tensor, str) else tensor, Route())]
        while pending:
            current, route = pending.pop()
            if current.ref() in seen:
                continue
            seen.add(current.ref())
            pending += ((each, route) for each in self._returned(current))
            for node in dict.fromkeys(current.consumers()):
                for place in (place for place, each in enumerate(node.inputs) if each is current):
                    onward = list(self._onward(node, place, route))
                    uses.append(Use(node, place, route, not onward))
                    pending += onward
        return uses

    def source(self, tensor: Any) -> Any:
        """The tensor whose values this one holds."""
        while tensor.ref() in self._passed or tensor.op.type in _REARRANGING:
            tensor = self._passed.get(tensor.ref()) if tensor.ref() in self._passed else tensor.op.inputs[0]
        return tensor

    def constant(self, tensor: Any, depth: int = 2) -> Array | None:
        """The real numbers in a tensor that no input changes, in no particular shape."""
        source = self.source(tensor)
        if source.op.type in ("ZerosLike", "OnesLike"):
            return np.array([float(source.op.type == "OnesLike")])
        if source.op.type == "Fill":
            return self.constant(source.op.inputs[1])
        if source.op.type in _ARITHMETIC and depth:
            first, second = (self.constant(each, depth - 1) for each in source.op.inputs)
            if first is None or second is None or min(first.size, second.size) != 1:
                return None
            return np.asarray(_ARITHMETIC[source.op.type](first, second))
        is_real = source.dtype.is_floating or source.dtype.is_integer or source.dtype.is_bool
        values = tf.get_static_value(source) if is_real else None
        return None if values is None else np.ravel(values)

    def number(self, tensor: Any) -> float | None:
        """The value of a constant that has only one."""
        values = self.constant(tensor)
        return float(values[0]) if values is not None and values.size and (values == values[0]).all() else None

    def last_axes(self, reduction: Any) -> int:
        """How many axes there are from the first that a reduction takes."""
        axes, rank = self.constant(reduction.inputs[1]), reduction.inputs[0].shape.rank
        if axes is None or not axes.size or not rank:
            return 1
        return int(rank - (axes % rank).min())

    def _onward(self, node: Any, place: int, route: Route) -> Iterator[tuple[Any, Route]]:
        op = node.type
        if op in FUNCTIONAL_OPS:
            if (index := place - FUNCTIONAL_OPS[op][1]) >= 0:
                inside = replace(route, looped=route.looped or op.endswith("While"))
                yield from ((body.inputs[index], inside) for body in self._bodies_of(node))
        elif _HANDED_ON.get(op) == place and op in (*_SLICING, "Split") and node.graph is self._graph:
            yield from ((each, replace(route, sliced=Slice(each.name, route))) for each in node.outputs)
        elif _HANDED_ON.get(op) == place:
            yield from ((each, replace(route, looped=route.looped or op == "Enter")) for each in node.outputs)
        elif unchanged := _holding_the_same(node, place):
            yield from ((each, route) for each in unchanged)
        elif op in (*_POOLING, "Square", "Sqrt") and place == 0 and not route.offset:
            axes = self.last_axes(node) if op in _POOLING else 0
            yield node.outputs[0], replace(route, pooled=(route.pooled or 0) + axes)
        elif line := self._line(node, place):
            yield node.outputs[0], route.through(*line)

    def _line(self, node: Any, place: int) -> tuple[float, float] | None:
        """The scale and offset that a node applies."""
        if node.type in ("Neg", "LogicalNot"):
            return -1, node.type == "LogicalNot"
        return line_of(_SIGNS[node.type], place, self.number(node.inputs[1 - place])) if node.type in _SIGNS else None

    def _returned(self, tensor: Any) -> list[Any]:
        """The caller's outputs that a tensor of a branch or a loop's body becomes."""
        if (caller := self._callers.get(tensor.graph)) is None or len(tensor.graph.outputs) != len(caller.outputs):
            return []
        return [outer for inner, outer in zip(tensor.graph.outputs, caller.outputs, strict=True) if inner is tensor]

    def _bodies_of(self, node: Any) -> list[Any]:
        if node not in self._bodies:
            passed = list(node.inputs)[FUNCTIONAL_OPS[node.type][1] :]
            functions = bodies_of(node.node_def, self._library)
            self._bodies[node] = bodies = [self._body(each, passed, node.type.endswith("While")) for each in functions]
            self._callers |= dict.fromkeys(bodies, node)
            for index, outer in enumerate(passed):
                last = bodies[-1]
                if not node.type.endswith("While") or self.source(last.outputs[index]) is last.inputs[index]:
                    self._passed |= {body.inputs[index].ref(): outer for body in bodies}
        return self._bodies[node]

    def _is_constant(self, node: Any) -> bool:
        return node.type == "Const" or (node.graph is self._graph and node.name in self._large_weights)

    def _body(self, function: FunctionDef, passed: list[Any], is_loop: bool) -> Any:
        # A loop may change the shapes that it starts with.
        shapes = [each.shape if not is_loop or self._is_constant(self.source(each).op) else None for each in passed]
        with self._graph.as_default():
            try:
                return function_def_to_graph(function, input_shapes=shapes)
            except ValueError:
                return function_def_to_graph(function, input_shapes=[None] * len(passed))


def _holding_the_same(node: Any, place: int) -> list[Any]:
    """The outputs that have the values of that input, among others or in another structure."""
    op = node.type
    if op in _JOINING or (op.startswith("Select") and place > 0):
        return [node.outputs[0]]
    if op == "IdentityN":
        return [node.outputs[place]]
    if op in _RESTRUCTURED and _RESTRUCTURED[op][0] == place:
        return [node.outputs[_RESTRUCTURED[op][1]]]
    keeps_words = node.inputs[place].dtype == tf.string and op != FIND and op not in PARSERS
    return [each for each in node.outputs if keeps_words and each.dtype == tf.string]
