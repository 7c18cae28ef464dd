"""A bare GraphDef, binary or text."""

from tensorflow.core.framework.graph_pb2 import GraphDef

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.frontends.tensorflow.formats import ModelFile
from opverify.pipeline.frontends.tensorflow.graphs.model import Model
from opverify.pipeline.frontends.tensorflow.loaders.inlining import inline_calls
from opverify.pipeline.frontends.tensorflow.loaders.protos import read_proto
from opverify.pipeline.frontends.tensorflow.loaders.state import drop_writes
from opverify.pipeline.frontends.tensorflow.loaders.tidying import tidy


def load_graph_def(file: ModelFile) -> Model:
    graph_def = read_proto(file, GraphDef())
    _refuse_incomplete(graph_def, file)
    tidy(graph_def)
    inline_calls(graph_def, keep_call_outputs=True)
    # TensorFlow 1's freezer leaves batch normalisation's updates pointing at constants, and then rejects the file.
    return Model(graph_def, updates=drop_writes(graph_def))


def _refuse_incomplete(graph_def: GraphDef, file: ModelFile) -> None:
    """A file that is cut between two nodes still parses."""
    if not graph_def.node or not all(node.name and node.op for node in graph_def.node):
        raise InvalidInput(
            f'"{file.path}" is not a whole GraphDef: it has no nodes, or one without a name or an op. '
            "Copy or export the model again."
        )
