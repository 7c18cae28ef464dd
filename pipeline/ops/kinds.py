"""How an op treats rounding error. Its record says so, and the oracle reads it there."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

from opverify.pipeline.core.tensors import Array

Terms: TypeAlias = Callable[[Sequence[Array], Array, Mapping[str, Any]], float]  # of inputs, output and attributes


@dataclass(frozen=True)
class Kind:
    """With nothing said, an op is continuous, rounds, and may read its operands anywhere."""

    terms: Terms | None = None  # how many are added up for each output element
    beside: Terms | None = None  # a size that it rounds on the way to each result, however small that result is
    bilinear: bool = False  # each of its terms is a product of its first two operands, if both are floats
    elementwise: bool = False  # each result is of the operands at its own place, so other places' flips miss it
    order_free: bool = False
    arithmetic: bool = False  # its error is relative; other kernels may have a small absolute one near zero
    correctly_rounded: bool = False  # IEEE 754 fixes its result, so one that needs no rounding is the same everywhere
    multiplies: bool = False
    divides: bool = False
    power: bool = False
    scales: bool = False  # by a constant operand, or shifts by it, which converters fold into the weights before it
    normalises: bool = False  # by statistics that it learned, which converters turn into a scale and an offset
    standardises: bool = False  # by the statistics of its operand
    dequantises: bool = False  # by the steps that its second operand gives
    bias: int | None = None  # the operand that it adds to its sums
    plain_loop: Literal["sum", "mean"] | None = None  # simple kernels add its terms from left to right
    exact_on_whole_numbers: bool = False
    keeps_dtype: bool = False  # its last digit or its length depends on the dtype, so it is not run in a wider one
    formula: bool = False  # converters spell it out, and store its factors as weights
    softmax: bool = False
    bounded: bool = False  # quantised, its results have the same steps whatever the data
    vectors_up_to_sign: bool = False  # in every output but the first

    moves: bool = False  # it moves or picks values, and adds no error of its own
    copies: bool = False
    joins: bool = False
    lays_out: bool = False  # it takes the elements of one tensor by their places
    clamps: bool = False

    jumps: bool = False  # the slightest error upstream can flip its result; it runs in the graph's own dtypes
    jumping_operands: tuple[int, ...] = ()  # where it is continuous in the others
    rounds_first: bool = False  # a quotient; in 16 bits, most kernels divide wider than TensorFlow's do
    scales_first: bool = False  # which kernels do in different ways
    wraps: bool = False  # a remainder, whose values lie between zero and its second operand
    casts: bool = False
    signs: bool = False
    picks: bool = False  # its integers name places, so a flip from 2 to 7 does not excuse a 5
    ranks: bool = False
    lowest_first: bool = False
    top_k: bool = False  # it gives the best values, and then their places
    unordered: bool = False  # in any order along the last axis
    compares_size: bool = False
    equates: bool = False

    settings: tuple[int, ...] = ()  # operands that say how it works, as attributes do, and so get no noise
    reads_shape: bool = False  # and no values, so no error passes through it
    random: bool = False  # a wider dtype would draw other numbers


def reduced(inputs: Sequence[Array], output: Array, attrs: Mapping[str, Any]) -> float:
    return max(values.size for values in inputs) / max(output.size, 1)


def contracted(inputs: Sequence[Array], output: Array, attrs: Mapping[str, Any]) -> float:
    return int(inputs[0].shape[-2 if attrs.get("transpose_a") or attrs.get("adj_x") else -1])


def by_equation(inputs: Sequence[Array], output: Array, attrs: Mapping[str, Any]) -> float:
    operands, _, kept = attrs["equation"].decode().partition("->")
    sizes: dict[str, int] = {}
    for labels, values in zip(operands.split(","), inputs, strict=True):
        head, _, tail = labels.partition("...")
        sizes |= dict(zip(head, values.shape, strict=False)) | dict(zip(tail[::-1], values.shape[::-1], strict=False))
    return math.prod(size for label, size in sizes.items() if label not in kept)


def per_channel(operand: int, axis: int) -> Kind:
    return Kind(lambda inputs, *_: inputs[operand].size / max(int(inputs[operand].shape[axis]), 1), bilinear=True)


def jumps_in(*operands: int) -> Kind:
    return Kind(jumps=True, jumping_operands=operands)


ROUNDS = Kind()
ELEMENTWISE = Kind(elementwise=True)
ARITHMETIC = Kind(elementwise=True, arithmetic=True)
IEEE_754 = replace(ARITHMETIC, correctly_rounded=True)
ADDS = replace(IEEE_754, scales=True)
MULTIPLIES = replace(IEEE_754, multiplies=True, scales=True)
DIVIDES = replace(ARITHMETIC, divides=True, scales=True)
POWER = Kind(elementwise=True, power=True)
SQUASHES = Kind(elementwise=True, bounded=True)
NORMALISES = Kind(normalises=True)
WHOLE_ARITHMETIC = replace(ARITHMETIC, exact_on_whole_numbers=True)
AVERAGES = Kind(reduced)
COMBINES = Kind(reduced, order_free=True, arithmetic=True)
SUM = replace(COMBINES, exact_on_whole_numbers=True, plain_loop="sum")
MEAN = replace(COMBINES, plain_loop="mean")
PRODUCT = Kind(contracted, bilinear=True, arithmetic=True, exact_on_whole_numbers=True)
NORM = Kind(reduced, order_free=True)
MOVES = Kind(moves=True)
COPIES = Kind(moves=True, copies=True)
JOINS = Kind(moves=True, joins=True)
LAYS_OUT = Kind(moves=True, lays_out=True)
CLAMPS = Kind(moves=True, clamps=True)
JUMPS = Kind(jumps=True)
WRAPS = Kind(jumps=True, wraps=True)
CASTS = Kind(jumps=True, casts=True)
EQUATES = Kind(jumps=True, equates=True)
SIGNS = Kind(jumps=True, signs=True)
QUANTISES = Kind(jumps=True, scales_first=True)
PICKS = Kind(jumps=True, picks=True)
RANKS = Kind(jumps=True, picks=True, ranks=True)
TOP_K = replace(RANKS, top_k=True)
READS_SHAPE = Kind(reads_shape=True)
