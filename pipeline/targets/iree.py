"""IREE, from StableHLO."""

import re
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from opverify.pipeline.core.errors import TargetFailure, Unavailable, Unsupported
from opverify.pipeline.core.frozen import FrozenGraph
from opverify.pipeline.core.precision import Precision
from opverify.pipeline.core.tensors import Tensors
from opverify.pipeline.sandbox.processes import died_of
from opverify.pipeline.targets.base import Artifact, Loaded, Target
from opverify.pipeline.targets.blame import excerpt, excuse_in
from opverify.pipeline.targets.stablehlo import to_stablehlo

_SOURCE, _MODEL = "model.mlir", "model.vmfb"
_DECLINES = r"(?i)failed to legalize|illegal|unsupported|not supported|unimplemented|not implemented|unhandled"
_DRIVERS = {"cpu": "local-sync", "vulkan": "vulkan", "cuda": "cuda"}
_ARCHITECTURES = {"cpu": "llvmcpu-target-cpu", "vulkan": "vulkan-target", "cuda": "cuda-target"}


@dataclass(frozen=True)
class Iree(Target):
    name = "iree"
    summary = "IREE, from StableHLO (CUDA is untried)"
    extra = "iree"
    runtime_packages = ("iree-base-runtime",)
    compiler_packages = ("iree-base-compiler",)
    converter_packages = ("iree-base-compiler", "tensorflow")
    conversion_repeats = True

    device: Literal["cpu", "vulkan", "cuda"] = "cpu"
    architecture: str = "generic"
    precision: Literal["float32", "tf32"] = "float32"

    @property
    def declared_precision(self) -> Precision:
        return self.precision

    @property
    def compiler_flags(self) -> list[str]:
        # Left alone, it computes float64 as float32.
        flags = ["--iree-input-type=stablehlo", "--iree-input-demote-f64-to-f32=false"]
        if self.device == "cpu":
            flags += ["--iree-hal-target-device=local", "--iree-hal-local-target-device-backends=llvm-cpu"]
        else:
            flags.append(f"--iree-hal-target-device={self.device}")
        if self.device == "cpu" or self.architecture != "generic":
            flags.append(f"--iree-{_ARCHITECTURES[self.device]}={self.architecture}")
        return flags

    @property
    def driver(self) -> str:
        return _DRIVERS[self.device]

    def convert(self, graph: FrozenGraph, samples: Sequence[Tensors]) -> Artifact:
        for port in (*graph.inputs, *graph.outputs):
            if port.dtype == "bfloat16":
                raise Unsupported(f'IREE\'s runner cannot exchange the bfloat16 tensor "{port.name}".')
        return Artifact({_SOURCE: to_stablehlo(graph).encode()}, graph.inputs, graph.outputs)

    def compile(self, artifact: Artifact) -> Artifact:
        _call("IREE's compiler", [_compiler(), str(artifact.write(_SOURCE)), *self.compiler_flags, "-o", _MODEL])
        return replace(artifact, files={_MODEL: Path(_MODEL).read_bytes()})

    def load(self, artifact: Artifact) -> Loaded:
        # The runner serves every device, while the Python API fails on Vulkan's alignment of buffers.
        runner, driver = _runner(), self.driver
        device = None if self.device == "cpu" else _first_device(runner, driver)
        command = [runner, f"--module={artifact.write(_MODEL)}", f"--device={driver}", "--function=main"]
        command += [f"--input=@in{index}.npy" for index in range(len(artifact.inputs))]
        files = {port.name: Path(f"out{index}.npy") for index, port in enumerate(artifact.outputs)}

        def run(tensors: Tensors) -> Tensors:
            for index, port in enumerate(artifact.inputs):
                np.save(f"in{index}.npy", np.require(tensors[port.name], requirements="C"))
            for file in files.values():
                file.unlink(missing_ok=True)
            _call("IREE", [*command, *(f"--output=@{file}" for file in files.values())])
            found = {port: np.load(files[port.name]) for port in artifact.outputs if files[port.name].exists()}
            return {port.name: _with_its_sign(values, port.dtype) for port, values in found.items()}

        return Loaded(run, self.precision if self.device == "cuda" else "float32", device)


def _with_its_sign(values: np.ndarray, dtype: str) -> np.ndarray:
    """IREE's integers have no sign, and its runner writes them as signed."""
    return values.view(dtype) if dtype == f"u{values.dtype.name}" else values


def _compiler() -> str:
    from iree.compiler.tools.binaries import find_tool

    return str(find_tool("iree-compile"))


def _runner() -> str:
    from iree import _runtime_libs

    return str(Path(_runtime_libs.__path__[0], "iree-run-module"))


def _first_device(runner: str, driver: str) -> str:
    dump = subprocess.run([runner, f"--dump_devices={driver}"], capture_output=True, text=True, check=False)
    if found := re.search(rf"--device={driver}://.*\n#\s+(.+)", dump.stdout):
        return found[1].strip()
    raise Unavailable(f"IREE finds no {driver} device. {excerpt(dump.stderr)}".strip())


def _call(who: str, command: list[str]) -> None:
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False)
    sys.stdout.write(log := done.stdout.decode(errors="replace"))
    if done.returncode and (excuse := excuse_in(log, who, [_DECLINES], died=done.returncode < 0)):
        raise excuse
    if done.returncode < 0:
        raise TargetFailure(f"{who} {died_of(-done.returncode)}.")
    if done.returncode:
        raise TargetFailure(f"{who} failed: {excerpt(log, max(log.find('error'), 0))}")
