"""One of the catalogue's calls, made on a tensor of another shape. These are guesses, which the draft tries out."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.core.tensors import Array, Shape
from opverify.pipeline.data.generate import literal
from opverify.pipeline.frontends.tensorflow.composing.draft import OPEN, Draft, Unfit, Value
from opverify.pipeline.frontends.tensorflow.composing.glue import Glue, bounds_of
from opverify.pipeline.frontends.tensorflow.op_cases.graph import outputs_of
from opverify.pipeline.frontends.tensorflow.op_cases.operands import arranged, dtypes_of
from opverify.pipeline.frontends.tensorflow.op_cases.signature import signature_of
from opverify.pipeline.ops.graphs.moves import Way
from opverify.pipeline.ops.index import OPS
from opverify.pipeline.spec.data import DataSpec

_SIMPLIFIED = (0, 1, 1, -1, 2, 2, 0.5, -0.5, 3, 6)  # converters have rules for operands of these values
_SHARED, _CONSTANT, _ONE_NUMBER, _BROADCAST, _KEPT, _AS_BEFORE = 0.4, 0.6, 0.3, 0.5, 0.3, 0.85


class Caller:
    def __init__(self, draft: Draft, rng: np.random.Generator, way: Way, known: Sequence[Value]) -> None:
        """`known` are the tensors that it may share."""
        self._draft, self._rng, self._way, self._case, self._known = draft, rng, way, way.case, known
        self._broadcasts = self._happens(_BROADCAST)
        self._sizes: dict[int, int] = {}
        self._signature = signature_of(way.case.op)
        try:
            self.dtypes = dtypes_of(way.case, self._signature)
        except InvalidInput:
            raise Unfit from None

    def shape_of(self, name: str) -> Shape:
        return tuple(size for size in self._case.input_shapes.get(name, ()) if isinstance(size, int))

    def data_of(self, name: str) -> DataSpec:
        return self._case.data.get(name, DataSpec())

    def on(self, name: str, value: Value) -> list[Value]:
        """With that operand. Raises Unfit."""
        old, new = self.shape_of(name), value.shape
        value = Glue(self._draft, self._rng).within(value, self.data_of(name))
        try:
            operands = {each: value if each == name else self._operand(each, old, new) for each in self.dtypes}
        except InvalidInput:
            raise Unfit from None
        lacks_an_axis = any(len(given.shape) < 2 <= len(self.shape_of(each)) for each, given in operands.items())
        if lacks_an_axis and not OPS[self._case.op].checks_matrices:
            raise Unfit
        return self._draft.apply(self._call, operands)

    def _call(self, tensors: dict[str, Any]) -> list[Any]:
        return list(outputs_of(self._case, self._signature, arranged(self._case, self._signature, tensors)).values())

    def _operand(self, name: str, old: Shape, new: Shape) -> Value:
        data, dtype = self.data_of(name), self.dtypes[name]
        written = self._case.values.get(name, data.constant)
        if written is not None:
            return self._draft.constant(self._resized(literal(name, written, dtype), old, new))
        shape = self._shape(self.shape_of(name), old, new)
        fixed = tuple(map(abs, shape))
        if name not in self._way.free:  # it is valid for these values, which have been run
            return self._draft.constant(self._draft.drawn(data, dtype, fixed))
        alike = [each for each in self._known if each.dtype == dtype and each.shape in (shape, new)]
        if alike and not bounds_of(data) and name not in self._case.constants and self._happens(_SHARED):
            return alike[self._rng.integers(len(alike))]
        if name not in self._case.constants and not self._happens(_CONSTANT):
            return self._draft.input(data, dtype, fixed)
        low, high = bounds_of(data) or (-np.inf, np.inf)
        numbers = [each for each in _SIMPLIFIED if low <= each <= high and (dtype == "float32" or each == int(each))]
        if numbers and dtype != "bool" and self._happens(_ONE_NUMBER):
            data = DataSpec(constant=float(self._rng.choice(numbers)))
        return self._draft.constant(self._draft.drawn(data, dtype, fixed))

    def _shape(self, own: Shape, old: Shape, new: Shape) -> Shape:
        broadcasts = all(a == b or 1 in (a, b) for a, b in zip(own[::-1], old[::-1], strict=False))
        if broadcasts and self._broadcasts:
            longer = (int(self._rng.integers(1, 3)), *new) if self._happens(0.1) else new
            last = longer[self._rng.integers(len(longer) + 1) :]
            return tuple(1 if self._happens(_KEPT) else size for size in last)
        return new if own == old else tuple(self._size(size, old, new) for size in own)

    def _resized(self, values: Array, old: Shape, new: Shape) -> Array:
        """A list of integers may name sizes, as those of a slice do."""
        if values.dtype.kind != "i" or values.ndim != 1 or old == new or self._happens(0.5):
            return values
        return np.array([abs(self._size(each, old, new)) if each > 1 else each for each in values], values.dtype)

    def _size(self, size: int, old: Shape, new: Shape) -> int:
        """A size that the old operand had too is likely to be tied to it."""
        tied = [now for before, now in zip(old[::-1], new[::-1], strict=False) if before == size and now != OPEN]
        is_kept = not tied or self._happens(_KEPT)
        if size in self._sizes and self._happens(_AS_BEFORE):
            return self._sizes[size]
        self._sizes[size] = size if is_kept else int(self._rng.choice(tied))
        return self._sizes[size]

    def _happens(self, chance: float) -> bool:
        return self._rng.random() < chance
