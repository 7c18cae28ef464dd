"""Fourier transforms."""

from typing import Any

from opverify.pipeline.core.tensors import Shape
from opverify.pipeline.ops import domains as d
from opverify.pipeline.ops.calls import Call, Drawn, call
from opverify.pipeline.ops.fitting import sizes_of
from opverify.pipeline.ops.op import Op
from opverify.pipeline.spec.data import DataSpec
from opverify.pipeline.spec.op_cases import OpCase

SIGNALS = {
    "": (
        call((3, 16), typical=1),
        call((2, 3, 12), typical=2),
        call((7,), typical=3),
        call((256,)),
        call((2, 1)),
        call((2, 97)),
        call(((1, 4), 8)),
    ),
    "2D": (
        call((2, 4, 8), typical=1),
        call((6, 5), typical=2),
        call((2, 2, 3, 4), typical=3),
        *map(call, ((16, 16), (1, 9), (3, 7, 1), ((1, 4), 4, 4))),
    ),
    "3D": (
        call((2, 4, 4), typical=1),
        call((2, 3, 5, 2), typical=2),
        call((1, 2, 3, 3, 3), typical=3),
        *map(call, ((8, 8, 8), (1, 1, 9), (7, 1, 2), ((1, 4), 2, 2, 4))),
    ),
}
LENGTHS = {
    1: ((4,), (9,), (64,)),
    2: ((2, 2), (3, 7), (8, 16), (5, 4)),
    3: ((2, 2, 2), (3, 3, 3), (1, 4, 8), (4, 1, 5)),
}
BATCHES: tuple[Shape, ...] = ((), (3, 2))


def of_reals(name: str, *sizes: tuple[Shape, list[int]], also_wide: tuple[Shape, list[int]]) -> Op:
    wide = call(*also_wide, dtype="float64", Tcomplex="complex128")
    whole = [((*batch, *each), list(each)) for each in LENGTHS[len(also_wide[1])] for batch in BATCHES]
    return Op(name, "input fft_length", [*(call(*each) for each in (also_wide, *sizes, *whole)), wide], d.FLOAT32)


def real_spectrum(case: OpCase) -> dict[str, DataSpec]:
    lengths = sizes_of(case, "fft_length") if "fft_length" in case.values else []
    return {"input": DataSpec(spectrum_of=tuple(length for length in lengths if length > 0))}


def spectrum(shape: Shape, lengths: list[int], **keywords: Any) -> Call:
    """Only some spectra belong to a real signal, and the result for others is undefined."""
    return call(Drawn(shape, DataSpec(spectrum_of=tuple(lengths))), lengths, **keywords)


def to_reals(name: str, *sizes: tuple[Shape, list[int]], also_wide: tuple[Shape, list[int]]) -> Op:
    wide = spectrum(*also_wide, dtype="complex128", Treal="float64")
    lengths = LENGTHS[len(also_wide[1])]
    whole = [((*batch, *each[:-1], each[-1] // 2 + 1), list(each)) for each in lengths for batch in BATCHES]
    calls = [*(spectrum(*each) for each in (also_wide, *sizes, *whole)), wide]
    return Op(name, "input fft_length", calls, d.COMPLEX, fitting=real_spectrum)


OPS = (
    *(Op(way + rank, "input", SIGNALS[rank], d.COMPLEX, gradient=True) for way in ("FFT", "IFFT") for rank in SIGNALS),
    of_reals("RFFT", ((2, 3, 12), [12]), ((7,), [7]), ((2, 19), [8]), ((2, 400), [400]), also_wide=((3, 16), [16])),
    of_reals("RFFT2D", ((6, 5), [6, 5]), ((2, 9, 9), [4, 8]), ((3, 1, 16), [1, 16]), also_wide=((2, 4, 8), [4, 8])),
    of_reals("RFFT3D", ((2, 3, 5, 6), [3, 5, 6]), ((5, 5, 9), [4, 2, 8]), also_wide=((2, 4, 4), [2, 4, 4])),
    to_reals("IRFFT", ((2, 3, 7), [12]), ((4,), [7]), ((2, 2), [2]), ((2, 201), [400]), also_wide=((3, 9), [16])),
    to_reals("IRFFT2D", ((6, 3), [6, 5]), also_wide=((2, 4, 5), [4, 8])),
    to_reals("IRFFT3D", ((2, 3, 5, 4), [3, 5, 6]), also_wide=((2, 4, 3), [2, 4, 4])),
)
