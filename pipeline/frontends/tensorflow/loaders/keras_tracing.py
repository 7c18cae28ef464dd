"""From a model of Keras 2 or 3 in memory to a frozen graph with the model's own input and output names."""

import re
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.core.tensors import Array
from opverify.pipeline.frontends.tensorflow.graphs.editing import fresh_name, keep_only
from opverify.pipeline.frontends.tensorflow.graphs.model import Model
from opverify.pipeline.frontends.tensorflow.graphs.nodes import upstream
from opverify.pipeline.frontends.tensorflow.loaders.composite_specs import composite_of
from opverify.pipeline.frontends.tensorflow.loaders.inlining import inline_calls
from opverify.pipeline.frontends.tensorflow.loaders.state import drop_writes
from opverify.pipeline.frontends.tensorflow.loaders.tidying import drop_idle_control_inputs, tidy
from opverify.pipeline.frontends.tensorflow.loaders.variables import freeze_variables
from opverify.pipeline.spec.shapes import Dimension


def trace(model: Any, shapes: Mapping[str, tuple[Dimension, ...]]) -> Model:
    """The model as it predicts. Sizes that it leaves open stay open, unless `shapes` gives them."""
    if not getattr(model, "inputs", None):
        raise InvalidInput(
            f'The Keras model "{model.name}" was saved before it was built, so it has no inputs or weights. '
            "Start it with keras.Input, and save it again."
        )
    for layer in model._flatten_layers():
        if hasattr(layer, "use_cudnn"):
            layer.use_cudnn = False  # on a host with a GPU, a recurrent layer would become an op that only it has
    functional = getattr(model, "_functional", model)  # where Keras 3 keeps a Sequential's inputs and outputs
    names = _names(functional.input)
    specs = {
        name: _spec(tensor, shapes.get(name))
        for name, tensor in zip(names, keras.tree.flatten(functional.input), strict=True)
    }
    part_specs = {part: each for name, spec in specs.items() for part, each in _parts(name, spec).items()}

    def predict(*parts: tf.Tensor) -> Any:
        tensors = tf.nest.pack_sequence_as(list(specs.values()), parts, expand_composites=True)
        return keras.tree.flatten(model(keras.tree.pack_sequence_as(functional.input, tensors), training=False))

    named_specs = [tf.TensorSpec.from_spec(spec, _node_name(name)) for name, spec in part_specs.items()]
    graph = tf.function(predict, autograph=False).get_concrete_function(*named_specs).graph
    graph_def = graph.as_graph_def()
    tidy(graph_def)
    inputs = {name: tensor.name for name, tensor in zip(part_specs, graph.inputs, strict=False)}
    results = zip(_names(functional.output), graph.structured_outputs, strict=True)
    output_names = [part for name, result in results for part in _parts(name, result)]
    outputs = inline_calls(graph_def, [tensor.name for tensor in graph.outputs])
    freeze_variables(graph_def, _captured_values(graph))
    updates = drop_writes(graph_def)
    drop_idle_control_inputs(graph_def)
    keep_only(graph_def, upstream(graph_def.node, [*inputs.values(), *outputs]))
    return Model(
        graph_def,
        inputs,
        dict(zip(output_names, outputs, strict=True)),
        updates=updates,
        traced=True,
        composites=tuple(
            composite_of(kind, name, spec.shape, [inputs[part] for part in _parts(name, spec)])
            for name, spec in specs.items()
            if (kind := _kind(spec))
        ),
    )


def _spec(tensor: Any, given: tuple[Dimension, ...] | None) -> tf.TypeSpec:
    """A recurrent layer records its sizes when it is traced, and converters need them."""
    shape = list(tensor.shape)
    if given is not None and len(given) == len(shape):
        fixed = (size if isinstance(size, int) and size > 0 else None for size in given)
        shape = [size if own is None else own for own, size in zip(shape, fixed, strict=True)]
    declared = getattr(tensor, "type_spec", None)  # Keras 2 has that, and Keras 3 has flags
    if isinstance(declared, tf.RaggedTensorSpec):
        return tf.RaggedTensorSpec(shape, tensor.dtype, declared.ragged_rank, declared.row_splits_dtype)
    if getattr(tensor, "ragged", False):
        ragged_rank = max((axis for axis, size in enumerate(tensor.shape) if size is None), default=0)
        return tf.RaggedTensorSpec(shape, tensor.dtype, max(ragged_rank, 1))
    if isinstance(declared, tf.SparseTensorSpec) or getattr(tensor, "sparse", False):
        return tf.SparseTensorSpec(shape, tensor.dtype)
    return tf.TensorSpec(shape, tensor.dtype)


def _kind(value: Any) -> str | None:
    if isinstance(value, tf.SparseTensorSpec | tf.SparseTensor):
        return "sparse"
    return "ragged" if isinstance(value, tf.RaggedTensorSpec | tf.RaggedTensor) else None


def _parts(name: str, value: Any) -> dict[str, Any]:
    """The plain tensors of a tensor, or the plain specs of a spec, by name."""
    parts = tf.nest.flatten(value, expand_composites=True)
    if len(parts) == 1:
        return {name: parts[0]}
    splits = ["row_splits", *(f"row_splits_{level}" for level in range(1, len(parts) - 1))]
    roles = ["indices", "values", "dense_shape"] if _kind(value) == "sparse" else ["values", *splits]
    return {f"{name}/{role}": part for role, part in zip(roles, parts, strict=True)}


def _node_name(name: str) -> str:
    return re.sub(r"^[^A-Za-z0-9]|[^\w./-]", "x", name, flags=re.ASCII)


def _names(structure: Any) -> list[str]:
    """The keys of a dict of tensors, and otherwise their layers' names."""
    taken: set[str] = set()
    names = []
    for path, tensor in keras.tree.flatten_with_path(structure):
        has_key = any(isinstance(key, str) for key in path)
        names.append(fresh_name("_".join(map(str, path)) if has_key else tensor._keras_history[0].name, taken))
    return names


def _captured_values(graph: Any) -> dict[str, Array]:
    """The value behind each placeholder that tf.function added. A lookup table has none."""
    variables = {id(variable.handle): variable for variable in graph.variables}
    values = {}
    for outer, placeholder in graph.captures:
        source = variables.get(id(outer), outer)
        if source.dtype != tf.resource:
            values[placeholder.op.name] = np.asarray(source.numpy(), source.dtype.as_numpy_dtype)
    return values
