"""Data for a user's own case of an op whose domain depends on the case's shapes or values."""

from collections.abc import Callable, Mapping
from typing import TypeAlias

from opverify.pipeline.spec.data import DataSpec
from opverify.pipeline.spec.op_cases import OpCase

Fitting: TypeAlias = Callable[[OpCase], Mapping[str, DataSpec]]


def sizes_of(case: OpCase, argument: str) -> list[int]:
    """The least size of each axis, whether `argument` is a tensor or has sizes as its value. Empty if unknown."""
    if argument in case.values:
        value = case.values[argument]
        return [size for size in (value if isinstance(value, list) else [value]) if isinstance(size, int)]
    return [max(size if isinstance(size, int) else size[0], 1) for size in case.input_shapes.get(argument, ())]


def along(positions: str, tensor: str, axis: int | str = 0) -> Fitting:
    """`positions` counts along one axis of `tensor`; `axis` may name the argument that says which."""

    def fit(case: OpCase) -> Mapping[str, DataSpec]:
        sizes = sizes_of(case, tensor)
        chosen = case.values.get(axis) if isinstance(axis, str) else axis
        if isinstance(chosen, int) and -len(sizes) <= chosen < len(sizes):
            return _below(positions, [sizes[chosen]])
        return _below(positions, sizes)

    return fit


def coordinates(positions: str, tensor: str, *, distinct: bool = False) -> Fitting:
    """The last axis of `positions` holds coordinates in the first axes of `tensor`."""

    def fit(case: OpCase) -> Mapping[str, DataSpec]:
        depth = sizes_of(case, positions)[-1:] or [0]
        return _below(positions, sizes_of(case, tensor)[: depth[0]], distinct=distinct)

    return fit


def _below(positions: str, sizes: list[int], *, distinct: bool = False) -> dict[str, DataSpec]:
    return {positions: DataSpec(integers=(0, max(min(sizes) - 1, 0)), distinct=distinct)} if sizes else {}
