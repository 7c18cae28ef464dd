"""Intel's OpenVINO."""

import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

from opverify.pipeline.core.calls import Calling
from opverify.pipeline.core.errors import InvalidInput, OpverifyError, TargetFailure, Unavailable, Unsupported, suggest
from opverify.pipeline.core.frozen import FrozenGraph, Port
from opverify.pipeline.core.precision import Precision
from opverify.pipeline.core.source_formats import ONNX, TENSORFLOW
from opverify.pipeline.core.tensors import Array, Tensors, numpy_dtype
from opverify.pipeline.targets.base import Artifact, Contents, Loaded, Remedy, Script, Slot, coarsest
from opverify.pipeline.targets.binding import (
    as_text,
    as_the_file_takes,
    as_the_source_gives,
    bind_inputs,
    bind_outputs,
    refuse_lost_nuls,
)
from opverify.pipeline.targets.blame import vendor_errors
from opverify.pipeline.targets.files.flow import Entry
from opverify.pipeline.targets.files.openvino import read_ir
from opverify.pipeline.targets.inspection import Inspection
from opverify.pipeline.targets.quantising import QuantisingTarget, flattened, widened
from opverify.pipeline.targets.vendors import Files, openvino

_XML, _BIN = "model.xml", "model.bin"
_DECLINES = (
    r"No (translator|conversion rule) found|not supported|unsupported|n't support|not support|"
    r"supports? only|only supports?|supported only|not implemented|only .* (is|are) supported|"
    r"element type must be|cannot be folded to Constant|K \(0\) must be greater"
)
# What each layer of OpenVINO puts before the cause.
_PREAMBLES = re.compile(
    r"^(Exception from \S+|Check '.*' failed at \S+|FrontEnd API failed with .*|While validating node .*|"
    r"Model wasn't fully converted.*):$\n?",
    re.MULTILINE,
)
_STRING_TABLE = re.compile(r"LookupTableFindV2 with a message:\s+Unknown type(?!.*No conversion rule)", re.DOTALL)
_HINTS: dict[Precision, str] = {"float32": "f32", "float16": "f16", "bfloat16": "bf16"}
_WEIGHTS: dict[str, Precision] = {"float32": "float32", "float16": "float16-weights", "int8": "int8-weights"}

_WITHOUT_SNIPPETS = Remedy(
    {"snippets": "false"},
    "Snippets, which compile attention and chains of element-wise ops into one kernel, are switched off.",
    'In Python, give compile_model the config {"SNIPPETS_MODE": "DISABLE"}. '
    'In C++, give it ov::AnyMap{{"SNIPPETS_MODE", "DISABLE"}}.',
)


@dataclass(frozen=True)
class OpenVino(QuantisingTarget):
    name = "openvino"
    summary = "OpenVINO"
    extra = "openvino"
    formats = (TENSORFLOW, ONNX)
    runtime_packages = converter_packages = ("openvino",)
    modules = ("openvino",)

    precision: Literal["float32", "float16", "bfloat16", "int8"] = "float32"
    """`float16` is bfloat16 on a processor that has only that."""
    weights: Literal["float32", "float16", "int8"] = "float32"
    """Narrows the stored weights alone."""
    device: str = "CPU"
    """`NPU` computes in float16 and at fixed sizes. `AUTO` and `HETERO` are refused: they may choose the CPU."""
    threads: int = 1
    model: Path | None = None
    calibration: Path | None = None
    snippets: bool = True
    """Mends attention at open sizes if false. The application must set that too."""

    @property
    def declared_precision(self) -> Precision:
        return self._judged_as(self._arithmetic)

    @property
    def own_precisions(self) -> set[Precision]:
        """A device that lacks the precision takes another in silence. Only the CPU is sure to have float32."""
        is_sure = self._arithmetic == "float32" and self.device.upper() == "CPU"
        arithmetics = [self._arithmetic] if is_sure else _HINTS
        return {self._judged_as(each, in_float) for each in arithmetics for in_float in (False, not self.model)}

    @property
    def goes_by_the_file(self) -> bool:
        return "weights" not in self.given and (self.precision != "float32" or "precision" not in self.given)

    @property
    def calling(self) -> Calling:
        return "fixed" if self._is_an_npu else super().calling  # its compiler takes only fixed sizes

    @property
    def takes_weights_apart(self) -> bool:
        return True

    @property
    def _is_an_npu(self) -> bool:
        return self.device.upper().partition(".")[0] == "NPU"

    @property
    def _arithmetic(self) -> Precision:
        """Of what is not quantised."""
        return "float32" if self.precision == "int8" else self.precision

    def _judged_as(self, arithmetic: Precision, left_in_float: bool = False) -> Precision:
        if left_in_float and self.weights != "float16":
            return arithmetic
        is_quantised = self.precision == "int8" and not left_in_float
        return "int8" if is_quantised else coarsest(arithmetic, _WEIGHTS[self.weights])

    @property
    def widens(self) -> bool:
        return "int8" in (self.precision, self.weights) and not self.model

    def remedies(self, format: str) -> Sequence[Remedy]:
        return [_WITHOUT_SNIPPETS] * (self.snippets and self.device.upper() == "CPU")

    def supplied_files(self) -> Mapping[str, bytes]:
        if not self.model:
            return {}
        if not self.model.with_suffix(".bin").is_file():
            raise InvalidInput(f"{self.model} needs its weights beside it, as {self.model.stem}.bin.")
        return {_XML: self.model.read_bytes(), _BIN: self.model.with_suffix(".bin").read_bytes()}

    def read(self, files: Mapping[str, bytes]) -> Mapping[str, Entry]:
        return read_ir(files[_XML], files[_BIN])

    def convert(self, graph: FrozenGraph, samples: Sequence[Tensors]) -> Artifact:
        if self.model:
            return self.supplied_artifact(graph)
        for port in graph.inputs:
            if port.dtype.startswith("complex"):
                raise Unsupported(f'OpenVINO has no complex tensors, which "{port.name}" needs.')
        self.refuse_unless_calibrating(calibration=bool(self.calibration))
        if self.declared_precision.startswith("int8") and not find_spec("nncf"):
            way_out = f"Run: {sys.executable} -m pip install nncf"
            way_out = "Give python= an interpreter that has both." if self.build.version else way_out
            raise Unavailable(f"OpenVINO's quantiser, nncf, is not installed. {way_out}")
        with _errors("OpenVINO's converter"):
            files = self._converter(graph)(graph.files)
        for quantiser in self._quantisers(graph, samples):
            with _errors("NNCF"):
                files = quantiser(files)
        return Artifact(files, graph.inputs, graph.outputs, contents=Contents(left_in_float=self.left_in_float(files)))

    def load(self, artifact: Artifact) -> Loaded:
        compiler: Any = self._compiler()
        if self.inspected:
            compiler = partial(openvino.Inspected, handles=artifact.contents.interior.handles, **compiler.keywords)
        return self._loaded(artifact, compiler)[0]

    def profile(self, artifact: Artifact, inputs: Tensors) -> Mapping[str, float]:
        loaded, model = self._loaded(artifact, self._compiler(PERF_COUNT=True))
        for _ in range(5):  # it reports the mean, which the first run would spoil alone
            loaded.run(inputs)
        return openvino.node_times(model)

    def script(self, graph: FrozenGraph, samples: Sequence[Tensors], artifact: Artifact) -> Script:
        steps = (partial(openvino.read_model), self._compiler())
        if artifact.supplied:
            return Script(artifact.files, steps, ("inputs", "outputs"))
        converters = self._converter(graph), *self._quantisers(graph, samples)
        return Script(graph.files, (*converters, *steps), ("inputs", "outputs"))

    def _converter(self, graph: FrozenGraph) -> partial[Files]:
        if graph.format == ONNX:
            return partial(openvino.convert_onnx, compress_to_fp16=self.weights == "float16")
        outputs = [port.tensor for port in graph.outputs]
        converter = partial(openvino.convert, outputs=outputs, compress_to_fp16=self.weights == "float16")
        named = [tensor for _, results, _ in graph.wiring for tensor in results if tensor not in outputs]
        return partial(converter, named=named) if graph.wide else converter

    def _quantisers(self, graph: FrozenGraph, samples: Sequence[Tensors]) -> list[partial[Files]]:
        if self.precision != "int8":
            return [widened(partial(openvino.quantise_weights), graph)] * (self.weights == "int8")
        inputs = [port.in_the_file(graph.format) for port in graph.inputs]
        calibration = flattened(graph, self.samples_to_calibrate(graph, samples))
        return [widened(partial(openvino.quantise, inputs=inputs, calibration=calibration), graph)]

    def _compiler(self, **config: object) -> partial[openvino.Model]:
        # Its NPU computes in float16, and refuses any other hint where other devices ignore it.
        config["INFERENCE_PRECISION_HINT"] = hint = _HINTS["float16" if self._is_an_npu else self._arithmetic]
        if self.device.upper() == "CPU":
            # Pinning would put the children of every slot on the same core.
            config |= {"INFERENCE_NUM_THREADS": self.threads, "ENABLE_CPU_PINNING": False}
            config |= {} if self.snippets else {"SNIPPETS_MODE": "DISABLE"}
        # At any precision, it would quantise what quantised weights multiply, and the cache of an attention.
        no_quantising = {"DYNAMIC_QUANTIZATION_GROUP_SIZE": 0, "KV_CACHE_PRECISION": hint}
        return partial(openvino.Model, device=self.device.upper(), config=config, if_known=no_quantising)

    def _loaded(self, artifact: Artifact, compiler: partial[openvino.Model]) -> tuple[Loaded, openvino.Model]:
        core, device = openvino.core(), self.device.upper()
        # AUTO and HETERO are refused with the rest, since they choose the CPU in silence.
        if device != "CPU" and not any(device in (each, each.partition(".")[0]) for each in core.available_devices):
            raise Unavailable(f'OpenVINO finds no device "{device}". {suggest(device, core.available_devices)}')
        with _errors("OpenVINO", InvalidInput if artifact.supplied else TargetFailure):
            read = openvino.read_model(artifact.files)
        inputs = bind_inputs(artifact, [Slot(*each) for each in openvino.slots(read.inputs)])
        outputs = bind_outputs(artifact, [Slot(*each) for each in openvino.slots(read.outputs)])
        with _errors("OpenVINO"):
            model = compiler(read)
        widened = [name for name, at in outputs.items() if read.output(at).get_element_type().get_type_name() == "bf16"]
        inspection = Inspection(artifact.contents.interior, model, outputs)

        def run(tensors: Tensors) -> Tensors:
            refuse_lost_nuls("OpenVINO's Python API", artifact, tensors)
            takes = zip(inputs, model.types, strict=True)
            fed = model.feed([_fed(artifact, port, tensors[port.name], kind) for port, kind in takes])
            with _errors("OpenVINO"):
                found = model.run(fed, inspection.wanted)
            found |= {name: found[name].astype(numpy_dtype("bfloat16")) for name in widened}
            return as_the_source_gives(artifact, inspection.real(found))

        used = model.compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()  # it may ignore a hint
        arithmetic = next((name for name, hint in _HINTS.items() if hint == used), self._arithmetic)
        precision = self.with_the_file(self._judged_as(arithmetic, artifact.contents.left_in_float), artifact)
        name = None if device == "CPU" else core.get_property(device, "FULL_DEVICE_NAME")
        notes = self.file_notes(precision, artifact, inputs)
        return Loaded(run, precision, name, notes, structure=inspection.structure), model


@contextmanager
def _errors(who: str, failure: type[OpverifyError] = TargetFailure) -> Iterator[None]:
    with vendor_errors(who, _DECLINES, failure):
        try:
            yield
        except OpverifyError:
            raise
        except Exception as error:
            if _PREAMBLES.search(str(error)):
                print(error)  # the log keeps them
                error.args = (_PREAMBLES.sub("", str(error)).strip(),)
            if _STRING_TABLE.search(str(error)):
                raise Unsupported(
                    f"{who} declines the graph: its LookupTableFindV2 takes no table of strings."
                ) from None
            raise


def _fed(artifact: Artifact, port: Port, values: Array, kind: Any) -> Array:
    if port.dtype == "string":
        return as_text(port, values, kind.get_type_name() == "string")
    dtype = numpy_dtype("bfloat16") if kind.get_type_name() == "bf16" else kind.to_dtype()
    return as_the_file_takes(artifact, port, values, dtype)
