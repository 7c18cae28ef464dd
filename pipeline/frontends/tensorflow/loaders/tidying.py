"""Remove what ties a graph to the machine and the shapes that it was saved with."""

from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.framework.node_def_pb2 import NodeDef

from opverify.pipeline.frontends.tensorflow.graphs.nodes import (
    LAST_PRODUCER_WITH_VAGUE_SHAPES,
    VARIABLE_OPS,
    called_functions,
    control_inputs,
    data_inputs,
    downstream,
    every_node,
    functions_by_name,
    node_name,
    op_def,
)

_STALE = frozenset(
    {"_output_shapes", "_class", "_kernel", "_handle_dtypes", "_handle_shapes", "_read_only_resource_inputs"}
    | {"_XlaCompile", "_XlaMustCompile", "_XlaScope"}
)
_LOWERED = "_lower_using_switch_merge"


def tidy(graph_def: GraphDef) -> None:
    """Clear device pins, colocation and recorded shapes, and keep If and While from turning into Switch and Merge."""
    for node in every_node(graph_def):
        node.ClearField("device")
        attrs = set(node.attr)
        if node.op == "Placeholder" and "_output_shapes" in attrs:
            _keep_recorded_shape(node, graph_def.versions.producer)
        for name in attrs & _STALE:
            del node.attr[name]
        if _LOWERED in attrs:
            node.attr[_LOWERED].b = False
    for function in graph_def.library.function:
        function.ClearField("arg_attr")
        function.ClearField("attr")


def _keep_recorded_shape(node: NodeDef, producer: int) -> None:
    """Old graphs could not state a shape with an unknown size, and have it only among the recorded ones."""
    recorded, shape = node.attr["_output_shapes"].list.shape, node.attr.get("shape")
    is_stated = shape is not None and not shape.shape.unknown_rank
    if is_stated and (shape.shape.dim or producer > LAST_PRODUCER_WITH_VAGUE_SHAPES):
        return
    if recorded:
        node.attr["shape"].shape.CopyFrom(recorded[0])


def fill_default_attrs(graph_def: GraphDef) -> None:
    """A SavedModel leaves out attributes that have their default, which converters do not all know."""
    for node in every_node(graph_def):
        if definition := op_def(node.op):
            for attr in definition.attr:
                if attr.name not in node.attr and attr.HasField("default_value"):
                    node.attr[attr.name].CopyFrom(attr.default_value)


def drop_idle_control_inputs(graph_def: GraphDef) -> None:
    """tf.function orders every read of a variable. Once frozen, that order only gets in the way of cutting."""
    if any(node.op in ("Switch", "RefSwitch") for node in graph_def.node):
        return  # there a control input also says which branch or loop a node is in
    library = functions_by_name(graph_def)

    def has_effect(node: NodeDef) -> bool:
        inner = [each for function in called_functions([node], library).values() for each in function.node_def]
        return any(_acts(each) for each in (node, *inner))

    after_effects = downstream(graph_def.node, [node.name for node in graph_def.node if has_effect(node)])
    for node in graph_def.node:
        if controls := control_inputs(node):
            node.input[:] = data_inputs(node) + [name for name in controls if node_name(name) in after_effects]


def _acts(node: NodeDef) -> bool:
    if node.op in ("While", "If", "Case", "StatefulPartitionedCall"):
        return False  # their bodies decide
    definition = op_def(node.op)
    return definition is None or definition.is_stateful or node.op in VARIABLE_OPS
