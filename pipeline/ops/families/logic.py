"""Logic and bits."""

from functools import partial

from opverify.pipeline.ops import domains as d
from opverify.pipeline.ops import edges as e
from opverify.pipeline.ops import kinds as k
from opverify.pipeline.ops import openings as o
from opverify.pipeline.ops.families.arithmetic import BROADCASTS, FEW_BROADCASTS
from opverify.pipeline.ops.families.elementwise import UNARY_SHAPES, on_each, unary
from opverify.pipeline.ops.op import Op
from opverify.pipeline.spec.data import DataSpec

BITS = (*d.INTEGERS, *d.NARROW_SIGNED, "uint8", "uint16", "uint32", "uint64")
HIGH_BITS = (*e.LARGE_INTEGERS, e.large_integers("uint32", 31, 32, signed=False))


def far_shift(dtype: str, x: tuple[int, int], y: tuple[int, int]) -> e.Edge:
    return e.Edge(of={"x": DataSpec(integers=x), "y": DataSpec(integers=y)}, dtype=dtype)


FAR_LEFT = (
    far_shift("int32", (1, 7), (22, 28)),
    far_shift("int64", (1, 7), (30, 60)),
    far_shift("uint8", (0, 255), (0, 7)),
)
FAR_RIGHT = (*e.on("x", *HIGH_BITS), far_shift("int32", (-(2**31), 2**31 - 1), (24, 31)))
bitwise = partial(Op, arguments="x y", calls=FEW_BROADCASTS, dtypes=BITS, domain=d.RARELY_TIED, edges=HIGH_BITS)

OPS = (
    Op("LogicalAnd", "x y", BROADCASTS, d.BOOL),
    Op("LogicalOr", "x y", BROADCASTS, d.BOOL),
    Op("LogicalNot", "x", on_each(UNARY_SHAPES), d.BOOL, open_sizes=[o.ALL.growing()]),
    bitwise("BitwiseAnd"),
    bitwise("BitwiseOr"),
    bitwise("BitwiseXor"),
    unary("Invert", d.RARELY_TIED, HIGH_BITS, BITS, kind=k.ROUNDS),
    unary("PopulationCount", d.RARELY_TIED, HIGH_BITS, BITS, kind=k.ROUNDS),
    # A shift by a negative count, or by the width or more, is undefined.
    bitwise("LeftShift", domain={"x": d.whole(0, 15), "y": d.whole(0, 3)}, edges=FAR_LEFT),
    bitwise("RightShift", domain={"x": d.RARELY_TIED, "y": d.whole(0, 5)}, edges=FAR_RIGHT),
)
