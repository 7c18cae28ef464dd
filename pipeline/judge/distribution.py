"""Whether two samples are drawn alike. A random op's own numbers differ from run to run, so that is all it promises."""

import math

import numpy as np

from opverify.pipeline.core.precision import QUANTISED_SNR
from opverify.pipeline.core.tensors import Array
from opverify.pipeline.judge.expectation import Expectation
from opverify.pipeline.spec.comparison import Metrics
from opverify.pipeline.spec.verdicts import Verdict

_FEWEST = 10_000  # with fewer, a deviation that is off by a fifth would pass
_FALSE_ALARMS = 1e-9
_DEVIATIONS = 9  # of a correlation; 6 would do for that rate if neighbours' products were normal


def goes_by_its_distribution(expectation: Expectation) -> bool:
    is_plain = expectation.is_a_sample and not expectation.random_shape and expectation.precision not in QUANTISED_SNR
    return is_plain and expectation.values.size >= _FEWEST


def widest_gap(size: int) -> float:
    """That Kolmogorov and Smirnov's test allows between the cumulative shares of two samples of this size."""
    return math.sqrt(-math.log(_FALSE_ALARMS / 2) / size)


def compare_samples(expected: Array, actual: Array) -> tuple[Verdict, str, Metrics]:
    expected, actual, size = expected.astype("float64"), actual.astype("float64"), expected.size
    if strays := int(np.isfinite(expected).all() and (~np.isfinite(actual)).sum()):
        return Verdict.MISMATCH, f"{strays:,} of {size:,} random values are not finite", Metrics(size, 0, strays)
    samples = np.sort(expected, None), np.sort(actual, None)
    marks = np.concatenate(samples)
    due, got = (np.searchsorted(each, marks, "right") / size for each in samples)
    gap, limit = abs(due - got)[at := abs(due - got).argmax()], widest_gap(size)
    if gap > limit:
        shares = f"{got[at]:.1%} of its values are at most {marks[at]:.4g}, where {due[at]:.1%} should be"
        return Verdict.MISMATCH, f"it has another distribution: {shares}", Metrics(size, round(gap * size), 0)
    high = [each > np.median(expected) for each in (expected, actual)]
    for axis in (axis for axis, length in enumerate(expected.shape) if length > 1):
        alike, seen = (~np.diff(each, axis=axis) for each in high)
        if abs(seen.mean() - alike.mean()) > _DEVIATIONS / math.sqrt(2 * alike.size):
            shares = (
                f"{seen.mean():.1%} lie on the side of the median that their neighbour does, not {alike.mean():.1%}"
            )
            return (
                Verdict.MISMATCH,
                f"its values are not independent along axis {axis}: {shares}",
                Metrics(size, size, 0),
            )
    return (
        Verdict.PASS,
        f"its distribution is within {gap:.2%} of the reference's, of {limit:.2%} allowed",
        Metrics(size, 0, 0),
    )
