"""The sparse and ragged inputs that a model declares."""

from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef, SignatureDef
from tensorflow.core.protobuf.struct_pb2 import TypeSpecProto

from opverify.pipeline.data.composites import Composite, Ragged, Sparse
from opverify.pipeline.frontends.tensorflow.graphs.cut import plain_shape
from opverify.pipeline.frontends.tensorflow.graphs.nodes import data_inputs, full_name, functions_by_name, node_name
from opverify.pipeline.frontends.tensorflow.loaders.saved_functions import leaves
from opverify.pipeline.frontends.tensorflow.loaders.signatures import tensors_by_name

_KINDS = {TypeSpecProto.SPARSE_TENSOR_SPEC: "sparse", TypeSpecProto.RAGGED_TENSOR_SPEC: "ragged"}


def composite_of(kind: str, name: str, shape: Any, tensors: Sequence[str]) -> Composite:
    """`tensors` are in the order in which TensorFlow flattens that kind."""
    sizes = plain_shape(tf.TensorShape(shape))
    return Sparse(name, sizes, *tensors) if kind == "sparse" else Ragged(name, sizes, tensors[0], tuple(tensors[1:]))


def declared_composites(meta_graph: MetaGraphDef, signature: SignatureDef) -> tuple[Composite, ...]:
    """Call it before the graph's functions are inlined."""
    found = list(_behind_the_wrapper(meta_graph, signature))
    for name, info in sorted(signature.inputs.items()):
        tensors = list(tensors_by_name({name: info}).values())
        if info.HasField("coo_sparse"):
            found.append(composite_of("sparse", name, info.tensor_shape, tensors))
        elif info.HasField("composite_tensor"):
            found += _of_spec(info.composite_tensor.type_spec, name, tensors)
    return tuple(found)


def _of_spec(spec: TypeSpecProto, name: str, tensors: Sequence[str]) -> Iterator[Composite]:
    kind, state = _KINDS.get(spec.type_spec_class), spec.type_state.tuple_value.values
    if kind and state and (len(tensors) == 3 if kind == "sparse" else len(tensors) > 1):
        yield composite_of(kind, name, state[0].tensor_shape_value, tensors)


def _behind_the_wrapper(meta_graph: MetaGraphDef, signature: SignatureDef) -> Iterator[Composite]:
    """A signature of TensorFlow 2 takes plain tensors. The function that it wraps knows what they are parts of."""
    library, saved = functions_by_name(meta_graph.graph_def), meta_graph.object_graph_def.concrete_functions
    names = {tensor: name for name, tensor in tensors_by_name(signature.inputs).items()}
    results = set(map(node_name, tensors_by_name(signature.outputs).values()))
    for call in (node for node in meta_graph.graph_def.node if node.name in results and "f" in node.attr):
        if (wrapper := library.get(call.attr["f"].func.name)) is None:
            continue
        passed = dict(
            zip((each.name for each in wrapper.signature.input_arg), map(full_name, call.input), strict=False)
        )
        for inner in (node for node in wrapper.node_def if "f" in node.attr and node.attr["f"].func.name in saved):
            tensors = [passed.get(reference, "") for reference in data_inputs(inner)]
            for _, leaf in leaves(saved[inner.attr["f"].func.name].canonicalized_input_signature):
                count = leaf.type_spec_value.num_flat_components or leaf.HasField("tensor_spec_value")
                parts, tensors = tensors[:count], tensors[count:]
                if parts and all(part in names for part in parts):
                    yield from _of_spec(leaf.type_spec_value, names[parts[0]], parts)
