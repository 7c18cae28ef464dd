"""The oracle and its sensitivity runs, carried through the graph side by side.

Beside the float64 value run two kinds of copies. *Noisy* ones get a rounding error at every op, but take the
oracle's side at every jump (floor, argmax, a comparison), so they measure smooth error alone. *Flipped* ones get no
noise, but at each jump they are pushed as far as the budget allows, so they show what upstream rounding can flip.
A flip that changes a shape or a branch is a *fork*: it cannot be carried beside the others, and gets a run of its own.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
import tensorflow as tf

from opverify.pipeline.judge.budget import Lineage
from opverify.pipeline.judge.precision import FLOAT16, FORMATS, FloatFormat, FloatPrecision, format_of
from opverify.pipeline.oracle import op_kinds as kinds
from opverify.pipeline.oracle.kernel import Kernel
from opverify.pipeline.oracle.noise import Noise, fits
from opverify.pipeline.oracle.rounding import drift_of_a_plain_loop, is_whole, settled_elements, unclamp_near_zero
from opverify.pipeline.oracle.values import Copies, Run, Value, in_each
from opverify.pipeline.tensors import Array

RUNS = 4


class Sensitivity:
    """The `Semantics` of one draw at one declared precision. With `follow`, that flipped copy decides at forks."""

    def __init__(
        self, precision: FloatPrecision, seed: int, ops: set[str], tail: set[str], follow: int | None = None
    ) -> None:
        self._precision, self._follow = precision, follow
        self._tail = tail  # the nodes that reach an output without going into a sum
        self._noise = Noise(seed)
        self._has_jumps = not ops.isdisjoint(kinds.JUMPS | kinds.JUMPS_IN.keys())
        self._has_branched = False
        self.without_float64: set[str] = set()  # ops
        self.forks: list[int] = []  # a flipped copy for each other way to go at the first fork

    def source(self, name: str, values: Array, dtype: str) -> Value:
        return self._held(name, Value(values), dtype)

    def decide(self, predicate: Value) -> Array:
        if predicate.flipped is None or self._has_branched:  # a loop that is pushed on at every turn would never end
            return np.asarray(predicate.oracle)
        self._has_branched = True
        self._note_fork(predicate.oracle, predicate.flipped)
        return np.asarray(predicate.oracle if self._follow is None else predicate.flipped[self._follow])

    def apply(self, kernel: Kernel, inputs: list[Value]) -> list[Value]:
        op, lineage = kernel.op, reduce(Lineage.__or__, (value.lineage for value in inputs), Lineage())
        if op in kinds.SHAPE_READERS or any(mark in op for mark in kinds.RANDOM_MARKS):
            run = kernel.widest if op == "ZerosLike" else kernel.own  # zeros like a tensor list must stay wide
            lineage = Lineage(unstable=lineage.unstable)
            return [Value(each, lineage=lineage) for each in run([value.oracle for value in inputs])]
        if op == "Cast" and _only_widens(*kernel.input_dtypes, *kernel.output_dtypes):
            return inputs
        if op in kinds.JUMPS or op in kinds.JUMPS_IN:
            outputs = self._jump(kernel, inputs)
            lineage |= Lineage(picked=op in kinds.PICKS, computed=not FORMATS.keys().isdisjoint(kernel.output_dtypes))
        elif _adds_no_error(kernel):
            outputs = self._move(kernel, inputs)
        else:
            outputs = self._round(kernel, inputs)
            mixed = op in kinds.TERMS and any(value.flipped for value in inputs)
            lineage |= Lineage(computed=True, approximated=op not in kinds.ARITHMETIC, mixes_flips=mixed)
        if any(value.unordered for value in inputs) and op not in kinds.ORDER_FREE:
            lineage |= Lineage(unspecified=f'"{kernel.name}" reads a tensor whose order is unspecified')
        unordered = op.startswith("TopK") and not kernel.attrs["sorted"]
        if op in kinds.VECTORS_UP_TO_SIGN:
            outputs[1:] = [_with_other_signs(kernel, value) for value in outputs[1:]]
        return [
            self._held(kernel.name, replace(value, unordered=unordered, lineage=lineage | value.lineage), dtype)
            for value, dtype in zip(outputs, kernel.output_dtypes, strict=True)
        ]

    def _move(self, kernel: Kernel, inputs: list[Value]) -> list[Value]:
        oracle = kernel.widest([value.oracle for value in inputs])
        noisy = in_each(kernel.widest, inputs, [value.noisy for value in inputs])
        settled = all(np.all(value.settled) for value in inputs)
        outputs = [
            Value(each, noisy and noisy[i], settled=settled) if _can_round(dtype) else Value(each)
            for i, (each, dtype) in enumerate(zip(oracle, kernel.output_dtypes, strict=True))
        ]
        # Before a sum the clamped errors do not matter, and adding them in every layer would blow up the budget.
        if kernel.op in kinds.CLAMPS and kernel.name in self._tail and kernel.output_dtypes[0] in FORMATS:
            for value in inputs:
                unclamp_near_zero(value, outputs[0], format_of(kernel.output_dtypes[0], self._precision))
        return self._with_flips(kernel, kernel.widest, inputs, [value.flipped for value in inputs], outputs)

    def _round(self, kernel: Kernel, inputs: list[Value]) -> list[Value]:
        run = kernel.own if kernel.op in kinds.KEEP_DTYPE else kernel.widest
        arrays = [value.oracle for value in inputs]
        oracle = run(arrays)
        if kernel.lacks_float64:
            self.without_float64.add(kernel.op)
        terms = kinds.TERMS[kernel.op](arrays, oracle[0], kernel.attrs) if kernel.op in kinds.TERMS else 1
        runs = [self._noisy_run(kernel, run, inputs, index, terms) or oracle for index in range(RUNS)]
        outputs = []
        for place, (each, dtype) in enumerate(zip(oracle, kernel.output_dtypes, strict=True)):
            if dtype not in FORMATS:
                outputs.append(Value(each))
                continue
            held_as = format_of(dtype, self._precision)
            noisy = [self._rounded_output(copies[place], each, held_as, terms) for copies in runs]
            if (drift := drift_of_a_plain_loop(kernel, arrays, each, held_as)) is not None:
                noisy = [np.asarray(copy + (-1) ** index * drift / held_as.limit) for index, copy in enumerate(noisy)]
            settled = self._has_jumps and settled_elements(kernel, inputs, each, held_as)
            outputs.append(Value(each, noisy, settled=settled))
        return self._with_flips(kernel, run, inputs, [value.flipped for value in inputs], outputs)

    def _noisy_run(self, kernel: Kernel, run: Run, inputs: list[Value], index: int, terms: float) -> list[Any] | None:
        """Noise on an op's inputs stands in for rounding inside it. None if that leaves the op's domain."""
        fed = []
        for place, (value, dtype) in enumerate(zip(inputs, kernel.input_dtypes, strict=True)):
            values = value.noisy[index] if value.noisy else value.oracle
            if kernel.op in kinds.KEEP_DTYPE or (kernel.op == "Pow" and place == 1 and is_whole(value.oracle)):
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

    def _rounded_output(self, values: Array, oracle: Array, held_as: FloatFormat, terms: float) -> Array:
        if values.shape != oracle.shape:
            values = oracle
        elif not np.isfinite(values.sum()):  # a sample that left the domain adds nothing
            values = np.where(np.isfinite(values), values, oracle)
        return self._noise.rounded(values, held_as, _gain(terms, held_as))

    def _jump(self, kernel: Kernel, inputs: list[Value]) -> list[Value]:
        jumping = kinds.JUMPS_IN.get(kernel.op, range(len(inputs)))
        # An extreme is found among the wide values, since narrowing them can make a tie of a clear winner.
        run = kernel.widest if kernel.op in ("ArgMax", "ArgMin") else kernel.own
        oracle = run([value.oracle for value in inputs])
        noisy = in_each(run, inputs, [None if i in jumping else v.noisy for i, v in enumerate(inputs)])
        pushed = [
            self._pushed(value, dtype) if place in jumping and dtype in FORMATS else value.flipped
            for place, (value, dtype) in enumerate(zip(inputs, kernel.input_dtypes, strict=True))
        ]
        outputs = [Value(each, noisy and noisy[i], settled=noisy is None) for i, each in enumerate(oracle)]
        outputs = self._with_flips(kernel, kernel.own, inputs, pushed, outputs)
        if kernel.op in kinds.ROUNDS_THEN_JUMPS and kernel.output_dtypes[0] in ("float16", "bfloat16"):
            [exact] = kernel.widest([value.oracle for value in inputs])
            if outputs[0].flipped is None and np.any(exact != oracle[0]):
                return [replace(outputs[0], flipped=[exact, oracle[0]] * RUNS)]
        return outputs

    def _pushed(self, value: Value, dtype: str) -> Copies:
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

    def _with_flips(
        self, kernel: Kernel, run: Run, inputs: list[Value], copies: Sequence[Copies], outputs: list[Value]
    ) -> list[Value]:
        try:
            flipped = in_each(run, inputs, copies)
        except (tf.errors.OpError, KeyError):  # the flip makes the graph invalid, so no honest result comes of it
            return outputs
        for place, runs in enumerate(flipped or ()):
            value = outputs[place]
            if not isinstance(value.oracle, np.ndarray):
                outputs[place] = replace(value, flipped=runs)
            elif any(each.shape != value.oracle.shape for each in runs):
                self._note_fork(value.oracle, runs)
                lineage = Lineage(unstable=f'rounding can change the shape of "{kernel.name}"')
                outputs[place] = replace(value if self._follow is None else Value(runs[self._follow]), lineage=lineage)
            elif any(np.any((each != value.oracle) & (each == each)) for each in runs):
                outputs[place] = replace(value, flipped=runs)
        return outputs

    def _note_fork(self, oracle: Array, flipped: Sequence[Array]) -> None:
        ways = {(each.shape, each.tobytes()): index for index, each in enumerate(flipped)}
        ways.pop((oracle.shape, oracle.tobytes()), None)
        self.forks = self.forks or list(ways.values())

    def _held(self, name: str, value: Value, dtype: str) -> Value:
        """What it does to a value to be held at a declared precision that is coarser than its dtype."""
        if dtype not in FORMATS or not isinstance(value.oracle, np.ndarray):
            return value
        held_as = format_of(dtype, self._precision)
        if held_as is FORMATS[dtype]:
            return value
        if self._has_jumps and value.settled is True:
            value = replace(value, settled=fits(value.oracle, held_as))
        if held_as is FLOAT16 and not value.lineage.overflow:
            largest = np.abs(value.oracle).max(initial=0, where=np.isfinite(value.oracle))
            if largest > held_as.largest:
                overflow = f'"{name}" reaches {float(largest):.3g}, beyond the range of float16'
                value = replace(value, lineage=replace(value.lineage, overflow=overflow))
        return value


def _adds_no_error(kernel: Kernel) -> bool:
    if kernel.op == "Abs":
        return not kernel.input_dtypes[0].startswith("complex")
    moves = kernel.op in kinds.MOVES or kernel.op.startswith(kinds.MOVE_PREFIXES)
    return moves or FORMATS.keys().isdisjoint(kernel.output_dtypes)


def _with_other_signs(kernel: Kernel, vectors: Value) -> Value:
    """The flipped copies show whether an output depends on the signs. Left and right vectors get the same ones."""
    if vectors.oracle.ndim < 2:
        return vectors
    signs = np.where(np.random.default_rng(0).random((vectors.oracle.shape[-1], 2 * RUNS)) < 0.5, -1, 1)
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
