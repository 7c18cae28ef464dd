"""Random data with the structure that solvers, factorisations and inverse transforms need."""

import numpy as np

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.core.tensors import Array, Shape, is_inexact

_WORST_CONDITION = 4


def conditioned(name: str, values: Array, kind: str) -> Array:
    """`values`, changed into matrices of that kind."""
    if values.ndim < 2 or values.shape[-1] != values.shape[-2] or not is_inexact(values.dtype):
        found = f"{values.dtype} of shape {list(values.shape)}"
        raise InvalidInput(f'Input "{name}" is {found}, but a {kind} matrix is square and holds floats.')
    if not np.isfinite(values).all():
        raise InvalidInput(f'The data of input "{name}" overflows {values.dtype}. Give a narrower range.')
    if not values.size:
        return values
    matrices = values.astype(np.complex128 if values.dtype.kind == "c" else np.float64)
    identity = np.eye(values.shape[-1])
    if kind == "positive_definite":
        matrices = matrices @ matrices.conj().mT / len(identity) + identity
    elif kind == "diagonally_dominant":
        matrices = matrices + identity * (np.abs(matrices).sum(axis=-1, keepdims=True) + 1)
    else:
        left, singular, right = np.linalg.svd(matrices)
        matrices = left * np.maximum(singular, singular[..., :1] / _WORST_CONDITION)[..., None, :] @ right
    return matrices.astype(values.dtype)


def spectrum(name: str, values: Array, signal: Shape) -> Array:
    """`values`, changed into the transform of a real signal."""
    sizes = (*signal[:-1], signal[-1] // 2 + 1)
    if values.dtype.kind != "c" or values.shape[-len(signal) :] != sizes:
        wanted = f"the spectrum of {list(signal)} is complex, and its shape ends in {list(sizes)}"
        raise InvalidInput(f'Input "{name}" is {values.dtype} of shape {list(values.shape)}, but {wanted}.')
    axes = range(-len(signal), 0)
    return np.fft.rfftn(np.fft.irfftn(values.astype(np.complex128), signal, axes), signal, axes).astype(values.dtype)
