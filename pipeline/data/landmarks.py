"""Putting the values that a graph looks for, such as a padding id, among generated data.

Draws take turns: the first is padded at the end of each row, the second has the values anywhere, and the third is left
as it was. The first element of a row is spared, because a mean or a softmax over a row of nothing but padding is
undefined, and a causal mask leaves the first position nothing else to attend to.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from opverify.pipeline.core.tensors import Array, Shape

_PADDED, _SCATTERED, _PLAIN = _TURNS = range(3)
_SHARE, _RARE_SHARE = 1 / 4, 1 / 32


@dataclass(frozen=True, eq=False)
class Landmark:
    value: float
    axes: int = 0  # how many last axes must hold it all together, as the features of a time step must
    pads: bool = False  # it may stand for the end of a sequence
    is_rare: bool = False
    places: Array | None = None  # a flag for each element that is compared with it, if not all are
    is_guess: bool = False  # no comparison with it was found


def with_landmarks(values: Array, landmarks: Sequence[Landmark], number: int, rng: np.random.Generator) -> Array:
    """For the draw of that number."""
    turn = number % len(_TURNS)
    if turn == _PLAIN or not landmarks or not values.size:
        return values
    values, free = _with_real_starts(values, landmarks), np.ones(values.shape, bool)
    pads = next((mark for mark in landmarks if mark.pads and mark.places is None and turn == _PADDED), None)
    # Where there is no room for all, each draw must begin with another.
    order = np.arange(len(landmarks)) if number < len(_TURNS) else rng.permutation(len(landmarks))
    in_order = [landmarks[index] for index in (order if turn == _PADDED else order[::-1])]
    for mark in sorted(in_order, key=lambda mark: -mark.axes):
        grid = values.shape[: max(values.ndim - mark.axes, 0)]
        elements = free if mark.places is None else free & mark.places
        open_places = np.asarray(elements.reshape(*grid, -1).all(axis=-1))
        if open_places.size == 1 < values.size and turn == _PADDED:
            continue  # one draw of nothing else is enough
        share = (_RARE_SHARE if mark.is_rare else _SHARE) / len(landmarks)
        chosen = _row_ends(grid, rng) & open_places if mark is pads else np.zeros(grid, bool)
        if not chosen.any():
            chosen = _scattered(open_places, share, rng, spare_starts=mark.places is None and open_places.size > 1)
        values[chosen], free[chosen] = mark.value, False
    return values


def mask_of(shape: Shape, number: int, rng: np.random.Generator) -> Array:
    """True for the elements that count. Each row has some of both kinds."""
    if np.prod(shape) <= 1:
        return np.full(shape, number % len(_TURNS) != _SCATTERED)
    if number % len(_TURNS) != _SCATTERED:
        return ~_row_ends(shape, rng)
    rows = rng.random(_as_rows(shape)) < 1 / 2
    rows[np.arange(len(rows)), rng.integers(1, rows.shape[1], len(rows))] = False
    rows[:, 0] = True
    return rows.reshape(shape)


def _as_rows(shape: Shape) -> tuple[int, int]:
    """A row runs along the last axis that has more than one element."""
    length = next((size for size in reversed(shape) if size > 1), 1)
    return int(np.prod(shape)) // length, length


def _with_real_starts(values: Array, landmarks: Sequence[Landmark]) -> Array:
    """Ids from a small table can be padding by chance."""
    rows = values.reshape(_as_rows(values.shape)).copy()
    is_padding = np.isin(rows, [mark.value for mark in landmarks if mark.pads])
    if (real := rows[~is_padding]).size:
        rows[is_padding[:, 0], 0] = real[0]
    return rows.reshape(values.shape)


def _row_ends(shape: Shape, rng: np.random.Generator) -> Array:
    count, length = _as_rows(shape)
    kept = rng.integers(1, max(length, 2), (count, 1))
    return (np.arange(length) >= kept).reshape(shape)


def _scattered(open_places: Array, share: float, rng: np.random.Generator, *, spare_starts: bool) -> Array:
    rows = np.array(open_places).reshape(_as_rows(open_places.shape))
    rows[:, 0] &= not spare_starts
    places, chosen = np.flatnonzero(rows), np.zeros(open_places.size, bool)
    if places.size:
        chosen[rng.choice(places, max(1, round(places.size * share)), replace=False)] = True
    return chosen.reshape(open_places.shape)
