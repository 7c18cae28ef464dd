"""A node's attributes and dtypes, read from its op's definition without building a graph."""

from collections.abc import Iterable, Mapping
from functools import cache
from itertools import takewhile

from tensorflow.core.framework.attr_value_pb2 import AttrValue
from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.core.framework.op_def_pb2 import OpDef

from opverify.pipeline.frontends.tensorflow.graphs.nodes import endpoint, op_def


def attributes(node: NodeDef) -> dict[str, AttrValue]:
    """With the defaults that files leave out, and without the private ones."""
    return {name: node.attr.get(name, default) for name, default in _defaults(node.op).items()}


@cache
def _defaults(op: str) -> dict[str, AttrValue]:
    definition = op_def(op)
    return {attr.name: attr.default_value for attr in definition.attr} if definition else {}


def argument_types(arguments: Iterable[OpDef.ArgDef], attrs: Mapping[str, AttrValue]) -> list[int]:
    """TensorFlow's number for the dtype of each tensor; an argument that is a list gives several."""
    types: list[int] = []
    for argument in arguments:
        if argument.type_list_attr:
            types += attrs[argument.type_list_attr].list.type
        else:
            count = attrs[argument.number_attr].i if argument.number_attr else 1
            types += [attrs[argument.type_attr].type if argument.type_attr else argument.type] * count
    return types


def output_types(node: NodeDef) -> list[int]:
    """Empty for an op that TensorFlow does not know."""
    definition = op_def(node.op)
    return argument_types(definition.output_arg, attributes(node)) if definition else []


def output_index(node: NodeDef, definition: OpDef, reference: str) -> int:
    """The place among all of a node's outputs of the one that a function's body spells "node:output_name:index"."""
    output = reference.partition(":")[2].partition(":")[0]
    earlier = takewhile(lambda argument: argument.name != output, definition.output_arg)
    return len(argument_types(earlier, attributes(node) or node.attr)) + endpoint(reference)[1]
