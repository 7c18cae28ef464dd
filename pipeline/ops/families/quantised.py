"""Ops on TensorFlow's quantised dtypes. A case feeds the plain integers, so `uint8` here stands for `quint8`."""

from typing import Any

from opverify.pipeline.core.tensors import Shape
from opverify.pipeline.ops import domains as d
from opverify.pipeline.ops import edges as e
from opverify.pipeline.ops import kinds as k
from opverify.pipeline.ops import openings as o
from opverify.pipeline.ops.calls import Call, Drawn, Operand, call, fed, frozen, giving
from opverify.pipeline.ops.families.convolution import sliding
from opverify.pipeline.ops.families.elementwise import TYPICAL_SHAPES
from opverify.pipeline.ops.families.pooling import pool
from opverify.pipeline.ops.op import Op, unchained
from opverify.pipeline.spec.data import DataSpec

LEVELS = d.Domain(d.spread(2).floats, DataSpec(integers=(-128, 127)), DataSpec(integers=(0, 255)))
SUMS = d.whole(-(2**27), 2**27)
ENDS = e.one_of(0, 1, 254, 255, dtype="uint8")
SHAPES = {**TYPICAL_SHAPES, (2, 3, 1, 4, 5): 0, (1, 8, 8, 16): 0}
PER_CHANNEL = ([-1.0, -2.0, -4.0], [1.0, 3.0, 4.0])
RANGES = (-2.0, 3.0, -1.0, 1.0)


def on_each(*more: Operand, **attrs: Any) -> list[Call]:
    return [call(shape, *more, typical=number, **attrs) for shape, number in SHAPES.items()]


def of_levels(name: str, arguments: str, *calls: Call, dtypes: tuple[str, ...] = d.BYTES, **fields: Any) -> Op:
    usual: dict[str, Any] = {"domain": LEVELS, "edges": [ENDS], "open_sizes": [o.BATCH], "kind": k.JUMPS}
    return Op(name, arguments, calls, dtypes, **usual | fields)


def of_sums(name: str, arguments: str, *calls: Call, **fields: Any) -> Op:
    edges = [e.large_integers("int32", 29, 31), e.Edge(DataSpec(integers=(0, 2**22)), dtype="int32")]
    return of_levels(
        name, f"input input_min input_max {arguments}", *calls, dtypes=("int32",), domain=SUMS, edges=edges, **fields
    )


def activation(name: str) -> Op:
    calls = (*on_each(-4.0, 8.0), call((3, 37), fed(-1.0), fed(9.0)), call((3, 37), 0.0, 12.0))
    signed = call(Drawn((3, 37), SUMS), -99.0, 99.0, dtype="int32", out_type="qint32")
    return of_levels(name, "features min_features max_features", *calls, signed)


def arithmetic(name: str) -> Op:
    shapes: dict[tuple[Shape, Shape], int] = {((3, 37), (3, 37)): 1, ((2, 5, 7, 3), (3,)): 2, ((67,), ()): 3}
    calls = [call(*pair, *RANGES, typical=number) for pair, number in shapes.items()]
    calls += [call((3, 37), frozen((37,)), *RANGES), call((), (19,), *RANGES), call((19,), (19,), 0.0, 6.0, 0.0, 1.0)]
    return of_levels(name, "x y min_x max_x min_y max_y", *calls, open_sizes=[o.BATCH.on(1), o.BATCH.in_("x").on(2, 3)])


def pooling(name: str) -> Op:
    windows = {1: ((3, 3), (2, 2), "SAME"), 2: ((2, 2), (2, 2), "VALID"), 3: ((3, 2), (1, 1), "SAME")}
    calls = [pool([(1, 9, 8, 3), -2.0, 3.0], *each, typical=number) for number, each in windows.items()]
    calls += [pool([(2, 7, 7, 17), 0.0, 6.0], *each) for each in (*windows.values(), ((7, 7), (1, 1), "VALID"))]
    return of_levels(name, "input min_input max_input", *calls)


def uniform(out: str, low: int = -128, high: int = 127, **attrs: Any) -> dict[str, Any]:
    return {"Tout": out, "quantization_min_val": low, "quantization_max_val": high, **attrs}


OPS = unchained(
    Op(
        "QuantizeV2",
        "input min_range max_range",
        [
            *on_each(-3.0, 5.0, T="quint8"),
            call((3, 37), fed(-3.0), fed(5.0), T="qint8"),
            call((3, 37), -3.0, 5.0, T="quint8", mode="MIN_FIRST"),
            call((3, 37), -4.0, 4.0, T="qint8", mode="SCALED", round_mode="HALF_TO_EVEN", narrow_range=True),
            call((5, 7, 3), *PER_CHANNEL, T="qint8", mode="SCALED", axis=2),
            call((3, 37), 0.0, 0.001, T="quint16", ensure_minimum_range=2.0),
        ],
        d.FLOAT32,
        LEVELS,
        (e.LARGE, e.ZEROS),
        kind=k.QUANTISES,
    ),
    of_levels(
        "Dequantize",
        "input min_range max_range",
        *on_each(-3.0, 5.0),
        call((3, 37), fed(-3.0), fed(5.0), mode="MIN_FIRST"),
        call((3, 37), -4.0, 4.0, dtype="int8", mode="SCALED", narrow_range=True),
        call((5, 7, 3), *PER_CHANNEL, dtype="int8", mode="SCALED", axis=2),
        giving(call((3, 37), -3.0, 5.0), dtype="bfloat16"),
        dtypes=("uint8", "int8", "uint16"),
        kind=k.Kind(keeps_dtype=True),
    ),
    Op(
        "UniformQuantize",
        "input scales zero_points",
        [
            *on_each(0.03, -7, **uniform("qint8")),
            call((3, 37), fed(0.05), fed(0), **uniform("qint8", -127)),
            call((3, 37), 1e-4, 0, **uniform("qint32", -(2**31), 2**31 - 1)),
            call((5, 7, 3), [0.01, 0.03, 0.1], [0, -9, 20], **uniform("qint8", quantization_axis=2)),
        ],
        d.FLOAT32,
        LEVELS,
        e.on("input", e.LARGE, e.ZEROS),
        kind=k.QUANTISES,
    ),
    of_levels(
        "UniformDequantize",
        "input scales zero_points",
        *on_each(0.03, -7, **uniform("float32")),
        call((3, 37), fed(0.05), fed(3), **uniform("float32")),
        call((5, 7, 3), [0.01, 0.03, 0.1], [0, -9, 20], **uniform("float32", quantization_axis=2)),
        dtypes=("int8",),
        kind=k.Kind(keeps_dtype=True),
    ),
    of_sums(
        "Requantize", "requested_output_min requested_output_max", *on_each(-64.0, 64.0, -3.0, 4.0, out_type="quint8")
    ),
    of_sums("RequantizationRange", "", *on_each(-64.0, 64.0), kind=k.Kind(keeps_dtype=True)),
    of_sums("QuantizeDownAndShrinkRange", "", *on_each(-64.0, 64.0, out_type="quint8")),
    activation("QuantizedRelu"),
    activation("QuantizedRelu6"),
    arithmetic("QuantizedAdd"),
    arithmetic("QuantizedMul"),
    of_levels(
        "QuantizedBiasAdd",
        "input bias min_input max_input min_bias max_bias",
        *(
            call(shape, frozen(shape[-1:]), *RANGES, out_type="qint32", typical=number)
            for shape, number in SHAPES.items()
            if shape[1:]
        ),
        call((5, 19), (19,), *RANGES, out_type="qint32", typical=3),
        call((1, 67), (67,), 0.0, 6.0, -9.0, 9.0, out_type="qint32"),
        open_sizes=[o.BATCH.in_("input")],
    ),
    of_levels(
        "QuantizedMatMul",
        "a b min_a max_a min_b max_b",
        call((5, 19), frozen((19, 7)), *RANGES, typical=1),
        call((3, 37), frozen((6, 37)), *RANGES, transpose_b=True, typical=2),
        call((4, 9), (9, 5), *RANGES, typical=3),
        call((9, 5), (9, 13), *RANGES, transpose_a=True),
        call((1, 67), frozen((67, 10)), 0.0, 6.0, -1.0, 1.0),
        call((33, 65), (65, 35), *RANGES),
        open_sizes=[o.BATCH.in_("a")],
    ),
    of_levels(
        "QuantizedConv2D",
        "input filter min_input max_input min_filter max_filter",
        sliding((1, 9, 8, 3), frozen((3, 3, 3, 5)), *RANGES, strides=(2, 2), typical=1),
        sliding((2, 7, 6, 5), frozen((2, 3, 5, 3)), *RANGES, padding="VALID", typical=2),
        sliding((1, 5, 7, 9), frozen((1, 1, 9, 7)), *RANGES, typical=3),
        sliding((1, 7, 7, 3), (3, 3, 3, 4), *RANGES),
        sliding((1, 14, 14, 16), frozen((3, 3, 16, 16)), 0.0, 6.0, -1.0, 1.0),
        sliding((1, 8, 8, 3), frozen((2, 2, 3, 4)), *RANGES),
    ),
    pooling("QuantizedAvgPool"),
    pooling("QuantizedMaxPool"),
)
