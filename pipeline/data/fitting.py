"""Giving stored values the dtype and shape of an input, or saying why they cannot have them."""

import math
from typing import Any

import numpy as np

from opverify.pipeline.errors import InvalidInput
from opverify.pipeline.graphs.frozen import Port
from opverify.pipeline.tensors import Array, Shape, cast_losslessly, dtype_name, is_inexact, numpy_dtype, shapes_agree


def shape_for(count: int, shape: Shape | None) -> Shape | None:
    """The shape that `count` flat values fill, if there is just one. Of several unknown sizes, the batch is 1."""
    if shape is None:
        return () if count == 1 else None
    if shape.count(-1) > 1 and shape[0] == -1:
        shape = (1, *shape[1:])
    known = math.prod(size for size in shape if size != -1)
    if count == known:
        return tuple(1 if size == -1 else size for size in shape)
    if shape.count(-1) == 1 and known and count and count % known == 0:
        return tuple(count // known if size == -1 else size for size in shape)
    return None


def fit_input(values: Array, port: Port, source: str, *, flat: bool = False) -> Array:
    """`flat` is for values whose file did not state a shape."""
    return _cast(_filled(values, port, source) if flat else _shaped(values, port, source), port, source)


def _filled(values: Array, port: Port, source: str) -> Array:
    if (shape := shape_for(values.size, port.shape)) is not None:
        return values.reshape(shape)
    held = f"{source} holds {values.size:,} {port.dtype} values"
    if port.shape is None or (values.size and port.shape[1:].count(-1) > 1):
        raise InvalidInput(
            f'{held} and no shape, and the model does not fix that of input "{port.name}". '
            f"Give it with --input-shape {port.name}:SIZES, or save the data as .npy."
        )
    needed = f"{'a multiple of ' if -1 in port.shape else ''}{abs(math.prod(port.shape)):,}"
    raise InvalidInput(f'{held}, but input "{port.name}" of shape {list(port.shape)} needs {needed}.')


def _shaped(values: Array, port: Port, source: str) -> Array:
    if port.shape is None or shapes_agree(values.shape, port.shape):
        return values
    if shapes_agree((1, *values.shape), port.shape):
        return values[np.newaxis]
    if values.size == math.prod(port.shape):
        way_out = "Transpose or reshape it."
    elif values.ndim and (
        shapes_agree(values.shape[1:], port.shape) or shapes_agree((1, *values.shape[1:]), port.shape)
    ):
        way_out = "If these are several samples, save each to its own file in a folder."
    else:
        way_out = "Give data of that shape."
    raise InvalidInput(
        f'{source} has shape {list(values.shape)}, but input "{port.name}" has {list(port.shape)}. {way_out}'
    )


def _cast(values: Array, port: Port, source: str) -> Array:
    dtype, held = numpy_dtype(port.dtype), dtype_name(values.dtype)
    if (cast := cast_losslessly(values, dtype)) is not None:
        return cast
    clash = f'{source} holds {held} values, but input "{port.name}" is {port.dtype}'
    if "string" in (held, port.dtype) or (values.dtype.kind == "c" and dtype.kind != "c"):
        raise InvalidInput(f"{clash}.")
    example = _one_that_changes(values.ravel(), dtype)
    loss = "would be rounded" if is_inexact(dtype) else "does not fit"
    raise InvalidInput(f'{clash}, and {example} {loss}. If that is fine, save array.astype("{port.dtype}") instead.')


def _one_that_changes(values: Array, dtype: np.dtype[Any]) -> object:
    with np.errstate(all="ignore"):
        changed = values.astype(dtype).astype(values.dtype) != values
    is_nan = values != values
    # A negative value survives the way to an unsigned dtype and back.
    return values[np.argmax(changed & ~is_nan) if changed.any() else values.argmin()]
