"""Strategies for tensors of every dtype, and an exact comparison."""

import math

import numpy as np
from hypothesis import strategies as st

from opverify.pipeline.core.tensors import is_inexact, numpy_dtype

NUMERIC = ("float16", "bfloat16", "float32", "float64", "complex64", "bool", "int8", "int32", "int64", "uint64")


@st.composite
def arrays(draw, dtypes=(*NUMERIC, "string")):
    """Numbers are random bits, so they include NaN, subnormals and the extremes."""
    dtype = numpy_dtype(draw(st.sampled_from(dtypes)))
    shape = tuple(draw(st.lists(st.integers(0, 4), max_size=3)))
    size = math.prod(shape)
    if dtype.kind in "Ob":
        elements = st.booleans() if dtype.kind == "b" else st.binary(max_size=4) | st.just(b"a\0")
        return np.array(draw(st.lists(elements, min_size=size, max_size=size)), dtype).reshape(shape)
    bits = draw(st.binary(min_size=size * dtype.itemsize, max_size=size * dtype.itemsize))
    return np.frombuffer(bits, dtype).reshape(shape)


def assert_identical(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if is_inexact(expected.dtype):
        with np.errstate(invalid="ignore"):
            actual, expected = actual.astype(np.complex128), expected.astype(np.complex128)
    assert repr(actual.tolist()) == repr(expected.tolist())
