"""The ops that may stand for others in the smallest graph of a fault."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from opverify.pipeline.core.tensors import Tensors
from opverify.pipeline.frontends.nodes import Node, PlainOp, Substitute
from opverify.pipeline.frontends.tensorflow.graphs.attributes import output_types
from opverify.pipeline.frontends.tensorflow.graphs.nodes import op_def

PLAIN_OPS: Mapping[str, PlainOp] = {"Neg": "negation", "AddV2": "addition", "Transpose": "transposition"}

# Runtimes tend to have one kernel or one rule for an op and those that it stands for here.
_STANDS_FOR = {
    "AddV2": "Add Sub Mul RealDiv Div Maximum Minimum SquaredDifference Pow BiasAdd",
    "Sub": "SquaredDifference",
    "RealDiv": "Div",
    "Mod": "TruncateMod",
    "Maximum": "Minimum",
    "Xlogy": "Xlog1py",
    "Reciprocal": "Inv",
    "Round": "Rint",
    "Exp": "Expm1 Sigmoid Softplus Elu Selu Softmax",
    "Elu": "Selu",
    "Log": "Log1p",
    "Erf": "Erfc",
    "Relu": "Relu6 LeakyRelu",
    "Softmax": "LogSoftmax",
    "Less": "LessEqual Greater GreaterEqual",
    "Equal": "NotEqual",
    "SelectV2": "Select",
    "LogicalAnd": "LogicalOr",
    "BitwiseAnd": "BitwiseOr BitwiseXor",
    "LeftShift": "RightShift",
    "Sum": "Mean Prod Max Min EuclideanNorm",
    "Max": "Min",
    "Any": "All",
    "ArgMax": "ArgMin",
    "Cumsum": "Cumprod CumulativeLogsumexp",
    "BatchMatMulV2": "BatchMatMul BatchMatMulV3",
    "Conv2D": "DepthwiseConv2dNative",
    "MaxPool": "AvgPool MaxPoolWithArgmax",
    "MaxPool3D": "AvgPool3D",
    "FusedBatchNorm": "FusedBatchNormV2 FusedBatchNormV3",
    "Transpose": "ConjugateTranspose",
    "Pad": "MirrorPad",
    "MatrixDiagV2": "MatrixDiagV3",
    "MatrixDiagPartV2": "MatrixDiagPartV3",
    "TensorScatterUpdate": "TensorScatterAdd TensorScatterSub TensorScatterMax TensorScatterMin",
    "TensorScatterAdd": "TensorScatterSub",
    "TensorScatterMax": "TensorScatterMin",
    "DynamicStitch": "ParallelDynamicStitch",
    "SegmentSum": "SegmentMean SegmentProd SegmentMax SegmentMin",
    "SegmentMax": "SegmentMin",
    "UnsortedSegmentSum": "UnsortedSegmentProd UnsortedSegmentMax UnsortedSegmentMin",
    "UnsortedSegmentMax": "UnsortedSegmentMin",
    "SparseSegmentSum": "SparseSegmentMean SparseSegmentSqrtN",
    "SparseSegmentSumWithNumSegments": "SparseSegmentMeanWithNumSegments SparseSegmentSqrtNWithNumSegments",
    "LowerBound": "UpperBound",
    "Unique": "UniqueWithCounts",
    "NonMaxSuppressionV3": "NonMaxSuppressionV4",
    "ResizeBilinear": "ResizeNearestNeighbor ResizeBicubic",
    "FFT": "IFFT",
    "QuantizeAndDequantizeV2": "QuantizeAndDequantizeV4",
}


def substitutes_for(node: Node) -> list[Substitute]:
    return [_with_op(node, op) for op, others in _STANDS_FOR.items() if node.op in others.split()]


def _with_op(node: Node, op: str) -> Substitute:
    definition, declared = NodeDef.FromString(node.definition), op_def(op)
    assert declared
    if "Ta" in definition.attr:  # of the one op that names its dtype otherwise
        definition.attr["T"].CopyFrom(definition.attr["Ta"])
    kept = {attr.name: definition.attr[attr.name] for attr in declared.attr if attr.name in definition.attr}
    plainer = NodeDef(name=node.name, op=op, attr=kept)
    return Substitute(replace(node, op=op, definition=plainer.SerializeToString()), len(output_types(plainer)))


def plain_node(op: PlainOp, name: str, inputs: Sequence[str], dtype: str, order: Sequence[int]) -> tuple[Node, Tensors]:
    definition = NodeDef(name=name, op=next(each for each, plain in PLAIN_OPS.items() if plain == op))
    definition.attr["T"].type = tf.as_dtype(dtype).as_datatype_enum
    constants = {f"{name}/perm:0": np.array(order, "int32")} if op == "transposition" else {}
    if constants:
        definition.attr["Tperm"].type = tf.int32.as_datatype_enum  # not every converter fills in a default
    return Node(name, definition.op, (*inputs, *constants), definition=definition.SerializeToString()), constants
