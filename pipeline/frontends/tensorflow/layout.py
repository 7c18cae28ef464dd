"""Give channels-first graphs a reference: TensorFlow's CPU kernels mostly take only channels-last tensors."""

from collections.abc import Sequence
from dataclasses import dataclass

import tensorflow as tf
from tensorflow.core.framework.function_pb2 import FunctionDef
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.core.framework.op_def_pb2 import OpDef

from opverify.pipeline.frontends.tensorflow.graphs.attributes import argument_types, attributes, output_types
from opverify.pipeline.frontends.tensorflow.graphs.editing import become, become_constant, fresh_name
from opverify.pipeline.frontends.tensorflow.graphs.nodes import control_inputs, every_node, op_def

_INT32 = tf.int32.as_datatype_enum
_CHANNELS_LAST = {b"NCHW": b"NHWC", b"NCDHW": b"NDHWC", b"CHANNELS_FIRST": b"CHANNELS_LAST"}


@dataclass(frozen=True)
class _Layout:
    """Which of an op's tensors follow its data_format."""

    images: tuple[int, ...] = (0,)  # inputs
    vectors: tuple[int, ...] = ()  # inputs with one number for each axis: a shape, a window, strides
    gives_image: bool = True  # as its first output


_PLAIN = _Layout()
_INPUT_GRADIENT = _Layout(images=(2,), vectors=(0,))
_FILTER_GRADIENT = _Layout(images=(0, 2), gives_image=False)
# BiasAdd and its gradient are not here: the CPU has them in both layouts.
_LAYOUTS = {
    **dict.fromkeys(("Conv", "Conv2D", "Conv3D", "DepthwiseConv2dNative", "DepthToSpace", "SpaceToDepth"), _PLAIN),
    **dict.fromkeys(("AvgPool", "AvgPool3D", "MaxPool", "MaxPool3D"), _PLAIN),
    **dict.fromkeys(("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"), _PLAIN),
    **dict.fromkeys(("FusedBatchNormGrad", "FusedBatchNormGradV2", "FusedBatchNormGradV3"), _Layout(images=(0, 1))),
    **dict.fromkeys(
        ("Conv2DBackpropInput", "Conv3DBackpropInputV2", "DepthwiseConv2dNativeBackpropInput"), _INPUT_GRADIENT
    ),
    **dict.fromkeys(
        ("Conv2DBackpropFilter", "Conv3DBackpropFilterV2", "DepthwiseConv2dNativeBackpropFilter"), _FILTER_GRADIENT
    ),
    **dict.fromkeys(("AvgPoolGrad", "AvgPool3DGrad"), _Layout(images=(1,), vectors=(0,))),
    **dict.fromkeys(("MaxPoolGrad", "MaxPool3DGrad", "MaxPoolGradGrad", "MaxPool3DGradGrad"), _Layout((0, 1, 2))),
    **dict.fromkeys(("MaxPoolGradV2", "MaxPoolGradGradV2"), _Layout(images=(0, 1, 2), vectors=(3, 4))),
    "MaxPoolV2": _Layout(vectors=(1, 2)),
}


def runnable_on_cpu(graph_def: GraphDef) -> GraphDef:
    """The same graph with the same tensor names, its channels-first nodes between transposes."""
    if not any(map(_is_channels_first, every_node(graph_def))):
        return graph_def
    rewritten = GraphDef()
    rewritten.CopyFrom(graph_def)
    _Rewriter(rewritten.node, None).rewrite()
    for function in rewritten.library.function:
        _Rewriter(function.node_def, function).rewrite()
    return rewritten


def _is_channels_first(node: NodeDef) -> bool:
    if node.op not in _LAYOUTS or "data_format" not in node.attr:
        return False
    is_plain_batch = "batch_dims" not in node.attr or node.attr["batch_dims"].i == 1
    return is_plain_batch and node.attr["data_format"].s in _CHANNELS_LAST


class _Rewriter:
    """Edits the nodes of a graph, or those of `function`."""

    def __init__(self, nodes: list[NodeDef], function: FunctionDef | None) -> None:
        self._nodes = nodes
        self._function = function
        self._taken = {node.name for node in nodes}

    def rewrite(self) -> None:
        for node in list(filter(_is_channels_first, self._nodes)):
            self._wrap(node, _LAYOUTS[node.op])

    def _wrap(self, node: NodeDef, layout: _Layout) -> None:
        definition: OpDef = op_def(node.op)
        rank = len(node.attr["strides"].list.i if node.op == "Conv" else node.attr["data_format"].s)
        to_last, to_first = [0, *range(2, rank), 1], [0, rank - 1, *range(1, rank - 1)]
        _move_channels_in_attrs(node, to_last)
        input_dtypes = argument_types(definition.input_arg, attributes(node))
        for index in layout.images:
            node.input[index] = self._transpose(node, node.input[index], input_dtypes[index], to_last)
        for index in layout.vectors:
            node.input[index] = self._reorder(node, node.input[index], input_dtypes[index], to_last)
        if not layout.gives_image:
            return

        # The op moves to a new name, and a node that hands on its outputs takes the old one.
        inner = NodeDef()
        inner.CopyFrom(node)
        inner.name = fresh_name(f"{node.name}/channels_last", self._taken)
        self._nodes.append(inner)
        outputs = [self._tensor(inner.name, arg.name, index) for index, arg in enumerate(definition.output_arg)]
        dtypes = output_types(inner)
        outputs[0] = self._transpose(node, outputs[0], dtypes[0], to_first)
        node.CopyFrom(NodeDef(name=node.name, op="IdentityN", input=outputs + control_inputs(node)))
        node.attr["T"].list.type.extend(dtypes)
        if self._function is not None:
            names = {
                f"{node.name}:{arg.name}:0": f"{node.name}:output:{i}" for i, arg in enumerate(definition.output_arg)
            }
            for consumer in self._nodes:
                consumer.input[:] = [names.get(reference, reference) for reference in consumer.input]
            self._function.ret.update({key: names.get(result, result) for key, result in self._function.ret.items()})

    def _transpose(self, owner: NodeDef, tensor: str, dtype: int, order: Sequence[int]) -> str:
        inputs = [tensor, self._constant(owner, order, beside=tensor, dtype=dtype)]
        return self._tensor(self._add(owner, "Transpose", inputs, T=dtype, Tperm=_INT32).name, "y")

    def _reorder(self, owner: NodeDef, vector: str, dtype: int, order: Sequence[int]) -> str:
        if owner.op == "Conv2DBackpropInput":  # which may be given just the height and the width
            permute = self._add(owner, "DataFormatVecPermute", [vector], T=dtype)
            permute.attr["src_format"].s, permute.attr["dst_format"].s = b"NCHW", b"NHWC"
            return self._tensor(permute.name, "y")
        inputs = [vector, self._constant(owner, order, beside=vector, dtype=dtype)]
        return self._tensor(self._add(owner, "Gather", inputs, Tparams=dtype, Tindices=_INT32).name, "output")

    def _constant(self, owner: NodeDef, values: Sequence[int], *, beside: str, dtype: int) -> str:
        """A vector in the same loop and branch as the tensor `beside`, if those are made of Switch nodes."""
        waits = []
        if self._function is None:
            waits = [f"^{self._add(owner, 'Identity', [beside], T=dtype).name}"]
        constant = self._add(owner, "Const", waits)
        become_constant(constant, list(values), "int32")
        return self._tensor(constant.name, "output")

    def _add(self, owner: NodeDef, op: str, inputs: Sequence[str], **dtypes: int) -> NodeDef:
        self._nodes.append(NodeDef(name=fresh_name(f"{owner.name}/layout/{op}", self._taken), input=inputs))
        become(self._nodes[-1], op, **dtypes)
        return self._nodes[-1]

    def _tensor(self, node: str, output: str, index: int = 0) -> str:
        return f"{node}:{index}" if self._function is None else f"{node}:{output}:0"


def _move_channels_in_attrs(node: NodeDef, order: Sequence[int]) -> None:
    node.attr["data_format"].s = _CHANNELS_LAST[node.attr["data_format"].s]
    node.attr.pop("_output_shapes", None)
    for name, width in (("strides", 1), ("ksize", 1), ("dilations", 1), ("explicit_paddings", 2)):
        if name in node.attr and len(values := node.attr[name].list.i) == width * len(order):
            values[:] = [values[axis * width + side] for axis in order for side in range(width)]
