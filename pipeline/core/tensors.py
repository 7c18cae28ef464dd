"""What every stage agrees on about tensors."""

from collections.abc import Mapping
from functools import cache
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
Tensors: TypeAlias = Mapping[str, Array]
Shape: TypeAlias = tuple[int, ...]

LARGE_WEIGHTS = 1 << 20  # values in one constant, from which on no needless copy of it is made
DTYPES = (
    *("float32", "float16", "float64", "bfloat16", "complex64", "complex128", "bool", "string"),
    *("int32", "int64", "int8", "uint8", "int16", "uint16", "uint32", "uint64"),
)
TO_NCHW, TO_NHWC = (0, 3, 1, 2), (0, 2, 3, 1)


def numpy_dtype(name: str) -> np.dtype[Any]:
    """The NumPy dtype for one of TensorFlow's dtype names. Strings are arrays of `bytes` objects."""
    if name == "bfloat16":
        import ml_dtypes

        bfloat16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
        return bfloat16
    return np.dtype(object if name == "string" else name)


@cache  # NumPy works a dtype's name out in Python each time
def dtype_name(dtype: np.dtype[Any]) -> str:
    return "string" if dtype.kind in "OSU" else dtype.name


def is_inexact(dtype: np.dtype[Any]) -> bool:
    """Whether values of this dtype round: floating-point and complex ones."""
    return dtype.kind in "fc" or dtype_name(dtype) == "bfloat16"


def are_the_same(a: Array, b: Array) -> bool:
    return bool(np.array_equal(a, b, equal_nan=is_inexact(a.dtype)))


def plain_name(name: str) -> str:
    """`x` and `x:0` are the same tensor."""
    return name.removesuffix(":0")


def stays_inside(name: str) -> bool:
    """Whether a file that is named after this tensor, as in f"{folder}/{name}", is in that folder or below it."""
    return ".." not in name.split("/") and "\0" not in name


def shapes_agree(one: Shape | None, other: Shape | None) -> bool:
    """-1 agrees with any size, and None with any shape."""
    if one is None or other is None:
        return True
    return len(one) == len(other) and all(a == b or -1 in (a, b) for a, b in zip(one, other, strict=True))


def common_shape(shapes: list[Shape]) -> Shape | None:
    """The size of some outputs depends on the data, or on the size of an input."""
    if len({len(shape) for shape in shapes}) > 1:
        return None
    return tuple(sizes[0] if len(set(sizes)) == 1 else -1 for sizes in zip(*shapes, strict=True))


def transposed(shape: Shape | None, axes: tuple[int, ...]) -> Shape | None:
    """A shape of another rank stays as it is."""
    return tuple(shape[axis] for axis in axes) if shape and len(shape) == len(axes) else shape


def is_real_float(dtype: np.dtype[Any]) -> bool:
    return is_inexact(dtype) and dtype.kind != "c"


def finite_or_zero(values: Array) -> Array:
    return np.where(np.isfinite(values), values, 0)


def cast_losslessly(values: Array, dtype: np.dtype[Any]) -> Array | None:
    """`values` as `dtype`, or None if any of them would change."""
    if values.dtype == dtype:
        return values
    if "string" in (dtype_name(values.dtype), dtype_name(dtype)):
        return None
    if values.dtype.kind == "c" and dtype.kind != "c":
        return None
    with np.errstate(all="ignore"):
        cast = values.astype(dtype)
        back = (cast.real if values.dtype.kind != "c" else cast).astype(values.dtype)
        same = (back == values) | ((back != back) & (values != values))
        if values.dtype.kind != "c":
            same &= (cast.real < 0) == (values < 0)  # a wrap between signed and unsigned survives the round trip
    return cast if same.all() else None
