"""Comparisons, tests of floats, and selection."""

from opverify.pipeline.ops import domains as d
from opverify.pipeline.ops import edges as e
from opverify.pipeline.ops import kinds as k
from opverify.pipeline.ops import openings as o
from opverify.pipeline.ops.calls import call, frozen, mask
from opverify.pipeline.ops.families.arithmetic import BROADCASTS
from opverify.pipeline.ops.families.elementwise import TYPICAL_SHAPES, on_each
from opverify.pipeline.ops.families.shapes import moving
from opverify.pipeline.ops.op import Op
from opverify.pipeline.spec.data import DataSpec

NEIGHBOURS = e.one_of(1.0, 1 + 2**-23, 1 + 2**-22)
ALIKE_IN_32_BITS = e.one_of(1, 2**32 + 1, 2**33 + 1, dtype="int64")
ORDER = (e.TIES, *e.LARGE_INTEGERS, *e.CLOSE_INTEGERS, e.ALL_BYTES, NEIGHBOURS, e.TINY, *e.SPECIALS)
EQUALITY = (NEIGHBOURS, *e.CLOSE_INTEGERS, ALIKE_IN_32_BITS, e.one_of(0.0, -0.0, 1e-20), *e.SPECIALS)
OF_EVERY_CLASS = d.Domain(DataSpec(special=(float("nan"), float("inf"), float("-inf")), special_share=0.6))


def ordering(name: str) -> Op:
    return Op(name, "x y", BROADCASTS, d.NUMBERS, edges=ORDER, kind=k.Kind(jumps=True, compares_size=True))


def equality(name: str) -> Op:
    calls = [*BROADCASTS, call((3, 11), (11,), incompatible_shape_error=False)]
    return Op(name, "x y", calls, d.NUMBERS + d.BOOL + d.STRING, d.whole(-1, 1), EQUALITY, kind=k.EQUATES)


def float_class(name: str) -> Op:
    edge = e.Edge(DataSpec(choice=(3e38, -3e38, float("nan"), float("inf"))), profile="special")
    shapes = (*TYPICAL_SHAPES, (2, 3, 1, 4, 5), (1, 8, 8, 16))
    return Op(name, "x", on_each(shapes, profile="special"), domain=OF_EVERY_CLASS, edges=[edge], kind=k.JUMPS)


OPS = (
    ordering("Less"),
    ordering("LessEqual"),
    ordering("Greater"),
    ordering("GreaterEqual"),
    equality("Equal"),
    equality("NotEqual"),
    Op(
        "ApproximateEqual",
        "x y",
        [
            call((3, 37), (3, 37), tolerance=1.5, typical=1),
            call((2, 5, 7, 3), (2, 5, 7, 3), typical=2),
            call((67,), (67,), tolerance=0.5, typical=3),
            call((2, 3, 1, 4, 5), frozen((2, 3, 1, 4, 5)), tolerance=2.5),
        ],
        d.WIDE_FLOATS,
        d.OFTEN_TIED,
        (e.one_of(1.0, 1.000001, 1.001, 2.75), e.NAN),
        open_sizes=[o.ALL],
        kind=k.JUMPS,
    ),
    float_class("IsNan"),
    float_class("IsInf"),
    float_class("IsFinite"),
    moving(
        "Select",
        "condition x y",
        call(mask(3, 37), (3, 37), (3, 37), typical=1),
        call(mask(6), (6, 6), (6, 6), typical=2),
        call(mask(), (2, 5, 7), (2, 5, 7), typical=3),
        call(mask(5), (5, 2, 3), (5, 2, 3)),
        call(frozen(mask(4, 9)), (4, 9), (4, 9)),
        call(mask(19), (19,), frozen((19,))),
        call(mask(), (), ()),
        open_sizes=[o.ALL.on(1, 2)],
    ),
    moving(
        "SelectV2",
        "condition t e",
        call(mask(3, 37), (3, 37), (3, 37), typical=1),
        call(mask(4, 1, 1), (5, 1), (9,), typical=2),
        call(mask(6), (6, 6), (6, 6), typical=3),
        call(mask(), (2, 5, 7), (7,)),
        call(mask(2, 5, 7, 3), (2, 5, 7, 3), frozen(())),
        call(frozen(mask(4, 9)), (), (4, 9)),
        call(mask(2, 1, 3, 1, 2), (4, 1, 2, 1), (2, 1, 1, 1, 1)),
        call(mask(0, 3), (0, 3), (3,)),
        call(mask((1, 7), 3), ((2, 7), 3), ((1, 7), 3)),
        open_sizes=[o.ALL.on(1, 2)],
    ),
    Op(
        "Where",
        "condition",
        [call((3, 11), typical=1), call((2, 3, 4), typical=2), call((19,), typical=3), call((2, 1, 3, 2, 2))],
        ("bool", "float32", "int32", "int64"),
        d.WITH_ZEROS,
        (e.one_of(0.0, -0.0, 1e-20), e.one_of(0, 2**32, dtype="int64")),
        kind=k.PICKS,
        open_sizes=[o.ALL.growing().on(1)],
    ),
)
