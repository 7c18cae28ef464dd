"""The oracle and its sensitivity runs, carried through the graph side by side.

Beside the float64 value run two kinds of copies. *Noisy* ones get a rounding error at every op, but take the
oracle's side at every jump (floor, argmax, a comparison), so they measure smooth error alone. *Flipped* ones get no
noise, but at each jump they are pushed as far as the budget allows, so they show what upstream rounding can flip.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
import tensorflow as tf

from opverify.pipeline.judge.precision import FLOAT16, FORMATS, FloatFormat, FloatPrecision, format_of
from opverify.pipeline.oracle import op_kinds as kinds
from opverify.pipeline.oracle.kernel import Kernel
from opverify.pipeline.oracle.noise import Noise, fits
from opverify.pipeline.tensors import Array

RUNS = 4

Run = Callable[[Sequence[Any]], list[Any]]


@dataclass(frozen=True)
class Remarks:
    """What a value inherits from everything upstream."""

    overflow: str | None = None  # the first node that is too large for the declared precision
    unstable: str | None = None  # why another honest run could give something else altogether
    picked: bool = False  # it went through an op that names places

    def __or__(self, other: "Remarks") -> "Remarks":
        return Remarks(self.overflow or other.overflow, self.unstable or other.unstable, self.picked or other.picked)


@dataclass(frozen=True)
class Value:
    oracle: Any  # an array, or a handle such as a tensor list
    noisy: Sequence[Any] | None = None  # None until something has rounded it
    flipped: Sequence[Any] | None = None  # None unless a jump upstream can flip
    settled: bool | Array = True  # the elements that every honest run has to the last bit
    unordered: bool = False  # its order along the last axis is unspecified
    remarks: Remarks = Remarks()


class Sensitivity:
    """The `Semantics` of one draw at one declared precision."""

    def __init__(self, precision: FloatPrecision, seed: int, ops: set[str]) -> None:
        self._precision = precision
        self._noise = Noise(seed)
        self._has_jumps = not ops.isdisjoint(kinds.JUMPS | kinds.JUMPS_IN.keys())
        self.without_float64: set[str] = set()  # ops
        self.unstable_branch = False

    def source(self, name: str, values: Array, dtype: str) -> Value:
        return self._held(name, Value(values), dtype)

    def decide(self, predicate: Value) -> Array:
        self.unstable_branch |= predicate.flipped is not None or predicate.remarks.unstable is not None
        return np.asarray(predicate.oracle)

    def apply(self, kernel: Kernel, inputs: list[Value]) -> list[Value]:
        op, remarks = kernel.op, reduce(Remarks.__or__, (value.remarks for value in inputs), Remarks())
        if op in kinds.SHAPE_READERS or any(mark in op for mark in kinds.RANDOM_MARKS):
            run = kernel.widest if op == "ZerosLike" else kernel.own  # zeros like a tensor list must stay wide
            return [Value(each, remarks=remarks) for each in run([value.oracle for value in inputs])]
        if op == "Cast" and _only_widens(*kernel.input_dtypes, *kernel.output_dtypes):
            return inputs
        if op in kinds.JUMPS or op in kinds.JUMPS_IN:
            outputs = self._jump(kernel, inputs)
        elif self._adds_no_error(kernel):
            outputs = self._move(kernel, inputs)
        else:
            outputs = self._round(kernel, inputs)
        if op in kinds.PICKS:
            remarks = replace(remarks, picked=True)
        unordered = op.startswith("TopK") and not kernel.attrs["sorted"]
        if any(value.unordered for value in inputs) and op not in kinds.ORDER_FREE:
            remarks |= Remarks(unstable=f'"{kernel.name}" reads a tensor whose order is unspecified')
        return [
            self._held(kernel.name, replace(value, unordered=unordered, remarks=remarks | value.remarks), dtype)
            for value, dtype in zip(outputs, kernel.output_dtypes, strict=True)
        ]

    @staticmethod
    def _adds_no_error(kernel: Kernel) -> bool:
        if kernel.op == "Abs":
            return not kernel.input_dtypes[0].startswith("complex")
        moves = kernel.op in kinds.MOVES or kernel.op.startswith(kinds.MOVE_PREFIXES)
        return moves or FORMATS.keys().isdisjoint(kernel.output_dtypes)

    def _move(self, kernel: Kernel, inputs: list[Value]) -> list[Value]:
        oracle = kernel.widest([value.oracle for value in inputs])
        noisy = _in_each(kernel.widest, inputs, [value.noisy for value in inputs])
        settled = all(np.all(value.settled) for value in inputs)
        outputs = [
            Value(each, noisy and noisy[i], settled=settled) if _can_round(dtype) else Value(each)
            for i, (each, dtype) in enumerate(zip(oracle, kernel.output_dtypes, strict=True))
        ]
        return _with_flips(kernel, kernel.widest, inputs, [value.flipped for value in inputs], outputs)

    def _round(self, kernel: Kernel, inputs: list[Value]) -> list[Value]:
        run = kernel.own if kernel.op in kinds.KEEP_DTYPE else kernel.widest
        arrays = [value.oracle for value in inputs]
        oracle = run(arrays)
        if kernel.lacks_float64:
            self.without_float64.add(kernel.op)
        terms = kinds.TERMS[kernel.op](arrays, oracle[0], kernel.attrs) if kernel.op in kinds.TERMS else 1
        noisy: list[list[Any]] = [[] for _ in oracle]
        for index in range(RUNS):
            for place, each in enumerate(self._noisy_run(kernel, run, inputs, index, terms) or oracle):
                noisy[place].append(self._rounded_output(each, oracle[place], kernel.output_dtypes[place], terms))
        outputs = [
            Value(each, runs, settled=self._settled(kernel, inputs, each)) if _can_round(dtype) else Value(each)
            for each, runs, dtype in zip(oracle, noisy, kernel.output_dtypes, strict=True)
        ]
        return _with_flips(kernel, run, inputs, [value.flipped for value in inputs], outputs)

    def _noisy_run(self, kernel: Kernel, run: Run, inputs: list[Value], index: int, terms: float) -> list[Any] | None:
        """Noise on an op's inputs stands in for rounding inside it. None if that leaves the op's domain."""
        fed = []
        for place, (value, dtype) in enumerate(zip(inputs, kernel.input_dtypes, strict=True)):
            values = value.noisy[index] if value.noisy else value.oracle
            if kernel.op in kinds.KEEP_DTYPE or (kernel.op == "Pow" and place == 1 and _is_whole(value.oracle)):
                values = value.oracle  # with noise, a whole power of a negative base would be NaN
            elif dtype in FORMATS:
                held_as = format_of(dtype, self._precision)
                if value.noisy is None or terms > held_as.terms:
                    values = self._noise.rounded(values, held_as, _gain(terms, held_as))
            fed.append(values)
        try:
            return run(fed)
        except tf.errors.OpError:
            return None

    def _rounded_output(self, values: Any, oracle: Any, dtype: str, terms: float) -> Any:
        if dtype not in FORMATS:
            return values
        if values.shape != oracle.shape:
            values = oracle
        elif not np.isfinite(values.sum()):  # a sample that left the domain adds nothing
            values = np.where(np.isfinite(values), values, oracle)
        held_as = format_of(dtype, self._precision)
        return self._noise.rounded(values, held_as, _gain(terms, held_as))

    def _settled(self, kernel: Kernel, inputs: list[Value], oracle: Array) -> bool | Array:
        if not self._has_jumps or kernel.op not in kinds.CORRECTLY_ROUNDED:
            return False
        if any(value.settled is False for value in inputs) or kernel.output_dtypes[0] in ("float64", "complex128"):
            return False  # the oracle cannot see its own rounding
        exact = fits(oracle, format_of(kernel.output_dtypes[0], self._precision))
        return np.asarray(reduce(np.logical_and, (value.settled for value in inputs), exact))

    def _jump(self, kernel: Kernel, inputs: list[Value]) -> list[Value]:
        jumping = kinds.JUMPS_IN.get(kernel.op, range(len(inputs)))
        oracle = kernel.own([value.oracle for value in inputs])
        noisy = _in_each(kernel.own, inputs, [None if i in jumping else v.noisy for i, v in enumerate(inputs)])
        pushed = [
            self._pushed(value, dtype) if place in jumping and dtype in FORMATS else value.flipped
            for place, (value, dtype) in enumerate(zip(inputs, kernel.input_dtypes, strict=True))
        ]
        outputs = [Value(each, noisy and noisy[i], settled=noisy is None) for i, each in enumerate(oracle)]
        return _with_flips(kernel, kernel.own, inputs, pushed, outputs)

    def _pushed(self, value: Value, dtype: str) -> Sequence[Array] | None:
        """Both ways along each noisy run, which keeps `x == max(x)` true where independent pushes would not."""
        if np.all(value.settled):
            return value.flipped
        held_as, pushed = format_of(dtype, self._precision), []
        for index in range(RUNS):
            noisy = value.noisy[index] if value.noisy else self._noise.rounded(value.oracle, held_as)
            push = held_as.limit * (noisy - value.oracle)
            push = np.where(np.isfinite(push) & ~np.asarray(value.settled), push, 0)
            up, down = value.flipped[2 * index : 2 * index + 2] if value.flipped else (value.oracle, value.oracle)
            pushed += [np.asarray(up + push), np.asarray(down - push)]
        return pushed

    def _held(self, name: str, value: Value, dtype: str) -> Value:
        """What it does to a value to be held at a declared precision that is coarser than its dtype."""
        if dtype not in FORMATS or not isinstance(value.oracle, np.ndarray):
            return value
        held_as = format_of(dtype, self._precision)
        if held_as is FORMATS[dtype]:
            return value
        if self._has_jumps and value.settled is True:
            value = replace(value, settled=fits(value.oracle, held_as))
        if held_as is FLOAT16 and not value.remarks.overflow:
            largest = np.abs(value.oracle).max(initial=0, where=np.isfinite(value.oracle))
            if largest > held_as.largest:
                overflow = f'"{name}" reaches {float(largest):.3g}, beyond the range of float16'
                value = replace(value, remarks=replace(value.remarks, overflow=overflow))
        return value


def _in_each(run: Run, inputs: list[Value], copies: Sequence[Sequence[Any] | None]) -> list[Sequence[Any]] | None:
    """Run a node on each copy of its inputs, and return the copies of each output."""
    count = max((len(each) for each in copies if each), default=0)
    runs = [
        run([each[index] if each else value.oracle for value, each in zip(inputs, copies, strict=True)])
        for index in range(count)
    ]
    return list(zip(*runs, strict=True)) if count else None


def _with_flips(
    kernel: Kernel, run: Run, inputs: list[Value], copies: Sequence[Sequence[Any] | None], outputs: list[Value]
) -> list[Value]:
    unstable = Remarks(unstable=f'rounding can change the shape or the validity of "{kernel.name}"')
    try:
        flipped = _in_each(run, inputs, copies)
    except (tf.errors.OpError, KeyError):
        return [replace(value, remarks=unstable) for value in outputs]
    for place, runs in enumerate(flipped or ()):
        value = outputs[place]
        if not isinstance(value.oracle, np.ndarray):
            outputs[place] = replace(value, flipped=runs)
        elif any(each.shape != value.oracle.shape for each in runs):
            outputs[place] = replace(value, remarks=unstable)
        elif any(np.any((each != value.oracle) & (each == each)) for each in runs):
            outputs[place] = replace(value, flipped=runs)
    return outputs


def _gain(terms: float, held_as: FloatFormat) -> float:
    """The error of a plain loop grows with the root of its length, beyond that of rounding each term once."""
    return math.sqrt(max(1, terms / held_as.terms))


def _can_round(dtype: str) -> bool:
    return dtype in FORMATS or dtype == "variant"


def _is_whole(values: Array) -> bool:
    return values.dtype.kind != "c" and bool(np.all((values == np.rint(values)) | np.isnan(values)))


def _only_widens(source: str, destination: str) -> bool:
    if source not in FORMATS or destination not in FORMATS or "complex" in source + destination:
        return False
    narrow, wide = FORMATS[source], FORMATS[destination]
    return wide.roundoff <= narrow.roundoff and wide.largest >= narrow.largest
