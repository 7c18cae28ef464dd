"""A MetaGraph and the checkpoint with its variables. A SavedModel, of TensorFlow 1 or 2, is one such pair."""

from dataclasses import replace
from pathlib import Path

import tensorflow as tf
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from opverify.pipeline.errors import InvalidInput
from opverify.pipeline.graphs.formats import ModelFile
from opverify.pipeline.graphs.loaders.freezing import freeze
from opverify.pipeline.graphs.loaders.inlining import inline_calls
from opverify.pipeline.graphs.loaders.nodes import VARIABLE_OPS, keep_only, node_name, upstream
from opverify.pipeline.graphs.loaders.protos import read_proto
from opverify.pipeline.graphs.loaders.signatures import choose_graph, choose_signature, tensors_by_name
from opverify.pipeline.graphs.loaders.state import drop_writes
from opverify.pipeline.graphs.loaders.tidying import drop_idle_control_inputs, fill_default_attrs, tidy
from opverify.pipeline.graphs.loaders.training import prediction_ends
from opverify.pipeline.graphs.loaders.weights import Checkpoint, Entry, saved_entries
from opverify.pipeline.graphs.model import Model
from opverify.pipeline.spec.cases import ModelCase
from opverify.pipeline.tensors import Array


def load_saved_model(file: ModelFile, case: ModelCase, scratch: Path) -> Model:
    graphs = read_proto(file, SavedModel()).meta_graphs
    return _load(file, graphs, file.path.parent / "variables" / "variables", case, scratch)


def load_checkpoint(file: ModelFile, case: ModelCase, scratch: Path) -> Model:
    return _load(file, [read_proto(file, MetaGraphDef())], file.path.with_suffix(""), case, scratch)


def _load(file: ModelFile, graphs: list[MetaGraphDef], prefix: Path, case: ModelCase, scratch: Path) -> Model:
    if not graphs or not all(graph.graph_def.node for graph in graphs):
        raise InvalidInput(f'"{file.path}" holds no graph: it is truncated or damaged. Copy or export the model again.')
    meta_graph, notes = choose_graph(graphs, case.tags)
    model = _inlined(meta_graph, case)
    graph_def = model.graph_def
    entries = saved_entries(graph_def)

    inputs = [model.inputs.get(name, name) for name in (*model.inputs, *case.input_shapes, *case.values, *case.data)]
    outputs = [model.outputs.get(name, name) for name in case.outputs]
    ends = list(model.outputs.values()) or prediction_ends(graph_def)
    keep_only(graph_def, upstream(graph_def.node, [*ends, *outputs, *inputs]))

    # A variable that the graph does not restore, such as a metric's total, stays and is refused if it is needed.
    needed = upstream(graph_def.node, [*ends, *outputs], cuts=set(map(node_name, inputs)))
    variables = [node for node in graph_def.node if node.op in VARIABLE_OPS and node.name in needed]
    wanted = {
        node.name: entries.get(node.name, Entry(node.name)) for node in variables if not entries or node.name in entries
    }
    values = Checkpoint(prefix, scratch).read(wanted) if wanted else {}
    _refuse_other_weights(graph_def, values, prefix)
    freeze(graph_def, values)
    notes += model.notes + drop_writes(graph_def)
    drop_idle_control_inputs(graph_def)
    keep_only(graph_def, upstream(graph_def.node, [*ends, *outputs, *inputs]))
    return replace(model, notes=notes)


def _inlined(meta_graph: MetaGraphDef, case: ModelCase) -> Model:
    """The whole graph, variables and all, with the names of the chosen signature."""
    signature, notes = choose_signature(meta_graph, case.signature)
    graph_def = meta_graph.graph_def
    tidy(graph_def)
    fill_default_attrs(graph_def)
    outputs = tensors_by_name(signature.outputs)
    tensors = inline_calls(graph_def, outputs.values())
    return Model(graph_def, tensors_by_name(signature.inputs), dict(zip(outputs, tensors, strict=True)), notes)


def _refuse_other_weights(graph_def: GraphDef, values: dict[str, Array], prefix: Path) -> None:
    for node in graph_def.node:
        if node.name in values:
            value, shape = values[node.name], tf.TensorShape(node.attr["shape"].shape)
            dtype = tf.as_dtype(node.attr["dtype"].type)
            # Old graphs write a shape that they do not know as a scalar's.
            if tf.as_dtype(value.dtype) != dtype or (shape.rank and not shape.is_compatible_with(value.shape)):
                raise InvalidInput(
                    f'The variable "{node.name}" is {dtype.name} {shape} in the graph but {value.dtype} {value.shape} '
                    f'in "{prefix}". Give the variables that were saved with this graph.'
                )
