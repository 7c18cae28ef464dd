"""Convolutions, forward and backward."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from opverify.pipeline.core.tensors import Shape
from opverify.pipeline.ops import domains as d
from opverify.pipeline.ops import edges as e
from opverify.pipeline.ops import kinds as k
from opverify.pipeline.ops import openings as o
from opverify.pipeline.ops.calls import Call, Operand, call, frozen
from opverify.pipeline.ops.op import Op, without_cases

FORWARD, TO_INPUT, TO_FILTER = k.per_channel(1, -1), k.per_channel(1, -2), k.per_channel(2, -1)
DEPTHWISE = k.Kind(lambda inputs, output, attrs: inputs[1].shape[0] * inputs[1].shape[1])


def window(*sizes: int) -> list[int]:
    """Spatial sizes, with the batch and the channels around them."""
    return [1, *sizes, 1]


def sliding(*operands: Operand, strides: Shape = (1, 1), padding: str = "SAME", **attrs: Any) -> Call:
    return call(*operands, strides=window(*strides), padding=padding, **attrs)


def explicit(top: int, bottom: int, left: int, right: int) -> dict[str, Any]:
    return {"padding": "EXPLICIT", "explicit_paddings": [0, 0, top, bottom, left, right, 0, 0]}


def channels_first(*operands: Operand, strides: Shape, padding: str = "SAME", **attrs: Any) -> Call:
    layout = "NCHW" if len(strides) == 2 else "NCDHW"
    return call(*operands, **attrs, strides=[1, 1, *strides], padding=padding, data_format=layout)


def convolution(name: str, *calls: Call, kind: k.Kind = k.ROUNDS, open_sizes: Sequence[o.Opening] = ()) -> Op:
    edges = e.on("input", e.LARGE, e.TINY, e.RARE_NAN)
    domain = {"filter": d.WEIGHTS}
    return Op(name, "input filter", calls, d.FLOATS, domain, edges, gradient=True, kind=kind, open_sizes=open_sizes)


def morphological(image: Shape, weights: Operand, strides: Shape, rates: Shape, padding: str, typical: int = 0) -> Call:
    return sliding(image, weights, strides=strides, rates=window(*rates), padding=padding, typical=typical)


OPS = (
    convolution(
        "Conv2D",
        sliding((1, 9, 8, 3), frozen((3, 3, 3, 5)), strides=(2, 2), typical=1),
        sliding((2, 7, 6, 5), (2, 3, 5, 3), padding="VALID", typical=2),
        sliding((1, 5, 7, 9), frozen((1, 1, 9, 7)), typical=3),
        sliding((1, 7, 7, 3), frozen((3, 3, 3, 4))),
        sliding((1, 14, 14, 16), frozen((3, 3, 16, 16))),
        sliding((1, 8, 8, 3), frozen((2, 2, 3, 4))),
        sliding((1, 8, 9, 3), frozen((4, 4, 3, 2)), strides=(2, 3)),
        sliding((2, 9, 9, 4), frozen((3, 3, 4, 6)), strides=(2, 1), padding="VALID"),
        sliding((1, 8, 8, 5), frozen((1, 1, 5, 3)), strides=(2, 2)),
        sliding((1, 13, 13, 3), frozen((7, 7, 3, 4)), strides=(2, 2)),
        sliding((1, 1, 19, 4), frozen((1, 5, 4, 3))),
        sliding((1, 3, 3, 2), frozen((5, 5, 2, 3))),
        sliding((2, 4, 5, 3), frozen((4, 5, 3, 7)), padding="VALID"),
        sliding((1, 9, 9, 3), frozen((3, 3, 3, 4)), dilations=window(2, 2)),
        sliding((1, 9, 8, 3), frozen((3, 2, 3, 4)), dilations=window(3, 1), padding="VALID"),
        sliding((1, 11, 11, 2), frozen((3, 3, 2, 3)), strides=(2, 2), dilations=window(2, 2)),
        sliding((1, 6, 7, 3), frozen((3, 3, 3, 4)), **explicit(1, 1, 1, 1)),
        sliding((1, 6, 7, 3), frozen((3, 3, 3, 4)), strides=(2, 2), **explicit(0, 2, 3, 1)),
        sliding((1, 6, 6, 6), frozen((3, 3, 2, 9))),  # three groups
        channels_first((1, 3, 9, 8), frozen((3, 3, 3, 5)), strides=(2, 1)),
        sliding((0, 5, 5, 3), frozen((3, 3, 3, 4))),
        kind=FORWARD,
        open_sizes=[*o.windows("input"), o.BATCH.in_("input")],
    ),
    convolution(
        "DepthwiseConv2dNative",
        sliding((1, 9, 8, 5), frozen((3, 3, 5, 1)), typical=1),
        sliding((2, 7, 6, 3), (2, 3, 3, 2), padding="VALID", typical=2),
        sliding((1, 7, 7, 4), frozen((3, 3, 4, 2)), strides=(2, 2), typical=3),
        sliding((1, 8, 8, 17), frozen((3, 3, 17, 1)), strides=(2, 2)),
        sliding((1, 9, 9, 8), frozen((5, 5, 8, 1)), strides=(3, 3), padding="VALID"),
        sliding((1, 6, 6, 3), frozen((2, 2, 3, 1))),
        sliding((1, 6, 5, 1), frozen((3, 3, 1, 5))),
        sliding((2, 4, 5, 6), frozen((1, 1, 6, 3))),
        sliding((1, 6, 7, 3), frozen((3, 3, 3, 1)), **explicit(0, 2, 2, 1)),
        channels_first((1, 4, 7, 6), frozen((3, 3, 4, 2)), strides=(2, 2)),
        kind=DEPTHWISE,
        open_sizes=[*o.windows("input"), o.BATCH.on(1, 3)],
    ),
    convolution(
        "Conv3D",
        sliding((1, 5, 6, 4, 3), frozen((3, 3, 3, 3, 4)), strides=(1, 1, 1), typical=1),
        sliding((2, 4, 5, 6, 2), (2, 3, 1, 2, 3), strides=(1, 1, 1), padding="VALID", typical=2),
        sliding((1, 6, 7, 5, 2), frozen((2, 3, 3, 2, 5)), strides=(2, 2, 2), typical=3),
        sliding((1, 7, 6, 5, 3), frozen((3, 2, 2, 3, 2)), strides=(3, 1, 2), padding="VALID"),
        sliding((1, 3, 4, 5, 9), frozen((1, 1, 1, 9, 7)), strides=(1, 1, 1)),
        channels_first((1, 2, 4, 5, 6), frozen((2, 3, 3, 2, 3)), strides=(1, 2, 2)),
        kind=FORWARD,
        open_sizes=[o.BUT_CHANNELS.on(1, 3)],
    ),
    Op(
        "Conv2DBackpropInput",
        "input_sizes filter out_backprop",
        [
            sliding([1, 8, 8, 3], frozen((3, 3, 3, 5)), (1, 4, 4, 5), strides=(2, 2), typical=1),
            sliding([2, 7, 6, 5], (2, 3, 5, 3), (2, 6, 4, 3), padding="VALID", typical=2),
            sliding([1, 7, 9, 2], frozen((3, 3, 2, 4)), (1, 4, 5, 4), strides=(2, 2), typical=3),
            sliding([1, 8, 8, 4], frozen((2, 2, 4, 3)), (1, 4, 4, 3), strides=(2, 2), padding="VALID"),
            sliding([1, 10, 8, 3], frozen((3, 3, 3, 2)), (1, 4, 3, 2), strides=(2, 2), padding="VALID"),
            sliding([1, 8, 9, 3], frozen((4, 4, 3, 2)), (1, 4, 3, 2), strides=(2, 3)),
            sliding([1, 6, 6, 2], frozen((1, 1, 2, 3)), (1, 3, 3, 3), strides=(2, 2)),
            sliding([1, 5, 6, 7], frozen((3, 3, 7, 9)), (1, 5, 6, 9)),
            channels_first([1, 3, 8, 6], frozen((3, 3, 3, 5)), (1, 5, 4, 3), strides=(2, 2)),
            sliding([1, 6, 7, 3], frozen((3, 3, 3, 4)), (1, 6, 8, 4), **explicit(0, 2, 2, 1)),
        ],
        edges=e.on("out_backprop", e.LARGE, e.TINY),
        gradient=True,
        kind=TO_INPUT,
    ),
    Op(
        "Conv2DBackpropFilter",
        "input filter_sizes out_backprop",
        [
            sliding((1, 8, 8, 3), [3, 3, 3, 5], (1, 4, 4, 5), strides=(2, 2), typical=1),
            sliding((2, 7, 6, 5), [2, 3, 5, 3], (2, 6, 4, 3), padding="VALID", typical=2),
            sliding((1, 5, 7, 9), [1, 1, 9, 7], (1, 5, 7, 7), typical=3),
            channels_first((1, 3, 8, 6), [3, 3, 3, 5], (1, 5, 4, 3), strides=(2, 2)),
            sliding((1, 6, 7, 3), [3, 3, 3, 4], (1, 6, 8, 4), **explicit(0, 2, 2, 1)),
        ],
        gradient=True,
        kind=TO_FILTER,
    ),
    Op(
        "DepthwiseConv2dNativeBackpropInput",
        "input_sizes filter out_backprop",
        [
            sliding([1, 9, 8, 5], frozen((3, 3, 5, 1)), (1, 9, 8, 5), typical=1),
            sliding([2, 7, 6, 3], (2, 3, 3, 2), (2, 6, 4, 6), padding="VALID", typical=2),
            sliding([1, 7, 8, 4], frozen((3, 3, 4, 1)), (1, 4, 4, 4), strides=(2, 2), typical=3),
            sliding([1, 6, 7, 3], frozen((3, 3, 3, 1)), (1, 6, 8, 3), **explicit(0, 2, 2, 1)),
            channels_first([1, 3, 8, 6], frozen((3, 3, 3, 2)), (1, 6, 4, 3), strides=(2, 2)),
            sliding([2, 4, 5, 6], frozen((1, 1, 6, 3)), (2, 4, 5, 18)),
        ],
    ),
    Op(
        "DepthwiseConv2dNativeBackpropFilter",
        "input filter_sizes out_backprop",
        [
            sliding((1, 9, 8, 5), [3, 3, 5, 1], (1, 9, 8, 5), typical=1),
            sliding((2, 7, 6, 3), [2, 3, 3, 2], (2, 6, 4, 6), padding="VALID", typical=2),
            sliding((1, 7, 8, 4), [3, 3, 4, 1], (1, 4, 4, 4), strides=(2, 2), typical=3),
            sliding((1, 6, 7, 3), [3, 3, 3, 1], (1, 6, 8, 3), **explicit(0, 2, 2, 1)),
            channels_first((1, 3, 8, 6), [3, 3, 3, 2], (1, 6, 4, 3), strides=(2, 2)),
            sliding((2, 4, 5, 6), [1, 1, 6, 3], (2, 4, 5, 18)),
        ],
        kind=TO_FILTER,
    ),
    Op(
        "Conv3DBackpropInputV2",
        "input_sizes filter out_backprop",
        [
            sliding([1, 4, 6, 4, 3], frozen((3, 3, 3, 3, 2)), (1, 2, 3, 2, 2), strides=(2, 2, 2), typical=1),
            sliding([2, 4, 5, 6, 2], (2, 3, 1, 2, 3), (2, 3, 3, 6, 3), strides=(1, 1, 1), padding="VALID", typical=2),
            sliding([1, 5, 3, 7, 2], frozen((2, 2, 3, 2, 4)), (1, 3, 3, 3, 4), strides=(2, 1, 3), typical=3),
            channels_first([1, 2, 4, 3, 6], frozen((2, 2, 3, 2, 3)), (1, 3, 2, 3, 3), strides=(2, 1, 2)),
        ],
        gradient=True,
        kind=TO_INPUT,
    ),
    Op(
        "Dilation2D",
        "input filter",
        [
            morphological((1, 7, 8, 3), frozen((3, 3, 3)), (1, 1), (1, 1), "SAME", typical=1),
            morphological((2, 7, 6, 2), (2, 3, 2), (2, 1), (1, 1), "VALID", typical=2),
            morphological((1, 9, 9, 5), frozen((3, 2, 5)), (1, 1), (2, 3), "SAME", typical=3),
            morphological((1, 8, 9, 4), frozen((2, 2, 4)), (2, 2), (1, 1), "SAME"),
            morphological((1, 9, 8, 17), frozen((3, 3, 17)), (1, 2), (2, 1), "VALID"),
            morphological((1, 4, 4, 4), frozen((1, 1, 4)), (1, 1), (1, 1), "VALID"),
        ],
        edges=(e.NEGATIVE, e.HUGE_NEGATIVE.on("input")),
        open_sizes=[o.BUT_CHANNELS.on(1, 3)],
    ),
    Op(
        "BiasAdd",
        "value bias",
        [
            call((2, 5, 7, 3), frozen((3,)), typical=1),
            call((3, 37), (37,), typical=2),
            call((2, 4, 4, 4), (4,), data_format="NCHW", typical=3),
            call((2, 5, 9), frozen((9,))),
            call((2, 5, 9), frozen((5,)), data_format="NCHW"),
            call((2, 3, 2, 4, 5), frozen((5,))),
            call((0, 3), frozen((3,))),
        ],
        d.REAL,
        edges=(*e.LARGE_INTEGERS, e.NOT_FINITE.on("value")),
        gradient=True,
        kind=replace(k.WHOLE_ARITHMETIC, scales=True),
        open_sizes=[o.BUT_CHANNELS.on(1, 2)],
    ),
    Op(
        "BiasAddV1",
        "value bias",
        [
            call((2, 5, 7, 3), frozen((3,)), typical=1),
            call((3, 37), (37,), typical=2),
            call((2, 5, 9), (9,), typical=3),
        ],
        d.REAL,
        kind=replace(k.WHOLE_ARITHMETIC, scales=True),
    ),
    Op(
        "BiasAddGrad",
        "out_backprop",
        [call((2, 5, 7, 3), typical=1), call((3, 37), typical=2), call((2, 4, 4, 4), data_format="NCHW", typical=3)],
        edges=(e.LARGE, e.RARE_NAN),
        kind=k.AVERAGES,
        open_sizes=[o.BUT_CHANNELS.on(1, 2)],
    ),
    *without_cases("Conv", FORWARD),
    *without_cases("Dilation2DBackpropInput", k.jumps_in(0, 1)),
)
