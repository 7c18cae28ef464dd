"""Fourier transforms."""

from opverify.pipeline.core.tensors import Shape
from opverify.pipeline.ops import domains as d
from opverify.pipeline.ops.calls import Drawn, call
from opverify.pipeline.ops.fitting import sizes_of
from opverify.pipeline.ops.op import Op
from opverify.pipeline.spec.data import DataSpec
from opverify.pipeline.spec.op_cases import OpCase

SIGNALS: dict[str, tuple[Shape, ...]] = {
    "": ((3, 16), (2, 3, 12), (7,), (256,), (2, 1)),
    "2D": ((2, 4, 8), (6, 5), (2, 2, 3, 4)),
    "3D": ((2, 4, 4), (2, 3, 5, 2)),
}


def transform(name: str, rank: str) -> Op:
    return Op(name + rank, "input", [call(shape) for shape in SIGNALS[rank]], d.COMPLEX, gradient=True)


def of_reals(name: str, *sizes: tuple[Shape, list[int]]) -> Op:
    calls = [*(call(*operands) for operands in sizes), call(*sizes[0], dtype="float64", Tcomplex="complex128")]
    return Op(name, "input fft_length", calls, d.FLOAT32)


def real_spectrum(case: OpCase) -> dict[str, DataSpec]:
    lengths = sizes_of(case, "fft_length") if "fft_length" in case.values else []
    return {"input": DataSpec(spectrum_of=tuple(length for length in lengths if length > 0))}


def to_reals(name: str, *sizes: tuple[Shape, list[int]]) -> Op:
    """Only some spectra belong to a real signal, and the result for others is undefined."""
    pairs = [(Drawn(shape, DataSpec(spectrum_of=tuple(length))), length) for shape, length in sizes]
    calls = [*(call(*operands) for operands in pairs), call(*pairs[0], dtype="complex128", Treal="float64")]
    return Op(name, "input fft_length", calls, d.COMPLEX, fitting=real_spectrum)


OPS = (
    *(transform(name, rank) for name in ("FFT", "IFFT") for rank in SIGNALS),
    of_reals("RFFT", ((3, 16), [16]), ((2, 3, 12), [12]), ((7,), [7]), ((2, 19), [8]), ((2, 400), [400])),
    of_reals("RFFT2D", ((2, 4, 8), [4, 8]), ((6, 5), [6, 5]), ((2, 9, 9), [4, 8]), ((3, 1, 16), [1, 16])),
    of_reals("RFFT3D", ((2, 4, 4), [2, 4, 4]), ((2, 3, 5, 6), [3, 5, 6]), ((5, 5, 9), [4, 2, 8])),
    to_reals("IRFFT", ((3, 9), [16]), ((2, 3, 7), [12]), ((4,), [7]), ((2, 2), [2]), ((2, 201), [400])),
    to_reals("IRFFT2D", ((2, 4, 5), [4, 8]), ((6, 3), [6, 5])),
    to_reals("IRFFT3D", ((2, 4, 3), [2, 4, 4]), ((2, 3, 5, 4), [3, 5, 6])),
)
