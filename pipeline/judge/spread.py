"""How the errors of a wrong output are spread: by their size, and over the tensor. A pass is spared this second look."""

import math

import numpy as np

from opverify.pipeline.judge.comparison import HEAT_LEVELS, Bin, HeatMap, Spread
from opverify.pipeline.judge.elements import CHUNK, Elements
from opverify.pipeline.judge.expectation import Expectation, Tolerance
from opverify.pipeline.tensors import Array

_LOWEST_STEP, _HIGHEST_STEP = -6, 18
_STEPS = _HIGHEST_STEP - _LOWEST_STEP + 1
_MOST_ROWS, _MOST_COLUMNS = 32, 48


def spread_of(expectation: Expectation, actual: Array, rule: Tolerance | None) -> Spread:
    """`actual` has the expected shape."""
    expected, unordered = expectation.values, bool(expectation.budget and expectation.budget.unordered)
    if unordered:
        expected, actual = np.sort(expected), np.sort(actual)
    wrong, counts = np.zeros(expected.size, bool), np.zeros(2 * _STEPS, int)
    with np.errstate(all="ignore"):
        elements = Elements(expectation, expected.reshape(-1), actual.reshape(-1), rule)
        for start in range(0, expected.size, CHUNK):
            chunk = elements.chunk(start)
            wrong[start : start + CHUNK] = chunk.wrong_finite | chunk.wrong_special
            size = chunk.error if chunk.units is None else chunk.units / elements.held_as.limit
            steps = np.clip(np.nan_to_num(np.ceil(2 * np.log10(size)), nan=_HIGHEST_STEP), _LOWEST_STEP, _HIGHEST_STEP)
            places = 2 * (steps.astype(int) - _LOWEST_STEP) + chunk.wrong_finite
            counts += np.bincount(places[(chunk.error > 0) | chunk.wrong_finite], minlength=counts.size)
    pairs = enumerate(counts.reshape(_STEPS, 2).tolist(), _LOWEST_STEP)
    bins = tuple(Bin(step, *pair) for step, pair in pairs if any(pair))
    return Spread(bins, None if unordered else _heat_map(wrong.reshape(expected.shape)))


def _heat_map(wrong: Array) -> HeatMap | None:
    """Of the two axes along which the wrong elements are least even, since those say most about the cause."""
    long_axes = [axis for axis, size in enumerate(wrong.shape) if size > 1]
    if not long_axes:
        return None
    axes = sorted(sorted(long_axes, key=lambda axis: (_unevenness(wrong, axis), wrong.shape[axis]))[-2:])
    counts = np.atleast_2d(_counts_along(wrong, *axes))
    behind_each = wrong.size // counts.size
    row_step, column_step = math.ceil(len(counts) / _MOST_ROWS), math.ceil(counts.shape[1] / _MOST_COLUMNS)
    rows, columns = np.arange(0, len(counts), row_step), np.arange(0, counts.shape[1], column_step)
    cells = np.outer(np.diff(rows, append=len(counts)), np.diff(columns, append=counts.shape[1])) * behind_each
    shares = np.add.reduceat(np.add.reduceat(counts, rows, axis=0), columns, axis=1) / cells
    levels = np.searchsorted(HEAT_LEVELS, shares)
    return HeatMap(
        tuple(axes), (row_step, column_step)[-len(axes) :], tuple("".join(map(str, row)) for row in levels.tolist())
    )


def _counts_along(wrong: Array, *axes: int) -> Array:
    return np.asarray(wrong.sum(axis=tuple(axis for axis in range(wrong.ndim) if axis not in axes)))


def _unevenness(wrong: Array, axis: int) -> float:
    """Beyond what chance would give, or a long axis would always win."""
    counts = _counts_along(wrong, axis)
    mean = max(float(counts.mean()), 1e-9)
    return round(max(float(counts.var()) - mean * (1 - mean * counts.size / wrong.size), 0) / mean**2, 2)
