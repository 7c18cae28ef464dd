"""Kinds of fault, each planted by replacing one tensor of a graph while TensorFlow runs it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from opverify.pipeline.core.frozen import FrozenGraph
from opverify.pipeline.core.tensors import Tensors

PRODUCTS = ("MatMul", "BatchMatMulV2", "Conv2D", "DepthwiseConv2dNative")
SPATIAL = ("Conv2D", "DepthwiseConv2dNative", "AvgPool", "ResizeBilinear")
SUMS = ("Sum", "Mean", "Cumsum", *PRODUCTS)
CURVES = ("Exp", "Log", "Sqrt", "Rsqrt", "Tanh", "Sigmoid", "Elu", "Cos", "Erf", "Softmax", "LogSoftmax")
ANY = (*SUMS, *SPATIAL, *CURVES, "RealDiv", "Mul")


@dataclass(frozen=True)
class Kind:
    ops: tuple[str, ...]
    operand: int | None  # which input is spoilt; None for the output
    spoil: Callable[[np.ndarray], np.ndarray]
    fits: Callable[[np.ndarray], bool] = lambda values: values.size > 1


def _with(values, index, replacement):
    changed = values.copy()
    changed[index] = replacement
    return changed


def _last(values):
    return tuple(size - 1 for size in values.shape)


def _int8(values):
    step = np.abs(values).max() / 127
    return np.rint(values / step) * step


def _table(values):
    """A lookup table of 4,096 entries without interpolation."""
    step = np.ptp(values) / 4096
    return np.rint(values / step) * step


KINDS = {
    "weights in float16": Kind(PRODUCTS, 1, lambda w: w.astype(np.float16)),
    "weights in int8": Kind(PRODUCTS, 1, _int8),
    "one activation in float16": Kind(ANY, None, lambda y: y.astype(np.float16)),
    "one activation cut to bfloat16": Kind(ANY, None, lambda y: (y.view(np.uint32) & 0xFFFF0000).view(np.float32)),
    "wrong epsilon": Kind(("AddV2",), 1, lambda e: e * 10, lambda e: e.size == 1 and 0 < e.item() <= 1e-3),
    "last term dropped": Kind(SUMS, 0, lambda x: _with(x, (..., -1), 0)),
    "mean off by a thousandth": Kind(("Mean",), None, lambda y: y * 1.001),
    "bias dropped": Kind(("BiasAdd",), 1, np.zeros_like),
    "last element unwritten": Kind(ANY, None, lambda y: _with(y, _last(y), 0)),
    "two channels swapped": Kind(
        ANY, None, lambda y: _with(y, (..., [0, 1]), y[..., [1, 0]]), lambda y: y.shape[-1:] > (1,)
    ),
    "padding on the wrong side": Kind(SPATIAL, 0, lambda x: np.roll(x, 1, axis=2)),
    "kernel transposed": Kind(SPATIAL[:2], 1, lambda w: w.swapaxes(0, 1), lambda w: w.shape[0] == w.shape[1] > 1),
    "input clamped": Kind(CURVES, 0, lambda x: np.clip(x, *np.quantile(x, [0.02, 0.98]))),
    "lookup table": Kind(CURVES, 0, _table),
    "small values flushed": Kind(ANY, None, lambda y: y * (np.abs(y) > 2e-3 * np.abs(y).max())),
    "constant wrong in the fourth digit": Kind(ANY, None, lambda y: y * 1.0003),
}


def planted(graph: FrozenGraph, inputs: Tensors, rng: np.random.Generator) -> Iterator[tuple[str, str, Tensors]]:
    """For each kind that the graph has a place for: the kind, a node picked at random, and the outputs."""
    with tf.Graph().as_default() as imported:
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(graph.data), name="")
    config = tf.compat.v1.ConfigProto(graph_options={"rewrite_options": {"disable_meta_optimizer": True}})
    feeds = {port.tensor: inputs[port.name] for port in graph.inputs}
    with tf.compat.v1.Session(graph=imported, config=config) as session:
        for name, kind in KINDS.items():
            nodes = [node for node in imported.get_operations() if node.type in kind.ops]
            for node in (nodes[index] for index in rng.permutation(len(nodes))):
                tensor = node.outputs[0] if kind.operand is None else node.inputs[kind.operand]
                values = np.asarray(session.run(tensor, feeds))
                if values.dtype == np.float32 and kind.fits(values):
                    spoilt = feeds | {tensor.name: np.asarray(kind.spoil(values), np.float32)}
                    yield name, node.name, session.run({port.name: port.tensor for port in graph.outputs}, spoilt)
                    break
