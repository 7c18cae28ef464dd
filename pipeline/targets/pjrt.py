"""PJRT, the device interface of XLA, through jaxlib. The device's host needs no TensorFlow."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

import numpy as np

from opverify.pipeline.core.errors import Unavailable
from opverify.pipeline.core.frozen import FrozenGraph
from opverify.pipeline.core.precision import Precision
from opverify.pipeline.core.tensors import Tensors
from opverify.pipeline.targets.base import Artifact, Loaded, Target
from opverify.pipeline.targets.blame import vendor_errors
from opverify.pipeline.targets.stablehlo import to_stablehlo

_MODEL = "model.mlir"
_DECLINES = r"UNIMPLEMENTED|unsupported|not supported|not implemented|No registered implementation"


@dataclass(frozen=True)
class Pjrt(Target):
    name = "pjrt"
    summary = "PJRT through jaxlib, from StableHLO (CUDA and TPU are untried)"
    extra = "pjrt"
    runtime_packages = ("jaxlib", "jax")
    converter_packages = ("tensorflow",)
    conversion_repeats = True

    device: Literal["cpu", "cuda", "tpu"] = "cpu"
    precision: Literal["float32", "tf32"] = "float32"

    @property
    def declared_precision(self) -> Precision:
        return "bfloat16" if self.device == "tpu" else self.precision  # a TPU multiplies matrices in bfloat16

    def convert(self, graph: FrozenGraph, samples: Sequence[Tensors]) -> Artifact:
        text = to_stablehlo(graph)
        if self.device == "cuda" and self.precision == "float32":
            text = text.replace("#stablehlo<precision DEFAULT>", "#stablehlo<precision HIGHEST>")
            text = text.replace("precision = [DEFAULT, DEFAULT]", "precision = [HIGHEST, HIGHEST]")
        return Artifact({_MODEL: text.encode()}, graph.inputs, graph.outputs)

    def load(self, artifact: Artifact) -> Loaded:
        import jax
        from jaxlib import xla_client

        client = _client(self.device, self.precision == "tf32")
        device = client.local_devices()[0]
        with vendor_errors("PJRT", _DECLINES):
            devices = xla_client.DeviceList((device,))
            program = client.compile_and_load(artifact.files[_MODEL].decode(), devices, xla_client.CompileOptions())

        def run(tensors: Tensors) -> Tensors:
            fed = [jax.device_put(tensors[port.name], device) for port in artifact.inputs]
            with vendor_errors("PJRT", _DECLINES):
                results = program.execute_sharded(fed).disassemble_into_single_device_arrays()
                return {port.name: np.array(shards[0]) for port, shards in zip(artifact.outputs, results, strict=True)}

        if self.device == "cpu":
            return Loaded(run, "float32")
        return Loaded(run, self.declared_precision, device.device_kind)


@cache
def _client(platform: str, tf32: bool) -> Any:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # other slots share the device
    if not tf32:
        os.environ["NVIDIA_TF32_OVERRIDE"] = "0"
    import jax.extend

    jax.config.update("jax_enable_x64", True)  # 64-bit inputs would otherwise be narrowed in silence
    try:
        return jax.extend.backend.get_backend(platform)
    except RuntimeError as error:
        raise Unavailable(f"JAX finds no {platform} device. Is its plugin installed? {error}") from None
