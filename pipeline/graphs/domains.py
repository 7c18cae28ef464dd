"""Keep generated data inside a graph's domain: by reading the graph where that can tell, and else by trying."""

import itertools
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from opverify.pipeline.data.bounds import Bounds, covering, overlap
from opverify.pipeline.data.feeds import inference_value
from opverify.pipeline.data.recipes import Recipe
from opverify.pipeline.errors import InvalidInput
from opverify.pipeline.graphs.frozen import Port
from opverify.pipeline.graphs.reference import Reference, Rejected
from opverify.pipeline.spec.data import DataSpec
from opverify.pipeline.tensors import Array, Tensors, is_inexact, numpy_dtype

Recipes = Mapping[str, Recipe]

DEFAULT = DataSpec()
_FLOAT_DOMAINS = (DEFAULT, *(DataSpec(uniform=bounds) for bounds in ((0.1, 2), (0.05, 0.95), (1.1, 3), (-0.9, 0.9))))
_INTEGER_DOMAINS = (DEFAULT, *(DataSpec(integers=bounds) for bounds in ((0, 9), (1, 9), (0, 1), (0, 0))))
# The same, for an input whose bounds say how far it goes.
_BOUNDED_FLOAT_DOMAINS = ((0.1, math.inf), (0.05, 0.95), (1.1, math.inf), (-0.9, 0.9))
_BOUNDED_INTEGER_DOMAINS = ((0, math.inf), (1, math.inf), (0, 1), (0, 0))
_MOST_COMBINED = 2
_SPARSE = re.compile("Sparse(?!SoftmaxCross|Segment|MatMul)")
_KEEPS_VALUES = (
    *("Identity", "StopGradient", "Cast", "Reshape", "ExpandDims", "Squeeze", "Transpose"),
    *("StridedSlice", "Slice", "Unpack", "Split", "Tile"),
)
# A NaN from these can vanish in a ReLU or an ArgMax, and runtimes then differ through no fault of theirs.
_LIMITED = frozenset(["Log", "Log1p", "Sqrt", "Rsqrt", "Pow", "Asin", "Acos", "Acosh", "Atanh", "Xlogy", "Xlog1py"])


def _choices(reference: Reference, port: Port, bounds: Bounds | None) -> list[Recipe]:
    """How an input can be drawn, the widest way first."""
    spec, dtype = _inferred(port, reference.graph.get_tensor_by_name(port.tensor)), numpy_dtype(port.dtype)
    if spec.constant is not None or not (is_inexact(dtype) or dtype.kind in "iu"):
        return [Recipe(spec)]
    if not bounds:
        domains = _FLOAT_DOMAINS if is_inexact(dtype) else _INTEGER_DOMAINS
        return [Recipe(each) for each in (domains if spec is DEFAULT else [spec])]
    widest = covering(bounds, port.dtype)
    if spec.integers:
        return [Recipe(overlap(spec.integers, bounds, port.dtype, whole=True) or spec, bounds)]
    narrower = _BOUNDED_FLOAT_DOMAINS if is_inexact(dtype) else _BOUNDED_INTEGER_DOMAINS
    specs = [widest, *(overlap(ends, bounds, port.dtype) or widest for ends in narrower)]
    return [Recipe(each, bounds) for each in specs]


def _inferred(port: Port, tensor: Any) -> DataSpec:
    if port.shape == () and (value := inference_value(port)) is not None:
        return DataSpec(constant=value)
    uses = list(_uses(tensor))
    # The last two operands of SparseToDense are plain values, whatever their dtype.
    sparse = [node for node, place in uses if _SPARSE.match(node.type) and (node.type != "SparseToDense" or place < 2)]
    if port.dtype == "int64" and sparse:
        raise InvalidInput(f'Input "{port.name}" is part of a sparse tensor, which cannot be generated. Give --inputs.')
    if bounds := [bound for use in uses if (bound := _index_bound(*use))]:
        if tensor.dtype.is_bool:
            return DEFAULT
        return DataSpec(integers=(0, min(min(bounds) - 1, _largest_exact_integer(tensor.dtype))))
    casts = [node.outputs[0].dtype for node, _ in uses if node.type == "Cast" and node.outputs[0].dtype.is_integer]
    if casts and tensor.dtype.is_floating:  # values near zero would all become zero
        return DataSpec(uniform=(0 if any(dtype.is_unsigned for dtype in casts) else -100, 100))
    return DEFAULT


def _largest_exact_integer(dtype: Any) -> int:
    if dtype.is_integer:
        return int(dtype.max)
    return 1 << 11 if dtype.size == 2 else 1 << 24


def _uses(tensor: Any) -> Iterator[tuple[Any, int]]:
    """Each node that reads the tensor's values, however they were rearranged, and at which input."""
    pending, seen = [tensor], set()
    while pending:
        current = pending.pop()
        for node in current.consumers():
            for place in (place for place, each in enumerate(node.inputs) if each is current):
                yield node, place
                if _hands_on(node.type, place) and node not in seen:
                    seen.add(node)
                    pending += node.outputs


def _hands_on(op: str, place: int) -> bool:
    if op.startswith("Select"):  # Keras wraps negative indices around with one before it gathers
        return place > 0
    return op in _KEEPS_VALUES and place == (1 if op == "Split" else 0)


def _index_bound(node: Any, place: int) -> int | None:
    if node.type in ("Gather", "GatherV2", "GatherNd") and place == 1 and node.inputs[0].shape.rank:
        sizes = node.inputs[0].shape.as_list()
        if node.type == "GatherNd":
            depth = node.inputs[1].shape[-1] if node.inputs[1].shape.rank else None
            return min(filter(None, sizes[:depth]), default=None)
        axis = tf.get_static_value(node.inputs[2]) if node.type == "GatherV2" else 0
        return None if axis is None else sizes[int(axis)]
    if (node.type, place) in (("OneHot", 0), ("UnsortedSegmentSum", 1)):
        depth = tf.get_static_value(node.inputs[place + 1])
        return None if depth is None else int(depth)
    return None


Attempt = list[tuple[Tensors, Tensors]]  # the inputs and outputs of each draw


def within_domain(
    reference: Reference,
    free: Sequence[Port],
    bounds: Mapping[str, Bounds],
    draw: Callable[[Recipes], Sequence[Tensors]],
) -> tuple[Recipes, Attempt]:
    """The widest data for the `free` inputs that gives finite values; failing that, the most finite ones."""
    search = _Search(reference, draw, watch=bool(free))
    choices = {port: _choices(reference, port, bounds.get(port.name)) for port in free}
    start = {port.name: each[0] for port, each in choices.items()}
    adjustable = {port: each for port, each in choices.items() if len(each) > 1}
    found = next((recipes for recipes in _candidates(start, adjustable) if search.is_sound(recipes)), None)
    if found is not None and found != start and len(adjustable) > 1:
        for name in (port.name for port in adjustable):  # give negative values back to every input that can take them
            if found[name] != start[name] and search.is_sound(wider := {**found, name: start[name]}):
                found = wider
    return search.best()


def _candidates(start: Recipes, choices: Mapping[Port, Sequence[Recipe]]) -> Iterator[Recipes]:
    """All inputs narrowed alike, then floats and integers apart, then a few inputs in every combination."""
    levels = range(len(_FLOAT_DOMAINS))
    floats = [is_inexact(numpy_dtype(port.dtype)) for port in choices]
    alike = [(level,) * len(choices) for level in levels]
    apart = [tuple(a if is_float else b for is_float in floats) for a in levels for b in levels]
    combined = itertools.product(levels, repeat=len(choices)) if len(choices) <= _MOST_COMBINED else ()
    for choice in dict.fromkeys((*alike, *apart, *combined)):
        yield {**start, **{port.name: choices[port][level] for port, level in zip(choices, choice, strict=True)}}


class _Search:
    def __init__(self, reference: Reference, draw: Callable[[Recipes], Sequence[Tensors]], watch: bool) -> None:
        self._reference, self._draw = reference, draw
        ops = {node.op for node in reference.graph_def.node}
        watch = watch and "Switch" not in ops  # a tensor inside a branch or loop cannot be fetched
        self._watched = [f"{node.name}:0" for node in reference.graph_def.node if watch and node.op in _LIMITED]
        self._best: tuple[float, Recipes, Attempt] | None = None
        self._first_rejection: Rejected | None = None

    def is_sound(self, recipes: Recipes) -> bool:
        attempt: Attempt = []
        shares = []
        try:
            for inputs in self._draw(recipes):
                outputs, watched = self._reference.run(inputs, self._watched)
                attempt.append((inputs, outputs))
                shares += [*map(_finite_share, outputs.values()), *(_share(each == each) for each in watched)]
        except Rejected as rejection:
            self._first_rejection = self._first_rejection or rejection
            return False
        share = sum(shares) / len(shares)
        if self._best is None or share > self._best[0] or share == 1:
            self._best = (share, recipes, attempt)
        return share == 1

    def best(self) -> tuple[Recipes, Attempt]:
        if self._best is None:
            assert self._first_rejection is not None
            raise self._first_rejection
        return self._best[1:]


def _finite_share(values: Array) -> float:
    return _share(np.isfinite(values)) if is_inexact(values.dtype) else 1


def _share(flags: Array) -> float:
    return np.count_nonzero(flags) / flags.size if flags.size else 1
