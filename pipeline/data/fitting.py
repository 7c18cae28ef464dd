"""Giving stored values the dtype and shape of an input, or saying why they cannot have them."""

import math
from typing import Any

import numpy as np

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.core.frozen import Port
from opverify.pipeline.core.tensors import (
    Array,
    Shape,
    cast_losslessly,
    dtype_name,
    is_inexact,
    numpy_dtype,
    shapes_agree,
)


def fixed_size(shape: Shape | None) -> int | None:
    return None if shape is None or -1 in shape else math.prod(shape)


def row_sizes(shape: Shape) -> set[int]:
    """How many values a row of a table can hold, for a tensor of this shape. -1 stands for any number."""
    return {-1 if -1 in shape[axis:] else math.prod(shape[axis:]) for axis in range(1, len(shape))} or {1}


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


def laid_out(values: Array, shape: Shape | None) -> Array:
    """A file's flat values or its table in that shape, or as they are if they do not fit it."""
    if values.ndim == 1 or values.size == 1:
        fitting = shape_for(values.size, shape)
        return values if fitting is None else values.reshape(fitting)
    rows, columns = values.shape
    if shape is None or (columns == 1 and math.prod(shape) == rows and -1 not in shape):
        return values if shape is None else values.reshape(shape)
    with_rows_as_batch = (rows, *shape[1:]) if shape[:1] == (-1,) else shape
    for fitting in (shape_for(values.size, each) for each in (with_rows_as_batch, shape)):
        if fitting is not None and (columns in row_sizes(fitting) or rows == 1 == len(fitting)):
            return values.reshape(fitting)
    return values


def fit_input(values: Array, port: Port, source: str, *, flat: bool = False) -> Array:
    """`flat` is for values whose file did not state a shape, and which are `laid_out`."""
    if not flat:
        values = _shaped(values, port, source)
    elif values.ndim < 2 or values.size == 1:
        values = _filled(values, port, source)
    elif not shapes_agree(values.shape, port.shape):
        raise _other_columns(values, port.shape or (), source, f'input "{port.name}"')
    return _cast(values, port, source)


def fit_output(values: Array, shape: Shape | None, source: str, name: str) -> Array:
    """For values that are `laid_out`. How a file's lines are broken is no fault of the runtime."""
    if shapes_agree(values.shape, shape) or (fitting := shape_for(values.size, shape)) is None:
        return values
    if max(fitting) != values.size:  # a vector's values have only one order
        raise _other_columns(values, shape or (), source, f'output "{name}"')
    return values.reshape(fitting)


def rounded_to(values: Array, dtype: np.dtype[Any]) -> Array | None:
    """Floats in another width, unless one overflows it. NumPy's own are float64, whatever they are meant for."""
    if not (is_inexact(values.dtype) and is_inexact(dtype)) or (values.dtype.kind == "c" and dtype.kind != "c"):
        return None
    with np.errstate(over="ignore", invalid="ignore"):
        narrow = values.astype(dtype, copy=False)
    return narrow if np.array_equal(np.isinf(narrow), np.isinf(values)) else None


def _other_columns(table: Array, shape: Shape, source: str, what: str) -> InvalidInput:
    rows, columns = table.shape
    sizes = sorted(row_sizes(shape) - {-1})
    held = f"{source} has {rows:,} rows of {columns:,} columns, but {what} of shape {list(shape)}"
    if columns in sizes:
        return InvalidInput(f"{held} takes another number of rows. Save each sample to its own file in a folder.")
    return InvalidInput(
        f"{held} takes {' or '.join(map(str, sizes)) or 'other'} columns. Save it with those and no others, "
        "or with one value on each line and no header."
    )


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
    if values.ndim == 1 and port.shape[1:] == (1,) and shapes_agree((*values.shape, 1), port.shape):
        return values[:, np.newaxis]  # a column of a data frame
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
    if (cast := rounded_to(values, dtype)) is not None or (cast := cast_losslessly(values, dtype)) is not None:
        return cast
    clash = f'{source} holds {held} values, but input "{port.name}" is {port.dtype}'
    if "string" in (held, port.dtype) or (values.dtype.kind == "c" and dtype.kind != "c"):
        raise InvalidInput(f"{clash}.")
    if is_inexact(values.dtype) and is_inexact(dtype):
        finite = values[np.isfinite(values)]
        raise InvalidInput(f"{clash}, and {finite[np.abs(finite).argmax()]} does not fit.")
    example = _one_that_changes(values.ravel(), dtype)
    raise InvalidInput(
        f'{clash}, and {example} does not fit. If that is fine, save array.astype("{port.dtype}") instead.'
    )


def _one_that_changes(values: Array, dtype: np.dtype[Any]) -> object:
    with np.errstate(all="ignore"):
        changed = values.astype(dtype).astype(values.dtype) != values
    is_nan = values != values
    # A negative value survives the way to an unsigned dtype and back.
    return values[np.argmax(changed & ~is_nan) if changed.any() else values.argmin()]
