"""The half of diagnosis that needs TensorFlow. It runs in the reference's child."""

import hashlib
import math
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.framework.node_def_pb2 import NodeDef

from opverify.pipeline.core.frozen import FrozenGraph
from opverify.pipeline.core.precision import Precision
from opverify.pipeline.core.tensors import Array, Tensors, dtype_name, plain_name
from opverify.pipeline.diagnose.anatomy import Anatomy, Node
from opverify.pipeline.diagnose.slices import MOST_IN_A_SHAPE, Recipe, Survey
from opverify.pipeline.frontends.inputs.trials import Trial
from opverify.pipeline.frontends.tensorflow.graphs.attributes import attributes, output_types
from opverify.pipeline.frontends.tensorflow.graphs.cut import Subgraph, cut, set_shape
from opverify.pipeline.frontends.tensorflow.graphs.freeze import freeze
from opverify.pipeline.frontends.tensorflow.graphs.model import Model
from opverify.pipeline.frontends.tensorflow.graphs.nodes import (
    control_inputs,
    data_inputs,
    every_node,
    fresh_name,
    full_name,
    node_name,
    op_def,
)
from opverify.pipeline.frontends.tensorflow.oracle.expectations import Expectations
from opverify.pipeline.frontends.tensorflow.reference import Reference
from opverify.pipeline.frontends.tensorflow.user_code import load_op_libraries
from opverify.pipeline.run.prepared import Draw, Variant

_OF_THE_WHOLE_GRAPH = ("_class", "_output_shapes")  # attributes that need not be true of a slice


def survey(graph: FrozenGraph, inputs: Tensors) -> Survey:
    load_op_libraries(map(Path, graph.op_libraries))
    graph_def = GraphDef.FromString(graph.data)
    anatomy = Anatomy(map(_node, graph_def.node), {port.name: port.tensor for port in graph.outputs})
    read = {anatomy.source(tensor) for node in anatomy.nodes.values() for tensor in node.inputs}
    tensors = sorted(filter(anatomy.can_cut, read))
    with Reference(Subgraph(graph_def, graph.inputs, graph.outputs, (), {})) as reference:
        values = reference.run(inputs, tensors)[1]
    header = GraphDef(versions=graph_def.versions, library=graph_def.library).SerializeToString()
    return Survey(anatomy, dict(zip(tensors, map(_fed, values), strict=True)), header, graph.op_libraries)


def build(recipe: Recipe, precisions: Collection[Precision]) -> Variant:
    """A slice, with its reference and budget measured as for any case."""
    load_op_libraries(map(Path, recipe.op_libraries))
    graph_def, names = _assembled(recipe)
    subgraph = cut(Model(graph_def, outputs=recipe.outputs), (), ())
    given = {names[tensor]: values for tensor, values in recipe.inputs.items()}
    inputs = {port.name: given[port.name] for port in subgraph.inputs}
    with Reference(subgraph) as reference:
        trial, expectations = Trial("slice", inputs, reference.run(inputs)[0]), Expectations(reference)
        by_precision = {precision: expectations.of([trial], precision, None)[0] for precision in precisions}
    graph = replace(freeze(subgraph, inputs, (), [trial.outputs]), op_libraries=recipe.op_libraries)
    return Variant(graph, (Draw(trial.label, inputs, by_precision),))


def count_weights(graph: FrozenGraph) -> int:
    """The values in its constants, other than lone numbers and the like of shapes."""
    tensors = (node.attr["value"].tensor for node in every_node(GraphDef.FromString(graph.data)) if node.op == "Const")
    sizes = ((math.prod(each.size for each in tensor.tensor_shape.dim), tensor.dtype) for tensor in tensors)
    return sum(size for size, dtype in sizes if size > (MOST_IN_A_SHAPE if tf.as_dtype(dtype).is_integer else 1))


def _node(node: NodeDef) -> Node:
    for key in _OF_THE_WHOLE_GRAPH:
        node.attr.pop(key, None)
    definition, dtypes = op_def(node.op), map(tf.as_dtype, output_types(node))
    unfeedable = [dtype.is_quantized or not dtype.is_numpy_compatible for dtype in dtypes]
    settings = b"" if node.op == "Const" else NodeDef(attr=attributes(node)).SerializeToString(deterministic=True)
    return Node(
        node.name,
        node.op,
        tuple(map(full_name, data_inputs(node))),
        tuple(map(node_name, control_inputs(node))),
        frozenset(index for index, refused in enumerate(unfeedable) if refused),
        bool(definition and not definition.is_stateful and not any("func" in attr.type for attr in definition.attr)),
        node.SerializeToString(),
        f"{node.op} {hashlib.sha256(settings).hexdigest()[:16]}",
    )


def _fed(values: Array) -> Array:
    return np.asarray(values, object) if dtype_name(values.dtype) == "string" else values


def _assembled(recipe: Recipe) -> tuple[GraphDef, dict[str, str]]:
    """The graph, and the node that stands in for each tensor that was cut."""
    graph_def, taken = GraphDef.FromString(recipe.header), {node.name for node in recipe.nodes}
    names = {}
    for tensor, values in (*recipe.inputs.items(), *recipe.constants.items()):
        names[tensor] = fresh_name(plain_name(tensor).replace(":", "_"), taken)
        node = graph_def.node.add(name=names[tensor], op="Placeholder" if tensor in recipe.inputs else "Const")
        dtype = tf.as_dtype(dtype_name(values.dtype))
        node.attr["dtype"].type = dtype.as_datatype_enum
        if tensor in recipe.inputs:
            set_shape(node, values.shape)
        else:
            node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(values, dtype))
    for each in recipe.nodes:
        node = graph_def.node.add()
        node.ParseFromString(each.definition)
        data = [names.get(tensor, plain_name(tensor)) for tensor in each.inputs]
        node.input[:] = data + [f"^{name}" for name in each.controls if name in taken]
    return graph_def, names
