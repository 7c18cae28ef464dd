"""Values that came as text. Its last digit is no error of the target, and too few digits prove nothing."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from opverify.pipeline.core.digits import Digits
from opverify.pipeline.core.precision import float_precision
from opverify.pipeline.core.tensors import Array, Tensors, is_real_float
from opverify.pipeline.judge.budget import FIXED_TOLERANCES
from opverify.pipeline.judge.expectation import Expectation
from opverify.pipeline.judge.judge import RuleFor, compare
from opverify.pipeline.judge.one_draw import is_quantised
from opverify.pipeline.spec.tolerance import Tolerance

_COARSEST_STEP = 0.005  # of the values' usual size, so that a fault of 1% shows
_BLURRED, _MOST_BLURRED = 0.1, 0.25  # a step's share of its own value, and how many values may have such a step


def as_printed(
    expectations: Sequence[Expectation], actual: Tensors, printed: Mapping[str, tuple[Digits, ...]], rule_for: RuleFor
) -> tuple[Sequence[Expectation], Tensors]:
    """What to judge instead. For an output, `printed` has the digits of each side that is text."""
    lenient, read = list(expectations), dict(actual)
    for place, each in enumerate(expectations):
        if each.name in actual and (digits := printed.get(each.name)):
            lenient[place], read[each.name] = _allowing_for(digits, each, actual[each.name], rule_for(each))
    return lenient, read


def _allowing_for(
    digits: tuple[Digits, ...], expectation: Expectation, actual: Array, rule: Tolerance | None
) -> tuple[Expectation, Array]:
    if not is_real_float(actual.dtype) or not is_real_float(expectation.values.dtype):
        return expectation, actual
    forks = tuple(replace(fork, printed=digits) for fork in expectation.forks)
    lenient = replace(expectation, printed=digits, forks=forks)
    if actual.shape != expectation.values.shape or not actual.size:
        return lenient, actual
    slack = np.sum([each.slack(actual) for each in digits], axis=0)
    if _is_too_coarse(expectation, slack) and compare(expectation, actual, rule).verdict.is_finding:
        why = "the text has too few digits to tell a fault. Print more, as with %.9g"
        lenient = replace(lenient, vacuous=why, constant=False)
    if is_quantised(expectation, rule):  # its ratio goes by the values themselves
        return lenient, moved_towards(expectation.values, actual, slack)
    return lenient, actual


def moved_towards(goal: Array, values: Array, slack: Array) -> Array:
    wide = values.astype(np.float64)
    with np.errstate(over="ignore"):
        nearest = np.clip(goal.astype(np.float64), wide - slack, wide + slack)
        return np.where(np.isnan(nearest), wide, nearest).astype(goal.dtype)


def _is_too_coarse(expectation: Expectation, slack: Array) -> bool:
    share = max(_COARSEST_STEP, FIXED_TOLERANCES[float_precision(expectation.precision)])
    finite = np.isfinite(expectation.values)
    values, steps = expectation.values[finite].astype(np.float64), 2 * slack[finite]
    with np.errstate(over="ignore"):
        if np.linalg.norm(steps) > share * np.linalg.norm(values):
            return True
    if ((values >= 0) & (values <= 1)).all():  # most probabilities are next to nothing, and their scale is 1
        return False
    # Large values must not speak for small ones beside them, as boxes would for their scores.
    blurred = np.count_nonzero((steps > _BLURRED * np.abs(values)) & (values != 0))
    return bool(blurred > max(1, _MOST_BLURRED * values.size))
