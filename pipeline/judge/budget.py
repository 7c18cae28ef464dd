"""How much error each element of an output may have: measured by the oracle, or else a fixed share."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from opverify.pipeline.core.precision import FloatFormat, FloatPrecision, format_of
from opverify.pipeline.core.tensors import Array, dtype_name, finite_or_zero, is_inexact

# The share of |expected| + the tensor's median that is allowed where there is no graph to measure.
FIXED_TOLERANCES = {"float64": 1e-10, "float32": 1e-4, "tf32": 1e-2, "float16": 1e-2, "bfloat16": 5e-2}

_REFERENCE_CAP = 4
_MEDIAN_SAMPLE = 100_003


@dataclass(frozen=True)
class Lineage:
    """What a value inherits from everything upstream."""

    computed: bool = False  # some op did more than move or pick values
    approximated: bool = False  # some op did more than arithmetic
    picked: bool = False  # integers that name places: only the outcomes themselves are excused, nothing between
    mixes_flips: bool = False  # several flips add up in it
    blends_flips: bool = False  # several flips meet in it, so there are more outcomes than were tried
    cascades: bool = False  # flips of quantisers cause further ones, so the outcomes that were tried are a sample
    graded: bool = False  # a jump upstream has many steps, or moves with its operand between them
    labels: bool = False  # floats that are whole numbers which name a choice
    narrow_weights: bool = False  # the rounding of weights to float16 is in its budget
    overflow: str | None = None  # where the declared precision runs out of range
    unstable: str | None = None  # where rounding can change a shape
    counted: str | None = None  # the node that makes whole numbers of floats which quantisation changes
    signless: str | None = None  # where vectors have unspecified signs, which may or may not matter to it
    unspecified: str | None = None  # why the reference's result is only one of several right ones
    undecided: bool = False  # that holds only in places that have more outcomes than were tried
    any_shape: str | None = None  # why its shape is unspecified too

    def __or__(self, other: "Lineage") -> "Lineage":
        news = {name: theirs for name, theirs in vars(other).items() if theirs and not getattr(self, name)}
        return Lineage(**vars(self) | news) if news else self


@dataclass(frozen=True)
class Scale:
    """The error that is usual in a tensor, of which each element may borrow some."""

    typical: float
    near_zero: float  # the absolute error that an element may have however small it is

    def unit(self, own: Array, held_as: FloatFormat, borrows: float | None = None) -> Array:
        # Without the cap, large neighbours would hide a wrong small value.
        cap = (borrows or held_as.borrows) * own + self.near_zero
        return np.asarray(own + np.minimum(self.typical, cap) + held_as.underflow / held_as.limit)


@dataclass(frozen=True)
class Budget:
    """For one output of one draw. The arrays are flat."""

    oracle: Array
    own: Array | None  # each element's error; None for integers, booleans and strings, which are exact
    scale: Scale
    flips: Array | None  # one row for each other outcome that upstream rounding can cause
    lineage: Lineage
    unordered: bool  # the last axis is sorted here, and must be sorted in what is compared
    bounded: bool = False  # it holds probabilities, or the results of a tanh
    parts: Array | None = None  # for values that were joined, a number for each part; below zero if that is bounded


def measured_budget(
    expected: Array,
    oracle: Array,
    noisy: Sequence[Array],
    flipped: Sequence[Array],
    precision: FloatPrecision,
    lineage: Lineage,
    unordered: bool = False,
) -> Budget:
    def flat(values: Array) -> Array:
        return (np.sort(values) if unordered else values).reshape(-1)

    flips = np.stack([flat(each) for each in flipped]) if flipped else None
    if not is_inexact(expected.dtype):
        return Budget(flat(oracle), None, Scale(0, 0), flips, lineage, unordered)
    held_as, centre = format_of(dtype_name(expected.dtype), precision), widened(flat(oracle))
    near_zero = held_as.roundoff if lineage.approximated else 0
    with np.errstate(all="ignore"):
        own = held_as.roundoff * np.abs(centre)
        if noisy:
            deviations = np.abs([flat(each) - centre for each in noisy])
            own += np.hypot.reduce(finite_or_zero(deviations)) / len(noisy) ** 0.5  # squares could overflow
        own = finite_or_zero(own)
        # The reference's own error counts, but where it is gross it must not open the gate for everyone.
        most = _REFERENCE_CAP * Scale(typical_size(own), near_zero).unit(own, held_as)
        own += np.minimum(finite_or_zero(np.abs(widened(flat(expected)) - centre)), most)
    return Budget(centre, own, Scale(typical_size(own), near_zero), flips, lineage, unordered)


def widened(values: Array) -> Array:
    return values.astype(np.complex128 if values.dtype.kind == "c" else np.float64, copy=False)


def typical_size(values: Array) -> float:
    """The median magnitude of the finite values that are not zero; of an even sample in a large tensor."""
    flat = values.reshape(-1)
    if flat.size > _MEDIAN_SAMPLE:
        flat = flat[np.linspace(0, flat.size - 1, _MEDIAN_SAMPLE).astype(np.int64)]
    sizes = np.abs(widened(flat))
    sizes = np.sort(sizes[(sizes > 0) & np.isfinite(sizes)])
    return float(sizes[(sizes.size - 1) // 2]) if sizes.size else 0
