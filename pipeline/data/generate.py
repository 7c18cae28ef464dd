"""Seeded data for one input."""

import hashlib
import math
from typing import Any

import numpy as np

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.core.limits import TENSOR_ELEMENTS
from opverify.pipeline.core.tensors import Array, Shape, cast_losslessly, dtype_name, is_inexact, numpy_dtype
from opverify.pipeline.spec.data import DataSpec

GENERATOR_VERSION = 1  # part of every op case's id: raise it when the same spec and seed give other data
_LARGEST_INT64 = 2**63 - 1
_WORST_CONDITION = 4


def seeded(seed: int, *names: object) -> np.random.Generator:
    """A stream that depends on the names and not on what was drawn before, so adding an input changes no other."""
    digest = hashlib.blake2b(repr((seed, *names)).encode(), digest_size=16).digest()
    return np.random.default_rng(int.from_bytes(digest))


def generate(name: str, spec: DataSpec, dtype: str, shape: Shape, rng: np.random.Generator) -> Array:
    _check_size(name, shape)
    if spec.constant is not None:
        values = filled(name, literal(name, spec.constant, dtype), shape)
    elif spec.choice is not None:
        values = literal(name, spec.choice, dtype)[rng.integers(len(spec.choice), size=math.prod(shape))].reshape(shape)
    elif spec.distinct and spec.integers:
        values = literal(name, _distinct(name, *spec.integers, math.prod(shape), rng), dtype).reshape(shape)
    else:
        values = _random(name, spec, numpy_dtype(dtype), shape, rng)
    values = _shaped(name, spec, values, rng)
    if spec.special and values.size:
        count = min(values.size, max(len(spec.special), int(values.size * spec.special_share)))
        places = rng.choice(values.size, count, replace=False)
        values.flat[places] = np.resize(rng.permutation(literal(name, spec.special, dtype)), count)
    return values


def nudged(values: Array, rng: np.random.Generator) -> Array:
    """Each float moves to one of its neighbours. A whole number was not rounded, and may be an index."""
    if values.dtype.kind != "f":
        return values
    direction = rng.choice([-np.inf, np.inf], values.shape).astype(values.dtype)
    return np.where(values == np.rint(values), values, np.nextafter(values, direction))


def literal(name: str, value: object, dtype: str) -> Array:
    """A number, text or nested list that the user wrote, as a tensor. Only floats may be rounded."""
    wanted = numpy_dtype(dtype)
    try:
        if dtype == "string":
            return np.asarray(np.strings.encode(np.asarray(value, dtype=str)), dtype=object)
        if is_inexact(wanted):
            with np.errstate(over="raise"):
                return np.asarray(value, dtype=np.complex128 if wanted.kind == "c" else np.float64).astype(wanted)
        written = np.asarray(value, dtype=object)
        cast = written.astype(wanted)
        if np.array_equal(cast.astype(object), written):
            return cast
    except (ValueError, TypeError, OverflowError, FloatingPointError):
        pass
    raise InvalidInput(f'Input "{name}" is {dtype}, which cannot hold {str(value)[:80]}.')


def _check_size(name: str, shape: Shape) -> None:
    if math.prod(shape) > TENSOR_ELEMENTS:
        raise InvalidInput(f'Input "{name}" of shape {list(shape)} is past the limit of {TENSOR_ELEMENTS:,} elements.')


def filled(name: str, values: Array, shape: Shape) -> Array:
    _check_size(name, shape)
    if values.size == math.prod(shape) and values.ndim <= 1:
        return values.reshape(shape)
    try:
        return np.broadcast_to(values, shape).copy()
    except ValueError:
        raise InvalidInput(f'Input "{name}" has shape {list(shape)}, but its value has {list(values.shape)}.') from None


def _distinct(name: str, low: int, high: int, count: int, rng: np.random.Generator) -> list[int]:
    if count > high - low + 1:
        raise InvalidInput(f'Input "{name}" needs {count} distinct values, and {low} to {high} has fewer.')
    return [low + offset for offset in rng.choice(min(high - low + 1, _LARGEST_INT64), count, replace=False).tolist()]


def _shaped(name: str, spec: DataSpec, values: Array, rng: np.random.Generator) -> Array:
    if spec.either_sign:
        if values.dtype.kind in "buO":
            raise InvalidInput(f'Input "{name}" is {dtype_name(values.dtype)}, which has no sign. Drop either_sign.')
        values = np.where(rng.random(values.shape) < 0.5, values, -values)
    if spec.sorted and values.ndim:
        values = np.sort(values, axis=-1)
    if spec.spectrum_of:
        values = _spectrum(name, values, spec.spectrum_of)
    return _conditioned(name, values, spec.matrix) if spec.matrix else values


def _log_uniform(low: float, high: float, shape: Shape, rng: np.random.Generator) -> Array:
    least, most = sorted((abs(low), abs(high)))
    exponents = rng.uniform(math.log(least), math.log(most), shape)
    return np.asarray(np.clip(np.copysign(np.exp(exponents), low), low, high))


def _random(name: str, spec: DataSpec, dtype: np.dtype[Any], shape: Shape, rng: np.random.Generator) -> Array:
    if dtype.kind == "O":
        raise InvalidInput(f'Input "{name}" is a string, which cannot be generated. Give one: --value {name}=TEXT')
    if not is_inexact(dtype):
        return _whole_numbers(name, spec, dtype, shape, rng)
    if spec.integers and max(map(abs, spec.integers)) > _LARGEST_INT64:
        raise InvalidInput(f'The integers of input "{name}" are past 64 bits. Use uniform for a range this wide.')
    if spec.uniform and math.isinf(spec.uniform[1] - spec.uniform[0]):
        raise InvalidInput(f'The range of input "{name}" is too wide. Use log_uniform with either_sign.')

    def real() -> Array:
        if spec.integers:
            return rng.integers(*spec.integers, size=shape, endpoint=True).astype(np.float64)
        if spec.log_uniform:
            return _log_uniform(*spec.log_uniform, shape, rng)
        mean, deviation = spec.normal or (0, 1)
        return rng.uniform(*spec.uniform, shape) if spec.uniform else rng.normal(mean, deviation, shape)

    with np.errstate(over="ignore"):
        return np.asarray(real() + 1j * real() if dtype.kind == "c" else real()).astype(dtype)


def _whole_numbers(name: str, spec: DataSpec, dtype: np.dtype[Any], shape: Shape, rng: np.random.Generator) -> Array:
    if bounds := spec.normal or spec.log_uniform:
        drawn = rng.normal(*bounds, shape) if spec.normal else _log_uniform(*bounds, shape, rng)
        values = cast_losslessly(np.asarray(np.rint(drawn)), dtype)
        if values is None:
            source = "normal" if spec.normal else "log_uniform"
            raise InvalidInput(f'Input "{name}" is {dtype}, which cannot hold draws from {source} {list(bounds)}.')
        return values
    default = {"b": (0, 1), "u": (0, 255)}.get(dtype.kind, (-9, 9))
    low, high = spec.integers or (
        (math.ceil(spec.uniform[0]), math.floor(spec.uniform[1])) if spec.uniform else default
    )
    try:
        return np.asarray(rng.integers(low, high, size=shape, dtype=dtype, endpoint=True))
    except ValueError:
        raise InvalidInput(f'Input "{name}" is {dtype}, which cannot hold the range {low} to {high}.') from None


def _conditioned(name: str, values: Array, kind: str) -> Array:
    """`values`, changed into matrices of that kind, as solvers and factorisations need them."""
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


def _spectrum(name: str, values: Array, signal: Shape) -> Array:
    """`values`, changed into the transform of a real signal, as an inverse transform needs it."""
    sizes = (*signal[:-1], signal[-1] // 2 + 1)
    if values.dtype.kind != "c" or values.shape[-len(signal) :] != sizes:
        wanted = f"the spectrum of {list(signal)} is complex, and its shape ends in {list(sizes)}"
        raise InvalidInput(f'Input "{name}" is {values.dtype} of shape {list(values.shape)}, but {wanted}.')
    axes = range(-len(signal), 0)
    return np.fft.rfftn(np.fft.irfftn(values.astype(np.complex128), signal, axes), signal, axes).astype(values.dtype)
