"""How wide a budget may be and still tell a fault."""

import numpy as np

from opverify.pipeline.core.precision import QUANTISED_SNR, float_precision, format_of
from opverify.pipeline.core.tensors import dtype_name
from opverify.pipeline.judge.budget import typical_size
from opverify.pipeline.judge.expectation import Expectation

MOST_EXCUSED = 0.1  # of an element's size plus the tensor's usual one; a larger error is no pass, whatever the budget
_WIDEST = 0.5
_SAMPLE = 10_007


def too_wide(expectation: Expectation) -> str | None:
    """Why agreeing proves nothing, if most values could be wrong by half and be within the budget."""
    budget, values = expectation.budget, expectation.values.reshape(-1)
    if budget is None or budget.own is None or expectation.precision in QUANTISED_SNR or not values.size:
        return None
    held_as = format_of(dtype_name(values.dtype), float_precision(expectation.precision))
    places = slice(None) if values.size <= _SAMPLE else np.linspace(0, values.size - 1, _SAMPLE).astype(np.int64)
    sizes = np.abs(budget.oracle[places])
    telling = np.isfinite(sizes) & (sizes > held_as.underflow / held_as.roundoff)
    allowed = held_as.limit * budget.scale.unit(budget.own[places], held_as)
    if 2 * np.count_nonzero(telling & (allowed > _WIDEST * sizes)) <= np.count_nonzero(telling):  # without sorting
        return None
    share = np.median(allowed[telling] / np.maximum(sizes[telling], typical_size(sizes[telling])))
    if share <= _WIDEST:
        return None
    return (
        f"at {held_as.name}, rounding alone explains errors of {share:.0%}, so the budget is too wide to tell a fault"
    )
