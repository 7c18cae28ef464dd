"""IREE, from StableHLO or from ONNX."""

import re
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from opverify.pipeline.core.errors import InvalidInput, TargetFailure, Unavailable, Unsupported
from opverify.pipeline.core.frozen import FrozenGraph
from opverify.pipeline.core.precision import Precision
from opverify.pipeline.core.source_formats import ONNX, TENSORFLOW
from opverify.pipeline.core.tensors import Tensors
from opverify.pipeline.sandbox.processes import died_of, signal_name
from opverify.pipeline.targets.base import Artifact, Loaded, Script, Target
from opverify.pipeline.targets.binding import in_order
from opverify.pipeline.targets.blame import excerpt, excuse_in, vendor_errors
from opverify.pipeline.targets.stablehlo import exporter, to_stablehlo
from opverify.pipeline.targets.vendors import Files, iree

_DECLINES = (
    r"(?i)failed to legalize|illegal|unsupported|not supported|unimplemented|not implemented|unhandled|"
    r"missing onnx opset"  # it has only ops of another domain
)
_IMPORTER_DECLINES = r"unsupported|not supported|not implemented|unhandled|Unknown ONNX tensor element type"
_INPUT_TYPES = {TENSORFLOW: "stablehlo", ONNX: "onnx"}
# IREE has no description of Hopper and the large Blackwells. Their drivers compile the PTX of an older GPU.
_NOT_DESCRIBED = re.compile(r"sm_(90|1[01]\d)[af]?|h[12]00|hopper", re.IGNORECASE)
_NO_SUCH_ARCHITECTURE = re.compile(r"Unknown \w+ target|missing GPU target")
_ARCHITECTURES = {"cpu": "llvmcpu-target-cpu", "vulkan": "vulkan-target", "cuda": "cuda-target"}


@dataclass(frozen=True)
class Iree(Target):
    name = "iree"
    summary = "IREE, from StableHLO or ONNX (CUDA is untried)"
    extra = "iree"
    formats = (TENSORFLOW, ONNX)
    runtime_packages = ("iree-base-runtime",)
    compiler_packages = ("iree-base-compiler",)
    converter_packages = ("iree-base-compiler", "tensorflow")
    conversion_repeats = True

    device: Literal["cpu", "vulkan", "cuda"] = "cpu"
    architecture: str = "generic"
    """Such as `host` or `sm_80`. IREE has no description of `sm_90` to `sm_110`, which get the code for `sm_80`."""
    precision: Literal["float32", "tf32"] = "float32"
    """`tf32` only declares it."""

    @property
    def declared_precision(self) -> Precision:
        return self.precision

    def convert(self, graph: FrozenGraph, samples: Sequence[Tensors]) -> Artifact:
        for port in (*graph.inputs, *graph.outputs):
            if port.dtype == "bfloat16" or (port.dtype, graph.format) == ("string", ONNX):
                raise Unsupported(f'IREE\'s runner cannot exchange the {port.dtype} tensor "{port.name}".')
        if graph.format != ONNX:
            return Artifact(to_stablehlo(graph), graph.inputs, graph.outputs)
        with vendor_errors("IREE's importer", _IMPORTER_DECLINES):
            return Artifact(iree.import_onnx(graph.files), graph.inputs, graph.outputs)

    def compile(self, artifact: Artifact) -> Artifact:
        with _errors("IREE's compiler"):
            return replace(artifact, files=self._compiler(artifact)(artifact.files))

    def load(self, artifact: Artifact) -> Loaded:
        device = None
        if self.device != "cpu":
            device, complaints = iree.first_device(self.device)
            if device is None:
                raise Unavailable(f"IREE finds no {self.device} device. {excerpt(complaints)}".strip())
        model = self._loader(artifact)(artifact.files)

        def run(tensors: Tensors) -> Tensors:
            fed = model.feed([tensors[port.name] for port in artifact.inputs])
            with _errors("IREE"):
                return model.run(fed, in_order(artifact.outputs))

        notes = [f"IREE cannot compile for {self.architecture}, so this is its code for {self._compiled_for}."]
        precision = self.precision if self.device == "cuda" else "float32"
        return Loaded(run, precision, device, tuple(notes * (self._compiled_for != self.architecture)))

    def script(self, graph: FrozenGraph, samples: Sequence[Tensors], artifact: Artifact) -> Script:
        importer = partial(iree.import_onnx) if graph.format == ONNX else exporter(graph)
        return Script(graph.files, (importer, self._compiler(artifact), self._loader(artifact)))

    def _compiler(self, artifact: Artifact) -> partial[Files]:
        # Left alone, it computes float64 as float32.
        flags = [f"--iree-input-type={_INPUT_TYPES[artifact.format]}", "--iree-input-demote-f64-to-f32=false"]
        if self.device == "cpu":
            flags += ["--iree-hal-target-device=local", "--iree-hal-local-target-device-backends=llvm-cpu"]
        else:
            flags.append(f"--iree-hal-target-device={self.device}")
        if self.device == "cpu" or self.architecture != "generic":
            flags.append(f"--iree-{_ARCHITECTURES[self.device]}={self._compiled_for}")
        return partial(iree.compile_module, flags=flags)

    @property
    def _compiled_for(self) -> str:
        return "sm_80" if self.device == "cuda" and _NOT_DESCRIBED.fullmatch(self.architecture) else self.architecture

    def _loader(self, artifact: Artifact) -> partial[iree.Model]:
        driver = "local-sync" if self.device == "cpu" else self.device
        return partial(iree.Model, driver=driver, output_dtypes=[port.dtype for port in artifact.outputs])


@contextmanager
def _errors(who: str) -> Iterator[None]:
    try:
        yield
    except subprocess.CalledProcessError as ended:
        log, status = ended.stdout, ended.returncode
        if _NO_SUCH_ARCHITECTURE.search(log):
            raise InvalidInput(f"{who} does not know that architecture. Name another, or leave it out.") from None
        if excuse := excuse_in(log, who, [_DECLINES], died=status < 0):
            raise excuse from None
        if status < 0:
            raise TargetFailure(f"{who} {died_of(-status)}.", signal=signal_name(-status)) from None
        quote = excerpt(log, max(log.find("error"), 0))
        raise TargetFailure(f"{who} failed: {quote}", quote=quote) from None
