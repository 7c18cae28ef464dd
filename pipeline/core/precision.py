"""The precisions that a target can declare."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args

FloatPrecision: TypeAlias = Literal["float32", "tf32", "float16", "bfloat16"]
Precision: TypeAlias = Literal[FloatPrecision, "float16-weights", "int8-weights", "int8"]
PRECISIONS: tuple[Precision, ...] = get_args(Precision)

# The least signal-to-noise ratio of a quantised target's float outputs, in dB.
QUANTISED_SNR: Mapping[str, float] = {"int8-weights": 20, "int8": 15}


@dataclass(frozen=True)
class FloatFormat:
    name: str
    roundoff: float  # half the distance from 1 to the next number
    largest: float
    underflow: float  # what may be lost outright near zero
    limit: float  # the most budget units that honest arithmetic needs
    terms: int  # how long a sum can be before adding from left to right needs a wider budget
    borrows: float  # how many times its own error an element may take over from larger neighbours


_FLOAT32_MAX, _FLOAT32_TINY = 3.4028234663852886e38, 2.0**-126

# Hardware flushes subnormals to zero in every format but float16. Functions such as exp are approximated to
# several roundoffs in the wide formats, and are computed wide and then rounded in the narrow ones: hence two limits.
FLOAT64 = FloatFormat("float64", 2.0**-52, 1.7976931348623157e308, 2.0**-1022, 32, 2048, 30)  # twice: 1 + 2^-53 is 1
FLOAT32 = FloatFormat("float32", 2.0**-24, _FLOAT32_MAX, _FLOAT32_TINY, 32, 2048, 30)
TF32 = FloatFormat("tf32", 2.0**-11, _FLOAT32_MAX, _FLOAT32_TINY, 3, 64, 4)
FLOAT16 = FloatFormat("float16", 2.0**-11, 65504.0, 2.0**-24, 3, 64, 4)
BFLOAT16 = FloatFormat("bfloat16", 2.0**-8, 3.3895313892515355e38, _FLOAT32_TINY, 3, 64, 4)

FORMATS = {each.name: each for each in (FLOAT64, FLOAT32, TF32, FLOAT16, BFLOAT16)} | {
    "complex64": FLOAT32,
    "complex128": FLOAT64,
}


def float_precision(precision: Precision) -> FloatPrecision:
    """That of the arithmetic. Quantised floats have their own rule; for flips, bfloat16 has as many bits as int8."""
    if precision == "float16-weights":
        return "float32"
    return "bfloat16" if precision == "int8" or precision == "int8-weights" else precision


def format_of(dtype: str, precision: FloatPrecision) -> FloatFormat:
    """How a target holds a tensor: as the graph says, unless it declares something coarser than float32."""
    own, declared = FORMATS[dtype], FORMATS[precision]
    return declared if declared is not FLOAT32 and declared.roundoff > own.roundoff else own
