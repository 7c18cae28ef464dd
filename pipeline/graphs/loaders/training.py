"""Tell the part of a training graph that predicts from the parts that learn, save and log."""

import re

from tensorflow.core.framework.graph_pb2 import GraphDef

from opverify.pipeline.graphs.nodes import downstream, node_name

_SOURCE_OPS = re.compile(r"Placeholder.*|IteratorGetNext.*|QueueDequeue.*")
_HOUSEKEEPING_OPS = re.compile(
    r"(Resource)?(Sparse)?Apply[A-Z].*|Save.*|Restore.*|ShardedFile.*|MergeV2Checkpoints|.*Summary.*|MakeIterator"
    r"|QueueEnqueue.*|QueueClose.*|IteratorToStringHandle"
)
_GRADIENT_SCOPE = re.compile(r"(^|/)(gradients(_\d+)?|gradient_tape)/")
_NEVER_AN_OUTPUT = re.compile(r"NoOp|Assert|Assign.*|(Ref)?Switch|Exit|Placeholder.*")


def prediction_ends(graph_def: GraphDef) -> list[str]:
    """The last nodes that are computed from the graph's inputs without gradients or housekeeping."""
    nodes = graph_def.node
    chores = [node.name for node in nodes if _HOUSEKEEPING_OPS.fullmatch(node.op) or _GRADIENT_SCOPE.search(node.name)]
    fed = [
        node.name
        for node in nodes
        if _SOURCE_OPS.fullmatch(node.op) and not re.fullmatch(r"(.*/)?save(_\d+)?/\w+|saver_filename", node.name)
    ]
    forward = downstream(nodes, fed) - downstream(nodes, chores)
    used = {node_name(reference) for node in nodes if node.name in forward for reference in node.input}
    unused = forward - used
    return [node.name for node in nodes if node.name in unused and not _NEVER_AN_OUTPUT.fullmatch(node.op)]
