"""The ops that may stand for others in the smallest graph of a fault."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from onnx import NodeProto, helper

from opverify.pipeline.core.tensors import Tensors
from opverify.pipeline.frontends.nodes import Node, PlainOp, Substitute

PLAIN_OPS: Mapping[str, PlainOp] = {"Neg": "negation", "Add": "addition", "Transpose": "transposition"}

# Each takes the same attributes as those that it stands for.
_STANDS_FOR = {
    "Add": "Sub Mul Div Pow Max Min",
    "Max": "Min",
    "Less": "LessOrEqual Greater GreaterOrEqual",
    "And": "Or Xor",
    "BitwiseAnd": "BitwiseOr BitwiseXor",
    "Softmax": "LogSoftmax Hardmax",
    "ArgMax": "ArgMin",
    "ReduceMean": "ReduceProd ReduceMax ReduceMin ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSum ReduceLogSumExp",
    "ReduceMax": "ReduceMin",
    "GlobalMaxPool": "GlobalAveragePool",
}


def substitutes_for(node: Node) -> list[Substitute]:
    return [_with_op(node, op) for op, others in _STANDS_FOR.items() if node.op in others.split()]


def _with_op(node: Node, op: str) -> Substitute:
    proto = NodeProto.FromString(node.definition)
    proto.op_type = op
    return Substitute(replace(node, op=op, definition=proto.SerializeToString()), len(proto.output))


def plain_node(op: PlainOp, name: str, inputs: Sequence[str], order: Sequence[int]) -> tuple[Node, Tensors]:
    op_type = next(each for each, plain in PLAIN_OPS.items() if plain == op)
    proto = helper.make_node(op_type, inputs, [name], name, perm=order if op == "transposition" else None)
    return Node(name, op_type, tuple(inputs), definition=proto.SerializeToString(), results=(name,)), {}
