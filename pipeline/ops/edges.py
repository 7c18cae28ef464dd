"""Boundary and special data. Each edge is a case of its own, so that one kind of value cannot hide another."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from math import inf, nan
from typing import Self

from opverify.pipeline.spec.data import SOURCES, DataSpec
from opverify.pipeline.spec.op_cases import Profile


@dataclass(frozen=True)
class Edge:
    """It applies to an op that takes its dtype."""

    data: DataSpec | None = None  # for every operand that has no data of its own
    of: Mapping[str, DataSpec] = field(default_factory=dict)  # by argument
    dtype: str = "float32"
    profile: Profile = "boundary"

    def on(self, argument: str) -> Self:
        """For that argument alone; the others keep their ordinary data."""
        return replace(self, data=None, of={argument: self.data or self.of[argument]})

    def applied(self, argument: str, ordinary: DataSpec) -> DataSpec:
        data = self.of.get(argument, self.data)
        if data is None:
            return ordinary
        if any(getattr(data, source) is not None for source in SOURCES):
            return data
        return ordinary.model_copy(update={"special": data.special, "special_share": data.special_share})


def magnitudes(low: float, high: float, *, signed: bool = True) -> Edge:
    return Edge(DataSpec(log_uniform=(low, high), either_sign=signed))


def one_of(*values: float | str, dtype: str = "float32") -> Edge:
    return Edge(DataSpec(choice=values), dtype=dtype)


def among(*values: float, share: float = 0.25, profile: Profile = "boundary") -> Edge:
    """These values among the ordinary ones."""
    return Edge(DataSpec(special=values, special_share=share), profile=profile)


def large_integers(dtype: str, low: int, high: int, *, signed: bool = True) -> Edge:
    """With magnitudes from 2**low to below 2**high."""
    return Edge(DataSpec(integers=(2**low, 2**high - 1), either_sign=signed), dtype=dtype)


def on(argument: str, *edges: Edge) -> tuple[Edge, ...]:
    return tuple(edge.on(argument) for edge in edges)


# TensorFlow flushes subnormal numbers to zero on some processors, so even products of tiny values stay normal.
TINY = magnitudes(1e-12, 1e-6)
MODERATE = magnitudes(5, 80)  # where activations saturate, and exp still fits
NEAR_OVERFLOW = Edge(DataSpec(uniform=(80, 100)))  # of exp
LARGE = magnitudes(100, 1e6)
HUGE = magnitudes(1e30, 1e38)
TINY_POSITIVE = magnitudes(1e-20, 1e-6, signed=False)
LARGE_POSITIVE = magnitudes(100, 1e20, signed=False)
NEGATIVE = Edge(DataSpec(uniform=(-9, -1)))
HUGE_NEGATIVE = Edge(DataSpec(log_uniform=(-1e38, -1e30)))
FAR_FROM_ZERO = Edge(DataSpec(normal=(100, 1)))  # a variance taken as E[x²] - E[x]² cancels here
TIES = Edge(DataSpec(integers=(-2, 2)))
HALVES = one_of(*(whole + 0.5 for whole in range(-6, 6)))
ZEROS = among(0.0, -0.0)

NAN = among(nan, profile="special")
INFINITIES = among(inf, -inf, profile="special")
SPECIALS = (NAN, INFINITIES)
# Where an output mixes many inputs, more of them would leave nothing else to compare.
RARE_NAN = among(nan, share=0, profile="special")
RARE_INFINITIES = among(inf, -inf, share=0, profile="special")
RARE_SPECIALS = (RARE_NAN, RARE_INFINITIES)
MASKED = among(-inf, profile="special")
NOT_FINITE = among(nan, inf, -inf, profile="special")

# float32 cannot hold the first, and int32 not the second. Two of them add up without overflow.
LARGE_INTEGERS = (large_integers("int32", 24, 30), large_integers("int64", 31, 62))
JUST_PAST_INT32 = large_integers("int64", 31, 32)
# A hundred of these add up without overflow, and so do a hundred products of the factors.
LARGE_TERMS = (large_integers("int32", 23, 24, signed=False), large_integers("int64", 31, 55))
LARGE_FACTORS = (large_integers("int32", 11, 12, signed=False), large_integers("int64", 16, 28))
# These differ as integers, and are all equal as float32 or float64.
CLOSE_INTEGERS = (
    Edge(DataSpec(integers=(2**30, 2**30 + 60)), dtype="int32"),
    Edge(DataSpec(integers=(2**60, 2**60 + 60)), dtype="int64"),
)
EMPTY_TEXTS = one_of("", " ", "a", "\t\n", dtype="string")
BEYOND_ASCII = one_of("Größe", "ÉTÉ à", "ΣΟΦΟΣ", "日本 語", "a😀b", "İı", dtype="string")
TEXTS = (EMPTY_TEXTS, BEYOND_ASCII)
ALL_BYTES = Edge(DataSpec(integers=(0, 255)), dtype="uint8")  # unsigned arithmetic is defined to wrap
