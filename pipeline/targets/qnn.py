"""Qualcomm's NPU, by way of ONNX Runtime. Where there is none, the vendor's emulator stands in for it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from opverify.pipeline.core.calls import Calling
from opverify.pipeline.core.errors import InvalidInput, TargetFailure, Unavailable, Unsupported, some_of
from opverify.pipeline.core.frozen import FrozenGraph
from opverify.pipeline.core.precision import Precision
from opverify.pipeline.core.tensors import Tensors
from opverify.pipeline.sandbox.child import read_log
from opverify.pipeline.sandbox.pinned import Environment
from opverify.pipeline.targets.base import NO_OPTION, Artifact, Loaded, coarsest
from opverify.pipeline.targets.blame import vendor_errors
from opverify.pipeline.targets.onnxruntime import LOAD_DECLINES, OnnxRuntime
from opverify.pipeline.targets.vendors import Files, onnxruntime, qnn

_PLUGIN, _RUNTIME = "2.7.0", "1.32.0"
_PROVIDER = "QNNExecutionProvider"
# Qualcomm's number for each chip, and the version of its Hexagon NPU.
_CHIPS = {
    "sm8450": (36, 69),
    "sm8550": (43, 73),
    "sm8650": (57, 75),
    "sm8750": (69, 79),
    "sm8850": (87, 81),
    "sc8380xp": (60, 73),
}
_CHIPS_OWN_NAME = Path("/sys/devices/soc0/machine")
_LEFT_TO_THE_CPU = re.compile(r"\{ name: .*?, type: (\w+) \}")


@dataclass(frozen=True)
class Qnn(OnnxRuntime):
    name = "qnn"
    summary = "Qualcomm's NPU, or its emulator (untried on hardware)"
    runtime_packages = ("onnxruntime-qnn", "onnxruntime")

    precision: Literal["float16", "int8"] = "float16"
    """The NPU narrows a float32 file itself; `int8` uses ONNX Runtime's quantiser, with its settings for QNN."""
    soc: Literal["sm8450", "sm8550", "sm8650", "sm8750", "sm8850", "sc8380xp"] = "sm8650"
    """The chip to emulate. Each is a class of device."""
    provider: str = field(default="qnn", metadata=NO_OPTION)
    emulate: None = field(default=None, metadata=NO_OPTION)
    threads: int = field(default=1, metadata=NO_OPTION)

    @property
    def environment(self) -> Environment:
        version = self.build.version or _PLUGIN
        requirements = f"onnxruntime-qnn=={version}", f"onnxruntime=={_RUNTIME}"
        return Environment(f"onnxruntime-qnn-{version}", requirements, download_mb=140, installed_mb=410)

    @property
    def is_emulated(self) -> bool:
        return qnn.has_an_emulator()

    @property
    def calling(self) -> Calling:
        return "fixed"

    @property
    def goes_by_the_file(self) -> bool:
        return self.precision == "float16"  # that is of the arithmetic, whatever else the file has

    @property
    def own_precisions(self) -> set[Precision]:
        return {self.precision, "float16"}

    @property
    def widens(self) -> bool:
        return self.precision == "int8" and not self.model  # and then only to float16

    def load(self, artifact: Artifact) -> Loaded:
        loaded = super().load(artifact)
        return replace(loaded, precision=coarsest(loaded.precision, "float16"), device=self._device)

    def profile(self, artifact: Artifact, inputs: Tensors) -> Mapping[str, float]:
        return {}  # to ONNX Runtime, all that runs on the NPU is one node

    @property
    def _device(self) -> str:
        if self.is_emulated:
            return f"Qualcomm {self.soc.upper()} NPU, Hexagon v{_CHIPS[self.soc][1]} (emulated)"
        return f"Qualcomm {_CHIPS_OWN_NAME.read_text().strip()} NPU" if _CHIPS_OWN_NAME.exists() else "Qualcomm NPU"

    def _quantisers(self, graph: FrozenGraph, samples: Sequence[Tensors]) -> list[partial[Files]]:
        if self.precision == "float16":
            return []  # the NPU narrows a float32 file itself
        (usual,) = super()._quantisers(graph, samples)
        options: dict[str, Any] = usual.keywords | {"activations": f"QU{self.activations.capitalize()}"}
        return [partial(qnn.quantise_for_the_npu, **options)]

    def _loader(self, artifact: Artifact, **options: object) -> partial[onnxruntime.Model]:
        usual, (number, version) = super()._loader(artifact, **options), _CHIPS[self.soc]
        model: Any = qnn.InspectedOnTheNpu if self.inspected else qnn.OnTheNpu
        chip = {"soc_model": str(number), "htp_arch": str(version)}
        config = {key: value for key, value in usual.keywords["config"].items() if key != "session.disable_quant_qdq"}
        return partial(model, **usual.keywords | {"provider_options": chip, "config": config})

    def _started(self, artifact: Artifact, loader: partial[onnxruntime.Model]) -> onnxruntime.Model:
        with vendor_errors("Qualcomm's plugin", "(?!)", Unavailable):
            if not qnn.npus():
                raise Unavailable("This host has no Qualcomm NPU, and the emulator runs only on x86-64.")
        try:
            with vendor_errors("QNN", LOAD_DECLINES, InvalidInput if artifact.supplied else TargetFailure):
                model = loader(artifact.files)
        except Unsupported:
            if ops := some_of(dict.fromkeys(_LEFT_TO_THE_CPU.findall(read_log()))):
                quote = f"it would leave {ops} to the CPU."
                raise Unsupported(f"QNN declines the graph: {quote}", quote=quote) from None
            raise
        if model.session.get_providers()[0] != _PROVIDER:
            raise Unavailable(f"ONNX Runtime could not start {_PROVIDER}, and would run on the CPU instead.")
        return model
