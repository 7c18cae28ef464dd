"""Which tensors of a model are its outputs, and which tensor a user's name stands for."""

import re
from collections.abc import Mapping

from tensorflow.core.framework import types_pb2 as types
from tensorflow.core.framework.node_def_pb2 import NodeDef

from opverify.pipeline.core.errors import InvalidInput, suggest
from opverify.pipeline.core.tensors import plain_name
from opverify.pipeline.frontends.tensorflow.graphs.attributes import output_types
from opverify.pipeline.frontends.tensorflow.graphs.model import Model
from opverify.pipeline.frontends.tensorflow.graphs.nodes import (
    VARIABLE_OPS,
    data_inputs,
    downstream,
    endpoint,
    node_name,
    op_def,
    readers_of,
)
from opverify.pipeline.frontends.tensorflow.graphs.safety import refuse_side_effects

PLACEHOLDERS = frozenset({"Placeholder", "PlaceholderV2", "PlaceholderWithDefault"})

_NEVER_RESULTS = PLACEHOLDERS | VARIABLE_OPS | {"Switch", "Enter", "NextIteration", "LoopCond"}
_SIDE_SCOPE = re.compile(r"^(gradients|gradient_tape|save|report_uninitialized_\w+)(_\d+)?/|/Assert(Guard)?/")
_SIZES = ("Shape", "ShapeN", "Size", "Rank", "Const")
_HANDLES = (types.DT_RESOURCE, types.DT_VARIANT)
_FIRST_REFERENCE_TYPE = 100


def tensor_named(name: str, own: Mapping[str, str], nodes: Mapping[str, NodeDef], role: str) -> str:
    """As "node:index". `own` holds the model's own names for that role, which come first."""
    if name in own:
        return own[name]
    node, index = endpoint(name)
    if node not in nodes or plain_name(f"{node}:{index}") != name:
        placeholders = [each.name for each in nodes.values() if each.op in PLACEHOLDERS]
        usual = list(own) or (placeholders if role == "input" else [])
        # Close matches come from all the nodes, and a list of what there is from the usual ones.
        hint = suggest(name, [*usual, *nodes])
        raise InvalidInput(
            f'The model has no {role} or tensor "{name}". {suggest(name, usual) if usual and "?" not in hint else hint}'
        )
    if op_def(nodes[node].op) and index >= (count := len(output_types(nodes[node]))):
        raise InvalidInput(f'"{name}" is not a tensor: node "{node}" ({nodes[node].op}) has {count} output(s).')
    return f"{node}:{index}"


def natural_outputs(model: Model, nodes: Mapping[str, NodeDef], cuts: set[str]) -> dict[str, str]:
    """The tensors that nothing reads, without what training and control flow leave dangling."""
    aside = _side_nodes(nodes)
    read = readers_of(node for node in nodes.values() if node.name not in aside)
    ends = [node for node in nodes.values() if node.name not in read and node.name not in aside]
    ends = [node for node in ends if _could_be_a_result(node, nodes)]
    if len(ends) > 1:
        sources = {node.name for node in nodes.values() if node.op in PLACEHOLDERS}
        after_inputs, after_cuts = downstream(nodes.values(), sources | cuts), downstream(nodes.values(), cuts)
        for is_better in (
            lambda node: node.name in after_inputs,
            lambda node: node.name in after_cuts,
            lambda node: not _is_leftover(node),
        ):
            ends = list(filter(is_better, ends)) or ends
    if not ends:
        if any(node.op in VARIABLE_OPS for node in nodes.values()):
            refuse_side_effects(model.graph_def)  # that it is not frozen is the more useful thing to say
        raise InvalidInput("The graph has no output: no node computes a result. If one does, name it with --output.")
    tensors = [f"{node.name}:{index}" for node in ends for index in range(_result_count(node))]
    return {plain_name(tensor): tensor for tensor in tensors}


def _side_nodes(nodes: Mapping[str, NodeDef]) -> set[str]:
    """Gradients, savers, summaries and Asserts, and the conditions and sizes that only they read."""
    pending = [
        n.name for n in nodes.values() if n.op == "Assert" or n.op.endswith("Summary") or _SIDE_SCOPE.search(n.name)
    ]
    if not pending:
        return set()
    aside, readers = set(pending), readers_of(nodes.values())
    while pending:
        for source in (nodes.get(node_name(reference)) for reference in data_inputs(nodes[pending.pop()])):
            if source is None or source.name in aside or source.op in PLACEHOLDERS:
                continue
            is_a_check = output_types(source)[:1] in ([types.DT_BOOL], [types.DT_STRING]) or "assert_" in source.name
            if (is_a_check or source.op in _SIZES) and aside.issuperset(readers[source.name]):
                aside.add(source.name)
                pending.append(source.name)
    return aside


def _could_be_a_result(node: NodeDef, nodes: Mapping[str, NodeDef]) -> bool:
    if op_def(node.op) is None:
        return True  # it is refused later, by name
    kinds = output_types(node)
    if node.op in _NEVER_RESULTS or not kinds or kinds[0] in _HANDLES or kinds[0] > _FIRST_REFERENCE_TYPE:
        return False
    return not is_pivot(node, nodes)


def is_pivot(node: NodeDef, nodes: Mapping[str, NodeDef]) -> bool:
    """Whether it is there to tie other nodes to a branch or loop of TensorFlow 1."""
    sources = [nodes[name].op for name in map(node_name, data_inputs(node)) if name in nodes]
    return (node.op, sources) == ("Identity", ["Switch"]) or (node.op == "Merge" and "NextIteration" in sources)


def _is_leftover(node: NodeDef) -> bool:
    """A loop's spare counter, or a size that a layer worked out and did not use."""
    return node.op == "Exit" or node.op in _SIZES


def _result_count(node: NodeDef) -> int:
    # The other outputs of these are scratch space for their gradients.
    has_scratch = node.op.startswith("FusedBatchNorm") or node.op.endswith("WithLogits") or node.op == "Merge"
    return 1 if has_scratch else max(1, len(output_types(node)))
