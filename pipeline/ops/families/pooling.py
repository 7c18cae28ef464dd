"""Pooling, forward and backward."""

from functools import partial
from typing import Any

from opverify.pipeline.core.tensors import Shape
from opverify.pipeline.ops import domains as d
from opverify.pipeline.ops import edges as e
from opverify.pipeline.ops import kinds as k
from opverify.pipeline.ops import openings as o
from opverify.pipeline.ops.calls import Call, Operand, call, fed
from opverify.pipeline.ops.families.convolution import channels_first, explicit, sliding, window
from opverify.pipeline.ops.op import Op, without_cases


def pool(operands: list[Operand], size: Shape, strides: Shape, padding: str = "SAME", **attrs: Any) -> Call:
    return sliding(*operands, ksize=window(*size), strides=strides, padding=padding, **attrs)


def with_window_as_operands(plane: Call) -> Call:
    attrs = dict(plane.attrs)
    return call(*plane.operands, attrs.pop("ksize"), attrs.pop("strides"), typical=plane.typical, **attrs)


FEW_PLANES = (
    pool([(1, 9, 8, 3)], (3, 3), (2, 2), typical=1),
    pool([(2, 7, 6, 5)], (2, 2), (2, 2), "VALID", typical=2),
    pool([(1, 6, 7, 9)], (3, 3), (1, 1), typical=3),
    pool([(1, 7, 7, 4)], (2, 2), (2, 2)),
    pool([(1, 6, 6, 3)], (2, 2), (1, 1)),
    pool([(1, 9, 11, 2)], (2, 4), (3, 2), "VALID"),
)
PLANES = (
    *FEW_PLANES,
    pool([(1, 8, 9, 3)], (4, 3), (1, 3)),
    pool([(2, 7, 7, 17)], (7, 7), (1, 1), "VALID"),
    pool([(1, 3, 4, 2)], (5, 5), (2, 2)),
    pool([(1, 7, 7, 3)], (1, 1), (2, 2), "VALID"),
    pool([(1, 1, 19, 4)], (1, 3), (1, 2)),
    channels_first((1, 3, 9, 8), ksize=[1, 1, 3, 2], strides=(2, 1)),
)
VOLUMES = (
    pool([(1, 5, 6, 4, 3)], (3, 3, 3), (2, 2, 2), typical=1),
    pool([(2, 4, 5, 6, 2)], (2, 2, 2), (2, 2, 2), "VALID", typical=2),
    pool([(1, 4, 5, 6, 5)], (2, 3, 1), (1, 1, 2), typical=3),
    pool([(1, 3, 4, 5, 9)], (3, 4, 5), (1, 1, 1), "VALID"),
    channels_first((1, 2, 4, 5, 6), ksize=[1, 1, 2, 3, 2], strides=(1, 2, 2)),
)
# Negative values show padding that was taken for zeros. TensorFlow leaves the maximum with NaN open.
MAXIMA = (e.NEGATIVE, e.HUGE_NEGATIVE, e.MASKED, e.large_integers("int32", 24, 30))
AVERAGES = (e.LARGE, e.TINY, *e.RARE_SPECIALS)

average_pool = partial(Op, edges=AVERAGES, gradient=True, kind=k.AVERAGES)
max_pool = partial(Op, edges=MAXIMA, gradient=True, kind=k.MOVES)

OPS = (
    average_pool(
        "AvgPool", "value", PLANES, edges_on_every_typical_call=True, open_sizes=[*o.windows(), o.BATCH.on(1)]
    ),
    max_pool(
        "MaxPool",
        "input",
        (
            *PLANES,
            pool([(1, 6, 7, 3)], (3, 3), (2, 2), **explicit(0, 2, 1, 1)),
            call((1, 4, 5, 6), ksize=[1, 1, 1, 3], strides=[1, 1, 1, 3], padding="VALID"),
        ),
        (*d.FLOATS, "int32", "int8", "uint8"),
        d.RARELY_TIED,
        edges_on_every_typical_call=True,
        open_sizes=[*o.windows(), o.BATCH.on(1)],
    ),
    max_pool(
        "MaxPoolV2",
        "input ksize strides",
        (
            *map(with_window_as_operands, FEW_PLANES),
            call((1, 6, 6, 3), fed(window(2, 2)), fed(window(2, 2)), padding="VALID"),
            call((1, 3, 9, 8), [1, 1, 3, 2], [1, 1, 2, 1], padding="SAME", data_format="NCHW"),
        ),
        open_sizes=[o.BUT_CHANNELS.on(1)],
    ),
    Op(
        "MaxPoolWithArgmax",
        "input",
        (
            *FEW_PLANES,
            pool([(2, 6, 4, 3)], (2, 2), (2, 2), include_batch_in_index=True),
            pool([(1, 6, 4, 3)], (2, 2), (2, 2), Targmax="int32"),
        ),
        d.FLOAT32,
        edges=(e.NEGATIVE,),
        kind=k.PICKS,
        open_sizes=[o.BATCH.on(1)],
    ),
    average_pool("AvgPool3D", "input", VOLUMES, d.FLOAT32, open_sizes=[o.BUT_CHANNELS.on(1)]),
    max_pool("MaxPool3D", "input", VOLUMES, d.FLOAT32, open_sizes=[o.BUT_CHANNELS.on(1)]),
    Op(
        "AvgPoolGrad",
        "orig_input_shape grad",
        [
            pool([[1, 9, 8, 3], (1, 5, 4, 3)], (3, 3), (2, 2), typical=1),
            pool([[2, 7, 6, 5], (2, 3, 3, 5)], (2, 2), (2, 2), "VALID", typical=2),
            pool([[1, 6, 7, 2], (1, 6, 7, 2)], (2, 3), (1, 1), typical=3),
            channels_first([1, 3, 6, 4], (1, 3, 3, 2), ksize=[1, 1, 2, 2], strides=(2, 2), padding="VALID"),
            pool([[2, 7, 7, 17], (2, 1, 1, 17)], (7, 7), (1, 1), "VALID"),
            pool([fed([1, 6, 6, 3]), (1, 3, 3, 3)], (2, 2), (2, 2)),
        ],
        chains=False,  # its kernel aborts where the sizes do not agree
    ),
    Op(
        "AvgPool3DGrad",
        "orig_input_shape grad",
        [
            *(
                pool([[n, 4, 6, 4, c], (n, 2, 3, 2, c)], (w, w, w), (2, 2, 2))
                for n, c in ((1, 3), (2, 9))
                for w in (1, 2, 3)
            ),
            pool([[1, 4, 5, 6, 2], (1, 3, 3, 6, 2)], (2, 3, 1), (1, 1, 1), "VALID"),
            pool([[1, 3, 4, 5, 9], (1, 1, 1, 1, 9)], (3, 4, 5), (1, 1, 1), "VALID"),
            pool([fed([1, 4, 4, 4, 3]), (1, 2, 2, 2, 3)], (2, 2, 2), (2, 2, 2)),
            channels_first([1, 2, 4, 4, 6], (1, 2, 2, 2, 3), ksize=[1, 1, 2, 2, 2], strides=(2, 2, 2)),
        ],
        d.FLOAT32,
        chains=False,
    ),
    *without_cases("MaxPoolGrad MaxPoolGradV2 MaxPool3DGrad", k.jumps_in(0, 1)),
)
