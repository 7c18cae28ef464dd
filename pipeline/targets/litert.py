"""Google's LiteRT, formerly TensorFlow Lite. The converter is TensorFlow's."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from opverify.pipeline.errors import InvalidInput, TargetFailure, Unsupported
from opverify.pipeline.graphs.frozen import FrozenGraph, Port
from opverify.pipeline.judge.precision import Precision
from opverify.pipeline.targets.base import (
    Artifact,
    Loaded,
    Slot,
    Target,
    narrow_file_note,
    supplied_artifact,
    vendor_errors,
)
from opverify.pipeline.targets.binding import bind_inputs, bind_outputs, narrowed
from opverify.pipeline.tensors import Array, Tensors, numpy_dtype, plain_name

_MODEL = "model.tflite"
# Failing its own verifier ("'tfl.x' op expect...") is the converter's bug, but an operand of the wrong type is not.
_CONVERTER_DECLINES = (
    r"neither a custom op nor a flex op|not supported|unsupported|failed to legalize|only support|"
    r"op (operand|result) #\d+ must be|failed to verify that|Control Flow V1|requires element_shape|not implemented"
)
_RUNTIME_DECLINES = (
    r"not (currently |yet )?supported|unsupported|n't support|not support|only supports?|supports? (only|up to)|"
    r"unresolved custom op|Didn't find op|not implemented|Select TensorFlow op|failed to prepare"
)
_RESOLVERS = {"xnnpack": "BUILTIN", "builtin": "BUILTIN_WITHOUT_DEFAULT_DELEGATES", "reference": "BUILTIN_REF"}


@dataclass(frozen=True)
class LiteRt(Target):
    name = "litert"
    summary = "LiteRT (TensorFlow Lite)"
    extra = "litert"
    runtime_packages = ("ai-edge-litert",)
    converter_packages = ("tensorflow",)
    modules = ("ai_edge_litert.interpreter",)
    conversion_repeats = True

    precision: Literal["float32", "float16", "int8-weights", "int8"] = "float32"
    calibration: Path | None = None
    kernels: Literal["xnnpack", "builtin", "reference"] = "xnnpack"
    threads: int = 1
    model: Path | None = None

    @property
    def declared_precision(self) -> Precision:
        return self.precision

    @property
    def resolver(self) -> str:
        return _RESOLVERS[self.kernels]

    def convert(self, graph: FrozenGraph, samples: Sequence[Tensors]) -> Artifact:
        if self.model:
            return supplied_artifact(graph, {_MODEL: self.model})
        import tensorflow as tf

        if not graph.inputs:
            raise Unsupported("LiteRT's converter needs a graph with at least one input.")
        converter = tf.compat.v1.lite.TFLiteConverter(
            tf.compat.v1.GraphDef.FromString(graph.data),
            None,
            None,
            input_arrays_with_shape=[(port.node, list(port.shape or ())) for port in graph.inputs],
            output_arrays=[plain_name(port.tensor) for port in graph.outputs],
        )
        if self.precision != "float32":
            converter.optimizations = [tf.lite.Optimize.DEFAULT]
        if self.precision == "float16":
            converter.target_spec.supported_types = [tf.float16]
        if self.precision == "int8":
            calibration = self._calibration(graph, samples)
            converter.representative_dataset = lambda: ([each[p.name] for p in graph.inputs] for each in calibration)
            converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
        with vendor_errors("LiteRT's converter", _CONVERTER_DECLINES):
            return Artifact({_MODEL: converter.convert()}, graph.inputs, graph.outputs)

    def _calibration(self, graph: FrozenGraph, samples: Sequence[Tensors]) -> Sequence[Tensors]:
        if self.calibration is None:
            return samples
        from opverify.pipeline.data.samples import read_samples

        return [{**samples[0], **sample.tensors} for sample in read_samples(self.calibration, graph.inputs, "input")]

    def load(self, artifact: Artifact) -> Loaded:
        from ai_edge_litert.interpreter import Interpreter, OpResolverType

        with vendor_errors("LiteRT", _RUNTIME_DECLINES, InvalidInput if artifact.supplied else TargetFailure):
            interpreter = Interpreter(
                model_content=artifact.files[_MODEL],
                num_threads=self.threads,
                experimental_op_resolver_type=OpResolverType[self.resolver],
            )
        if any(port.dtype == "bfloat16" for port in (*artifact.inputs, *artifact.outputs)):
            numpy_dtype("bfloat16")  # LiteRT counts on NumPy having been taught this one
        takes, gives = interpreter.get_input_details(), interpreter.get_output_details()
        keys = _signature_keys(interpreter)
        inputs = bind_inputs(artifact, [_slot(details, keys) for details in takes])
        if artifact.supplied:
            outputs = bind_outputs(artifact, [_slot(details, keys) for details in gives])
        else:
            outputs = {port.name: index for index, port in enumerate(artifact.outputs[: len(gives)])}
        with vendor_errors("LiteRT", _RUNTIME_DECLINES):
            for port, details in zip(inputs, takes, strict=True):
                if tuple(details["shape"]) != port.shape:
                    interpreter.resize_tensor_input(details["index"], port.shape)
            interpreter.allocate_tensors()

        def run(tensors: Tensors) -> Tensors:
            fed = [_quantised(port, tensors[port.name], details) for port, details in zip(inputs, takes, strict=True)]
            with vendor_errors("LiteRT", _RUNTIME_DECLINES):
                for details, values in zip(takes, fed, strict=True):
                    interpreter.set_tensor(details["index"], values)
                interpreter.reset_all_variables()  # a fused LSTM would otherwise start from the last draw's state
                interpreter.invoke()
                return {name: _read(interpreter, gives[index]) for name, index in outputs.items()}

        return Loaded(run, self.precision, notes=self._notes(interpreter, artifact))

    def _notes(self, interpreter: Any, artifact: Artifact) -> tuple[str, ...]:
        if self.precision == "int8" and not (self.calibration or artifact.supplied):
            return ("It was calibrated on the case's own inputs, which flatters it.",)
        if artifact.supplied and self.precision == "float32" and (stored := _stored_precision(interpreter, artifact)):
            return narrow_file_note(stored, f"precision={stored}")
        return ()


def _stored_precision(interpreter: Any, artifact: Artifact) -> Precision | None:
    tensors = interpreter.get_tensor_details()
    quantised = {each["index"] for each in tensors if len(each["quantization_parameters"]["scales"])}
    if quantised:
        computed = {index for op in interpreter._get_ops_details() for index in op["outputs"]}
        return "int8" if quantised & computed else "int8-weights"
    by_design = any(port.dtype == "float16" for port in (*artifact.inputs, *artifact.outputs))
    return "float16" if not by_design and any(each["dtype"] == np.float16 for each in tensors) else None


def _signature_keys(interpreter: Any) -> dict[int, str]:
    """A file converted from a SavedModel keeps the model's own names only in its signature."""
    signatures = list(interpreter._get_full_signature_list().values())[:1]
    return {index: key for each in signatures for role in ("inputs", "outputs") for key, index in each[role].items()}


def _slot(details: Any, keys: dict[int, str]) -> Slot:
    names = (keys.get(details["index"], details["name"]), details["name"])
    return Slot(names, tuple(map(int, details["shape_signature"])))


def _quantised(port: Port, values: Array, details: Any) -> Array:
    scale, zero = details["quantization"]
    if port.dtype == "string":
        return values
    if not scale or values.dtype.kind != "f":
        return narrowed(port, values, np.dtype(details["dtype"]))
    bounds = np.iinfo(details["dtype"])
    return np.asarray(np.clip(np.rint(values / scale + zero), bounds.min, bounds.max), details["dtype"])


def _read(interpreter: Any, details: Any) -> Array:
    try:
        values = np.asarray(interpreter.get_tensor(details["index"]))
    except ValueError:  # it reads no tensor that is empty, which some become only as they are computed
        shape = next(each["shape"] for each in interpreter.get_output_details() if each["index"] == details["index"])
        if shape.all():
            raise
        return np.zeros(shape, details["dtype"])
    scale, zero = details["quantization"]
    return (values.astype(np.float32) - zero) * np.float32(scale) if scale else values
