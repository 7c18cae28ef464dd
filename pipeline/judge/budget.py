"""How much error each element of an output may have: measured by the oracle, or else a fixed share."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from opverify.pipeline.judge.precision import FloatFormat, FloatPrecision, format_of
from opverify.pipeline.tensors import Array, dtype_name, is_inexact

# The share of |expected| + the tensor's median that is allowed where there is no graph to measure.
FIXED_TOLERANCES = {"float64": 1e-10, "float32": 1e-4, "tf32": 1e-2, "float16": 1e-2, "bfloat16": 5e-2}

_REFERENCE_CAP = 4
_SMALL_QUANTILE = 0.1
_QUANTILE_SAMPLE = 100_003  # a prime, so that the stride does not follow the tensor's layout


@dataclass(frozen=True)
class Scale:
    """The errors that are usual in a tensor. Kernels have a small absolute error near zero, which this admits."""

    typical: float
    small: float

    @classmethod
    def of(cls, values: Array, factor: float = 1) -> "Scale":
        flat = values.reshape(-1)
        if flat.size > _QUANTILE_SAMPLE:
            flat = flat[np.linspace(0, flat.size - 1, _QUANTILE_SAMPLE).astype(np.int64)]
        sizes = np.abs(widened(flat))
        sizes = np.sort(sizes[(sizes > 0) & np.isfinite(sizes)])
        if not sizes.size:
            return cls(0, 0)
        return cls(factor * sizes[(sizes.size - 1) // 2], factor * sizes[int(sizes.size * _SMALL_QUANTILE)])

    def unit(self, own: Array, held_as: FloatFormat, borrows: float | None = None) -> Array:
        # Without the cap, large neighbours would hide a wrong small value. An exact zero, as after a ReLU,
        # has no size of its own to cap by, and borrows that of the small elements.
        cap = np.where(own > 0, (borrows or held_as.borrows) * own, self.small) + held_as.roundoff
        return np.asarray(own + np.minimum(self.typical, cap) + held_as.underflow / held_as.limit)


@dataclass(frozen=True)
class Budget:
    """For one output of one draw. The arrays are flat."""

    oracle: Array
    own: Array | None  # each element's error; None for integers, booleans and strings, which are exact
    scale: Scale
    flips: Array | None = None  # one row for each other outcome that upstream rounding can cause
    picked: bool = False  # integers that name places: only the outcomes themselves are excused, nothing between
    unordered: bool = False  # the last axis is sorted here, and must be sorted in what is compared
    unstable: str | None = None  # why an honest run could give something else altogether
    overflow: str | None = None  # where the declared precision runs out of range


def widened(values: Array) -> Array:
    return values.astype(np.complex128 if values.dtype.kind == "c" else np.float64, copy=False)


def measured_budget(
    expected: Array,
    oracle: Array,
    noisy: Sequence[Array],
    flipped: Sequence[Array],
    precision: FloatPrecision,
    *,
    picked: bool = False,
    unordered: bool = False,
    unstable: str | None = None,
    overflow: str | None = None,
) -> Budget:
    def flat(values: Array) -> Array:
        return (np.sort(values) if unordered else values).reshape(-1)

    flips = np.stack([flat(each) for each in flipped]) if flipped else None
    if not is_inexact(expected.dtype):
        return Budget(flat(oracle), None, Scale(0, 0), flips, picked, unordered, unstable, overflow)
    held_as, centre = format_of(dtype_name(expected.dtype), precision), widened(flat(oracle))
    with np.errstate(all="ignore"):
        own = held_as.roundoff * np.abs(centre)
        if noisy:
            deviations = np.abs([flat(each) - centre for each in noisy])
            own += np.hypot.reduce(_finite(deviations)) / len(noisy) ** 0.5  # squares could overflow
        own = _finite(own)
        scale = Scale.of(own)
        # TensorFlow's own error counts, but where it is gross it must not open the gate for everyone.
        own += np.minimum(_finite(np.abs(widened(flat(expected)) - centre)), _REFERENCE_CAP * scale.unit(own, held_as))
    return Budget(centre, own, Scale.of(own), flips, picked, unordered, unstable, overflow)


def _finite(values: Array) -> Array:
    return np.where(np.isfinite(values), values, 0)
