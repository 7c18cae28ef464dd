"""Google's LiteRT, formerly TensorFlow Lite. The converter is TensorFlow's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from opverify.pipeline.core.errors import InvalidInput, TargetFailure, Unsupported
from opverify.pipeline.core.frozen import FrozenGraph, Port
from opverify.pipeline.core.host import has_float16_arithmetic
from opverify.pipeline.core.precision import Precision
from opverify.pipeline.core.tensors import Array, Tensors, plain_name
from opverify.pipeline.targets.base import Artifact, Contents, Loaded, Scale
from opverify.pipeline.targets.binding import as_the_file_takes, bind_inputs, bind_outputs
from opverify.pipeline.targets.blame import vendor_errors
from opverify.pipeline.targets.files.flow import Entry
from opverify.pipeline.targets.files.target import FileTarget
from opverify.pipeline.targets.files.tflite import keeps_state, read_tflite
from opverify.pipeline.targets.litert_session import Session, slot_of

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
_STATE_NOTE = (
    "The file's fused recurrent kernels keep their state from one call to the next, which the source does not. "
    "The application must reset the variables before each call, with reset_all_variables()."
)


@dataclass(frozen=True)
class LiteRt(FileTarget):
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
        return "float16-weights" if self.precision == "float16" else self.precision  # the CPU widens them again

    @property
    def own_precisions(self) -> set[Precision]:
        return {self.declared_precision, self.precision} if self.model else {self.declared_precision}

    @property
    def resolver(self) -> str:
        return _RESOLVERS[self.kernels]

    def supplied_files(self) -> Mapping[str, bytes]:
        return {_MODEL: self.model.read_bytes()} if self.model else {}

    def read(self, files: Mapping[str, bytes]) -> Mapping[str, Entry]:
        return read_tflite(files[_MODEL])

    def convert(self, graph: FrozenGraph, samples: Sequence[Tensors]) -> Artifact:
        if self.model:
            return self.supplied_artifact(graph)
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
            model = converter.convert()
        contents = Contents(keeps_state=keeps_state(model), left_in_float=self.left_in_float({_MODEL: model}))
        return Artifact({_MODEL: model}, graph.inputs, graph.outputs, stateful=graph.stateful, contents=contents)

    def _calibration(self, graph: FrozenGraph, samples: Sequence[Tensors]) -> Sequence[Tensors]:
        if self.calibration is None:
            return samples
        from opverify.pipeline.data.stacks import read_stacks

        return [{**samples[0], **batch} for batch in read_stacks(self.calibration, graph.inputs)]

    def load(self, artifact: Artifact) -> Loaded:
        session = self._session(artifact)
        inputs = bind_inputs(artifact, list(map(slot_of, session.takes)))
        if artifact.supplied:
            outputs = bind_outputs(artifact, list(map(slot_of, session.gives)))
        else:
            outputs = {port.name: index for index, port in enumerate(artifact.outputs[: len(session.gives)])}
        shapes = [port.shape for port in inputs]
        with vendor_errors("LiteRT", _RUNTIME_DECLINES):
            session.allocate(shapes)

        def run(tensors: Tensors) -> Tensors:
            nonlocal session
            takes = zip(inputs, session.takes, strict=True)
            fed = [_fed(artifact, port, tensors[port.name], details) for port, details in takes]
            with vendor_errors("LiteRT", _RUNTIME_DECLINES):
                if session.can_be_reset:
                    session.reset()
                elif artifact.contents.keeps_state:
                    session = self._session(artifact)
                    session.allocate(shapes)
                results = session.invoke(fed, outputs.values())
            return {name: _real(results[index], session.gives[index]) for name, index in outputs.items()}

        precision = self._precision(artifact)
        notes = self.file_notes(precision, artifact, inputs)
        if precision == "int8" and not (self.calibration or artifact.supplied):
            notes += ("It was calibrated on the case's own inputs, which flatters it.",)
        if artifact.signature and session.signature not in (None, artifact.signature):
            notes += (
                f'The file has only the signature "{session.signature}", which stood for "{artifact.signature}".',
            )
        if artifact.contents.keeps_state and not artifact.stateful:
            notes += (_STATE_NOTE,)
        return Loaded(run, precision, notes=notes)

    def _session(self, artifact: Artifact) -> Session:
        from ai_edge_litert.interpreter import Interpreter, OpResolverType

        with vendor_errors("LiteRT", _RUNTIME_DECLINES, InvalidInput if artifact.supplied else TargetFailure):
            interpreter = Interpreter(
                model_content=artifact.files[_MODEL],
                num_threads=self.threads,
                experimental_op_resolver_type=OpResolverType[self.resolver],
            )
        return Session(interpreter, artifact.signature)

    def _precision(self, artifact: Artifact) -> Precision:
        if artifact.contents.left_in_float:
            return "float32"
        precision, contents = self.with_the_file(self.declared_precision, artifact), artifact.contents
        xnnpack_narrows = contents.allows_float16 and self.kernels == "xnnpack" and has_float16_arithmetic()
        if precision == "float16-weights" and (contents.precision == "float16" or xnnpack_narrows):
            return "float16"
        return precision


def _scale(details: Any) -> Scale | None:
    step, zero = details["quantization"]
    return Scale(step, zero, np.dtype(details["dtype"]).name) if step else None


def _fed(artifact: Artifact, port: Port, values: Array, details: Any) -> Array:
    if port.dtype == "string":
        # It takes a scalar's buffer for the text, and an array of objects has only an address there.
        return values if values.ndim else np.ndarray((), f"S{len(values.item())}", values.item())
    if values.dtype.kind == "f" and (scale := _scale(details)):
        return scale.quantised(values)
    return as_the_file_takes(artifact, port, values, np.dtype(details["dtype"]))


def _real(values: Array, details: Any) -> Array:
    return scale.real(values) if (scale := _scale(details)) else values
