"""Pair a file's inner tensors with its source's. It runs in the reference's child.

The source goes on from the file's own values of each tensor that is paired, so no fault hides the partners behind it.
Names only say what to try first: converters lose them, and leave them on other tensors.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.core.structure import Grid, Inner, Structure
from opverify.pipeline.core.tensors import Array, Tensors, finite_or_zero, plain_name
from opverify.pipeline.frontends.nodes import producer
from opverify.pipeline.layers.slices import Survey, recipe_for
from opverify.pipeline.layers.surveying import assembled
from opverify.pipeline.layers.views import Place, places_of

# As a share of a tensor's size: more than the rounding of a few layers.
_ROUNDING = {"float32": 1e-4, "float16-weights": 2e-3, "tf32": 1e-2, "float16": 1e-2}
COARSE_ROUNDING = 0.1
_AHEAD = 32  # parts; more than a converter fuses
_FUSED = 3  # parts that usually come as one with the next
_SAMPLE = 2048
_CANCELLING = 1e-9  # more than float64 loses in a difference of squares
_UNRELATED_SURELY = 4  # times as many values as unrelated tensors need on average to be too far apart
_AKIN = 0.5  # unrelated values are further apart
_MOST_GUESSES, _MOST_IN_VAIN = 32, 6  # for one tensor; and searches, since a retrained model has no sound layer


@dataclass(frozen=True)
class Pair:
    values: Array  # the file's, in the source's layout
    altered: bool = False  # the file also has the right values, and changes them before they are read
    place: Place = field(default_factory=lambda: Place(""))


@dataclass(frozen=True)
class _View:
    """A tensor of the file, as it is or with its channels moved."""

    name: str
    place: int
    values: Array
    sample: Array
    source: Place
    grid: Grid | None


def rounding_of(precision: str) -> float:
    return _ROUNDING.get(precision, COARSE_ROUNDING)


def pair(
    survey: Survey, inner: Tensors, rounding: float, seconds: float, structure: Structure | None = None
) -> dict[str, Pair]:
    """By the source's tensor. `rounding` is the distance within which two tensors are the same."""
    anatomy, pairing, end = (
        survey.anatomy,
        _Pairing(survey, inner, rounding, structure or Structure()),
        time.monotonic() + seconds,
    )
    pending, in_vain = list(range(len(anatomy.parts))), 0
    with suppress(InvalidInput):  # the file's values may be no indices
        while (window := pending[:_AHEAD]) and time.monotonic() < end:
            values = next(pairing.computed(window))
            pairing.known |= values
            close = pairing.matches(values, rounding)
            skipped = pairing.skipped(values, *next(iter(close.items()))) if close else {}
            guessed = {}
            if (skipped or not close) and in_vain < _MOST_IN_VAIN:
                guessed = pairing.guess(window, values)
                in_vain += not guessed
            found = guessed or skipped or close
            done = set(window[: _AHEAD // 2])
            for tensor, view in list((found or pairing.matches(values, _AKIN)).items())[:1]:
                pairing.adopt(tensor, view)
                done = anatomy.upstream([anatomy.part_of[producer(tensor)]])
            pending = [index for index in pending if index not in done]
    return pairing.pairs


class _Pairing:
    def __init__(self, survey: Survey, inner: Tensors, rounding: float, structure: Structure) -> None:
        self._survey, self._rounding, self._place = survey, rounding, 0
        self._views: dict[int, list[_View]] = {}  # by size
        self.known, self.pairs = dict(survey.values), dict[str, Pair]()
        for place, key in enumerate(inner):
            grid = structure.tensors.get(key, Inner()).grid
            for source in places_of(key, inner, survey.frame.format):
                if _is_telling(each := source.of(inner)):
                    view = _View(plain_name(key.rpartition("#")[0]), place, each, _sample(each), source, grid)
                    self._views.setdefault(each.size, []).append(view)
        stacks = {size: np.stack([view.sample for view in views]) for size, views in self._views.items()}
        self._stacks = {size: (each, np.einsum("ij,ij->i", each, each)) for size, each in stacks.items()}

    def adopt(self, tensor: str, view: _View) -> None:
        self.known[tensor], self._place = _like(view, self.known[tensor]), view.place
        self.pairs[tensor] = Pair(self.known[tensor], tensor in self.pairs, view.source)

    def computed(self, parts: Sequence[int], tensor: str = "", guesses: Sequence[_View] = ()) -> Iterator[Tensors]:
        """What the parts give: once, or for each guess at a tensor that they read."""
        shown = [each for index in parts for each in self._survey.anatomy.parts[index].gives]
        recipe = recipe_for(self._survey, parts, shown=shown)
        fed = {each: self.known[each] for each in recipe.inputs}
        graph, tensors = assembled(recipe, {each: values.shape for each, values in fed.items()})
        inputs = {name: fed[each] for name, each in tensors.items()}
        guessed = [name for name, each in tensors.items() if each == tensor]
        with graph.reference() as reference:
            for other in [{name: _like(view, fed[tensor]) for name in guessed} for view in guesses] or [{}]:
                results = reference.run({**inputs, **other})[0]
                yield {each: results[name] for name, each in recipe.outputs.items()}

    def matches(self, values: Tensors, within: float, beside: _View | None = None) -> dict[str, _View]:
        """In the order of `values`. Where tensors are much alike the file's is the last, as after a fusion."""
        before = {each: self.known[each] for each in list(self.pairs)[-_AHEAD:]}
        ours = {name: (each, _sample(each)) for name, each in {**before, **values}.items() if _is_telling(each)}
        found: dict[str, tuple[float, _View]] = {}
        for size in {each.size for each, _ in ours.values()}:
            names = [name for name, (each, _) in ours.items() if each.size == size]
            samples = np.stack([ours[name][1] for name in names])
            for view in self._near(size, samples, within):
                held = np.clip(samples, view.grid.low, view.grid.high) if view.grid else samples
                distances = _distance(held, view.sample)
                alike = np.flatnonzero(distances <= min(2 * distances.min(), within))
                if alike.size and not (beside and np.array_equal(view.sample, beside.sample)):
                    best = max(alike, key=lambda at: (ours[names[at]][0].shape == view.values.shape, at))
                    if distances[best] < found.get(names[best], (np.inf,))[0]:
                        found[names[best]] = distances[best], view
        return {name: found[name][1] for name in values if name in found}

    def _near(self, size: int, samples: Array, within: float) -> list[_View]:
        """Those that may be that close to any of the samples. A transformer has hundreds of tensors of one size."""
        if not (views := self._views.get(size)):
            return []
        theirs, their_squares = self._stacks[size]
        with np.errstate(all="ignore"):
            squares = np.square(samples).sum(axis=-1, keepdims=True)
            apart = (squares + their_squares) * (1 - _CANCELLING) - 2 * samples @ theirs.T
            are_far = (apart > within**2 * squares).all(axis=0) & np.isfinite(apart).all(axis=0)
        near = [view for view, is_far in zip(views, are_far, strict=True) if view.grid or not is_far]
        return [view for view in near if not _begins_too_far(view, samples, within, squares[:, 0])]

    def skipped(self, values: Tensors, tensor: str, view: _View) -> dict[str, _View]:
        """Partners that are further off, on the way to a close one. A fault may fade again within a few layers."""
        anatomy, taken = self._survey.anatomy, {each.place.key for each in self.pairs.values()}
        before = anatomy.stretch(tensor, self.pairs) - {anatomy.part_of[producer(tensor)]}
        return {
            name: each
            for name, each in (self.matches(values, _AKIN) if len(before) > _FUSED else {}).items()
            if anatomy.part_of[producer(name)] in before and each.place < view.place and each.source.key not in taken
        }

    def guess(self, window: Sequence[int], values: Tensors) -> dict[str, _View]:
        """The tensor of the file that, in the place of one of the source's, makes the most of what follows match."""
        anatomy, best, most, reach = self._survey.anatomy, {}, 1, len(self._survey.anatomy.parts)
        read = [each for each in anatomy.parts[window[0]].reads if each in self.pairs and not self.pairs[each].altered]
        for tensor in [*(each for each in read if anatomy.readers[each] <= set(window)), *values][: _AHEAD // 2]:
            if anatomy.part_of[producer(tensor)] > reach:  # that would be another fault
                break
            after = anatomy.readers[tensor].intersection(window)
            for index in window:
                after |= {index} if anatomy.producers([index]) & after else set()
            views = self._likeliest(tensor) if after and _is_telling(self.known[tensor]) else []
            with suppress(InvalidInput):
                for view, results in zip(views, self.computed(sorted(after), tensor, views), strict=False):
                    found = [anatomy.part_of[producer(each)] for each in self.matches(results, self._rounding, view)]
                    if tensor not in best:  # rounding adds up, so a later guess would win by lasting longer
                        found = [each for each in found if each <= reach]
                    if len(found) > most or (len(found) == most and tensor not in best):  # the later clears less
                        best, most, reach = {tensor: view}, len(found), max(found)
        return best

    def _likeliest(self, tensor: str) -> list[_View]:
        def rank(view: _View) -> tuple[bool, bool, int]:
            is_far = bool(_distance(sample, view.sample) > _AKIN)
            return view.name != plain_name(tensor), is_far, abs(view.place - self._place)

        sample = _sample(self.known[tensor])
        views = sorted(self._views.get(self.known[tensor].size, []), key=rank)
        return list({view.sample.tobytes(): view for view in views}.values())[:_MOST_GUESSES]


def _begins_too_far(view: _View, samples: Array, within: float, squares: Array) -> bool:
    """Clipping may bring any tensor near. But it makes none larger, so the first few values rule most of them out."""
    few = int(_UNRELATED_SURELY * within**2 * _SAMPLE)
    if not view.grid or not view.grid.low <= 0 <= view.grid.high or 2 * few > samples.shape[-1]:
        return False
    apart = samples[:, :few].clip(view.grid.low, view.grid.high) - view.sample[:few]
    return bool((np.einsum("ij,ij->i", apart, apart) > within**2 * squares).all())


def _like(view: _View, values: Array) -> Array:
    with np.errstate(all="ignore"):
        return view.values.reshape(values.shape).astype(values.dtype)


def _is_telling(values: Array) -> bool:
    return values.dtype.kind not in "OSUc" and values.size > 1 and bool((values != values.flat[0]).any())


def _sample(values: Array) -> Array:
    return finite_or_zero(values.flat[_places(values.size)].astype(np.float64))


@lru_cache(maxsize=256)
def _places(size: int) -> Array | slice:
    return np.random.default_rng(0).integers(size, size=_SAMPLE) if size > _SAMPLE else slice(None)


def _distance(expected: Array, actual: Array) -> Array:
    """As a share of the expected values' size, along the last axis."""
    return np.asarray(np.linalg.norm(expected - actual, axis=-1) / (np.linalg.norm(expected, axis=-1) + 1e-300))
