"""Intel's OpenVINO."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal

import numpy as np

from opverify.pipeline.core.errors import InvalidInput, OpverifyError, TargetFailure, Unavailable, Unsupported, suggest
from opverify.pipeline.core.frozen import FrozenGraph, Port
from opverify.pipeline.core.precision import Precision
from opverify.pipeline.core.tensors import Array, Tensors, numpy_dtype
from opverify.pipeline.targets.base import Artifact, Loaded, Slot, coarsest
from opverify.pipeline.targets.binding import (
    as_the_file_takes,
    as_the_source_gives,
    bind_inputs,
    bind_outputs,
    refuse_lost_nuls,
)
from opverify.pipeline.targets.blame import vendor_errors
from opverify.pipeline.targets.files.flow import Entry
from opverify.pipeline.targets.files.openvino import read_ir
from opverify.pipeline.targets.files.target import FileTarget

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
_HINTS: dict[Precision, str] = {"float32": "f32", "float16": "f16", "bfloat16": "bf16"}


@dataclass(frozen=True)
class OpenVino(FileTarget):
    name = "openvino"
    summary = "OpenVINO"
    extra = "openvino"
    runtime_packages = converter_packages = ("openvino",)
    modules = ("openvino",)

    precision: Literal["float32", "float16", "bfloat16"] = "float32"
    weights: Literal["float32", "float16"] = "float32"
    device: str = "CPU"
    threads: int = 1
    model: Path | None = None

    @property
    def declared_precision(self) -> Precision:
        return self._with_weights(self.precision)

    @property
    def precision_hint(self) -> str:
        return _HINTS[self.precision]

    @property
    def no_quantising(self) -> dict[str, object]:
        """At any precision, it would quantise what quantised weights multiply, and the cache of an attention."""
        return {"DYNAMIC_QUANTIZATION_GROUP_SIZE": 0, "KV_CACHE_PRECISION": self.precision_hint}

    @property
    def own_precisions(self) -> set[Precision]:
        """A device that lacks the precision takes another in silence. Only the CPU is sure to have float32."""
        is_sure = self.precision == "float32" and self.device.upper() == "CPU"
        return {self._with_weights(each) for each in ([self.precision] if is_sure else _HINTS)}

    @property
    def goes_by_the_file(self) -> bool:
        return "weights" not in self.given and (self.precision != "float32" or "precision" not in self.given)

    def _with_weights(self, arithmetic: Precision) -> Precision:
        return coarsest(arithmetic, "float16-weights" if self.weights == "float16" else "float32")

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
        import openvino as ov

        for port in graph.inputs:
            if port.dtype.startswith("complex"):
                raise Unsupported(f'OpenVINO has no complex tensors, which "{port.name}" needs.')
        Path("model.pb").write_bytes(graph.data)
        with _errors("OpenVINO's converter"):
            frontend = _frontends().load_by_framework("tf")
            source = frontend.load("model.pb")
            # Left alone, it keeps only the tensors that nothing reads, in an order of its own.
            source.override_all_outputs([source.get_place_by_tensor_name(port.tensor) for port in graph.outputs])
            ov.save_model(frontend.convert(source), _XML, compress_to_fp16=self.weights == "float16")
        return Artifact({name: Path(name).read_bytes() for name in (_XML, _BIN)}, graph.inputs, graph.outputs)

    def load(self, artifact: Artifact) -> Loaded:
        return self._compiled(artifact, {})[0]

    def profile(self, artifact: Artifact, inputs: Tensors) -> Mapping[str, float]:
        loaded, request = self._compiled(artifact, {"PERF_COUNT": True})
        for _ in range(5):  # it reports the mean, which the first run would spoil alone
            loaded.run(inputs)
        ran = (node for node in request.get_profiling_info() if node.status == type(node.status).EXECUTED)
        return {node.node_name: node.real_time.total_seconds() * 1000 for node in ran}

    def _compiled(self, artifact: Artifact, config: dict[str, object]) -> tuple[Loaded, Any]:
        core, device = _core(), self.device.upper()
        # AUTO and HETERO are refused with the rest, since they choose the CPU in silence.
        if device != "CPU" and not any(device in (each, each.partition(".")[0]) for each in core.available_devices):
            raise Unavailable(f'OpenVINO finds no device "{device}". {suggest(device, core.available_devices)}')
        artifact.write(_BIN)
        with _errors("OpenVINO", InvalidInput if artifact.supplied else TargetFailure):
            model = core.read_model(artifact.write(_XML))
        inputs = bind_inputs(artifact, [_slot(each) for each in model.inputs])
        outputs = bind_outputs(artifact, [_slot(each) for each in model.outputs])
        known = core.get_property(device, "SUPPORTED_PROPERTIES")
        config |= {key: value for key, value in self.no_quantising.items() if key in known}
        config["INFERENCE_PRECISION_HINT"] = self.precision_hint
        if device == "CPU":
            # Pinning would put the children of every slot on the same core.
            config |= {"INFERENCE_NUM_THREADS": self.threads, "ENABLE_CPU_PINNING": False}
        with _errors("OpenVINO"):
            compiled = core.compile_model(model, device, config)
            request = compiled.create_infer_request()

        def run(tensors: Tensors) -> Tensors:
            refuse_lost_nuls("OpenVINO's Python API", artifact, tensors)
            takes = zip(inputs, compiled.inputs, strict=True)
            fed = [_fed(artifact, port, tensors[port.name], slot) for port, slot in takes]
            with _errors("OpenVINO"):
                request.infer(fed)
                found = {name: _read(request.get_output_tensor(index)) for name, index in outputs.items()}
            gives = (port for port in artifact.outputs if port.name in found)
            return {port.name: as_the_source_gives(artifact, port, found[port.name]) for port in gives}

        used = compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()  # a hint can be ignored in silence
        arithmetic = next((name for name, hint in _HINTS.items() if hint == used), self.precision)
        precision = self.with_the_file(self._with_weights(arithmetic), artifact)
        name = None if device == "CPU" else core.get_property(device, "FULL_DEVICE_NAME")
        return Loaded(run, precision, name, self.file_notes(precision, artifact, inputs)), request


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
            raise


@cache
def _core() -> Any:
    import openvino as ov

    return ov.Core()


@cache
def _frontends() -> Any:
    from openvino.frontend import FrontEndManager

    return FrontEndManager()


def _slot(output: Any) -> Slot:
    shape = output.get_partial_shape()
    sizes = tuple(size.get_length() if size.is_static else -1 for size in shape) if shape.rank.is_static else None
    return Slot(tuple(sorted(output.get_names())), sizes)


def _fed(artifact: Artifact, port: Port, values: Array, slot: Any) -> Any:
    import openvino as ov

    if port.dtype == "string":
        return values.astype(bytes)
    if slot.get_element_type() == ov.Type.bf16:
        values = as_the_file_takes(artifact, port, values, numpy_dtype("bfloat16"))
        return ov.Tensor(values.view(np.float16), values.shape, ov.Type.bf16)
    return as_the_file_takes(artifact, port, values, slot.get_element_type().to_dtype())


def _read(tensor: Any) -> Array:
    kind = tensor.get_element_type().get_type_name()
    values = np.array(tensor.bytes_data if kind == "string" else tensor.data)
    return values.view(numpy_dtype("bfloat16")) if kind == "bf16" else values
