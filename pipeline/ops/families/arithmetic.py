"""Arithmetic on several tensors, with broadcasting."""

from collections.abc import Sequence

from opverify.pipeline.ops import domains as d
from opverify.pipeline.ops import edges as e
from opverify.pipeline.ops import kinds as k
from opverify.pipeline.ops import openings as o
from opverify.pipeline.ops.calls import Drawn, call, frozen, several
from opverify.pipeline.ops.op import Op
from opverify.pipeline.spec.data import DataSpec

SCALARS = call((), ())
EVERYDAY_BROADCASTS = (
    call((3, 37), (3, 37), typical=1),
    call((2, 5, 7, 3), (7, 3), typical=2),
    call((4, 1, 9), (5, 1), typical=3),
    call((2, 5, 7, 3), frozen((3,))),
    call(frozen(()), (3, 11)),
)
# Each operand has a 1 in the first call only, so no converter can know that it is broadcast.
OPEN_BROADCAST = call(((2, 7), (1, 9), 3), ((1, 7), (2, 9), 3))
BROADCASTS = (
    *EVERYDAY_BROADCASTS,
    call((19,), frozen(())),
    call((), (2, 3, 5)),
    SCALARS,
    call((3, 4), frozen((1, 1, 4))),
    call((2, 1, 3, 1, 5), (1, 4, 1, 2, 1)),
    call((2, 3, 2, 1, 3, 2), (2, 4, 1, 1)),
    call((1, 4, 4, 16), (1, 4, 4, 16)),
    call((2, 4, 5, 6), (2, 1, 1, 6)),
    call((1, 5, 5, 5), frozen((5, 1))),
    call((0, 3), (1, 3)),
    OPEN_BROADCAST,
)
FEW_BROADCASTS = (*EVERYDAY_BROADCASTS, SCALARS)
MORE_BROADCASTS = (call((19,), frozen(())), call((), (2, 3, 5)), OPEN_BROADCAST)

SUMS = (*e.LARGE_INTEGERS, e.ALL_BYTES, e.HUGE, e.TINY, e.TIES, *e.SPECIALS)
PRODUCTS = (*e.LARGE_FACTORS, e.ALL_BYTES, e.LARGE, e.TINY, e.ZEROS, *e.SPECIALS)
EXTREMES = (e.TIES, *e.LARGE_INTEGERS, *e.CLOSE_INTEGERS, e.ALL_BYTES, e.HUGE, *e.SPECIALS)
EXACT_MULTIPLES = e.Edge(of={"x": DataSpec(integers=(-12, 12)), "y": DataSpec(choice=(-4, -3, -2, -1, 1, 2, 3, 4))})
REMAINDERS = (EXACT_MULTIPLES, *e.on("x", *e.LARGE_INTEGERS, e.NAN))
QUOTIENTS = (EXACT_MULTIPLES, *e.on("x", *e.LARGE_INTEGERS), e.LARGE, e.TINY, e.ZEROS.on("y"), *e.SPECIALS)
POWERS = (
    e.Edge(of={"x": DataSpec(integers=(-7, -1)), "y": DataSpec(integers=(-3, 4))}),
    e.Edge(of={"x": DataSpec(choice=(0, 1, 2)), "y": DataSpec(choice=(0, 0.5, 1, 2))}),
    e.Edge(of={"x": DataSpec(integers=(65, 127), either_sign=True), "y": DataSpec(integers=(3, 4))}, dtype="int32"),
    e.Edge(of={"x": DataSpec(integers=(1500, 5000), either_sign=True), "y": DataSpec(integers=(3, 5))}, dtype="int64"),
    *e.on("x", e.magnitudes(100, 1e6, signed=False), e.among(-1.5), *e.SPECIALS),
)
ZERO_WINS = (e.ZEROS, e.Edge(of={"x": DataSpec(choice=(0, 1.5, -2)), "y": DataSpec(choice=(0, 2))}), e.NAN.on("y"))
ZERO_FACTORS = (e.ZEROS, e.Edge(of={"y": DataSpec(choice=(0, 2))}), *e.SPECIALS)
ANGLES = (e.TIES, e.LARGE, e.TINY, *e.SPECIALS)
EXPONENTS = d.Domain(DataSpec(uniform=(-2, 3)), DataSpec(integers=(0, 4)))
DIVIDENDS = d.Domain(DataSpec(normal=(0, 8)), DataSpec(integers=(-50, 50)), DataSpec(integers=(0, 99)))
FLOORS = k.Kind(jumps=True, rounds_first=True)


def binary(
    name: str,
    edges: Sequence[e.Edge],
    dtypes: Sequence[str] = d.FLOATS,
    *,
    x: d.Domain = d.ANY,
    y: d.Domain = d.ANY,
    gradient: bool = False,
    kind: k.Kind = k.ROUNDS,
    open_sizes: Sequence[o.Opening] = (),
) -> Op:
    return Op(name, "x y", BROADCASTS, dtypes, {"x": x, "y": y}, edges, gradient, kind=kind, open_sizes=open_sizes)


def special_function(name: str, **domains: d.Domain) -> Op:
    return Op(name, " ".join(domains), (*FEW_BROADCASTS, *MORE_BROADCASTS), d.WIDE_FLOATS, domains)


OPS = (
    binary("AddV2", SUMS, d.NUMBERS + d.BFLOAT + d.COMPLEX, gradient=True, kind=k.ADDS, open_sizes=[o.ALL]),
    binary("Add", SUMS, d.REAL, gradient=True, kind=k.ADDS),
    binary("Sub", SUMS, d.NUMBERS, gradient=True, kind=k.ADDS),
    binary("Mul", PRODUCTS, d.NUMBERS + d.BFLOAT + d.COMPLEX, gradient=True, kind=k.MULTIPLIES, open_sizes=[o.ALL]),
    binary("RealDiv", QUOTIENTS, y=d.NONZERO, gradient=True, kind=k.DIVIDES),
    binary("Div", QUOTIENTS, d.REAL + d.BYTES, x=DIVIDENDS, y=d.NONZERO, gradient=True, kind=k.DIVIDES),
    binary("FloorDiv", REMAINDERS, d.NUMBERS, x=DIVIDENDS, y=d.NONZERO, kind=FLOORS),
    binary("TruncateDiv", REMAINDERS, d.INTEGERS + d.NARROW_SIGNED + d.BYTES, x=DIVIDENDS, y=d.NONZERO, kind=FLOORS),
    binary("FloorMod", REMAINDERS, d.NUMBERS, x=DIVIDENDS, y=d.NONZERO, gradient=True, kind=k.WRAPS),
    binary("Mod", REMAINDERS, d.WIDE_FLOATS + d.INTEGERS, x=DIVIDENDS, y=d.NONZERO, kind=k.WRAPS),
    binary("TruncateMod", REMAINDERS, d.WIDE_FLOATS + d.INTEGERS, x=DIVIDENDS, y=d.NONZERO, kind=k.WRAPS),
    binary("Maximum", EXTREMES, d.NUMBERS, gradient=True, kind=k.CLAMPS),
    binary("Minimum", EXTREMES, d.NUMBERS, gradient=True, kind=k.MOVES),
    binary("SquaredDifference", (*PRODUCTS, e.FAR_FROM_ZERO), d.REAL, gradient=True, kind=k.WHOLE_ARITHMETIC),
    binary("DivNoNan", (e.ZEROS, e.TINY, e.LARGE, e.NAN.on("x")), y=d.NONZERO, gradient=True, kind=k.ELEMENTWISE),
    binary("MulNoNan", ZERO_FACTORS, gradient=True, kind=k.ELEMENTWISE),
    binary("Xdivy", ZERO_WINS, y=d.NONZERO, gradient=True),
    binary("Xlogy", ZERO_WINS, y=d.POSITIVE, gradient=True),
    binary("Xlog1py", (*ZERO_WINS, e.TINY.on("y")), y=d.POSITIVE, gradient=True),
    Op(
        "Pow",
        "x y",
        [
            *BROADCASTS,
            # Converters rewrite these exponents into other ops.
            *(call((3, 37), exponent) for exponent in (0.5, -0.5, -1, 1)),
            *(call(Drawn((3, 37), d.NONZERO), exponent) for exponent in (2, 3, -2)),
        ],
        d.REAL,
        {"x": d.Domain(d.POSITIVE.floats), "y": EXPONENTS},
        POWERS,
        gradient=True,
        kind=k.POWER,
    ),
    Op("Atan2", "y x", BROADCASTS, d.WIDE_FLOATS, edges=ANGLES, gradient=True, kind=k.ELEMENTWISE),
    special_function("Igamma", a=d.POSITIVE, x=d.POSITIVE),
    special_function("Igammac", a=d.POSITIVE, x=d.POSITIVE),
    special_function("Zeta", x=d.between(1.5, 5), q=d.POSITIVE),
    special_function("Polygamma", a=d.whole(1, 4), x=d.POSITIVE),
    Op(
        "Betainc",
        "a b x",
        [
            call((3, 11), (3, 11), (3, 11), typical=1),
            call((), (), (2, 5, 3), typical=2),
            call(frozen((9,)), frozen((9,)), (9,), typical=3),
            call((), (), ()),
            call((19,), (), ()),
            call(2.0, 0.5, (67,)),
        ],
        d.WIDE_FLOATS,
        {"a": d.POSITIVE, "b": d.POSITIVE, "x": d.UNIT},
        (e.among(0.0, 1.0).on("x"), e.magnitudes(10, 50, signed=False).on("a")),
        open_sizes=[o.ALL.on(1)],
    ),
    Op(
        "AddN",
        "inputs",
        [
            call(several((3, 37), (3, 37), (3, 37)), typical=1),
            call(several((2, 5, 7, 3), frozen((2, 5, 7, 3))), typical=2),
            call(several(*[(17,)] * 9), typical=3),
            call(several((4, 5))),
            call(several((), ())),
        ],
        d.REAL,
        edges=(*e.LARGE_TERMS, e.LARGE, *e.RARE_SPECIALS),
        gradient=True,
        kind=k.WHOLE_ARITHMETIC,
        open_sizes=[o.ALL.on(1)],
    ),
    Op(
        "ClipByValue",
        "t clip_value_min clip_value_max",
        [
            call((3, 37), -1, 2, typical=1),
            call((2, 5, 7, 3), (), (), typical=2),
            call((4, 9), (4, 9), (4, 9), typical=3),
            call((19,), 0, 6),
            call((19,), -1, 1),
            call((), -5, 5),
        ],
        d.REAL,
        {"t": d.WIDE, "clip_value_min": d.whole(-4, -1), "clip_value_max": d.whole(1, 4)},
        e.on("t", e.TIES, e.HUGE, e.INFINITIES, *e.LARGE_INTEGERS),
        gradient=True,
        kind=k.CLAMPS,
        open_sizes=[o.ALL.on(1)],
    ),
    Op("NextAfter", "x1 x2", (*FEW_BROADCASTS, *MORE_BROADCASTS), d.WIDE_FLOATS, kind=k.JUMPS, chains=False),
)
