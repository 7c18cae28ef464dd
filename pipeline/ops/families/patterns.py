"""Groups of ops that converters fuse, beside look-alikes that they must not. The front end builds them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from opverify.pipeline.core.tensors import Shape
from opverify.pipeline.ops import domains as d
from opverify.pipeline.ops import edges as e
from opverify.pipeline.ops import openings as o
from opverify.pipeline.ops.calls import Call, Drawn, call, frozen
from opverify.pipeline.ops.op import Op, unchained

IMAGE = (1, 7, 8, 3)
IMAGES = ((1, 3), (1, 10), (1, 13), 3)
SEQUENCES = ((1, 3), (1, 12), 8)
SOME_IMAGES = (IMAGES, ((1, 3), 7, 8, 3), (1, (2, 9), 5, 8))
SOME_SEQUENCES = (SEQUENCES, (1, (1, 12), 8), ((1, 3), 7, 8))
BY_SLICE_OR_GATHER: tuple[dict[str, Any], ...] = ({}, {"gather": True})
FILTER = frozen((3, 3, 3, 5))
ELEMENTS = (call((3, 37), typical=1), call((1, 5, 7, 3), typical=2), call((67,), typical=3))
DOMAINS = {"filter": d.WEIGHTS, "weights": d.WEIGHTS, "variance": d.POSITIVE}
SATURATING = (e.MODERATE, e.LARGE, e.magnitudes(1e-5, 1e-2), e.one_of(-3, 0, 3), e.NAN)
WORDS = ["the", "Quick", "brown fox", "42", "", "Größe", "quick", "a😀b"]
TO_IDS: dict[str, Any] = {"key": WORDS, "value": [*range(10, 18)], "default": -1}
OF_IDS: dict[str, Any] = {"dtype": "int64", "key": [-7, -1, 0, 2, 3, 5, 8, 2**40]}
CANCELLING = (e.FAR_FROM_ZERO, e.LARGE, e.TINY)


def pattern(
    name: str,
    arguments: str,
    *calls: Call,
    edges: tuple[e.Edge, ...] = (),
    domain: Mapping[str, d.Domain] = DOMAINS,
    gradient: bool = False,
    open_sizes: Sequence[o.Opening] = (o.BUT_CHANNELS.on(1, 2),),
) -> Op:
    return Op(
        name, arguments, calls, ("float32", "float16"), domain, e.on("x", *edges), gradient, open_sizes=open_sizes
    )


def activation(name: str, *more: Call) -> Op:
    op = pattern(name, "x", *ELEMENTS, *more, edges=SATURATING, domain={"x": d.spread(3)}, gradient=True)
    return replace(op, open_sizes=[o.ALL.on(2)])


def from_sizes(name: str, arguments: str, *calls: Call) -> Op:
    """It computes with the sizes of its input, which converters fold away unless they are open."""
    return Op(name, arguments, calls, d.FLOAT32)


def weighted(x: Shape, *weights: Shape, **attrs: Any) -> Call:
    return call(x, *map(frozen, weights), **attrs)


def with_batch_norm(x: Shape, weights: Shape, channels: int, **attrs: Any) -> Call:
    return weighted(x, weights, *[(channels,)] * 4, **attrs)


OPS = (
    pattern(
        "ConvBiasActivation",
        "x filter bias",
        weighted(IMAGE, (3, 3, 3, 5), (5,), stride=2, activation="relu", typical=1),
        weighted(IMAGE, (3, 3, 3, 5), (5,), stride=2, activation="relu6", typical=2),
        weighted(IMAGE, (3, 3, 3, 5), (5,), stride=2, activation="leaky_relu", typical=3),
        weighted(IMAGE, (3, 3, 3, 5), (5,), stride=2, activation="tanh"),
        weighted(IMAGE, (1, 1, 3, 8), (8,), activation="clip"),
        weighted(IMAGE, (1, 1, 3, 8), (8, 1)),  # varies along the width, so it is no bias
        weighted(IMAGE, (1, 1, 3, 5), (1, 1, 1, 1, 5)),
        weighted(IMAGE, (1, 1, 3, 5), ()),
        edges=(e.MODERATE,),
        gradient=True,
    ),
    pattern(
        "ConvBatchNormActivation",
        "x filter scale offset mean variance",
        with_batch_norm(IMAGE, (3, 3, 3, 5), 5, stride=2, activation="relu", typical=1),
        with_batch_norm((2, 5, 5, 9), (1, 1, 9, 7), 7, activation="relu6", epsilon=0.1, typical=2),
        with_batch_norm(IMAGE, (2, 2, 3, 4), 4, fused=False, typical=3),
        with_batch_norm(IMAGE, (3, 3, 3, 2), 6, depthwise=True, activation="relu6"),
        with_batch_norm((1, 6, 6, 5), (3, 3, 5, 1), 5, depthwise=True, stride=2, fused=False),
        edges=(e.MODERATE,),
    ),
    pattern(
        "ConvScaleShift",
        "x filter scale shift",
        weighted(IMAGE, (3, 3, 3, 5), (5,), (5,), typical=1),
        weighted(IMAGE, (1, 1, 3, 8), (), (8,), typical=2),
        weighted(IMAGE, (1, 1, 3, 8), (8, 1), (7, 1, 1), typical=3),
        weighted(IMAGE, (3, 3, 3, 5), (3,), (3,), before=True),  # the padding must not be shifted
        weighted(IMAGE, (1, 1, 3, 3), (1, 1, 1, 1, 3), (3,)),
    ),
    pattern(
        "TransposedConvBias",
        "x filter bias",
        weighted((1, 4, 4, 5), (3, 3, 2, 5), (2,), size=8, activation="relu", typical=1),
        weighted((1, 4, 4, 3), (4, 4, 5, 3), (5,), size=7, typical=2),
        weighted((2, 3, 3, 4), (2, 2, 3, 4), (3,), size=6, activation="relu6", typical=3),
        call(IMAGES, frozen((3, 3, 2, 3)), frozen((2,)), activation="relu"),
        call(IMAGES, frozen((2, 2, 5, 3)), frozen((5,))),
        call(IMAGES, frozen((4, 4, 2, 3)), frozen((2,))),
        open_sizes=[o.BATCH],
    ),
    pattern(
        "DilatedConvInBlocks",
        "x filter",
        call((1, 8, 8, 3), FILTER, rate=2, padding="SAME", typical=1),
        call((1, 9, 11, 3), FILTER, rate=3, padding="VALID", typical=2),
        call((2, 7, 9, 3), frozen((2, 3, 3, 4)), rate=2, padding="SAME", typical=3),
        open_sizes=[*o.windows(), o.BATCH],
    ),
    pattern(
        "PadConv",
        "x filter",
        call(IMAGE, FILTER, border=[1, 1, 1, 1], typical=1),
        call(IMAGE, FILTER, border=[0, 1, 2, 0], stride=2, typical=2),
        call(IMAGE, FILTER, border=[1, 1, 1, 1], mode="REFLECT", typical=3),
        call(IMAGE, FILTER, border=[1, 2, 2, 1], mode="SYMMETRIC"),
        call(IMAGE, FILTER, border=[1, 1, 1, 1], fill=1.5),
        call(IMAGE, FILTER, border=[1, 1, 1, 1], padding="SAME", stride=2),
        open_sizes=[o.BUT_CHANNELS.on(1), o.BUT_CHANNELS.growing().on(2, 3)],
    ),
    pattern(
        "PadPool",
        "x",
        call(IMAGE, border=[1, 1, 1, 1], pool="MAX", typical=1),
        call(IMAGE, border=[1, 1, 1, 1], pool="AVG", typical=2),
        call(IMAGE, border=[0, 1, 2, 0], pool="MAX", padding="SAME", typical=3),
        call(IMAGE, border=[0, 1, 2, 0], pool="AVG", padding="SAME"),
        call(IMAGE, border=[3, 3, 3, 3], pool="AVG"),
        call(Drawn(IMAGE, d.between(-9, -1)), border=[1, 1, 1, 1], pool="MAX", profile="boundary"),
        gradient=True,
    ),
    pattern(
        "Dense",
        "x weights bias",
        weighted((4, 19), (19, 7), (7,), activation="relu", typical=1),
        weighted((2, 5, 9), (9, 6), (6,), activation="relu6", typical=2),
        weighted((1, 37), (37, 10), (1, 10), activation="tanh", typical=3),
        weighted((6, 9), (9, 6), (6, 1)),
        weighted((4, 9), (9, 6), (4, 6)),
        weighted((4, 9), (9, 6), (1, 1, 6)),
        weighted((4, 9), (9, 6), ()),
        gradient=True,
    ),
    pattern(
        "AffineMatMul",
        "x scale shift weights",
        weighted((4, 9), (9,), (9,), (9, 6), typical=1),
        weighted((6, 6), (6, 1), (6, 1), (6, 6), typical=2),
        weighted((4, 1), (9,), (), (9, 6), typical=3),  # the scale broadcasts the input
        weighted((1, 9), (), (4, 9), (9, 6)),
        weighted((), (), (1, 9), (9, 6)),
        weighted((4, 9), (4, 1), (4, 9), (9, 1)),
        open_sizes=[o.BATCH.on(1)],
    ),
    pattern(
        "LayerNorm",
        "x scale offset",
        weighted((3, 37), (37,), (37,), typical=1),
        weighted((2, 5, 16), (16,), (16,), epsilon=0.1, typical=2),
        weighted((2, 4, 5, 3), (5, 3), (5, 3), axes=[2, 3], typical=3),
        weighted((2, 6, 6), (6,), (6,), axes=[1]),
        edges=CANCELLING,
        gradient=True,
    ),
    pattern(
        "GroupNorm",
        "x scale offset",
        weighted((2, 4, 5, 6), (6,), (6,), groups=2, typical=1),
        weighted((2, 4, 5, 6), (6,), (6,), groups=6, typical=2),
        weighted((1, 3, 3, 8), (8,), (8,), groups=1, epsilon=0.1, typical=3),
        edges=CANCELLING,
        open_sizes=[o.BUT_CHANNELS, o.BATCH.on(1)],
    ),
    pattern(
        "RmsNorm",
        "x scale",
        weighted((3, 37), (37,), typical=1),
        weighted((2, 5, 16), (16,), epsilon=0.1, typical=2),
        weighted((2, 6, 6), (6,), axis=1, typical=3),
        edges=CANCELLING,
        gradient=True,
    ),
    pattern(
        "L2Norm",
        "x",
        call((3, 37), axes=[-1], typical=1),
        call((2, 5, 7, 3), axes=[3], typical=2),
        call((5, 6), axes=[0], typical=3),
        call((5, 6), axes=[0, 1]),
        call((2, 5, 7, 3), axes=[1, 2]),
        call((3, 5), axes=[1], epsilon=6.0),
        edges=(e.LARGE, e.TINY),
        gradient=True,
        open_sizes=[o.BUT_CHANNELS],
    ),
    activation("Gelu", call((3, 37), approximate=True), call((1, 5, 7, 3), approximate=True)),
    activation("Swish", call((3, 37), beta=1.702)),
    activation("HardSwish", call((3, 37), shift=2.0), call((3, 37), divisor=5.0)),
    activation("HardSigmoid", call((3, 37), slope=0.2)),
    activation("Mish"),
    activation("MaxOfScaled", call((3, 37), slope=3.0), call((3, 37), slope=-0.5)),
    pattern(
        "PRelu",
        "x slope",
        weighted(IMAGE, (3,), typical=1),
        weighted((3, 37), (37,), typical=2),
        weighted(IMAGE, (7, 8, 1), typical=3),
        weighted(IMAGE, ()),
        weighted(IMAGE, (1, 1, 8, 1)),
    ),
    pattern(
        "SoftmaxByHand",
        "x",
        call((3, 37), axis=-1, typical=1),
        call((2, 5, 7, 3), axis=1, typical=2),
        call((6, 6), axis=0, typical=3),
        call((3, 37), axis=-1, log=True),
        edges=(e.MODERATE, e.LARGE, e.MASKED),
        open_sizes=[o.ALL],
    ),
    pattern(
        "Attention",
        "x keys values",
        call((2, 5, 8), (2, 7, 8), (2, 7, 4), typical=1),
        call((1, 2, 6, 8), (1, 2, 6, 8), (1, 2, 6, 8), causal=True, typical=2),
        call((1, 3, 1, 9), (1, 1, 11, 9), (1, 1, 11, 5), scale=1.0, typical=3),
        call(((1, 3), 2, 1, 8), ((1, 3), 2, (1, 12), 8), ((1, 3), 2, (1, 12), 4)),
        edges=(e.MODERATE,),
        gradient=True,
        open_sizes=[o.BUT_CHANNELS.on(1, 2)],
    ),
    pattern(
        "SqueezeExcite",
        "x weights",
        weighted((2, 5, 7, 6), (1, 1, 6, 6), typical=1),
        weighted((1, 4, 4, 17), (1, 1, 17, 17), typical=2),
        weighted((3, 1, 9, 4), (1, 1, 4, 4), typical=3),
        weighted((1, 1, 1, 8), (1, 1, 8, 8)),
        weighted((1, 7, 7, 5), (1, 1, 5, 1)),
    ),
    pattern(
        "ResidualAdd",
        "x filter",
        weighted((1, 6, 5, 4), (1, 1, 4, 4), activation="relu", typical=1),
        weighted((2, 5, 5, 3), (2, 2, 3, 3), activation="relu6", typical=2),
        weighted((1, 6, 5, 4), (1, 1, 4, 1), typical=3),
        weighted((1, 4, 4, 16), (3, 3, 16, 16), activation="tanh"),
        weighted((1, 1, 1, 7), (1, 1, 7, 7), activation="leaky_relu"),
    ),
    pattern(
        "ChannelShuffle",
        "x",
        call((1, 4, 5, 6), groups=2, typical=1),
        call((2, 3, 3, 12), groups=3, typical=2),
        call((1, 2, 2, 4), groups=4, typical=3),
        call((1, 1, 1, 16), groups=2),
        call((3, 5, 1, 9), groups=1),
    ),
    pattern(
        "SplitAndJoin",
        "x",
        call((4, 6), split=1, join=0, typical=1),
        call((4, 4, 4), split=0, join=-1, typical=2),
        call((2, 3, 4), split=1, join=1, typical=3),
        call((2, 3, 4), split=-1, join=1),
        call((2, 4, 2, 6), split=3, join=0),
        open_sizes=[o.BATCH.on(1, 3)],
    ),
    pattern(
        "TransposedReduction",
        "x",
        call((2, 5, 7, 3), order=[0, 3, 1, 2], axes=[2, 3], typical=1),
        call((4, 4, 4), order=[1, 2, 0], axes=[0], keep=True, typical=2),
        call((2, 5, 7, 3), order=[3, 1, 0, 2], axes=[-1, 1], typical=3),
        call((2, 5, 7, 3), order=[0, 2, 3, 1], axes=[3], keep=True),
        open_sizes=[o.ALL],
    ),
    pattern(
        "SwitchAndMerge",
        "x",
        call((3, 37), typical=1),
        call((19,), threshold=9.0, typical=2),
        call((2, 3, 4), threshold=-9.0, typical=3),
        call(()),
        call((1, 5, 7, 3), threshold=0.5),
        call((2, 1, 3, 1, 2), threshold=-0.5),
        open_sizes=[o.ALL.on(1)],
    ),
    pattern(
        "CountingLoop",
        "x",
        call((3, 37), start=0, limit=4, step=1, typical=1),
        call((19,), start=1, limit=8, step=3, typical=2),
        call((2, 3, 4), start=-2, limit=2, step=2, typical=3),
        call((19,), start=1, limit=3, step=5, profile="boundary"),
        call((19,), start=3, limit=3, step=1, profile="boundary"),
        call((), start=0, limit=2, step=1),
        open_sizes=[o.ALL.on(1)],
    ),
    pattern(
        "Recurrence",
        "x weights",
        weighted((5, 2, 7), (7, 7), typical=1),
        weighted((4, 1, 3), (3, 3), reverse=True, typical=2),
        weighted((1, 3, 4), (4, 4), typical=3),
        weighted((19, 1, 9), (9, 9)),
        open_sizes=[o.BUT_CHANNELS.on(1), o.BATCH.on(1, 2)],
    ),
    from_sizes(
        "Upsample",
        "x",
        *(call(x, factor=n, method=way) for x in SOME_IMAGES for n in (2, 3) for way in ("nearest", "bilinear")),
    ),
    from_sizes("PadToMultiple", "x", *(call(x, multiple=n) for x in SOME_IMAGES for n in (2, 3, 4, 16))),
    from_sizes(
        "SplitHeads",
        "x",
        *(call(x, heads=heads) for x in SOME_SEQUENCES for heads in (1, 2, 8)),
        call((1, (1, 12), 12), heads=4),
    ),
    from_sizes(
        "PositionEmbedding",
        "x table",
        *(call(x, frozen((rows, 8)), **way) for x in SOME_SEQUENCES for rows in (12, 16) for way in BY_SLICE_OR_GATHER),
    ),
    from_sizes(
        "MaskedMean",
        "x",
        *(call(x, length=length) for x in SOME_SEQUENCES for length in (1, 4, 12)),
        call((1, (1, 12), 5), length=9),
    ),
    *unchained(
        Op(
            "TableLookup",
            "x",
            [
                call((3, 11), **TO_IDS, typical=1),
                call((19,), **TO_IDS, buckets=5, typical=2),
                call((2, 3, 4), key=WORDS, value=[each / 4 for each in range(8)], default=-9.5, typical=3),
                call((19,), key=WORDS, value=WORDS[::-1], default="?"),
                call((3, 11), **OF_IDS, value=WORDS, default="?"),
                call((3, 11), **OF_IDS, value=[2**33 + each for each in range(8)], default=0),
            ],
            d.STRING,
            edges=e.TEXTS,
            open_sizes=[o.ALL.growing()],
        ),
        Op(
            "WordEmbedding",
            "x",
            [
                call((3, 11), key=WORDS, width=8, typical=1),
                call((19,), key=WORDS, width=5, lower=True, typical=2),
                call((2, 3, 4), key=WORDS, width=1, typical=3),
                call((3, 11), **OF_IDS, width=8),
                call((1, 19), **OF_IDS, width=37),
            ],
            d.STRING,
            edges=e.TEXTS,
            open_sizes=[o.ALL.growing()],
        ),
    ),
)
