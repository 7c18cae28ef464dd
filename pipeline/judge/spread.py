"""How the errors of a wrong output are spread, by size and by place. A pass is spared this second look."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from opverify.pipeline.core.tensors import Array, Shape
from opverify.pipeline.judge.elements import CHUNK, Elements, comparable
from opverify.pipeline.judge.expectation import Expectation
from opverify.pipeline.spec.comparison import HEAT_LEVELS, HIGHEST_STEP, LOWEST_STEP, ErrorBin, ErrorSpread, HeatMap
from opverify.pipeline.spec.tolerance import Tolerance

_STEPS = HIGHEST_STEP - LOWEST_STEP + 1
_MOST_CELLS = (32, 48)  # down and across


def spread_of(expectation: Expectation, actual: Array, rule: Tolerance | None) -> ErrorSpread:
    """`actual` has the expected shape."""
    expected, actual = comparable(expectation, actual)
    unordered = expectation.budget and expectation.budget.unordered
    wrong, counts = [], np.zeros(2 * _STEPS, int)
    with np.errstate(all="ignore"):
        elements = Elements(expectation, expected.reshape(-1), actual.reshape(-1), rule)
        for chunk in elements:
            wrong.append(np.packbits(chunk.wrong_finite | chunk.wrong_special))
            size = chunk.error if chunk.units is None else chunk.units / elements.held_as.limit
            steps = np.clip(np.nan_to_num(np.ceil(2 * np.log10(size)), nan=HIGHEST_STEP), LOWEST_STEP, HIGHEST_STEP)
            places = 2 * (steps.astype(int) - LOWEST_STEP) + chunk.wrong_finite
            counts += np.bincount(places[(chunk.error > 0) | chunk.wrong_finite], minlength=counts.size)
    pairs = enumerate(counts.reshape(_STEPS, 2).tolist(), LOWEST_STEP)
    bins = tuple(ErrorBin(step, *pair) for step, pair in pairs if any(pair))
    return ErrorSpread(bins, None if unordered else _heat_map(wrong, expected.shape))


def _heat_map(wrong: Sequence[Array], shape: Shape) -> HeatMap | None:
    """Of the two axes along which the wrong elements are least even, since those say most about the cause."""
    axes = [axis for axis, size in enumerate(shape) if size > 1]
    if not axes:
        return None
    if len(axes) > 2:
        axes = sorted(sorted(axes, key=lambda axis: (_unevenness(wrong, shape, axis), shape[axis]))[-2:])
    steps = {axis: math.ceil(shape[axis] / most) for axis, most in zip(axes, _MOST_CELLS[-len(axes) :], strict=True)}
    counts, sizes = _cells(wrong, shape, steps)
    levels = np.atleast_2d(np.searchsorted(HEAT_LEVELS, counts / sizes))
    return HeatMap(tuple(axes), tuple(steps.values()), tuple("".join(map(str, row)) for row in levels.tolist()))


def _unevenness(wrong: Sequence[Array], shape: Shape, axis: int) -> float:
    """Beyond what chance would give, or a long axis would always win."""
    counts, sizes = _cells(wrong, shape, {axis: math.ceil(shape[axis] / _MOST_CELLS[0])})
    even = sizes * (share := counts.sum() / sizes.sum())
    beyond_chance = np.sum((counts - even) ** 2 / even) - 2 * len(counts) * (1 - share)
    return round(max(float(beyond_chance / counts.sum()), 0), 2)


def _cells(wrong: Sequence[Array], shape: Shape, steps: dict[int, int]) -> tuple[Array, Array]:
    """How many elements of each cell are wrong, and how many it has. `wrong` has a bit for each, in chunks."""
    lengths = [np.diff(np.arange(0, shape[axis], step), append=shape[axis]) for axis, step in steps.items()]
    sizes = reduce(np.multiply.outer, lengths) * (math.prod(shape) // math.prod(shape[axis] for axis in steps))
    counts = np.zeros(sizes.size, int)
    for number, bits in enumerate(wrong):
        places = number * CHUNK + np.flatnonzero(np.unpackbits(bits))
        cell = [places // math.prod(shape[axis + 1 :]) % shape[axis] // step for axis, step in steps.items()]
        counts += np.bincount(np.ravel_multi_index(cell, sizes.shape), minlength=sizes.size)
    return counts.reshape(sizes.shape), sizes
