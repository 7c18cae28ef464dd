"""Ops that read shapes, make tensors of a shape, or rearrange a tensor."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from opverify.pipeline.ops import domains as d
from opverify.pipeline.ops import edges as e
from opverify.pipeline.ops import kinds as k
from opverify.pipeline.ops import openings as o
from opverify.pipeline.ops.calls import Call, Drawn, call, fed, frozen, indices, int64, several
from opverify.pipeline.ops.fitting import Fitting, along
from opverify.pipeline.ops.op import Op

FEW_RANKS = (call((3, 37), typical=1), call((2, 5, 7, 3), typical=2), call((67,), typical=3))
RANKS = (*FEW_RANKS, call(()), call((2, 0, 3)))
FEW_PERMUTATIONS = (
    call((5, 19), [1, 0], typical=1),
    call((2, 5, 7, 3), [0, 3, 1, 2], typical=2),
    call((4, 4, 4), [1, 2, 0], typical=3),
    call((2, 3, 5, 7), [0, 2, 3, 1]),
)


def moving(
    name: str,
    arguments: str,
    *calls: Call,
    gradient: bool = True,
    dtypes: tuple[str, ...] = d.MOVABLE,
    fitting: Fitting | None = None,
    kind: k.Kind = k.MOVES,
    open_sizes: Sequence[o.Opening] = (),
) -> Op:
    """An op that only copies elements, so every value must arrive as it was."""
    edges = (*e.LARGE_INTEGERS, e.NOT_FINITE)
    return Op(
        name,
        arguments,
        calls,
        dtypes,
        edges=edges,
        gradient=gradient,
        fitting=fitting,
        kind=kind,
        open_sizes=open_sizes,
    )


def reading_shape(name: str, argument: str, *more: Call) -> Op:
    dtypes = ("float32", "int32", "bool")
    op = Op(name, argument, RANKS + more, dtypes, edges=(e.NOT_FINITE,), input_blind=True, kind=k.READS_SHAPE)
    return replace(op, open_sizes=[o.ALL.on(2)])


copy = partial(moving, kind=k.COPIES)
laying_out = partial(moving, kind=k.LAYS_OUT)
of_blocks = partial(moving, dtypes=d.MOVABLE_NUMBERS)

OPS = (
    reading_shape("Shape", "input", call((2, 5, 7), out_type="int64")),
    reading_shape("Size", "input", call((2, 5, 7), out_type="int64")),
    reading_shape("Rank", "input"),
    reading_shape("ZerosLike", "x"),
    reading_shape("OnesLike", "x"),
    Op(
        "ShapeN",
        "input",
        [
            call(several((2, 3), (4, 5, 6)), typical=1),
            call(several((7,), (1, 2), (3, 3)), out_type="int64", typical=2),
            call(several((2, 5, 7, 3))),
            call(several((), (4,))),
            call(several((2, 0, 3), (1,))),
        ],
        ("float32", "int32", "bool"),
        input_blind=True,
        kind=k.READS_SHAPE,
        open_sizes=[o.ALL],
    ),
    Op(
        "BroadcastArgs",
        "s0 s1",
        [
            call(Drawn((3,), d.whole(1, 9)), [1, 1], typical=1),
            call([4, 1, 1], Drawn((2,), d.whole(1, 9)), typical=2),
            call(Drawn((2,), d.whole(1, 9)), [], typical=3),
            call([0, 1, 1], Drawn((2,), d.whole(1, 9)), profile="boundary"),  # a size of 0 wins over a missing axis
            call([1, 1, 1, 1], Drawn((4,), d.whole(0, 2)), profile="boundary"),  # and over 1
            call(Drawn((5,), d.whole(1, 9)), fed([1, 1, 1])),
            call(Drawn((1,), d.whole(1, 9)), [3, 5, 1]),
            call([1], Drawn((4,), d.whole(1, 9))),
            call([], Drawn((6,), d.whole(1, 9))),
        ],
        d.INTEGERS,
        chains=False,  # its values are sizes, which must agree
    ),
    copy("Identity", "input", *RANKS),
    copy("Snapshot", "input", *FEW_RANKS, gradient=False),
    copy("StopGradient", "input", *FEW_RANKS, gradient=False),
    copy("PreventGradient", "input", *FEW_RANKS, gradient=False),
    copy(
        "IdentityN",
        "input",
        call(several((3, 11), (5,)), typical=1),
        call(several((2, 3), (2, 3), (4, 1, 2)), typical=2),
    ),
    copy(
        "EnsureShape",
        "input",
        call((3, 37), shape=[3, 37], typical=1),
        call((2, 5, 7), shape=[-1, 5, -1], typical=2),
    ),
    Op(
        "CheckNumerics",
        "tensor",
        [
            call((3, 37), message="check", typical=1),
            call((), message="check", typical=2),
            call((2, 5, 7, 3), message="check"),
        ],
        edges=(e.HUGE, e.TINY),
        gradient=True,
        kind=k.COPIES,
    ),
    laying_out(
        "Reshape",
        "tensor shape",
        call((2, 5, 7, 3), [2, -1], typical=1),
        call((6, 20), [2, 3, 4, 5], typical=2),
        call((2, 3, 4, 5), [5, 4, 3, 2], typical=3),
        call((3, 4, 5), int64([-1])),
        call((1, 1), []),
        call((6, 4), [2, -1], dtype="string"),
        call((), [1, 1]),
        call((4, 18), [2, 1, 3, 2, -1, 2]),
        call((3, 4, 5), fed([4, -1])),
        call((0, 3), [3, 0, 2]),
        call(((1, 3), 5, 7, 3), [-1, 105]),
        call(((1, 3), (1, 12), 8), [-1, 8]),
        call((1, (1, 12), 8), [1, -1, 2, 4]),
        call(((1, 3), (1, 6), (1, 9), 4), [-1]),
        open_sizes=[o.BUT_BATCH.on(1)],
    ),
    laying_out(
        "ExpandDims",
        "input axis",
        call((8, 16), 1, typical=1),
        call((2, 5, 7), -1, typical=2),
        call((2, 5, 7, 3), 0, typical=3),
        call((3, 4, 5), -3),
        call((19,), int64([1])),
        call((), 0),
        call((3, 4), fed(2)),
        open_sizes=[o.ALL],
    ),
    laying_out(
        "Squeeze",
        "input",
        call((1, 5, 1, 7), typical=1),
        call((2, 1, 1, 19), axis=[1, 2], typical=2),
        call((1, 9, 3, 1), axis=[-1], typical=3),
        call((1, 4, 1, 3, 1), axis=[4, 0]),
        call((1, 1)),
        call((3, 4)),
        call(((2, 6), 1, (2, 9))),
        open_sizes=[o.ALL.on(2)],
    ),
    laying_out(
        "Transpose",
        "x perm",
        *FEW_PERMUTATIONS,
        call((2, 5, 1, 3), int64([3, 2, 1, 0])),
        call((3, 4, 5), [0, 1, 2]),
        call((2, 3, 2, 4, 3), [4, 0, 3, 1, 2]),
        call((2, 3, 2, 2, 3, 2), [0, 1, 3, 2, 5, 4]),
        call((3, 4, 5), fed([2, 0, 1])),
        call((0, 3), [1, 0]),
        open_sizes=[o.ALL],
    ),
    moving("ConjugateTranspose", "x perm", *FEW_PERMUTATIONS, call((19,), [0]), dtypes=("complex64", "float32")),
    moving(
        "BroadcastTo",
        "input shape",
        call((1, 19), [5, 19], typical=1),
        call((5, 1, 3), [2, 5, 7, 3], typical=2),
        call((4, 3, 1), int64([4, 3, 9]), typical=3),
        call((), [3, 4]),
        call((3, 4), [3, 4]),
        call((2, 1, 3, 1), [2, 2, 2, 3, 2]),
        call((3, 1), fed([2, 3, 4])),
        call((1, 3), [0, 3]),
    ),
    moving(
        "Tile",
        "input multiples",
        call((3, 7), [2, 3], typical=1),
        call((2, 3, 1, 3), [1, 2, 4, 1], typical=2),
        call((19,), int64([3]), typical=3),
        call((3, 4), [1, 1]),
        call((2, 1, 2, 3, 2), [1, 2, 2, 1, 2]),
        call((3, 4), fed([2, 1])),
        call((3, 4), [0, 2]),
        open_sizes=[o.ALL],
    ),
    moving(
        "ReverseV2",
        "tensor axis",
        call((5, 19), [1], typical=1),
        call((2, 5, 7, 3), [1, 2], typical=2),
        call((3, 4, 5), [-1, 0], typical=3),
        call((2, 5, 7, 3), [-1]),
        call((19,), int64([0])),
        call((3, 4), []),
        call((3, 4), fed([0])),
        open_sizes=[o.ALL],
    ),
    moving(
        "Reverse",
        "tensor dims",
        call((5, 19), [False, True], typical=1),
        call((3, 4, 5), [True, False, True], typical=2),
    ),
    moving(
        "ReverseSequence",
        "input seq_lengths",
        call((4, 9), indices(4, below=10), seq_dim=1, typical=1),
        call((6, 3, 5), [6, 1, 3], seq_dim=0, batch_dim=1, typical=2),
        call((3, 2, 7, 2), indices(3, below=8, dtype="int32"), seq_dim=2, typical=3),
        call((3, 5), [0, 5, 2], seq_dim=1),
        open_sizes=[o.ALL.growing().on(1)],
    ),
    moving(
        "Roll",
        "input shift axis",
        call((5, 19), 3, 1, typical=1),
        call((3, 4, 5), [1, -2], [0, 2], typical=2),
        call((2, 5, 7), -9, -1, typical=3),
        call((4, 6), [1, 2], [1, 1]),
        call((19,), 0, 0),
        call((4, 6), indices(below=12), 1),
        open_sizes=[o.ALL.on(1, 3)],
    ),
    moving(
        "DepthToSpace",
        "input",
        call((1, 3, 4, 12), block_size=2, typical=1),
        call((2, 2, 3, 18), block_size=3, typical=2),
        call((1, 5, 3, 4), block_size=2, typical=3),
        call((1, 8, 3, 2), block_size=2, data_format="NCHW"),
        open_sizes=[o.BUT_CHANNELS.on(1, 2)],
    ),
    moving(
        "SpaceToDepth",
        "input",
        call((1, 6, 4, 3), block_size=2, typical=1),
        call((2, 3, 6, 2), block_size=3, typical=2),
        call((1, 4, 8, 1), block_size=4, typical=3),
        call((1, 3, 4, 6), block_size=2, data_format="NCHW"),
        open_sizes=[o.BUT_CHANNELS.growing().on(1, 2)],
    ),
    of_blocks(
        "SpaceToBatchND",
        "input block_shape paddings",
        call((1, 4, 6, 3), [2, 2], [[0, 0], [0, 0]], typical=1),
        call((2, 5, 4, 2), [2, 3], [[1, 0], [0, 2]], typical=2),
        call((2, 7, 3), [3], [[1, 1]], typical=3),
        call((1, 2, 4, 3, 2), [2, 2, 1], [[0, 0], [1, 1], [0, 1]]),
        open_sizes=[o.BUT_CHANNELS.growing().on(1), o.BATCH.on(2, 3)],
    ),
    of_blocks(
        "BatchToSpaceND",
        "input block_shape crops",
        call((4, 2, 3, 3), [2, 2], [[0, 0], [0, 0]], typical=1),
        call((12, 3, 2, 2), [2, 3], [[1, 0], [0, 2]], typical=2),
        call((6, 3, 3), [3], [[1, 1]], typical=3),
        call((4, 1, 3, 4, 2), [2, 2, 1], [[0, 0], [1, 1], [0, 1]]),
        open_sizes=[o.BUT_CHANNELS.growing()],
    ),
    of_blocks(
        "SpaceToBatch",
        "input paddings",
        call((1, 4, 6, 3), [[0, 0], [0, 0]], block_size=2, typical=1),
        call((2, 5, 4, 2), [[1, 0], [0, 2]], block_size=3, typical=2),
    ),
    of_blocks(
        "BatchToSpace",
        "input crops",
        call((4, 2, 3, 3), [[0, 0], [0, 0]], block_size=2, typical=1),
        call((9, 2, 2, 2), [[1, 0], [0, 2]], block_size=3, typical=2),
    ),
    moving(
        "Fill",
        "dims value",
        call([3, 37], (), typical=1),
        call(int64([2, 5, 7, 3]), (), typical=2),
        call(fed([4, 5]), (), typical=3),
        call([], ()),
        call([2, 0], ()),
        gradient=False,
    ),
    Op(
        "Range",
        "start limit delta",
        [
            call(Drawn((), d.whole(-9, 9)), 20, 1, typical=1),
            call(30, Drawn((), d.whole(-9, 9)), -3, typical=2),
            call(Drawn((), d.whole(-9, 0)), Drawn((), d.whole(9, 30)), Drawn((), d.whole(1, 4)), typical=3),
            call(Drawn((), d.whole(-9, 9)), 12.1, 0.75, dtype="float32"),
            call(Drawn((), d.whole(-9, 9)), 10, 25),  # the first step passes the limit
            call(Drawn((), d.whole(3, 9)), -2.1, -0.25, dtype="float32"),
            call(2**24, Drawn((), d.whole(2**24 + 3, 2**24 + 30)), 1, profile="boundary"),
            call(2**40, Drawn((), d.whole(2**40 + 3, 2**40 + 30)), 2, dtype="int64", profile="boundary"),
        ],
        ("int32", "float32", "int64", "float64"),
        kind=k.Kind(keeps_dtype=True, exact_on_whole_numbers=True),
    ),
    Op(
        "LinSpace",
        "start stop num",
        [
            call((), (), 19, typical=1),
            call(0, (), 2, typical=2),
            call((), 5, fed(7), typical=3),
            call((), (), 1),
            call((), -3, int64(67)),
            call((), (), 1001),
            call(fed(-1.0), (), 3),
        ],
        d.WIDE_FLOATS,
        edges=(e.LARGE, e.TINY),
        kind=k.Kind(keeps_dtype=True),
    ),
    moving(
        "OneHot",
        "indices depth on_value off_value",
        call(indices(7, below=5), 5, 1, 0, typical=1),
        call(indices(3, 4, below=6, dtype="int32"), 6, (), (), axis=0, typical=2),
        call(indices(2, 3, below=4, dtype="int32"), 4, frozen(()), frozen(()), axis=1, typical=3),
        call(indices(below=19, dtype="int32"), 19, 5, -2),
        call(indices(9, below=5, dtype="uint8"), fed(5), 1, 0),
        call(Drawn((19,), d.whole(-3, 7).signed, "int32"), 5, 1, 0, profile="boundary"),  # out of range is all off
        fitting=along("indices", "depth"),
        gradient=False,
        open_sizes=[o.ALL],
    ),
)
