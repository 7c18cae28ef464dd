"""Huawei's kernel compiler, on the CPU."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from opverify.pipeline.core.errors import Unavailable
from opverify.pipeline.core.frozen import FrozenGraph
from opverify.pipeline.core.precision import Precision
from opverify.pipeline.core.tensors import Tensors
from opverify.pipeline.sandbox.pinned import Environment
from opverify.pipeline.targets.akg.kernels import program_of
from opverify.pipeline.targets.akg.lowering import lowered
from opverify.pipeline.targets.base import Artifact, Loaded, Remedy, Script, Target
from opverify.pipeline.targets.binding import in_order
from opverify.pipeline.targets.blame import vendor_errors
from opverify.pipeline.targets.vendors import akg

_VERSION = "2.10.0"
_DECLINES = r"unknown intrinsic|is not supported|not support dtype"
# For each feature: the processor that MindSpore builds for, and the flag that the host then needs.
_FEATURES = {
    "sse": ({}, "sse2"),
    "avx": ({"cpu": "core-avx2"}, "avx2"),
    "avx512": ({"cpu": "skylake-avx512"}, "avx512vl"),
}

_WITHOUT_GEMM = Remedy(
    {"gemm": "false"},
    "Matrix products are ordinary loops, and not the assembly kernel.",
    'Give akg.composite.build the attrs {"pragma_enable_matmul": False}.',
)
_UNFUSED = Remedy({"fuse": "false"}, "Each primitive is a kernel of its own.")


@dataclass(frozen=True)
class Akg(Target):
    name = "akg"
    summary = "Huawei's kernel compiler AKG, on an x86-64 CPU"
    runtime_packages = ("mindspore", "decorator")
    converter_packages = ("tensorflow",)
    modules = ("opverify.pipeline.targets.akg.preload",)
    converter_is_ours = True

    feature: Literal["avx", "sse", "avx512"] = "avx"
    """`avx` needs AVX2, and `avx512` is untried."""
    fuse: bool = True
    """Element-wise primitives share a kernel, also with a reduction that follows."""
    polyhedral: bool = True
    """Its scheduler, with its own `Exp` and `Log`. MindSpore never builds without, and some kernels then write nothing.
    """
    gemm: bool = True
    """Its assembly kernel for matrix products, which fails at many sizes."""
    threads: int = 1
    """AKG uses at most half of the logical cores."""

    @property
    def declared_precision(self) -> Precision:
        return "float32"

    @property
    def environment(self) -> Environment:
        version = self.build.version or _VERSION
        return Environment(f"akg-{version}", ("decorator==5.3.2",), 830, 2800, alone=(f"mindspore=={version}",))

    def remedies(self, format: str) -> Sequence[Remedy]:
        return [_WITHOUT_GEMM] * self.gemm + [_UNFUSED] * self.fuse

    def convert(self, graph: FrozenGraph, samples: Sequence[Tensors]) -> Artifact:
        processor = {"system": "linux", "arch": "x86_64", "feature": self.feature, **_FEATURES[self.feature][0]}
        program = program_of(*lowered(graph), processor, self.fuse)
        return Artifact({"kernels.json": json.dumps(program, indent=1).encode()}, graph.inputs, graph.outputs)

    def load(self, artifact: Artifact) -> Loaded:
        flag, host = _FEATURES[self.feature][1], Path("/proc/cpuinfo")
        if not (host.exists() and re.search(rf"\b{flag}\b", host.read_text())):
            raise Unavailable(
                f"akg:feature={self.feature} needs Linux on an x86-64 processor with {flag}, which this host is not. "
                "Choose another feature, or another host."
            )
        with vendor_errors("AKG's compiler", _DECLINES):
            model = self._loader()(artifact.files)

        def run(tensors: Tensors) -> Tensors:
            fed = model.feed([tensors[port.name] for port in artifact.inputs])
            with vendor_errors("AKG", _DECLINES):
                return model.run(fed, in_order(artifact.outputs))

        return Loaded(run, "float32")

    def script(self, graph: FrozenGraph, samples: Sequence[Tensors], artifact: Artifact) -> Script | None:
        return Script(artifact.files, (self._loader(),)) if artifact.files else None

    def _loader(self) -> partial[akg.Model]:
        attrs = {} if self.gemm else {"pragma_enable_matmul": False}
        return partial(akg.Model, attrs=attrs, poly=self.polyhedral, threads=self.threads)
