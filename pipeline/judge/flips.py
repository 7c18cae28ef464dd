"""Which values are right where rounding can flip a jump upstream: its outcomes, and nothing that lies between two."""

from collections.abc import Sequence

import numpy as np

from opverify.pipeline.core.precision import FloatFormat
from opverify.pipeline.core.tensors import Array
from opverify.pipeline.judge.budget import Budget, Lineage, widened

_SLACK = 2  # flips that add up can combine in ways that no single flipped run shows
_USUAL, _FEW_VALUES = 1.15, 3  # how much further than the furthest tried cascade another may go, in root mean square
_STEADY = 1e-5
_ENOUGH_VALUES = 100  # in fewer, such as a classifier's scores, the size of an error does not tell flips from a fault
_JUMP = 8  # a gap this many times as wide as all the others is no accident of which runs were tried


def distance_from_outcomes(budget: Budget, held_as: FloatFormat, flips: Array, oracle: Array, actual: Array) -> Array:
    distance = np.abs(actual - oracle)
    flips = np.where(np.isfinite(flips), flips, oracle)
    places = np.flatnonzero(np.any(flips != oracle, axis=0))
    flips, oracle, actual = flips[:, places], oracle[places], actual[places]
    if "c" in (flips.dtype.kind, actual.dtype.kind):
        reach = np.abs(flips - oracle).max(axis=0) * (_SLACK if budget.lineage.mixes_flips else 1)
        distance[places] = np.maximum(distance[places] - reach, 0)
        return np.asarray(distance)
    nearest = _nearest_outcome(budget.lineage, flips, oracle, actual)
    # The measured error is that of the oracle's outcome, and another may be far larger.
    its_rounding = held_as.limit * (held_as.roundoff * np.abs(nearest) + budget.scale.typical)
    its_rounding = np.minimum(its_rounding, np.abs(nearest - oracle) / _JUMP)
    distance[places] = np.minimum(distance[places], np.maximum(np.abs(actual - nearest) - its_rounding, 0))
    return np.asarray(distance)


def nearest_tried(outcomes: Sequence[Array], actual: Array) -> Array:
    stacked = np.vstack(outcomes)
    return np.asarray(
        stacked[np.nan_to_num(np.abs(stacked - actual), nan=np.inf).argmin(axis=0), np.arange(actual.size)]
    )


def _nearest_outcome(lineage: Lineage, flips: Array, oracle: Array, actual: Array) -> Array:
    if not lineage.graded and not lineage.blends_flips:
        return nearest_tried([oracle, *flips], actual)
    outcomes, columns = np.sort(np.vstack([oracle, flips]), axis=0), np.arange(oracle.size)
    low, high = oracle + (outcomes[[0, -1]] - oracle) * (_SLACK if lineage.mixes_flips else 1)
    nearest = np.clip(actual, low, high)
    if not lineage.blends_flips:
        widest = np.diff(outcomes, axis=0).argmax(axis=0)
        below, above = outcomes[widest, columns], outcomes[widest + 1, columns]
        others = (below - low) + (high - above)
        shore = np.where(
            nearest - below < above - nearest, np.fmin(nearest, below + others), np.fmax(nearest, above - others)
        )
        nearest = np.where(above - below > _JUMP * others, shore, nearest)
    return np.where(np.all(outcomes == np.rint(outcomes), axis=0), np.rint(nearest), nearest)


def lies_among(lineage: Lineage, outcomes: Array, actual: Array) -> Array:
    """For integers that are none of the outcomes that were tried: whether they are an outcome all the same."""
    if lineage.picked or outcomes.dtype.kind not in "iu" or actual.dtype.kind not in "iu":
        return np.zeros(actual.shape, bool)
    low, high = outcomes.min(axis=0), outcomes.max(axis=0)
    has_steps = np.any((low < outcomes) & (outcomes < high), axis=0) & lineage.graded
    return np.asarray((low <= actual) & (actual <= high) & (has_steps | lineage.blends_flips))


def error_of_a_cascade(budget: Budget, actual: Array) -> float | None:
    """As a share of the signal, if a cascade explains it.

    In a quantised network one flip sets off thousands. Which ones is chance, but how far they go is not.
    """
    return _error_if_like_the_tried(budget, actual, _FEW_VALUES) if budget.lineage.cascades else None


def may_be_other_flips(budget: Budget, actual: Array) -> bool:
    """Where many flips add up, the tried runs show few of their sums. What none of them moves must be right."""
    if not budget.lineage.mixes_flips or budget.flips is None or actual.size < _ENOUGH_VALUES:
        return False
    if not _error_if_like_the_tried(budget, actual, for_few_values=0):
        return False
    if np.array_equal(budget.flips, np.rint(budget.flips)):  # a count, whose every outcome is known
        return False
    is_steady = np.all(budget.flips == budget.oracle, axis=0)
    return bool(np.allclose(actual.ravel()[is_steady], budget.oracle[is_steady], _STEADY, budget.scale.typical))


def _error_if_like_the_tried(budget: Budget, actual: Array, for_few_values: float) -> float | None:
    if budget.lineage.picked or budget.flips is None or budget.flips.dtype.kind == "b":
        return None
    oracle = widened(budget.oracle)
    with np.errstate(all="ignore"):
        own, tried = np.abs(actual.ravel() - oracle), np.abs(budget.flips - oracle)
        usual = np.linalg.norm(tried, axis=1).max() * (_USUAL + for_few_values / oracle.size**0.5)
        is_alike = np.linalg.norm(own) <= usual and own.max() <= _SLACK * tried.max()
        return float(np.linalg.norm(own) / np.linalg.norm(oracle)) if is_alike else None


def is_wrong_where_sure(budget: Budget, actual: Array) -> bool:
    """For a ranking that is open in some places: a place in which half of the runs flip may be one of those."""
    if not budget.lineage.undecided or budget.flips is None or budget.unordered:
        return False
    is_sure = 2 * np.count_nonzero(budget.flips != budget.oracle, axis=0) < len(budget.flips)
    return bool(np.any(is_sure & np.all(np.vstack([budget.oracle, budget.flips]) != actual.ravel(), axis=0)))
