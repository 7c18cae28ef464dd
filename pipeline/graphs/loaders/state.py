"""Models that write to their variables: moving averages, step counters, the state of a recurrent layer."""

from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.framework.node_def_pb2 import NodeDef

from opverify.pipeline.graphs.nodes import control_inputs, data_inputs, downstream, node_name

_HANDLE_WRITES = frozenset({"AssignVariableOp", "AssignAddVariableOp", "AssignSubVariableOp"})
_REFERENCE_WRITES = {"Assign": "Identity", "AssignAdd": "Add", "AssignSub": "Sub"}
_WITHOUT_REFERENCE = {"RefSwitch": "Switch", "RefEnter": "Enter", "RefIdentity": "Identity"}


def drop_writes(graph_def: GraphDef) -> tuple[str, ...]:
    """In a frozen graph, drop the writes that nothing reads back within one call. Returns a note if there were any.

    Other writes stay, and are refused if the outputs need them.
    """
    writes = [node for node in graph_def.node if node.op in _HANDLE_WRITES or node.op in _REFERENCE_WRITES]
    if not writes and not any(node.op in _WITHOUT_REFERENCE for node in graph_def.node):
        return ()
    nodes = {node.name: node for node in graph_def.node}
    variables = {node.name: variable for node in graph_def.node if (variable := _frozen_source(node, nodes))}
    dropped = []
    for write in writes:
        if (variable := variables.get(write.name)) and not _is_read_back(write, graph_def, variables):
            dropped.append(variable)
            _drop(write)
    for node in graph_def.node:
        if node.op in _WITHOUT_REFERENCE and node.name in variables:
            node.op = _WITHOUT_REFERENCE[node.op]
    if not dropped:
        return ()
    more = f" and {len(set(dropped)) - 1} more" if len(set(dropped)) > 1 else ""
    return (f'The model updates "{dropped[0]}"{more} as it runs. Every run here starts from the saved values.',)


def _frozen_source(node: NodeDef, nodes: dict[str, NodeDef]) -> str | None:
    """The Const, once a variable, that a node takes as its first input."""
    seen = set()
    while node.input and not node.input[0].startswith("^") and node.name not in seen:
        seen.add(node.name)
        source = nodes.get(node_name(node.input[0]))
        if source is None or source.op not in ("Const", "Switch", "Enter", *_WITHOUT_REFERENCE):
            return None
        if source.op == "Const":
            return str(source.name)
        node = source
    return None


def _is_read_back(write: NodeDef, graph_def: GraphDef, variables: dict[str, str]) -> bool:
    variable = variables[write.name]
    later = downstream(graph_def.node, [write.name]) - {write.name}
    return any(
        node.name in later
        and (variables.get(node.name) == variable or variable in map(node_name, data_inputs(node)))
        and node.op not in ("NoOp", *_HANDLE_WRITES)
        for node in graph_def.node
    )


def _drop(write: NodeDef) -> None:
    if write.op in _HANDLE_WRITES:
        write.op = "NoOp"
        write.input[:] = control_inputs(write)
        write.ClearField("attr")
        return
    # These also return the new value, which plain arithmetic gives too.
    if write.op == "Assign":
        del write.input[0]
    write.op = _REFERENCE_WRITES[write.op]
    for name in set(write.attr) - {"T"}:
        del write.attr[name]
