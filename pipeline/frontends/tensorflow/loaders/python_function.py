"""The graph of a user's Python function."""

import tensorflow as tf

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.frontends.tensorflow.graphs.model import Model
from opverify.pipeline.frontends.user_code import blamed_on, by_name
from opverify.pipeline.spec.function_cases import FunctionCase
from opverify.pipeline.spec.shapes import fixed_sizes


def trace_function(case: FunctionCase) -> Model:
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    shapes = dict.fromkeys(case.values, ()) | case.input_shapes
    if not shapes:
        raise InvalidInput(f"Give the arguments of {case.function.name} and their shapes under input_shapes.")
    specs = {
        name: tf.TensorSpec(fixed_sizes(shape), case.dtypes.get(name, case.dtype), name)
        for name, shape in shapes.items()
    }
    with blamed_on(case.function) as function:
        traced = tf.function(
            lambda *tensors: by_name(function(**dict(zip(specs, tensors, strict=True)))), autograph=False
        )
        concrete = traced.get_concrete_function(*specs.values())
        frozen = convert_variables_to_constants_v2(concrete, lower_control_flow=False, aggressive_inlining=True)
    names = sorted(concrete.structured_outputs)  # the order in which a dict is flattened
    return Model(
        frozen.graph.as_graph_def(),
        {name: tensor.name for name, tensor in zip(specs, frozen.inputs, strict=True)},
        {name: tensor.name for name, tensor in zip(names, frozen.outputs, strict=True)},
    )
