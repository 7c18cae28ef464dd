"""Gather and scatter. Indices stay in range, and updates that replace never share a place."""

from typing import Any

from opverify.pipeline.ops import domains as d
from opverify.pipeline.ops import edges as e
from opverify.pipeline.ops import kinds as k
from opverify.pipeline.ops import openings as o
from opverify.pipeline.ops.calls import Call, call, fed, frozen, giving, indices, int64, several
from opverify.pipeline.ops.families.shapes import laying_out, moving
from opverify.pipeline.ops.fitting import along, coordinates
from opverify.pipeline.ops.op import Op

DISTINCT_PLACES = (
    call((19,), indices(6, 1, below=19, distinct=True), (6,), typical=1),
    call((7, 5), frozen(indices(3, 1, below=7, distinct=True)), (3, 5), typical=2),
    call((4, 5, 3), [[0, 1], [3, 4], [1, 1], [0, 4]], (4, 3), typical=3),
    call((9, 9), indices(4, 2, below=9, distinct=True, dtype="int64"), (4,)),
    call((8, 3), indices(2, 2, 1, below=8, distinct=True), frozen((2, 2, 3))),
)
SHARED_PLACES = (
    call((5,), indices(19, 1, below=5), (19,), profile="boundary"),
    call((3, 3, 2), frozen(indices(11, 2, below=3)), (11, 2), profile="boundary"),
)
IGNORED: dict[str, Any] = {"bad_indices_policy": "IGNORE", "profile": "boundary"}  # the one way to leave the range
OUT_OF_RANGE = call((7, 3), [[2], [9], [5]], (3, 3), **IGNORED)
STITCHES = (
    call(several([0, 2, 5], [4, 1, 3]), several((3, 7), (3, 7)), typical=1),
    call(several([[3, 0], [1, 4]], 2), several((2, 2, 5), (5,)), typical=2),
    call(several([4, 2, 0, 1, 3]), several((5,)), typical=3),
)


def combining(name: str, kind: k.Kind = k.ROUNDS) -> Op:
    arguments, calls = "tensor indices updates", (*DISTINCT_PLACES, *SHARED_PLACES, OUT_OF_RANGE)
    fitting = coordinates("indices", "tensor")
    return Op(name, arguments, calls, d.MOVABLE[:4], edges=e.LARGE_TERMS, gradient=True, fitting=fitting, kind=kind)


def permutation(size: int, typical: int = 0) -> Call:
    return call(indices(size, below=size, distinct=True), typical=typical)


OPS = (
    laying_out(
        "Gather",
        "params indices",
        call((7, 5), indices(9, below=7), typical=1),
        call((19,), indices(3, 4, below=19, dtype="int64"), typical=2),
        call((4, 3, 5), [3, 0, 0], typical=3),
        call((6, 5), indices(below=6)),
        call(frozen((11, 4)), indices(2, 3, below=11)),
        fitting=along("indices", "params"),
    ),
    laying_out(
        "GatherV2",
        "params indices axis",
        call((7, 5), indices(9, below=7), 0, typical=1),
        call((2, 5, 7, 3), indices(2, 4, below=7, dtype="int64"), 2, typical=2),
        call((3, 4, 9), [8, 0, 0, 3], -1, typical=3),
        call((3, 6, 5), indices(below=6), 1),
        call((3, 6, 5), 4, -2),
        call(frozen((37, 8)), indices(2, 5, below=37), 0),
        call((3, 7), indices(3, 4, below=7), 1, batch_dims=1),
        call((2, 3, 6, 4), indices(2, 5, below=6), 2, batch_dims=1),
        call((2, 3, 6), indices(2, 3, 2, below=6), -1, batch_dims=-1),
        call((2, 3, 6, 2), indices(2, 3, below=6), 2, batch_dims=2),
        call((5, 5), indices(4, below=5), fed(1)),
        call((5, 3), indices(0, below=5), 0),
        call((7, 3), indices(9, below=7), 0, dtype="string"),
        call(frozen((37, 8)), indices((1, 3), (1, 12), below=37), 0),
        call(((1, 4), (7, 12)), indices((1, 4), (1, 6), below=7), 1, batch_dims=1),
        fitting=along("indices", "params", "axis"),
        open_sizes=[o.ALL.growing()],
    ),
    laying_out(
        "GatherNd",
        "params indices",
        call((5, 7), indices(9, 2, below=5), typical=1),
        call((4, 5, 6), indices(2, 3, 1, below=4, dtype="int64"), typical=2),
        call((3, 4, 5, 2), [[2, 3], [0, 0], [2, 3]], typical=3),
        call((4, 5, 6), indices(3, below=4)),
        call((4, 5, 6), indices(2, 2, 3, below=4)),
        call(frozen((6, 7, 3)), indices(5, 2, below=6)),
        call((7, 3), [[2], [9], [5]], **IGNORED),
        fitting=coordinates("indices", "params"),
        open_sizes=[o.BUT_CHANNELS.growing().on(1, 2)],
    ),
    Op(
        "ScatterNd",
        "indices updates shape",
        [
            call(indices(6, 1, below=19, distinct=True), (6,), [19], typical=1),
            call(frozen(indices(3, 1, below=7, distinct=True)), (3, 5), [7, 5], typical=2),
            call([[0, 1], [3, 4], [1, 1], [0, 4]], (4, 3), [4, 5, 3], typical=3),
            call(indices(4, 2, below=9, distinct=True, dtype="int64"), (4,), int64([9, 9])),
            call(indices(2, 2, 1, below=8, distinct=True), (2, 2, 3), fed([8, 3])),
            call(indices(19, 1, below=5), (19,), [5], profile="boundary"),  # ScatterNd is defined to add these up
            call([[2], [9], [5]], (3, 3), [7, 3], **IGNORED),
        ],
        d.MOVABLE[:4],
        edges=(*e.LARGE_INTEGERS, e.NOT_FINITE),
        gradient=True,
        fitting=coordinates("indices", "shape"),
    ),
    moving(
        "TensorScatterUpdate",
        "tensor indices updates",
        *DISTINCT_PLACES,
        OUT_OF_RANGE,
        fitting=coordinates("indices", "tensor", distinct=True),
        open_sizes=[o.BATCH.growing().in_("tensor").on(1, 2)],
    ),
    combining("TensorScatterAdd"),
    combining("TensorScatterSub"),
    combining("TensorScatterMax", kind=k.MOVES),
    combining("TensorScatterMin", kind=k.MOVES),
    moving(
        "SparseToDense",
        "sparse_indices output_shape sparse_values default_value",
        call(indices(6, below=19, distinct=True, ordered=True), [19], (6,), 0, typical=1),
        call([[0, 1], [1, 4], [3, 0]], [4, 5], (3,), (), typical=2),
        call(indices(3, 2, below=7, distinct=True), [7, 7], (), frozen(()), validate_indices=False, typical=3),
        call(int64([[0, 1, 1], [1, 2, 0]]), int64([2, 3, 2]), (2,), 1),
        gradient=False,
        kind=k.ROUNDS,
    ),
    moving(
        "DynamicPartition",
        "data partitions",
        call((19,), indices(19, below=2), num_partitions=2, typical=1),
        call((6, 5), [0, 2, 1, 0, 2, 2], num_partitions=3, typical=2),
        call((3, 4, 2), indices(3, 4, below=2), num_partitions=2, typical=3),
        gradient=False,
        open_sizes=[o.ALL.growing().on(1)],
    ),
    moving("DynamicStitch", "indices data", *STITCHES),
    moving("ParallelDynamicStitch", "indices data", *STITCHES, kind=k.ROUNDS),
    Op(
        "InvertPermutation",
        "x",
        [permutation(19, 1), permutation(5, 2), permutation(67, 3), *map(permutation, (3, 4, 8, 16, 256, 1001))],
        d.INTEGERS,
    ),
    Op(
        "UnravelIndex",
        "indices dims",
        [
            call(indices(19, below=60), [3, 4, 5], typical=1),
            call(indices(below=35), [5, 7], typical=2),
            call(indices(7, below=24), fed([4, 6]), typical=3),
            call(indices(19, below=9), [9]),
            call(indices(19, below=120), [2, 3, 4, 5]),
            call(indices(19, below=12), [1, 12, 1]),
            call(indices(67, below=2**26), [2**13, 2**13], profile="boundary"),
            call(indices((1, 9), below=60), [3, 4, 5]),
            call(indices(1, below=35), fed([5, 7])),
        ],
        d.INTEGERS,
    ),
    Op(
        "Bincount",
        "arr size weights",
        [
            call(indices(37, below=7), 7, [], typical=1),
            call(indices(19, below=5), 8, (19,), typical=2),
            call(indices(19, below=9), 4, (19,), typical=3),
            call(indices(3, 11, below=5), 5, []),
            call(indices(19, below=5), fed(6), []),
            call(indices((9, 30), below=7), 7, []),
        ],
        ("float32", "int32", "int64"),
    ),
    Op(
        "DenseBincount",
        "input size weights",
        [
            call(indices(37, below=7), 7, [], typical=1),
            call(indices(3, 11, below=5), 6, (3, 11), typical=2),
            call(indices(3, 4, below=9, dtype="int64"), 9, [], binary_output=True, typical=3),
            call(indices(19, below=9), 4, (19,)),
            call(indices(19, below=5), fed(6), []),
            call(indices(1, 67, below=3), 3, []),
            call(indices((1, 4), 11, below=5), 5, []),
        ],
        ("float32", "int32"),
    ),
    Op(
        "Bucketize",
        "input",
        [
            call((3, 37), boundaries=[-1.0, 0.0, 2.0], typical=1),
            call((2, 5, 7), boundaries=[0.0], typical=2),
            call((67,), boundaries=[-2.5, -1.0, -1.0, 0.5, 1.0], typical=3),
        ],
        d.WIDE_FLOATS + d.INTEGERS,
        edges=(e.TIES, e.HUGE, e.INFINITIES, *e.LARGE_INTEGERS),
        kind=k.JUMPS,
    ),
    Op(
        "HistogramFixedWidth",
        "values value_range nbins",
        [
            call((3, 37), [-2, 2], 5, typical=1),
            call((2, 5, 7, 3), fed([-1, 3]), 7, typical=2),
            call((67,), [-4, 5], fed(9), typical=3),
            giving(call((3, 37), [-2, 2], 5), dtype="int64"),
        ],
        d.WIDE_FLOATS + d.INTEGERS,
        edges=(e.TIES, e.LARGE),
        kind=k.JUMPS,
    ),
)
