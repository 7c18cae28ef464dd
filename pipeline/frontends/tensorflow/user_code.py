"""The user's own code: Python functions and libraries of custom ops. Only local runs get here."""

import runpy
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from opverify.pipeline.core.errors import InvalidInput, suggest
from opverify.pipeline.core.tensors import Array, Tensors
from opverify.pipeline.frontends.tensorflow.graphs.model import Model
from opverify.pipeline.spec.function_cases import FunctionCase, FunctionName
from opverify.pipeline.spec.shapes import fixed_sizes


def load_op_libraries(paths: Iterable[Path]) -> None:
    for path in paths:
        try:
            tf.load_op_library(str(path))
        except tf.errors.OpError as error:
            raise InvalidInput(f"TensorFlow cannot load the op library {path}: {error.message}") from None


def trace_function(case: FunctionCase) -> Model:
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    shapes = dict.fromkeys(case.values, ()) | case.input_shapes
    if not shapes:
        raise InvalidInput(f"Give the arguments of {case.function.name} and their shapes under input_shapes.")
    specs = {
        name: tf.TensorSpec(
            fixed_sizes(shape),
            case.dtypes.get(name, case.dtype),
            name,
        )
        for name, shape in shapes.items()
    }
    with _blamed_on(case.function) as function:
        traced = tf.function(
            lambda *tensors: _by_name(function(**dict(zip(specs, tensors, strict=True)))), autograph=False
        )
        concrete = traced.get_concrete_function(*specs.values())
        frozen = convert_variables_to_constants_v2(concrete, lower_control_flow=False, aggressive_inlining=True)
    names = sorted(concrete.structured_outputs)  # the order in which a dict is flattened
    return Model(
        frozen.graph.as_graph_def(),
        {name: tensor.name for name, tensor in zip(specs, frozen.inputs, strict=True)},
        {name: tensor.name for name, tensor in zip(names, frozen.outputs, strict=True)},
    )


def call_numpy(name: FunctionName, inputs: Tensors) -> dict[str, Array]:
    with _blamed_on(name) as function:
        results = _by_name(function(**{key: values.copy() for key, values in inputs.items()}))
        return {key: np.asarray(values) for key, values in results.items()}


def _by_name(results: Any) -> dict[str, Any]:
    if results is None:
        raise TypeError("it returns nothing")
    if isinstance(results, Mapping):
        return {str(name): values for name, values in results.items()}
    if isinstance(results, tuple | list):
        return {f"output_{index}": values for index, values in enumerate(results)}
    return {"output": results}


@contextmanager
def _blamed_on(name: FunctionName) -> Iterator[Callable[..., Any]]:
    """Load the function afresh, with its neighbours importable. Whatever it raises is the case's fault."""
    modules = set(sys.modules)
    sys.path.insert(0, str(name.file.parent))
    try:
        found = runpy.run_path(str(name.file))
        if not callable(found.get(name.name)):
            functions = [key for key, value in found.items() if callable(value)]
            raise InvalidInput(f'{name.file} has no function "{name.name}". {suggest(name.name, functions)}')
        yield found[name.name]
    except InvalidInput:
        raise
    except (Exception, SystemExit) as error:  # noqa: BLE001
        traceback.print_exc()
        cause = str(error).strip().partition("\n")[0]
        raise InvalidInput(f"{name.file.name}:{name.name} failed: {type(error).__name__}: {cause}") from None
    finally:
        sys.path.remove(str(name.file.parent))
        for module in set(sys.modules) - modules:  # the next case may have other neighbours of the same name
            if Path(getattr(sys.modules[module], "__file__", None) or "/").parent == name.file.parent:
                del sys.modules[module]
