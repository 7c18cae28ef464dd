"""Models that write to their variables: moving averages, step counters, the state of a recurrent layer."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import tensorflow as tf
from tensorflow.core.framework.function_pb2 import FunctionDef
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.framework.node_def_pb2 import NodeDef

from opverify.pipeline.frontends.tensorflow.graphs.editing import become
from opverify.pipeline.frontends.tensorflow.graphs.nodes import (
    FUNCTIONAL_OPS,
    bodies_of,
    control_inputs,
    data_inputs,
    downstream,
    endpoint,
    every_node,
    functions_by_name,
    node_name,
    op_def,
    origin,
    upstream,
)
from opverify.pipeline.frontends.tensorflow.graphs.updates import Condition, Place, Update

WRITE_OPS = re.compile(
    r"Assign(Add|Sub)?(VariableOp)?|(Resource)?(Scatter(Nd)?(Update|Add|Sub|Mul|Div|Min|Max)|StridedSliceAssign)"
    r"|(Resource)?(Sparse)?Apply[A-Z].*"
)
_AS_ARITHMETIC = {"Assign": "Identity", "AssignAdd": "Add", "AssignSub": "Sub"}
_WITHOUT_REFERENCE = {"RefSwitch": "Switch", "RefEnter": "Enter", "RefIdentity": "Identity"}
_CARRIERS = ("Switch", "Enter", "Identity", *_WITHOUT_REFERENCE)


@dataclass(frozen=True)
class _Write:
    node: NodeDef  # the write itself, or the loop or branch that holds it
    variable: str
    conditions: tuple[Condition, ...]
    reads_it_back: tuple[int, ...] = ()  # of a loop or branch: the inputs that it may read after writing


def drop_writes(graph_def: GraphDef) -> tuple[Update, ...]:
    """In a frozen graph, make each call start from the saved values and leave them as they were."""
    if not any(WRITE_OPS.fullmatch(node.op) or node.op in _WITHOUT_REFERENCE for node in every_node(graph_def)):
        return ()
    nodes, library = {node.name: node for node in graph_def.node}, functions_by_name(graph_def)
    by_variable: dict[str, list[_Write]] = {}
    for node in graph_def.node:
        for write in _writes_of(node, nodes, library):
            by_variable.setdefault(write.variable, []).append(write)
    updates = [update for writes in by_variable.values() for update in _resolved(writes, nodes)]
    for node in graph_def.node:
        if node.op in _WITHOUT_REFERENCE and _variable(node.name, nodes):
            node.op = _WITHOUT_REFERENCE[node.op]
    return tuple(updates)


def _writes_of(node: NodeDef, nodes: Mapping[str, NodeDef], library: Mapping[str, FunctionDef]) -> Iterator[_Write]:
    if not WRITE_OPS.fullmatch(node.op) and node.op not in FUNCTIONAL_OPS:
        return
    variables = {place: name for place, each in enumerate(data_inputs(node)) if (name := _variable(each, nodes))}
    if node.op not in FUNCTIONAL_OPS:
        conditions = _switches_before(node, nodes)
        yield from (_Write(node, variables[place], conditions) for place in _written(node) if place in variables)
        return
    for branch, place, is_read_back in _dropped_within(node, set(variables), library):
        taken = _condition(node.input[0], branch == 0, nodes) if node.op.endswith("If") else ()
        yield _Write(node, variables[place], (*_switches_before(node, nodes), *taken), (place,) * is_read_back)


def _written(write: NodeDef) -> list[int]:
    """The inputs that are variables."""
    definition, resource = op_def(write.op), tf.resource.as_datatype_enum
    arguments = definition.input_arg if definition and WRITE_OPS.fullmatch(write.op) else ()
    return [place for place, argument in enumerate(arguments) if argument.is_ref or argument.type == resource]


def _dropped_within(call: NodeDef, frozen: set[int], library: Mapping[str, FunctionDef]) -> list[tuple[int, int, bool]]:
    """Drop the writes to the `frozen` inputs. For each: its function, that input, and whether a read may follow."""
    first, found = FUNCTIONAL_OPS[call.op][1], []
    for branch, function in enumerate(bodies_of(call, library)):
        nodes = {node.name: node for node in function.node_def}
        places = {each.name: first + index for index, each in enumerate(function.signature.input_arg)}
        for node in function.node_def:
            sources = [_source(reference, nodes) for reference in data_inputs(node)]
            held = {index for index, source in enumerate(sources) if places.get(source) in frozen}
            if node.op in FUNCTIONAL_OPS:
                writes = [(index, again) for _, index, again in _dropped_within(node, held, library)]
            else:
                writes = [(index, False) for index in _written(node) if index in held]
            for index, again in writes:
                again = again or call.op.endswith("While") or bool(_late_reads(node, sources[index], nodes))
                found.append((branch, places[sources[index]], again))
            if writes and node.op not in FUNCTIONAL_OPS:
                _drop(node)
    return found


def _resolved(writes: Sequence[_Write], nodes: Mapping[str, NodeDef]) -> list[Update]:
    """Drop the writes to one variable. Where they simply follow one another, later reads get the new value."""
    variable = writes[0].variable
    late = {write.node.name: _late_reads(write.node, variable, nodes) for write in writes}
    ordered = sorted(writes, key=lambda write: -len(late[write.node.name]))
    is_simple = all(
        write.node.op.removesuffix("VariableOp") in _AS_ARITHMETIC
        and node_name(write.node.input[0]) == variable
        and not any(
            nodes[name].op.endswith(("Switch", "Enter")) for name in upstream(nodes.values(), [write.node.name])
        )
        for write in writes
    ) and all((later.node.name, 0) in late[earlier.node.name] for earlier, later in pairwise(ordered))
    if is_simple and any(late.values()):
        for write in ordered:
            for name, place in late[write.node.name]:
                nodes[name].input[place] = write.node.name
        for write in ordered:
            _compute_the_new_value(write.node)
        return [Update(variable)]
    updates = []
    for write in writes:
        reads = (*late[write.node.name], *((write.node.name, place) for place in write.reads_it_back))
        if write.node.op in _AS_ARITHMETIC:  # these also return the new value
            _compute_the_new_value(write.node)
        elif write.node.op.startswith("Resource") or write.node.op.endswith("VariableOp"):
            _drop(write.node)
        updates.append(Update(variable, write.conditions, reads))
    return updates


def _late_reads(write: NodeDef, variable: str, nodes: Mapping[str, NodeDef]) -> list[Place]:
    """The inputs that take the variable after the write."""
    # What reads through a handle keeps the old value. In TensorFlow 1, an Identity shares the variable's memory.
    shares_memory = not write.op.startswith("Resource") and not write.op.endswith("VariableOp")
    carriers = _CARRIERS if shares_memory and write.op not in FUNCTIONAL_OPS else ("Switch", "Enter")
    return [
        (name, place)
        for name in sorted(downstream(nodes.values(), [write.name]) - {write.name})
        for place, reference in enumerate(data_inputs(nodes[name]))
        if _source(reference, nodes, carriers) == variable
    ]


def _source(reference: str, nodes: Mapping[str, NodeDef], carriers: Sequence[str] = _CARRIERS) -> str:
    """The node or argument that a tensor is handed on from."""
    return node_name(origin(reference, nodes, carriers))


def _variable(reference: str, nodes: Mapping[str, NodeDef]) -> str | None:
    """The Const, once a variable, that a tensor comes from."""
    source = _source(reference, nodes)
    return source if source in nodes and nodes[source].op == "Const" else None


def _switches_before(node: NodeDef, nodes: Mapping[str, NodeDef]) -> tuple[Condition, ...]:
    """In TensorFlow 1, a node runs only if each Switch that it hangs on goes its way."""
    merges = {name for name, each in nodes.items() if each.op.endswith("Merge")}
    inside = sorted(upstream(nodes.values(), [node.name], cuts=merges) - merges)
    conditions: list[Condition] = []
    for name, index in (endpoint(reference) for each in inside for reference in data_inputs(nodes[each])):
        if name in nodes and nodes[name].op in ("Switch", "RefSwitch") and len(nodes[name].input) > 1:
            conditions += _condition(nodes[name].input[1], index == 1, nodes)
    return tuple(dict.fromkeys(conditions))


def _condition(predicate: str, wanted: bool, nodes: Mapping[str, NodeDef]) -> tuple[Condition, ...]:
    """Nothing for a predicate that is computed, since that may go either way."""
    switch = nodes.get(_source(predicate, nodes, ("Identity", "Squeeze", "Switch")))
    if switch is None or not (switch.op == "Const" or switch.op.startswith("Placeholder")):
        return ()
    constant = nodes.get(_source(switch.name, nodes, ("Identity", "PlaceholderWithDefault")))
    values = tf.make_ndarray(constant.attr["value"].tensor) if constant and constant.op == "Const" else None
    return (Condition(switch.name, wanted, None if values is None or values.size != 1 else bool(values.item())),)


def _drop(write: NodeDef) -> None:
    become(write, "NoOp")
    write.input[:] = control_inputs(write)


def _compute_the_new_value(write: NodeDef) -> None:
    dtype = write.attr["dtype" if write.op.endswith("VariableOp") else "T"].type
    become(write, _AS_ARITHMETIC[write.op.removesuffix("VariableOp")], T=dtype)
    if write.op == "Identity":
        del write.input[0]
