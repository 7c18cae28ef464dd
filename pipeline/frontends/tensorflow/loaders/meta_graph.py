"""A MetaGraph and the checkpoint with its variables. A SavedModel, of TensorFlow 1 or 2, is one such pair."""

from collections.abc import Mapping
from pathlib import Path

from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.core.protobuf.meta_graph_pb2 import SignatureDef

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.core.tensors import Array, plain_name
from opverify.pipeline.frontends.tensorflow.formats import Format, ModelFile, read_proto
from opverify.pipeline.frontends.tensorflow.graphs.editing import keep_only
from opverify.pipeline.frontends.tensorflow.graphs.model import Model
from opverify.pipeline.frontends.tensorflow.graphs.nodes import VARIABLE_OPS, node_name, upstream
from opverify.pipeline.frontends.tensorflow.loaders.composite_specs import declared_composites
from opverify.pipeline.frontends.tensorflow.loaders.inlining import inline_calls
from opverify.pipeline.frontends.tensorflow.loaders.saved_functions import add_signatures
from opverify.pipeline.frontends.tensorflow.loaders.signatures import (
    choose_graph,
    choose_signature,
    signature_names,
    tensors_by_name,
)
from opverify.pipeline.frontends.tensorflow.loaders.state import drop_writes
from opverify.pipeline.frontends.tensorflow.loaders.tidying import drop_idle_control_inputs, fill_default_attrs, tidy
from opverify.pipeline.frontends.tensorflow.loaders.training import prediction_ends, state_updates
from opverify.pipeline.frontends.tensorflow.loaders.variables import freeze_variables
from opverify.pipeline.frontends.tensorflow.loaders.weights import Checkpoint, Entry, saved_entries
from opverify.pipeline.spec.cases import ModelCase


def load_meta_graph(file: ModelFile, case: ModelCase, scratch: Path) -> Model:
    if file.format is Format.SAVED_MODEL:
        graphs, prefix = read_proto(file).meta_graphs, file.path.parent / "variables" / "variables"
    else:
        graphs, prefix = [read_proto(file)], file.path.with_suffix("")
    if not graphs or not all(graph.graph_def.node for graph in graphs):
        raise InvalidInput(f'"{file.path}" holds no graph: it is truncated or damaged. Copy or export the model again.')
    meta_graph, tag_notes = choose_graph(graphs, case.tags)
    object_ids = {} if signature_names(meta_graph) else add_signatures(meta_graph)
    offered = tuple(signature_names(meta_graph))
    chosen, signature_notes = choose_signature(meta_graph, case.signature)
    signature = meta_graph.signature_def[chosen] if chosen else SignatureDef()
    is_v2 = bool(meta_graph.object_graph_def.nodes)
    if is_v2 and not signature.outputs:
        raise InvalidInput(
            f'"{file.path.parent}" has no signature and no traced function of dense tensors. '
            "Export it with a signature: "
            "tf.saved_model.save(model, folder, signatures=function.get_concrete_function(...))"
        )

    graph_def = meta_graph.graph_def
    inputs, outputs = tensors_by_name(signature.inputs), tensors_by_name(signature.outputs)
    composites = declared_composites(meta_graph, signature)
    if is_v2:  # other signatures call the same functions, and would take their nodes' names when inlined
        roots = [*inputs.values(), *outputs.values(), meta_graph.saver_def.restore_op_name]
        keep_only(graph_def, upstream(graph_def.node, roots))
    tidy(graph_def)
    fill_default_attrs(graph_def)
    # TensorFlow 1 keeps the names that its users know; in 2 a call's own name tells them nothing.
    inlined = inline_calls(graph_def, outputs.values(), keep_call_outputs=not is_v2)
    outputs = dict(zip(outputs, inlined, strict=True))

    fed = [inputs.get(plain_name(name), name) for name in (*inputs, *case.input_shapes, *case.values, *case.data)]
    named = [outputs.get(name, name) for name in case.outputs]
    # A loss may wait for updates that predicting never makes. It is kept only to suggest names for a wrong one.
    is_enough = named and {node.name for node in graph_def.node}.issuperset(map(node_name, named))
    ends = [*(outputs.values() or (() if is_enough else prediction_ends(graph_def))), *named]
    if is_enough and not outputs:  # the case's data may hold labels too
        fed += [node.name for node in graph_def.node if node.op == "Placeholder"]
    needed = upstream(graph_def.node, ends, cuts=set(map(node_name, fed)))
    beside = [] if outputs else state_updates(graph_def, needed)
    variables = [node for node in graph_def.node if node.op in VARIABLE_OPS and node.name in needed]
    values = _values(variables, saved_entries(graph_def), object_ids, prefix, scratch) if variables else {}

    keep_only(graph_def, upstream(graph_def.node, ends + fed + beside))
    freeze_variables(graph_def, values)
    updates = drop_writes(graph_def)
    drop_idle_control_inputs(graph_def)
    keep_only(graph_def, upstream(graph_def.node, ends + fed))
    return Model(
        graph_def,
        inputs,
        outputs,
        tag_notes + signature_notes,
        signatures=offered,
        signature=chosen,
        composites=composites,
        updates=updates,
    )


def _values(
    variables: list[NodeDef], entries: dict[str, Entry], object_ids: Mapping[str, int], prefix: Path, scratch: Path
) -> dict[str, Array]:
    """A variable that the graph never restores, such as a metric's total, gets none and is refused if it is needed."""
    checkpoint = Checkpoint(prefix, scratch)
    if object_ids:
        entries = checkpoint.entries_of_objects(object_ids)
    elif not entries:  # a graph without a saver gets one that goes by the variables' names
        entries = {node.name: Entry(node.name) for node in variables}
    return checkpoint.read([node for node in variables if node.name in entries], entries)
