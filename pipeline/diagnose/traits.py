"""A slice without each of its unusual attributes, dtypes and values. It runs in the reference's child."""

import math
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
_OF_THE_DATA = _INFINITE, _NAN, _HUGE, _SMALL
_EMPTY_INPUT, _EMPTY_CONSTANT = "an empty input", "an empty constant"


def without_each_trait(recipe: Recipe) -> Iterator[tuple[str, Recipe]]:
    """They need not be valid. The data comes first, since at another dtype unusual values may meet another fault."""
    tensors = *recipe.inputs.values(), *recipe.constants.values()
    for trait in _OF_THE_DATA:
        if unusual := [each for each in tensors if _unusual(trait, each).any()]:
            yield trait, _with_data(recipe, partial(_tamed, trait))
            if any(each.dtype.kind == "i" for each in unusual):  # it may be their sign or order that matters
                yield trait, _with_data(recipe, partial(_tamed, trait, are_negative=True))
    if not all(each.size for each in recipe.inputs.values()):
        filled = {name: each if each.size else _filled(each) for name, each in recipe.inputs.items()}
        yield _EMPTY_INPUT, replace(recipe, inputs=filled)
    for each in format_of(recipe.frame).front_end().plainer(recipe.nodes):
        open_axes = {
            name: _swapped(axes, recipe.inputs[name].ndim) if name in each.transposed else axes
            for name, axes in recipe.open_axes.items()
        }
        yield each.trait, _with_data(replace(recipe, nodes=each.nodes, open_axes=open_axes), partial(_fitted, each))


def traits_of(recipe: Recipe) -> list[str]:
    empty = [] if all(each.size for each in recipe.constants.values()) else [_EMPTY_CONSTANT]
    return [*dict.fromkeys(trait for trait, _ in without_each_trait(recipe)), *empty]


def is_of_the_tensors(trait: str) -> bool:
    """As a dtype is, and no attribute."""
    return trait in (*DTYPES, *_OF_THE_DATA, _EMPTY_INPUT, _EMPTY_CONSTANT)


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


def _tamed(trait: str, _: str, values: Array, are_negative: bool = False) -> Array:
    """What takes a value's place has its sign, unless signed integers `are_negative`."""
    if not (unusual := _unusual(trait, values)).any():
        return values
    plain = _plain(values.shape, values.dtype)
    is_negative = (values < 0) | (are_negative and values.dtype.kind == "i")
    return np.where(unusual, np.where(is_negative, -plain, plain).astype(values.dtype), values)


def _filled(empty: Array) -> Array:
    shape = tuple(size or 1 for size in empty.shape)
    return np.full(shape, b"a", object) if empty.dtype == object else _plain(shape, empty.dtype).astype(empty.dtype)


def _plain(shape: tuple[int, ...], dtype: np.dtype) -> Array:
    """Each differs from its neighbours, and is in the domain of most ops."""
    places = np.arange(math.prod(shape)).reshape(shape) % 7
    return np.asarray(2 + places if dtype.kind in "iu" else 0.3 + places / 11)
