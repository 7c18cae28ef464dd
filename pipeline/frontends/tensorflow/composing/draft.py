"""A graph that grows one op at a time. Each is run on sample data first, and refused unless it gives sound values."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.graph_pb2 import GraphDef

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.core.tensors import DTYPES, Array, Shape
from opverify.pipeline.data.generate import generate
from opverify.pipeline.spec.data import DataSpec
from opverify.pipeline.spec.shapes import Dimension

OPEN = -1
_BATCHES = (1, 2, 3)  # one for each sample, and all that an open size is called with
_MOST_ELEMENTS = 20_000
_LARGEST_VALUE = 1000  # so that other data than the samples does not overflow either
_NO_OPS = ("Placeholder", "Const", "Identity")
_CONTROL = ("While", "StatelessWhile", "Switch")  # some patterns have them, and no slice can be cut from inside


class Unfit(Exception):
    pass


@dataclass(frozen=True, eq=False)
class Value:
    tensor: Any
    samples: tuple[Array, ...]

    @property
    def dtype(self) -> str:
        return str(self.tensor.dtype.name)

    @property
    def shape(self) -> Shape:
        sizes = zip(*(each.shape for each in self.samples), strict=True)
        return tuple(each[0] if len(set(each)) == 1 else OPEN for each in sizes)

    @property
    def can_be_read(self) -> bool:
        """Whether its shape is sure to be the same for other data, and its values are real numbers."""
        shapes, stated = [each.shape for each in self.samples], self.tensor.shape
        if self.dtype.startswith("complex") or stated.rank is None or len(set(map(len, shapes))) > 1:
            return False
        unknown = [axis for axis, size in enumerate(stated) if size is None]
        follows = all(
            shape[at] == shapes[0][at] * n for at in unknown for shape, n in zip(shapes, _BATCHES, strict=True)
        )
        return len(unknown) <= 1 and follows


class Draft:
    def __init__(self, rng: np.random.Generator) -> None:
        self._graph, self._rng = tf.Graph(), rng
        self._inputs: dict[str, tuple[Shape, DataSpec]] = {}

    def input(self, data: DataSpec, dtype: str, shape: Shape) -> Value:
        with self._graph.as_default():
            tensor = tf.compat.v1.placeholder(dtype, [None if size == OPEN else size for size in shape], "x")
        self._inputs[tensor.op.name] = shape, data
        shapes = (tuple(batch if size == OPEN else size for size in shape) for batch in _BATCHES)
        return Value(tensor, tuple(self.drawn(data, dtype, each) for each in shapes))

    def drawn(self, data: DataSpec, dtype: str, shape: Shape) -> Array:
        if np.prod(shape) > _MOST_ELEMENTS:
            raise Unfit
        return np.asarray(generate("x", data, dtype, shape, self._rng))

    def constant(self, values: Array) -> Value:
        with self._graph.as_default():
            return Value(tf.constant(values), (values,) * len(_BATCHES))

    def apply(self, function: Callable[[Any], Any], operands: Any) -> list[Value]:
        """`operands` is a value, or lists and dicts of them. `function` gets their tensors. Raises Unfit."""
        try:
            with self._graph.as_default():  # first, since a kernel may abort on what shape inference only refuses
                tensors = tf.nest.flatten(function(tf.nest.map_structure(lambda each: each.tensor, operands)))
            if any(map(_is_too_large, tensors)):  # a Tile can ask for gigabytes
                raise Unfit
            runs = [tf.nest.flatten(function(_sample(operands, number))) for number in range(len(_BATCHES))]
        except (InvalidInput, ValueError, TypeError, IndexError, tf.errors.OpError):
            raise Unfit from None
        results = [
            Value(tensor, tuple(np.asarray(each) for each in samples))
            for tensor, *samples in zip(tensors, *runs, strict=True)
        ]
        if not all(map(_is_sound, results)) or any(node.type in _CONTROL for node in upstream(results)):
            raise Unfit
        return results

    def finished(self, outputs: Sequence[Value]) -> tuple[GraphDef, list[str]]:
        """With only what these need, and their names."""
        with self._graph.as_default():
            names = [tf.identity(each.tensor, name="y").op.name for each in outputs]
        needed = {*names, *(node.name for node in upstream(outputs))}
        whole = self._graph.as_graph_def()
        return GraphDef(node=[node for node in whole.node if node.name in needed], versions=whole.versions), names

    def inputs_of(self, graph_def: GraphDef) -> dict[str, tuple[tuple[Dimension, ...], DataSpec]]:
        inputs = ((node.name, *self._inputs[node.name]) for node in graph_def.node if node.name in self._inputs)
        batches = (_BATCHES[0], _BATCHES[-1])
        return {
            name: (tuple(batches if size == OPEN else size for size in shape), data) for name, shape, data in inputs
        }


def upstream(values: Iterable[Value]) -> set[Any]:
    """The nodes that give them, and all that those need."""
    found, new = set[Any](), {each.tensor.op for each in values}
    while new:
        found |= new
        new = {tensor.op for node in new for tensor in node.inputs} - found
    return found


def count_ops(values: Iterable[Value]) -> int:
    return sum(node.type not in _NO_OPS for node in upstream(values))


def _sample(operands: Any, number: int) -> Any:
    return tf.nest.map_structure(lambda each: tf.constant(each.samples[number]), operands)


def _is_too_large(tensor: Any) -> bool:
    return tensor.shape.rank is not None and math.prod(size or 1 for size in tensor.shape) > _MOST_ELEMENTS


def _is_sound(value: Value) -> bool:
    """Values that do not follow the inputs would hide a fault before them."""
    if value.dtype not in DTYPES or not all(0 < each.size <= _MOST_ELEMENTS for each in value.samples):
        return False
    flat = [each.ravel().astype(np.complex128) for each in value.samples]
    least = min(each.size for each in flat)
    varies = any(not np.allclose(flat[0][:least], each[:least], 1e-3, 1e-5) for each in flat[1:])
    return varies and bool((np.abs(np.concatenate(flat)) <= _LARGEST_VALUE).all())
