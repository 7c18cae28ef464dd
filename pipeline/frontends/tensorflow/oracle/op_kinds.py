"""How ops treat rounding error. An op that is not named here is taken to be continuous and to round."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from opverify.pipeline.core.tensors import Array


def _ops(names: str) -> frozenset[str]:
    return frozenset(names.split())


COPIES = _ops("Identity IdentityN StopGradient PreventGradient Snapshot EnsureShape CheckNumerics LoopCond")

# They move or pick values, and add no error of their own.
MOVES = COPIES | _ops("""
    Reshape Squeeze ExpandDims Transpose ConjugateTranspose Concat ConcatV2 Pack Unpack Split SplitV Slice
    StridedSlice StridedSliceGrad Tile BroadcastTo Fill Pad PadV2 MirrorPad Reverse ReverseV2 ReverseSequence Roll
    Gather GatherV2 GatherNd TensorScatterUpdate TensorStridedSliceUpdate DynamicPartition DynamicStitch OneHot
    Select SelectV2 SpaceToBatch SpaceToBatchND BatchToSpace BatchToSpaceND SpaceToDepth DepthToSpace
    ExtractImagePatches ExtractVolumePatches ResizeNearestNeighbor Diag DiagPart MatrixBandPart MatrixDiag
    MatrixDiagV2 MatrixDiagV3 MatrixDiagPart MatrixDiagPartV2 MatrixDiagPartV3 MatrixSetDiag MatrixSetDiagV2
    MatrixSetDiagV3 Neg Relu Relu6 Maximum Minimum ClipByValue Max Min MaxPool MaxPoolV2 MaxPool3D SegmentMax
    SegmentMin UnsortedSegmentMax UnsortedSegmentMin TensorScatterMax TensorScatterMin Real Imag Conj Complex
""")
JOINS = _ops("Concat ConcatV2 Pack")
LAYOUTS = _ops("Reshape Squeeze ExpandDims Transpose Unpack Split SplitV Slice StridedSlice Gather GatherV2 GatherNd")
MOVE_PREFIXES = ("TensorList", "TensorArray", "EmptyTensorList", "Optional")

# They read no values, so no error passes through them.
SHAPE_READERS = _ops("Shape ShapeN Size Rank ZerosLike OnesLike TensorListLength TensorArraySizeV3")

# IEEE 754 fixes their result, so one that needs no rounding is the same everywhere.
CORRECTLY_ROUNDED = _ops("Add AddV2 Sub Mul Square")
DIVISIONS = _ops("RealDiv Div")
SUMS_OF_PRODUCTS = _ops("Sum Cumsum AddN BiasAdd MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3")
EXACT_ON_WHOLE_NUMBERS = SUMS_OF_PRODUCTS | _ops("Einsum SquaredDifference Range SegmentSum UnsortedSegmentSum")
# Their errors are relative. Other kernels approximate, and may have a small absolute error near zero.
ARITHMETIC = CORRECTLY_ROUNDED | DIVISIONS | SUMS_OF_PRODUCTS | _ops("Mean Prod SquaredDifference LeakyRelu")
# Each result is of the operands at its own place, so the flips of other places do not reach it.
ELEMENTWISE = (
    CORRECTLY_ROUNDED
    | DIVISIONS
    | _ops("""
    AddN BiasAdd SquaredDifference Reciprocal Inv DivNoNan MulNoNan Pow Sqrt Rsqrt Exp Expm1 Log Log1p Sin Cos Tan
    Asin Acos Atan Atan2 Sinh Cosh Tanh Asinh Acosh Atanh Erf Erfc Sigmoid Softplus Softsign Elu Selu LeakyRelu
""")
)
FORMULAS = _ops("Selu SeluGrad")  # converters spell them out, and store their factors as weights
SOFTMAXES = _ops("Softmax LogSoftmax")
BOUNDED = _ops("Softmax Sigmoid Tanh")  # quantised, their results have the same steps whatever the data
CLAMPS = _ops("Relu Relu6 Maximum ClipByValue")
VECTORS_UP_TO_SIGN = _ops("Svd SelfAdjointEigV2 Eig")  # in every output but the first

# They jump, so the slightest error upstream can flip their result. They run in the graph's own dtypes.
JUMPS = _ops("""
    Floor Ceil Round Rint Sign FloorDiv FloorMod Mod TruncateDiv TruncateMod Cast Bitcast NextAfter
    Equal NotEqual Less LessEqual Greater GreaterEqual ApproximateEqual IsNan IsInf IsFinite Where
    ArgMax ArgMin TopK TopKV2 InTopK InTopKV2 NthElement Unique UniqueV2 UniqueWithCounts UniqueWithCountsV2
    LowerBound UpperBound Bucketize HistogramFixedWidth MaxPoolWithArgmax CombinedNonMaxSuppression
    NonMaxSuppression NonMaxSuppressionV2 NonMaxSuppressionV3 NonMaxSuppressionV4 NonMaxSuppressionV5
    FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel QuantizeV2
    QuantizeAndDequantize QuantizeAndDequantizeV2 QuantizeAndDequantizeV3 QuantizeAndDequantizeV4
    Dequantize CTCGreedyDecoder AsString
""")
# They round a quotient and then jump. In 16 bits, most kernels divide wider than TensorFlow's do.
ROUNDS_THEN_JUMPS = _ops("FloorDiv TruncateDiv")
# They scale their operand before they round it, which kernels do in different ways.
SCALES_THEN_JUMPS = frozenset(op for op in JUMPS if op.startswith(("FakeQuant", "Quantize")))
# These jump with the inputs listed, and are continuous in the others.
JUMPS_IN = {
    **dict.fromkeys(_ops("ReluGrad Relu6Grad LeakyReluGrad FakeQuantWithMinMaxArgsGradient"), (1,)),
    **dict.fromkeys(_ops("MaxPoolGrad MaxPoolGradV2 MaxPool3DGrad Dilation2DBackpropInput"), (0, 1)),
}
# Their integers name places, so a flip from 2 to 7 does not excuse a 5.
PICKS = _ops("ArgMax ArgMin TopK TopKV2 MaxPoolWithArgmax Unique UniqueV2 Where Bitcast")
RANKINGS = _ops("ArgMax ArgMin TopK TopKV2")
ORDERINGS = _ops("Less LessEqual Greater GreaterEqual")
ORDER_FREE = _ops("Sum Mean Prod Max Min All Any EuclideanNorm L2Loss")

# A wider dtype would draw other numbers.
RANDOM_MARKS = ("Random", "TruncatedNormal", "Multinomial")

# Their result has a last digit that depends on the dtype, or a length that does.
KEEP_DTYPE = _ops("Range LinSpace")

Terms = Callable[[Sequence[Array], Array, Mapping[str, Any]], float]


def _reduced(inputs: Sequence[Array], output: Array, attrs: Mapping[str, Any]) -> float:
    return max(values.size for values in inputs) / max(output.size, 1)


def _contracted(inputs: Sequence[Array], output: Array, attrs: Mapping[str, Any]) -> float:
    return int(inputs[0].shape[-2 if attrs.get("transpose_a") or attrs.get("adj_x") else -1])


def _einsum(inputs: Sequence[Array], output: Array, attrs: Mapping[str, Any]) -> float:
    operands, _, kept = attrs["equation"].decode().partition("->")
    sizes: dict[str, int] = {}
    for labels, values in zip(operands.split(","), inputs, strict=True):
        head, _, tail = labels.partition("...")
        sizes |= dict(zip(head, values.shape, strict=False)) | dict(zip(tail[::-1], values.shape[::-1], strict=False))
    return math.prod(size for label, size in sizes.items() if label not in kept)


def _per_channel(index: int, axis: int) -> Terms:
    return lambda inputs, output, attrs: inputs[index].size / max(int(inputs[index].shape[axis]), 1)


def _interpolated(inputs: Sequence[Array], output: Array, attrs: Mapping[str, Any]) -> float:
    # No long sum, but a coordinate near 200 is rounded 200 times as coarsely as a weight near 1.
    return 64.0 * int(max(inputs[0].shape[1:3])) ** 2


# How many terms are added up for each output element.
TERMS: dict[str, Terms] = {
    **dict.fromkeys(_ops("Sum Mean Prod EuclideanNorm L2Loss BiasAddGrad AvgPool AvgPool3D"), _reduced),
    **dict.fromkeys(_ops("SegmentSum SegmentMean UnsortedSegmentSum"), _reduced),
    **dict.fromkeys(_ops("MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3"), _contracted),
    **dict.fromkeys(_ops("Conv2D Conv3D Conv"), _per_channel(1, -1)),
    **dict.fromkeys(_ops("Conv2DBackpropInput Conv3DBackpropInputV2"), _per_channel(1, -2)),
    **dict.fromkeys(_ops("Conv2DBackpropFilter DepthwiseConv2dNativeBackpropFilter"), _per_channel(2, -1)),
    **dict.fromkeys(_ops("Softmax LogSoftmax"), lambda inputs, output, attrs: output.shape[-1]),
    **dict.fromkeys(_ops("Cumsum Cumprod"), lambda inputs, output, attrs: output.shape[int(inputs[1])]),
    **dict.fromkeys(_ops("ResizeBilinear ResizeBicubic ResizeArea CropAndResize"), _interpolated),
    "Einsum": _einsum,
}
