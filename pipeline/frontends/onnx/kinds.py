"""How each ONNX op treats rounding error. One that is not listed is continuous, and rounds."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import NodeProto

from opverify.pipeline.core.tensors import Array, finite_or_zero
from opverify.pipeline.frontends.onnx.nodes import attributes, op_of
from opverify.pipeline.ops import kinds as k


def _in_a_filter(inputs: Sequence[Array], output: Array, attrs: Mapping[str, Any]) -> float:
    return inputs[1].size / max(output.shape[1], 1)


def _in_a_product(inputs: Sequence[Array], output: Array, attrs: Mapping[str, Any]) -> float:
    return int(inputs[0].shape[0 if attrs.get("transA") else -1])


def _in_a_window(inputs: Sequence[Array], output: Array, attrs: Mapping[str, Any]) -> float:
    return float(math.prod(attrs["kernel_shape"]))


def _along_the_axis(inputs: Sequence[Array], output: Array, attrs: Mapping[str, Any]) -> float:
    return int(output.shape[attrs.get("axis", -1)])


def _from_the_axis_on(inputs: Sequence[Array], output: Array, attrs: Mapping[str, Any]) -> float:
    return math.prod(output.shape[attrs.get("axis", -1) :])


def _in_a_group(inputs: Sequence[Array], output: Array, attrs: Mapping[str, Any]) -> float:
    return float(math.prod(output.shape[1:]) / max(attrs.get("num_groups", output.shape[1]), 1))


def _in_a_cell(inputs: Sequence[Array], output: Array, attrs: Mapping[str, Any]) -> float:
    """The error of each step stays in the state."""
    return int(inputs[1].shape[-1] + inputs[2].shape[-1]) * int(inputs[0].shape[attrs.get("layout", 0)])


def _of_a_head(inputs: Sequence[Array], output: Array, attrs: Mapping[str, Any]) -> float:
    """A score adds up a key, and a result adds up the values, those of the past too."""
    return int(inputs[1].shape[-1] + sum(each.shape[-2] for each in (inputs[1], *inputs[4:5]) if each.size))


def _one(inputs: Sequence[Array], output: Array, attrs: Mapping[str, Any]) -> float:
    """As in log(1 + x) and 1 - gate, which the standard's own formulas hold."""
    return 1.0


def _a_usual_bin(inputs: Sequence[Array], output: Array, attrs: Mapping[str, Any]) -> float:
    """A fast transform gets each bin from partial sums of that size."""
    return _usual_size(output)


def _of_the_middle(inputs: Sequence[Array], output: Array, attrs: Mapping[str, Any]) -> float:
    """The noise of a grid is least around zero, but there half the picture's size is added to it."""
    return int(max(inputs[0].shape[2:])) * _usual_size(inputs[0]) / 8


def _usual_size(values: Array) -> float:
    return float(np.sqrt(np.square(finite_or_zero(values)).sum() / max(values.size, 1)))


def _of_a_position(inputs: Sequence[Array], output: Array, attrs: Mapping[str, Any]) -> float:
    """A position is rounded too, and its error grows with the size of the picture."""
    return 64.0 * max(inputs[0].shape[2:], default=1) ** 2


_SOFTMAX = k.Kind(_along_the_axis, softmax=True)
_RUNS = k.Kind(lambda inputs, output, attrs: output.shape[int(inputs[1].item())])
_NEAREST = k.Kind(moves=True, lays_out=True)

_BY_OPS: dict[str, k.Kind] = {
    "Add Sub": k.ADDS,
    "Mul": k.MULTIPLIES,
    "Div": k.DIVIDES,
    "Pow": k.POWER,
    "Sum": k.WHOLE_ARITHMETIC,
    "Mean": k.ARITHMETIC,
    "DequantizeLinear": replace(k.ARITHMETIC, dequantises=True),
    "Expm1 Log1p GeGLU SwiGLU": k.ELEMENTWISE,
    "Sqrt Reciprocal Exp Log Erf Sin Cos Tan Asin Acos Atan Sinh Cosh Asinh Acosh Atanh": k.ELEMENTWISE,
    "Elu Celu Softplus Softsign LeakyRelu PRelu Gelu Mish Swish HardSwish": k.ELEMENTWISE,
    "Selu": replace(k.ELEMENTWISE, formula=True),
    "Sigmoid Tanh HardSigmoid": k.SQUASHES,
    "Dropout": replace(k.ELEMENTWISE, settings=(1,)),
    "Softmax": replace(_SOFTMAX, bounded=True),
    "LogSoftmax": replace(_SOFTMAX, beside=_one),
    "SoftmaxCrossEntropyLoss": k.Kind(k.reduced, beside=_one),
    "NegativeLogLikelihoodLoss": k.AVERAGES,
    "MatMul": k.PRODUCT,
    "Gemm": k.Kind(_in_a_product, bilinear=True, arithmetic=True, bias=2),
    "Einsum": k.Kind(k.by_equation),
    "Conv ConvTranspose": k.Kind(_in_a_filter, bilinear=True, bias=2),
    "AveragePool LpPool": k.Kind(_in_a_window),
    "GlobalAveragePool GlobalLpPool": k.AVERAGES,
    "ReduceSum": k.SUM,
    "ReduceMean": k.MEAN,
    "ReduceProd": k.COMBINES,
    "ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSum ReduceLogSumExp": k.NORM,
    "ReduceMax ReduceMin": k.Kind(moves=True, order_free=True),
    "CumSum": replace(_RUNS, arithmetic=True, exact_on_whole_numbers=True),
    "CumProd": _RUNS,
    "BatchNormalization": k.NORMALISES,
    "LayerNormalization RMSNormalization": k.Kind(_from_the_axis_on, standardises=True),
    "InstanceNormalization GroupNormalization": k.Kind(_in_a_group, standardises=True),
    "RNN": k.Kind(_in_a_cell),
    "LSTM GRU": k.Kind(_in_a_cell, beside=_one),
    "Resize Upsample": k.Kind(_of_a_position, settings=(1, 2)),
    "GridSample": k.Kind(beside=_of_the_middle),
    "DeformConv": k.Kind(_of_a_position, standardises=True),
    "MaxRoiPool": k.jumps_in(1),
    "Attention": k.Kind(_of_a_head, standardises=True),
    "HannWindow HammingWindow BlackmanWindow": k.Kind(beside=_one),
    "DFT STFT": k.Kind(beside=_a_usual_bin),
    "Range": k.Kind(keeps_dtype=True, exact_on_whole_numbers=True),
    "Identity": k.COPIES,
    "Reshape Flatten Squeeze Unsqueeze Transpose Expand Tile Slice Split Gather GatherElements GatherND": k.LAYS_OUT,
    "DepthToSpace SpaceToDepth ReverseSequence Compress CenterCropPad": k.LAYS_OUT,
    "Concat": k.JOINS,
    "Relu Clip Max": k.CLAMPS,
    "Abs Neg Min Where Pad Trilu MaxPool GlobalMaxPool MaxUnpool TensorScatter": k.MOVES,
    "Scatter ScatterElements ScatterND ConstantOfShape": k.MOVES,
    "SequenceAt SequenceConstruct SequenceEmpty SequenceErase SequenceInsert": k.MOVES,
    "SplitToSequence ConcatFromSequence Optional OptionalGetElement": k.MOVES,
    "ai.onnx.ml.ArrayFeatureExtractor ai.onnx.ml.Imputer": k.MOVES,
    "ai.onnx.ml.Binarizer ai.onnx.ml.LabelEncoder ai.onnx.ml.OneHotEncoder": k.JUMPS,
    "OneHot": k.Kind(jumps=True, jumping_operands=(0, 1)),
    "Cast CastLike": k.CASTS,
    "Sign": k.SIGNS,
    "Mod": k.WRAPS,
    "Floor Ceil Round IsNaN IsInf NonZero Hardmax ThresholdedRelu Shrink BitCast": k.JUMPS,
    "Equal": k.EQUATES,
    "Less LessOrEqual Greater GreaterOrEqual": k.Kind(jumps=True, compares_size=True),
    "QuantizeLinear": k.QUANTISES,
    "ArgMax": k.RANKS,
    "ArgMin": replace(k.RANKS, lowest_first=True),
    "TopK": k.TOP_K,
    "Unique NonMaxSuppression": k.PICKS,
    "Shape Size EyeLike SequenceLength OptionalHasElement": k.READS_SHAPE,
    "RandomNormal RandomNormalLike RandomUniform RandomUniformLike Bernoulli Multinomial": k.Kind(random=True),
}
_KINDS = {op: kind for ops, kind in _BY_OPS.items() for op in ops.split()}


def kind_of(node: NodeProto) -> k.Kind:
    kind = _KINDS.get(op := op_of(node), k.ROUNDS)
    match op:
        case "Resize" | "Upsample" if attributes(node).get("mode", b"nearest") == b"nearest":
            return replace(_NEAREST, settings=kind.settings)
        case "ScatterElements" | "ScatterND" if attributes(node).get("reduction") in (b"add", b"mul", b"mean"):
            return k.ROUNDS
        case "MaxPool" if any(node.output[1:]):
            return k.PICKS
        case "TopK":
            attrs = attributes(node)
            return replace(kind, lowest_first=not attrs.get("largest", 1))
    return kind
