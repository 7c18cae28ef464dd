"""Google's LiteRT, formerly TensorFlow Lite. The converter is TensorFlow's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np

from opverify.pipeline.core.errors import InvalidInput, TargetFailure, Unsupported, some_of
from opverify.pipeline.core.frozen import FrozenGraph, Port
from opverify.pipeline.core.host import has_float16_arithmetic
from opverify.pipeline.core.precision import Precision
from opverify.pipeline.core.source_formats import ONNX
from opverify.pipeline.core.tensors import Array, Tensors, plain_name
from opverify.pipeline.targets.base import Artifact, Contents, Loaded, Remedy, Script, Slot
from opverify.pipeline.targets.binding import (
    DEFAULT_SIGNATURE,
    as_text,
    as_the_file_takes,
    bind_inputs,
    bind_outputs,
    chosen_signature,
    in_order,
)
from opverify.pipeline.targets.blame import vendor_errors
from opverify.pipeline.targets.emulation import ArmCpu, Emulable
from opverify.pipeline.targets.files.flow import Entry
from opverify.pipeline.targets.files.layouts import as_the_file_has_them, with_channels_moved
from opverify.pipeline.targets.files.tflite import keeps_state, read_tflite
from opverify.pipeline.targets.inspection import Inspection
from opverify.pipeline.targets.quantising import QuantisingTarget, flattened, widened
from opverify.pipeline.targets.vendors import Files, litert

_MODEL = "model.tflite"
# Failing its own verifier ("'tfl.x' op expect...") is the converter's bug, but an operand of the wrong type is not.
_CONVERTER_DECLINES = (
    r"neither a custom op nor a flex op|not (yet )?supported|unsupported|failed to legalize|only support|"
    r"op (operand|result) #\d+ must be|failed to verify that|Control Flow V1|requires element_shape|not implemented"
)
_RUNTIME_DECLINES = (
    r"not (currently |yet )?supported|unsupported|n't support|not support|only supports?|supports? (only|up to)|"
    r"unresolved custom op|Didn't find op|not implemented|Select TensorFlow op|failed to prepare"
)
_RESOLVERS = {"xnnpack": "BUILTIN", "builtin": "BUILTIN_WITHOUT_DEFAULT_DELEGATES", "reference": "BUILTIN_REF"}
_OPS = {"int8": "TFLITE_BUILTINS_INT8", "int16": "EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8"}
_STATE_NOTE = (
    "The file's fused recurrent kernels keep their state from one call to the next, which the source does not. "
    "The application must reset the variables before each call, with reset_all_variables()."
)

_WITHOUT_XNNPACK = Remedy(
    {"kernels": "builtin"},
    "XNNPACK is switched off.",
    "In Python, give the Interpreter experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES. "
    "In C++, build it with tflite::ops::builtin::BuiltinOpResolverWithoutDefaultDelegates.",
)
_REFERENCE_KERNELS = Remedy(
    {"kernels": "reference"},
    "The reference kernels are used, which are slow.",
    "In Python, give the Interpreter experimental_op_resolver_type=OpResolverType.BUILTIN_REF. "
    "In C++, build it with tflite::ops::builtin::BuiltinRefOpResolver.",
)
_INFINITIES = Remedy(
    {"keep_infinities": "true"},
    "The converter keeps infinite constants, with canonicalizing_inf_as_min_max_float = False.",
)


@dataclass(frozen=True)
class LiteRt(Emulable, QuantisingTarget):
    name = "litert"
    summary = "LiteRT (TensorFlow Lite)"
    extra = "litert"
    runtime_packages = ("ai-edge-litert",)
    converter_packages = ("tensorflow",)
    modules = ("ai_edge_litert.interpreter",)
    conversion_repeats = True

    precision: Literal["float32", "float16", "int8-weights", "int8"] = "float32"
    """`float16` narrows the stored weights alone."""
    calibration: Path | None = None
    kernels: Literal["xnnpack", "builtin", "reference"] = "xnnpack"
    """`builtin` mends `Exp`, `Log` and `Rsqrt` at their limits. The application must set that too."""
    threads: int = 1
    model: Path | None = None
    activations: Literal["int8", "int16"] = "int8"
    """`int16` beside `precision=int8` is 16x8."""
    layout: Literal["auto", "NHWC", "NCHW"] = "auto"
    """Of a `model=FILE` made from ONNX, where its shapes do not tell: `NHWC` if its channels were moved."""
    emulate: ArmCpu | None = None
    keep_infinities: bool = False
    """The converter's. Mends `IsInf`, and padding with an infinity."""

    @property
    def declared_precision(self) -> Precision:
        return "float16-weights" if self.precision == "float16" else self.precision  # the CPU widens them again

    @property
    def own_precisions(self) -> set[Precision]:
        return {self.declared_precision, self.precision} if self.model else {self.declared_precision}

    @property
    def widens(self) -> bool:
        return (self.precision, self.activations, self.model) == ("int8", "int8", None)  # 16x8 has an older quantiser

    def remedies(self, format: str) -> Sequence[Remedy]:
        lacks = (
            (_INFINITIES, not self.model and not self.keep_infinities),
            (_WITHOUT_XNNPACK, self.kernels == "xnnpack"),
            (_REFERENCE_KERNELS, self.kernels != "reference"),
        )
        return [remedy for remedy, is_lacking in lacks if is_lacking]

    def refusal_of(self, format: str) -> Unsupported:
        way_out = "Convert it with a tool such as onnx2tf, and verify that file with litert:model=FILE."
        return Unsupported(f"LiteRT's converter takes no ONNX source. {way_out}")

    def supplied_files(self) -> Mapping[str, bytes]:
        return {_MODEL: self.model.read_bytes()} if self.model else {}

    def read(self, files: Mapping[str, bytes]) -> Mapping[str, Entry]:
        return read_tflite(files[_MODEL])

    def adapted(self, artifact: Artifact, graph: FrozenGraph, entry: Entry) -> Artifact:
        if graph.format != ONNX:
            return artifact
        return as_the_file_has_them(artifact, list(entry.inputs.values()), entry.outputs, self.layout)

    def convert(self, graph: FrozenGraph, samples: Sequence[Tensors]) -> Artifact:
        if self.layout != "auto" and graph.format != ONNX:
            raise InvalidInput("litert:layout only declares that of a file made from an ONNX source. Leave it out.")
        if self.model:
            return self.supplied_artifact(graph)
        self.refuse_unless_calibrating(activations=self.activations != "int8")
        if not graph.inputs:
            raise Unsupported("LiteRT's converter needs a graph with at least one input.")
        converter = self._converter(graph, samples)
        with vendor_errors("LiteRT's converter", _CONVERTER_DECLINES):
            files = converter(graph.files)
        contents = Contents(keeps_state=keeps_state(files[_MODEL]), left_in_float=self.left_in_float(files))
        return Artifact(files, graph.inputs, graph.outputs, contents=contents)

    def load(self, artifact: Artifact) -> Loaded:
        with vendor_errors("LiteRT", _RUNTIME_DECLINES, InvalidInput if artifact.supplied else TargetFailure):
            interpreter = self._loaders(artifact)[0](artifact.files)
        return self._signature_of(interpreter, artifact)

    def _signature_of(self, interpreter: Any, artifact: Artifact) -> Loaded:
        interpret, start = self._loaders(artifact)
        offered = interpreter.get_signature_list()
        signature = chosen_signature(offered, artifact.signature) if offered else None
        model = start(interpreter)
        inputs = bind_inputs(artifact, [Slot(*each) for each in model.inputs])
        if artifact.supplied:
            outputs = bind_outputs(artifact, [Slot(*each) for each in model.outputs])
        else:
            outputs = in_order(artifact.outputs[: len(model.outputs)])
        inspection = Inspection(artifact.contents.interior, model, outputs)

        def run(tensors: Tensors) -> Tensors:
            nonlocal model
            tensors = with_channels_moved(tensors, artifact.contents.moved_in, 1, -1)
            takes = zip(inputs, model.takes, strict=True)
            fed = model.feed([_fed(artifact, port, tensors[port.name], details) for port, details in takes])
            with vendor_errors("LiteRT", _RUNTIME_DECLINES):
                if artifact.contents.keeps_state and model.resets and model.allocated and not model.can_be_reset:
                    model = start(interpret(artifact.files))
                found = model.run(fed, inspection.wanted)
            return with_channels_moved(inspection.real(found), artifact.contents.moved_out, -1, 1)

        precision = self._precision(artifact)
        notes = self.file_notes(precision, artifact, inputs)
        if artifact.signature and signature not in (None, artifact.signature):
            notes += (f'The file has only the signature "{signature}", which stood for "{artifact.signature}".',)
        if moved := some_of(f'"{name}"' for name in (*artifact.contents.moved_in, *artifact.contents.moved_out)):
            notes += (f"The file has the channels of {moved} last, so they were moved.",)
        if artifact.contents.keeps_state and not artifact.stateful:
            notes += (_STATE_NOTE,)
        sibling = partial(self._signature_of, interpreter) if artifact.supplied else None
        return Loaded(run, precision, notes=notes, sibling=sibling, structure=inspection.structure)

    def script(self, graph: FrozenGraph, samples: Sequence[Tensors], artifact: Artifact) -> Script:
        if artifact.supplied:
            return Script(artifact.files, self._loaders(artifact), ("inputs", "outputs"), shared=1)
        steps = (self._converter(graph, samples), *self._loaders(artifact))
        return Script(graph.files, steps, ("inputs",))

    def _converter(self, graph: FrozenGraph, samples: Sequence[Tensors]) -> partial[Files]:
        inputs = {port.node: list(port.shape or ()) for port in graph.inputs}
        outputs = [plain_name(port.tensor) for port in graph.outputs]
        converter = partial(litert.convert, inputs=inputs, outputs=outputs, precision=self.precision)
        converter = partial(converter, keep_infinities=True) if self.keep_infinities else converter
        if self.precision != "int8":
            return converter
        calibration = flattened(graph, self.samples_to_calibrate(graph, samples))
        converter = widened(partial(converter, calibration=calibration, ops=_OPS[self.activations]), graph)
        return partial(converter, fake_quantised=True) if graph.fake_quantised else converter

    def _loaders(self, artifact: Artifact) -> tuple[partial[Any], partial[litert.Model]]:
        more: Any = {"experimental_preserve_all_tensors": True} if self.inspected else {}
        interpret = partial(litert.interpret, resolver=_RESOLVERS[self.kernels], threads=self.threads, **more)
        inspected: Any = partial(litert.Inspected, handles=artifact.contents.interior.handles)
        model = inspected if self.inspected else litert.Model
        return interpret, partial(
            model, signature=artifact.signature or DEFAULT_SIGNATURE, resets=not artifact.stateful
        )

    def _precision(self, artifact: Artifact) -> Precision:
        if artifact.contents.left_in_float:
            return "float32"
        precision, contents = self.with_the_file(self.declared_precision, artifact), artifact.contents
        xnnpack_narrows = contents.allows_float16 and self.kernels == "xnnpack" and has_float16_arithmetic()
        if precision == "float16-weights" and (contents.precision == "float16" or xnnpack_narrows):
            return "float16"
        return precision


def _fed(artifact: Artifact, port: Port, values: Array, details: Any) -> Array:
    is_quantised = values.dtype.kind == "f" and details["quantization"][0]
    if port.dtype == "string":
        return as_text(port, values, details["dtype"] is np.bytes_)
    return values if is_quantised else as_the_file_takes(artifact, port, values, np.dtype(details["dtype"]))
