"""Two numbers that stand in for the error budget in a reproducer, which must be readable without us."""

import numpy as np

from opverify.pipeline.core.precision import float_precision, format_of
from opverify.pipeline.core.tensors import Array, dtype_name, is_inexact
from opverify.pipeline.judge.budget import FIXED_TOLERANCES, widened
from opverify.pipeline.judge.expectation import Expectation

_LEAST_EXCESS = 1.2  # the fault must stay past the tolerance when that is rounded


def plain_tolerance(expectation: Expectation, actual: Array | None) -> tuple[float, float] | None:
    """An rtol and an atol that admit what the budget does, unless that would admit `actual`. None for exact dtypes."""
    values, budget = expectation.values, expectation.budget
    if not is_inexact(values.dtype):
        return None
    held_as = format_of(dtype_name(values.dtype), float_precision(expectation.precision))
    with np.errstate(all="ignore"):
        expected = widened(values).reshape(-1)
        if budget and budget.own is not None:
            rtol = 2 * held_as.limit * held_as.roundoff
            atol = _largest(held_as.limit * budget.scale.unit(budget.own, held_as) - rtol * np.abs(expected))
        else:
            rtol = FIXED_TOLERANCES[held_as.name]
            atol = rtol * _largest(np.abs(expected))
        if actual is not None and actual.shape == values.shape and actual.dtype.kind not in "OSU":
            got = widened(actual).reshape(-1)
            excess = _largest(np.abs(got - expected) / (atol + rtol * np.abs(expected)))
            if 0 < excess < _LEAST_EXCESS and np.array_equal(np.isfinite(got), np.isfinite(expected)):
                rtol, atol = (each * excess / 2 for each in (rtol, atol))
    return float(f"{rtol:.2g}"), float(f"{atol:.2g}")


def _largest(values: Array) -> float:
    return float(values.max(initial=0, where=np.isfinite(values)))
