"""Nodes with one attribute back at its default, or with a commoner dtype in the place of one."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import tensorflow as tf
from tensorflow.core.framework.attr_value_pb2 import AttrValue
from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.core.framework.op_def_pb2 import OpDef

from opverify.pipeline.frontends.nodes import Node, Plainer
from opverify.pipeline.frontends.tensorflow.graphs.attributes import argument_types, attributes
from opverify.pipeline.frontends.tensorflow.graphs.editing import become_constant
from opverify.pipeline.frontends.tensorflow.graphs.nodes import op_def

_FLOAT = tf.float32.as_datatype_enum
_TRANSPOSES = {"transpose_a": 0, "transpose_b": 1, "adj_x": 0, "adj_y": 1}  # the operand that each is about


def without_each_trait(nodes: Sequence[Node]) -> Iterator[Plainer]:
    dtypes, settings = set[int](), dict[str, list[tuple[str, str]]]()
    for node in (node for node in nodes if node.purpose == "compute"):
        values = attributes(NodeDef.FromString(node.definition))
        for attr in _declared(node).attr:
            if _may_be_float(attr):
                dtypes.add(values[attr.name].type)
            elif attr.HasField("default_value") and attr.type != "type" and values[attr.name] != attr.default_value:
                settings.setdefault(_spelled(attr.name, values[attr.name]), []).append((node.name, attr.name))
    inputs = {node.name: node.inputs for node in nodes}
    for trait, places in settings.items():
        reset = tuple(_reset(node, [attr for name, attr in places if name == node.name]) for node in nodes)
        transposed = (inputs[name][_TRANSPOSES[attr]] for name, attr in places if attr in _TRANSPOSES)
        yield Plainer(trait, reset, transposed=frozenset(transposed))
    for dtype in sorted(dtypes - {_FLOAT}):
        yield _retyped(nodes, dtype, tf.float32)
        if tf.as_dtype(dtype).is_integer and dtype != tf.int32.as_datatype_enum:
            yield _retyped(nodes, dtype, tf.int32)
        if dtype == tf.bfloat16.as_datatype_enum:
            yield _retyped(nodes, dtype, tf.float16)


def _declared(node: Node) -> OpDef:
    return op_def(node.op) or OpDef()


def _may_be_float(attr: OpDef.AttrDef) -> bool:
    return bool(attr.type == "type" and _FLOAT in (attr.allowed_values.list.type or [_FLOAT]))


def _spelled(name: str, value: AttrValue) -> str:
    """Numbers are left out, since one fault shows with many."""
    return f"{name}={value.s.decode()}" if value.s else f"{name}=false" if value == AttrValue(b=False) else name


def _reset(node: Node, names: Sequence[str]) -> Node:
    definition = NodeDef.FromString(node.definition)
    for attr in _declared(node).attr:
        if attr.name in names:
            definition.attr[attr.name].CopyFrom(attr.default_value)
    return replace(node, definition=definition.SerializeToString())


def _retyped(nodes: Sequence[Node], dtype: int, plain: tf.DType) -> Plainer:
    definitions, read = {node.name: NodeDef.FromString(node.definition) for node in nodes}, set[str]()
    for node in (node for node in nodes if node.purpose != "constant" and op_def(node.op)):
        definition, declared = definitions[node.name], _declared(node)
        before = argument_types(declared.input_arg, values := attributes(definition))
        for attr in (attr for attr in declared.attr if _may_be_float(attr) and values[attr.name].type == dtype):
            definition.attr[attr.name].type = plain.as_datatype_enum
        if node.op == "IdentityN":  # it passes on whatever it is given
            types = definition.attr["T"].list.type
            types[:] = [plain.as_datatype_enum if each == dtype else each for each in types]
        after = argument_types(declared.input_arg, attributes(definition))
        read |= {tensor for tensor, old, new in zip(node.inputs, before, after, strict=True) if old != new}
    for node in (node for node in nodes if node.purpose == "constant" and f"{node.name}:0" in read):
        held = tf.make_ndarray(definitions[node.name].attr["value"].tensor)
        if held.dtype.kind in "biufcV":  # what is no number stays, and the reference rejects the slice
            become_constant(definitions[node.name], held.real.astype(plain.name), plain.name)
    changed = tuple(replace(node, definition=definitions[node.name].SerializeToString()) for node in nodes)
    return Plainer(tf.as_dtype(dtype).name, changed, frozenset(read), plain.name)
