"""The backward graph of an op."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.spec.op_cases import OpCase
from opverify.pipeline.spec.shapes import fixed_sizes

_UPSTREAM = "upstream"


def is_upstream(name: str) -> bool:
    return name.partition("_")[0] == _UPSTREAM


def backward(case: OpCase, inputs: Mapping[str, Any], outputs: Mapping[str, Any]) -> dict[str, Any]:
    """The gradient of each fed float input, given a new Placeholder for the gradient of each float output."""
    sources = {name: x for name, x in inputs.items() if _is_differentiable(x) and name not in case.constants}
    results = {name: y for name, y in outputs.items() if _is_differentiable(y)}
    if not sources or not results:
        lacking = "float output" if sources else "float argument that is fed"
        raise InvalidInput(f"This case of {case.op} has no {lacking}, and so no gradient. Leave gradient out.")
    upstream = [
        _upstream(case, f"{_UPSTREAM}_{name}" if len(results) > 1 else _UPSTREAM, y) for name, y in results.items()
    ]
    try:
        gradients = tf.gradients(list(results.values()), list(sources.values()), upstream)
    except (LookupError, NotImplementedError):
        gradients = [None] * len(sources)
    found = {name: gradient for name, gradient in zip(sources, gradients, strict=True) if gradient is not None}
    if not found:
        raise InvalidInput(f"TensorFlow defines no gradient for {case.op}. Leave gradient out.")
    return {f"grad_{name}": tf.convert_to_tensor(gradient) for name, gradient in found.items()}


def _is_differentiable(tensor: Any) -> bool:
    return bool(tensor.dtype.is_floating or tensor.dtype.is_complex)


def _upstream(case: OpCase, name: str, output: Any) -> Any:
    shape = output.shape
    if name in case.input_shapes:
        shape = shape.merge_with(fixed_sizes(case.input_shapes[name]))
    if not shape.is_fully_defined():
        way_out = f'Give every input a fixed shape, or give the shape of "{name}" under input_shapes.'
        raise InvalidInput(f"The gradient of {case.op} needs the shape of its output, which is {shape}. {way_out}")
    return tf.compat.v1.placeholder(output.dtype, shape, name)
