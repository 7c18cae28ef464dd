"""Sorting, searching and sets. TensorFlow does not say where NaN ranks, so there is none."""

from opverify.pipeline.ops import domains as d
from opverify.pipeline.ops import edges as e
from opverify.pipeline.ops import kinds as k
from opverify.pipeline.ops import openings as o
from opverify.pipeline.ops.calls import call, fed, frozen, indices
from opverify.pipeline.ops.fitting import along
from opverify.pipeline.ops.op import Op, without_cases
from opverify.pipeline.spec.data import DataSpec

RANKED = (e.TIES, e.NEGATIVE, *e.LARGE_INTEGERS, *e.CLOSE_INTEGERS, e.RARE_INFINITIES)
DTYPES = d.MOVABLE[:3]
REPEATS = d.whole(-6, 6)
ASCENDING = DataSpec(integers=(-9, 9), sorted=True)


def search(name: str) -> Op:
    calls = [
        call((3, 19), (3, 7), typical=1),
        call(frozen((1, 8)), (1, 37), out_type="int64", typical=2),
        call((4, 1), (4, 5), typical=3),
        call((1, 130), (1, 9)),
    ]
    domains = {"sorted_inputs": d.Domain(ASCENDING, ASCENDING), "values": d.WIDE}
    edges = e.on("values", e.Edge(DataSpec(integers=(-9, 9))), e.INFINITIES)
    return Op(name, "sorted_inputs values", calls, DTYPES, domains, edges, kind=k.JUMPS)


def unique(name: str, kind: k.Kind) -> Op:
    calls = [call((19,), typical=1), call((67,), out_idx="int64", typical=2), call((5,), typical=3), call((1,))]
    return Op(name, "x", calls, DTYPES, REPEATS, e.CLOSE_INTEGERS, kind=kind, open_sizes=[o.ALL.on(1)])


OPS = (
    Op(
        "TopKV2",
        "input k",
        [
            call((5, 37), 5, typical=1),
            call((2, 3, 4, 9), 1, typical=2),
            call((19,), 19, typical=3),
            call((2, 1001), 10),
            call((3, 8), 7, index_type="int64"),
            call((3, 11), fed(4)),
            call((3, 11), 0, profile="boundary"),
        ],
        d.MOVABLE_NUMBERS,
        d.RARELY_TIED,
        RANKED,
        gradient=True,
        kind=k.TOP_K,
        open_sizes=[o.ALL.growing(), o.ALL.on(2)],
    ),
    Op(
        "InTopKV2",
        "predictions targets k",
        [
            call((19, 6), indices(19, below=6), 3, typical=1),
            call((23, 2), indices(23, below=2, dtype="int64"), 1, typical=2),
            call((11, 37), frozen(indices(11, below=37)), 17, typical=3),
            call((19, 6), indices(19, below=6), fed(2)),
            call((19, 3), indices(19, below=3), 2),
            call((9, 1001), indices(9, below=1001), 500),
        ],
        d.FLOAT32,
        edges=(e.TIES, e.NEGATIVE, e.HUGE),
        fitting=along("targets", "predictions", 1),
        kind=k.JUMPS,
        open_sizes=[o.BATCH.growing().on(1)],
    ),
    search("LowerBound"),
    search("UpperBound"),
    unique("Unique", kind=k.PICKS),
    unique("UniqueWithCounts", kind=k.JUMPS),
    Op(
        "ListDiff",
        "x y",
        [
            call((19,), (5,), typical=1),
            call((37,), frozen((3,)), out_idx="int64", typical=2),
            call((67,), (1,), typical=3),
            call((7,), (0,)),
            call((19,), [0, 3, -2]),
            call(((9, 27),), ((1, 5),)),
        ],
        ("int32", "float32", "int64"),
        REPEATS,
        e.CLOSE_INTEGERS,
        kind=k.JUMPS,
    ),
    Op(
        "NthElement",
        "input n",
        [call((5, 37), 4, typical=1), call((2, 3, 9), 0, reverse=True, typical=2), call((3, 19), fed(18), typical=3)],
        DTYPES,
        d.RARELY_TIED,
        (e.TIES, e.NEGATIVE, *e.LARGE_INTEGERS),
        kind=k.MOVES,
    ),
    Op(
        "UniqueV2",
        "x axis",
        [call((19,), [0], typical=1), call((19, 2), [0], typical=2), call((2, 19), [1], out_idx="int64", typical=3)],
        DTYPES,
        d.whole(-1, 1),
        e.CLOSE_INTEGERS,
        kind=k.PICKS,
        open_sizes=[o.BATCH.growing().on(1, 2)],
    ),
    *without_cases("TopK", k.TOP_K),
    *without_cases("InTopK UniqueWithCountsV2", k.JUMPS),
)
