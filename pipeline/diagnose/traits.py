"""A slice without each of its unusual attributes, dtypes and values. It runs in the reference's child."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from opverify.pipeline.core.tensors import DTYPES, Array, dtype_name
from opverify.pipeline.frontends.nodes import Plainer
from opverify.pipeline.frontends.registry import format_of
from opverify.pipeline.layers.slices import Recipe

_TINY, _LARGE, _LARGE_INTEGER = 1e-4, 50, 1 << 15
_NAN, _INFINITE, _HUGE, _SMALL = "NaN", "infinity", "large values", "tiny values"
_OF_THE_DATA, _EMPTY = (_INFINITE, _NAN, _HUGE, _SMALL), ("an empty input", "an empty constant")


def without_each_trait(recipe: Recipe) -> Iterator[tuple[str, Recipe]]:
    """They need not be valid."""
    for each in format_of(recipe.frame).front_end().plainer(recipe.nodes):
        open_axes = {
            name: _swapped(axes, recipe.inputs[name].ndim) if name in each.transposed else axes
            for name, axes in recipe.open_axes.items()
        }
        yield each.trait, _with_data(replace(recipe, nodes=each.nodes, open_axes=open_axes), partial(_fitted, each))
    for trait in _OF_THE_DATA:
        if any(_unusual(trait, each).any() for each in (*recipe.inputs.values(), *recipe.constants.values())):
            yield trait, _with_data(recipe, partial(_tamed, trait))


def traits_of(recipe: Recipe) -> list[str]:
    both = zip(_EMPTY, (recipe.inputs, recipe.constants), strict=True)
    empty = [trait for trait, tensors in both if not all(each.size for each in tensors.values())]
    return [*dict.fromkeys(trait for trait, _ in without_each_trait(recipe)), *empty]


def is_of_the_tensors(trait: str) -> bool:
    """As a dtype is, and no attribute."""
    return trait in (*DTYPES, *_OF_THE_DATA, *_EMPTY)


def _with_data(recipe: Recipe, change: Callable[[str, Array], Array]) -> Recipe:
    inputs, constants, *earlier = (
        {name: change(name, values) for name, values in tensors.items()}
        for tensors in (recipe.inputs, recipe.constants, *recipe.earlier)
    )
    return replace(recipe, inputs=inputs, constants=constants, earlier=tuple(earlier))


def _swapped(axes: tuple[int, ...], rank: int) -> tuple[int, ...]:
    return tuple({rank - 1: rank - 2, rank - 2: rank - 1}.get(axis, axis) for axis in axes)


def _fitted(plainer: Plainer, name: str, values: Array) -> Array:
    if name in plainer.transposed:
        return np.ascontiguousarray(values.mT)
    if name not in plainer.retyped or values.dtype == object:
        return values
    with np.errstate(over="ignore"):
        return values.real.astype(plainer.dtype)


def _unusual(trait: str, values: Array) -> Array:
    if values.dtype.kind in "iu":
        return np.asarray((np.abs(values.astype("float64")) >= _LARGE_INTEGER) & (trait == _HUGE))
    if "float" not in dtype_name(values.dtype):
        return np.zeros(values.shape, bool)
    size = np.abs(values.astype("float64"))
    is_huge, is_small = np.isfinite(size) & (size > _LARGE), (size > 0) & (size < _TINY)
    places = {_NAN: np.isnan(size), _INFINITE: np.isinf(size), _HUGE: is_huge, _SMALL: is_small}
    return np.asarray(places[trait])


def _tamed(trait: str, _: str, values: Array) -> Array:
    """What takes a value's place has its sign, differs from its neighbours, and is in the domain of most ops."""
    if not (unusual := _unusual(trait, values)).any():
        return values
    places = np.arange(values.size).reshape(values.shape) % 7
    plain = 2 + places if values.dtype.kind in "iu" else 0.3 + places / 11
    return np.where(unusual, np.where(values < 0, -plain, plain).astype(values.dtype), values)
