"""Reading and renaming the nodes of an ONNX graph."""

from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.core.tensors import Array
from opverify.pipeline.frontends.onnx.unread import Unread

STANDARD_DOMAINS = ("", "ai.onnx")


def op_of(node: NodeProto) -> str:
    """With its domain, unless that is the standard's."""
    return str(node.op_type) if node.domain in STANDARD_DOMAINS else f"{node.domain}.{node.op_type}"


def opsets_of(imports: Iterable[Any]) -> dict[str, int]:
    return {"" if each.domain in STANDARD_DOMAINS else each.domain: each.version for each in imports}


def attributes(node: NodeProto) -> dict[str, Any]:
    return {each.name: helper.get_attribute_value(each) for each in node.attribute}


def subgraphs(node: NodeProto) -> list[GraphProto]:
    return [graph for each in node.attribute for graph in ([each.g] if each.HasField("g") else each.graphs)]


def nested(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """With those of their branches and loops."""
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from nested(graph.node)


def every_node(model: ModelProto) -> Iterator[NodeProto]:
    return nested(node for body in (model.graph, *model.functions) for node in body.node)


def defined_in(graph: GraphProto) -> set[str]:
    given = (each.name for each in (*graph.input, *graph.initializer))
    return {*given, *(name for node in graph.node for name in node.output)}


def reads(node: NodeProto) -> list[str]:
    """Its operands, and then what its subgraphs take from around them."""
    around: dict[str, None] = {}
    for graph in subgraphs(node):
        names = (*(name for each in graph.node for name in reads(each)), *(each.name for each in graph.output))
        own = defined_in(graph)
        around |= dict.fromkeys(name for name in names if name not in own)
    return [*filter(None, node.input), *around]


def rename_reads(node: NodeProto, names: Mapping[str, str]) -> None:
    node.input[:] = [names.get(name, name) for name in node.input]
    for graph in subgraphs(node):
        inside = ChainMap({name: name for name in defined_in(graph)}, dict(names))
        for each in graph.node:
            rename_reads(each, inside)
        for output in graph.output:
            output.name = inside.get(output.name, output.name)


def rename(graph: GraphProto, names: Mapping[str, str]) -> None:
    """Its tensors, wherever they are made or read. One of a branch or a loop that has a new name gives way."""
    bodies = [body for node in nested(graph.node if names else ()) for body in subgraphs(node)]
    taken = {*names.values(), *(name for each in (graph, *bodies) for name in defined_in(each))}
    for body in bodies:
        _rename(body, {name: fresh_name(name, taken) for name in sorted(defined_in(body) & set(names.values()))})
    _rename(graph, names)


def _rename(graph: GraphProto, names: Mapping[str, str]) -> None:
    for each in (*graph.input, *graph.initializer, *graph.value_info, *graph.output):
        each.name = names.get(each.name, each.name)
    for node in graph.node if names else ():
        rename_reads(node, names)
        node.output[:] = [names.get(name, name) for name in node.output]


def in_order(nodes: Sequence[NodeProto]) -> list[NodeProto]:
    """The standard asks for that, but tools that edit graphs forget it, and runtimes forgive them."""
    makers = {name: place for place, node in enumerate(nodes) for name in node.output if name}
    needs = {place: [makers[name] for name in reads(node) if name in makers] for place, node in enumerate(nodes)}
    if all(other < place for place, others in needs.items() for other in others):
        return list(nodes)
    try:
        return [nodes[place] for place in TopologicalSorter(needs).static_order()]
    except CycleError as error:
        node = nodes[error.args[1][0]]
        raise InvalidInput(f'The graph is damaged: "{node.name}" ({op_of(node)}) needs its own result.') from None


def needed(nodes: Sequence[NodeProto], wanted: Iterable[str], given: Iterable[str] = ()) -> list[NodeProto]:
    """Of nodes in order, those that compute the `wanted` tensors from the `given` ones."""
    at_hand, kept = set(given), []
    missing = set(wanted) - at_hand
    for node in reversed(nodes):
        if not missing.isdisjoint(node.output):
            kept.append(node)
            missing.update(name for name in reads(node) if name not in at_hand)
    return kept[::-1]


def fresh_name(name: str, taken: set[str]) -> str:
    """It is taken afterwards."""
    fresh, number = name, 0
    while fresh in taken:
        fresh = f"{name}_{(number := number + 1)}"
    taken.add(fresh)
    return fresh


def array_of(tensor: TensorProto) -> Array:
    if tensor.data_type == TensorProto.STRING:
        return np.array(list(tensor.string_data), object).reshape(tensor.dims)
    if unread := Unread.of(tensor):
        return unread.array(tensor)
    values: Array = numpy_helper.to_array(tensor)
    return values
