"""The oracle and its sensitivity runs, carried through the graph side by side.

Beside the float64 value run two kinds of copies. *Noisy* ones get a rounding error at every op, but take the
oracle's side at every jump (floor, argmax, a comparison), so they measure smooth error alone. *Flipped* ones show what
that error can flip; jumps.py has them.
"""

import math
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from opverify.pipeline.core import tensors
from opverify.pipeline.core.precision import (
    FLOAT16,
    FORMATS,
    QUANTISED_SNR,
    FloatFormat,
    FloatPrecision,
    Precision,
    float_precision,
    format_of,
)
from opverify.pipeline.core.tensors import Array, dtype_name
from opverify.pipeline.frontends.oracle.jumps import Jumps
from opverify.pipeline.frontends.oracle.noise import Noise, fits
from opverify.pipeline.frontends.oracle.parts import Parts
from opverify.pipeline.frontends.oracle.program import Kernel, Refused
from opverify.pipeline.frontends.oracle.rounding import (
    below_the_maximum,
    collapsed,
    drift_of_a_plain_loop,
    is_whole,
    settled_elements,
    unclamp_near_zero,
)
from opverify.pipeline.frontends.oracle.values import NO_LINEAGE, Copies, Run, Value, in_each
from opverify.pipeline.frontends.oracle.weights import RUNS_FOR_WEIGHTS, in_float16, truncated
from opverify.pipeline.judge.budget import Lineage

_RUNS = 4


class Sensitivity:
    """The `Semantics` of one draw at one declared precision. With `follow`, that flipped copy decides at forks."""

    def __init__(
        self, precision: Precision, tail: set[str], follow: int | None = None, truncates: bool = False, seed: int = 0
    ) -> None:
        """The seed is never a case's, so that only its data can change its verdict."""
        self._precision = float_precision(precision)
        self._narrow_weights, self._truncates = precision == "float16-weights", truncates
        self._runs = 1 if truncates else RUNS_FOR_WEIGHTS if self._narrow_weights else _RUNS
        self._tail = tail  # the nodes that reach an output without going into a sum
        self._noise = Noise(seed)
        self.jumps = Jumps(precision, self._noise, self._runs, follow)
        self._parts = Parts() if precision in QUANTISED_SNR else None
        self.without_float64: set[str] = set()  # ops

    def source(self, name: str, values: Array, constant: bool) -> Value:
        return self._held(name, Value(values, constant=constant), dtype_name(values.dtype))

    def stored(self, value: Value, dtype: str, kernel: Kernel | None = None, place: int = 0) -> Value:
        """As the converted model has it, where it is an output or that operand of a node that runs."""
        if not self._narrow_weights or not value.constant or dtype not in ("float32", "float64"):
            return value
        return truncated(value) if self._truncates else in_float16(value, self._noise, kernel, place)

    def decide(self, predicate: Value) -> Array:
        return self.jumps.decide(predicate)

    def apply(self, kernel: Kernel, inputs: list[Value]) -> list[Value]:
        kind = kernel.kind
        if kind.reads_shape or kind.random:
            run = kernel.widest if "variant" in kernel.output_dtypes else kernel.own  # a list of zeros must stay wide
            before = reduce(Lineage.__or__, (value.lineage for value in inputs), NO_LINEAGE)
            lineage = Lineage(unstable=before.unstable, unspecified=before.any_shape, any_shape=before.any_shape)
            known = kind.reads_shape
            return [Value(each, constant=known, lineage=lineage) for each in run([value.oracle for value in inputs])]
        if kind.casts and _only_widens(kernel.input_dtypes[0], kernel.output_dtypes[0]):
            return inputs[:1]
        inputs = [_without_noise(value) if place in kind.settings else value for place, value in enumerate(inputs)]
        inputs = self.jumps.around_steps(kernel, inputs)
        if not (constant := all(value.constant for value in inputs)):
            operands = enumerate(zip(inputs, kernel.input_dtypes, strict=True))
            inputs = [self.stored(value, dtype, kernel, place) for place, (value, dtype) in operands]
        lineage = reduce(Lineage.__or__, (value.lineage for value in inputs), NO_LINEAGE)
        if any(value.flipped for value in inputs):
            lineage |= self.jumps.meeting_of_flips(kernel, inputs)
        if kind.jumps:
            outputs = [self._with_rounding_beside(kernel, inputs, each) for each in self.jumps.apply(kernel, inputs)]
            lineage |= Lineage(picked=kind.picks, computed=not FORMATS.keys().isdisjoint(kernel.output_dtypes))
            lineage |= self.jumps.counting(kernel, inputs)
        elif kernel.adds_no_error:
            outputs = self._move(kernel, inputs)
        else:
            outputs = self._round(kernel, inputs)
            if kind.formula and self._narrow_weights:
                outputs = [self.stored(replace(outputs[0], constant=True), kernel.output_dtypes[0], kernel)]
            lineage |= Lineage(computed=True, approximated=not kind.arithmetic)
        arrays = [value.oracle for value in inputs]
        any_shape = kernel.unspecified_shape(arrays)
        if reason := any_shape or kernel.unspecified(arrays):
            lineage |= Lineage(unspecified=reason, any_shape=any_shape)
        outputs = _with_open_choices(kernel, inputs, outputs, self._runs)
        if self._parts:
            outputs = self._parts.traced(kernel, inputs, outputs)
        outputs = [replace(value, constant=constant, lineage=lineage | value.lineage) for value in outputs]
        return [self._held(kernel.name, *pair) for pair in zip(outputs, kernel.output_dtypes, strict=True)]

    def _with_rounding_beside(self, kernel: Kernel, inputs: list[Value], jumped: Value) -> Value:
        """A fake quantiser may add its range's lower end to a multiple of its step, which leaves a little of a zero."""
        if not kernel.kind.beside:
            return jumped
        size = kernel.kind.beside([value.oracle for value in inputs], jumped.oracle, kernel.attrs)
        reach = np.where(jumped.oracle == 0, size * format_of(kernel.output_dtypes[0], "float32").roundoff, 0)
        if not reach.any():
            return jumped
        copies = jumped.noisy or [jumped.oracle] * self._runs
        noisy = [np.asarray(each + self._noise.either_way(reach)) for each in copies]
        return replace(jumped, noisy=noisy, settled=collapsed(np.asarray(jumped.settled & (reach == 0))))

    def _move(self, kernel: Kernel, inputs: list[Value]) -> list[Value]:
        oracle = kernel.widest([value.oracle for value in inputs])
        noisy = in_each(kernel.widest, inputs, [value.noisy for value in inputs])
        carried = [value for value, dtype in zip(inputs, kernel.input_dtypes, strict=True) if _can_round(dtype)]
        some_settled = not kernel.kind.clamps and any(value.settled is not False for value in carried)
        outputs = [
            _moved(each, noisy and noisy[i], some_settled) if _can_round(dtype) else Value(each)
            for i, (each, dtype) in enumerate(zip(oracle, kernel.output_dtypes, strict=True))
        ]
        # Before a sum the clamped errors do not matter, and adding them in every layer would blow up the budget.
        if kernel.kind.clamps and kernel.name in self._tail and kernel.output_dtypes[0] in FORMATS:
            for value in inputs:
                unclamp_near_zero(value, outputs[0], format_of(kernel.output_dtypes[0], self._precision))
        return self.jumps.with_flips(kernel, kernel.widest, inputs, [value.flipped for value in inputs], outputs)

    def _round(self, kernel: Kernel, inputs: list[Value]) -> list[Value]:
        run = kernel.own if kernel.kind.keeps_dtype else kernel.widest
        if kernel.kind.softmax and inputs[0].noisy:
            inputs = [
                below_the_maximum(inputs[0], kernel.axes([inputs[0].oracle]), kernel.input_dtypes[0] == "float32")
            ]
        if _has_large_weights(kernel, inputs, self._precision):  # widened once, and not in each run
            inputs = [inputs[0], replace(inputs[1], oracle=inputs[1].oracle.astype(np.float64)), *inputs[2:]]
        arrays = [value.oracle for value in inputs]
        oracle = run(arrays)
        if kernel.lacks_float64:
            self.without_float64.add(kernel.op)
        terms = kernel.kind.terms(arrays, oracle[0], kernel.attrs) if kernel.kind.terms else 1
        runs: list[list[Any]] = []
        outputs = []
        for place, (each, dtype) in enumerate(zip(oracle, kernel.output_dtypes, strict=True)):
            held_as = format_of(dtype, self._precision) if dtype in FORMATS else None
            if held_as is None or (settled := settled_elements(kernel, inputs, each, held_as, terms)) is True:
                outputs.append(Value(each))
                continue
            runs = runs or [self._noisy_run(kernel, run, inputs, index, terms) or oracle for index in range(self._runs)]
            noisy = [self._rounded_output(copies[place], each, held_as, terms) for copies in runs]
            if kernel.kind.beside:
                sizes = np.full(each.shape, kernel.kind.beside(arrays, each, kernel.attrs))
                noisy = [np.asarray(copy + self._noise.either_way(sizes * held_as.roundoff)) for copy in noisy]
            if (drift := drift_of_a_plain_loop(kernel, arrays, each, held_as)) is not None:
                noisy = [np.asarray(copy + (-1) ** index * drift / held_as.limit) for index, copy in enumerate(noisy)]
            if settled is not False:
                noisy = [np.where(settled, each, copy) for copy in noisy]
            is_stepped = kernel.kind.dequantises and inputs[0].lineage.computed
            outputs.append(Value(each, noisy, settled=settled, step=float(arrays[1].max()) if is_stepped else 0))
        return self.jumps.with_flips(kernel, run, inputs, [value.flipped for value in inputs], outputs)

    def _noisy_run(self, kernel: Kernel, run: Run, inputs: list[Value], index: int, terms: float) -> list[Any] | None:
        """Noise on an op's inputs stands in for rounding inside it. None if that leaves the op's domain."""
        fed, has_large_weights = list[Any](), _has_large_weights(kernel, inputs, self._precision)
        for place, (value, dtype) in enumerate(zip(inputs, kernel.input_dtypes, strict=True)):
            values = value.noisy[index] if value.noisy else value.oracle
            if kernel.kind.keeps_dtype or (kernel.kind.power and place == 1 and is_whole(value.oracle)):
                values = value.oracle  # with noise, a whole power of a negative base would be NaN
            elif has_large_weights and place == 1:  # a term errs as much if its other factor gets their noise
                held_as = format_of(dtype, self._precision)
                fed[0] = self._noise.rounded(fed[0], held_as, _gain(terms, held_as))
            elif dtype in FORMATS:
                held_as = format_of(dtype, self._precision)
                if value.noisy is None or terms > held_as.terms:
                    values = self._noise.rounded(values, held_as, _gain(terms, held_as))
                elif value.settled is not False:
                    values = np.where(value.settled, self._noise.rounded(values, held_as), values)
            fed.append(values)
        try:
            return run(fed)
        except Refused:
            return None

    def _rounded_output(self, values: Array, oracle: Array, held_as: FloatFormat, terms: float) -> Array:
        if values.shape != oracle.shape:
            values = oracle
        elif not np.isfinite(values.sum()):  # a sample that left the domain adds nothing
            values = np.where(np.isfinite(values), values, oracle)
        return self._noise.rounded(values, held_as, _gain(terms, held_as))

    def _held(self, name: str, value: Value, dtype: str) -> Value:
        """What it does to a value to be held at a declared precision that is coarser than its dtype."""
        if dtype not in FORMATS or not isinstance(value.oracle, np.ndarray):
            return value
        held_as = format_of(dtype, self._precision)
        if held_as is FORMATS[dtype]:
            return value
        if value.settled is not False:
            value = replace(value, settled=collapsed(value.settled & fits(value.oracle, held_as)))
        if held_as is FLOAT16 and not value.lineage.overflow:
            largest = np.abs(value.oracle).max(initial=0, where=np.isfinite(value.oracle))
            if largest > held_as.largest:
                overflow = f'"{name}" reaches {float(largest):.3g}, beyond the range of float16'
                value = replace(value, lineage=replace(value.lineage, overflow=overflow))
        return value


def _has_large_weights(kernel: Kernel, inputs: list[Value], precision: FloatPrecision) -> bool:
    if format_of("float32", precision) is FLOAT16:  # where small weights underflow, their own error counts
        return False
    if not kernel.kind.bilinear or list(kernel.input_dtypes[:2]) != ["float32", "float32"]:
        return False
    return inputs[1].constant and inputs[1].noisy is None and inputs[1].oracle.size >= tensors.LARGE_WEIGHTS


def _without_noise(value: Value) -> Value:
    return Value(value.oracle, constant=value.constant, lineage=value.lineage)


def _moved(oracle: Any, noisy: Copies, some_settled: bool) -> Value:
    """What no noisy copy has changed was exact before it moved."""
    if noisy is None:
        return Value(oracle)
    if not some_settled or not isinstance(oracle, np.ndarray) or any(each.shape != oracle.shape for each in noisy):
        return Value(oracle, noisy, settled=False)
    settled = collapsed(np.all([each == oracle for each in noisy], axis=0))
    return Value(oracle) if settled is True else Value(oracle, noisy, settled=settled)


def _with_open_choices(kernel: Kernel, inputs: list[Value], outputs: list[Value], runs: int) -> list[Value]:
    """Where an op's definition leaves the order or the signs of its results open."""
    if kernel.kind.unordered:
        outputs = [replace(value, unordered=(kernel.name, place)) for place, value in enumerate(outputs)]
    if kernel.kind.vectors_up_to_sign:
        outputs = [outputs[0], *(_with_other_signs(kernel, value, runs) for value in outputs[1:])]
    if not any(value.unordered for value in inputs) or kernel.kind.order_free:
        return outputs
    tensors = [value for value in inputs if value.unordered or np.size(value.oracle) > 1]
    if len(tensors) == 1 and (kernel.kind.casts or kernel.kind.elementwise):
        return [replace(outputs[0], unordered=tensors[0].unordered)]
    lineage = Lineage(unspecified=f'"{kernel.name}" reads a tensor whose order is unspecified')
    return [replace(value, lineage=value.lineage | lineage) for value in outputs]


def _with_other_signs(kernel: Kernel, vectors: Value, runs: int) -> Value:
    """The flipped copies show whether an output depends on the signs. Left and right vectors get the same ones."""
    if vectors.oracle.ndim < 2:
        return vectors
    signs = np.where(np.random.default_rng(0).random((vectors.oracle.shape[-1], 2 * runs)) < 0.5, -1, 1)
    signless = Lineage(signless=f'the signs of the vectors of "{kernel.name}" are unspecified')
    return replace(vectors, flipped=[vectors.oracle * each for each in signs.T], lineage=vectors.lineage | signless)


def _gain(terms: float, held_as: FloatFormat) -> float:
    """The error of a plain loop grows with the root of its length, beyond that of rounding each term once."""
    return math.sqrt(max(1, terms / held_as.terms))


def _can_round(dtype: str) -> bool:
    return dtype in FORMATS or dtype == "variant"


def _only_widens(source: str, destination: str) -> bool:
    if source not in FORMATS or destination not in FORMATS or "complex" in source + destination:
        return False
    narrow, wide = FORMATS[source], FORMATS[destination]
    return wide.roundoff <= narrow.roundoff and wide.largest >= narrow.largest
