"""PJRT, the device interface of XLA, through jaxlib. The device's host needs no TensorFlow."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

from opverify.pipeline.core.errors import Unavailable
from opverify.pipeline.core.frozen import FrozenGraph
from opverify.pipeline.core.precision import Precision
from opverify.pipeline.core.tensors import Tensors
from opverify.pipeline.targets.base import Artifact, Loaded, Script, Target
from opverify.pipeline.targets.binding import in_order
from opverify.pipeline.targets.blame import vendor_errors
from opverify.pipeline.targets.stablehlo import exporter, to_stablehlo
from opverify.pipeline.targets.vendors import Files, pjrt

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
    """It needs JAX's plugin, such as `jax[cuda12]`. `tpu` is judged as bfloat16."""
    precision: Literal["float32", "tf32"] = "float32"
    """TF32 is off unless it is asked for."""

    @property
    def declared_precision(self) -> Precision:
        return "bfloat16" if self.device == "tpu" else self.precision  # a TPU multiplies matrices in bfloat16

    def convert(self, graph: FrozenGraph, samples: Sequence[Tensors]) -> Artifact:
        files = to_stablehlo(graph)
        for rewrite in self._rewrites():
            files = rewrite(files)
        return Artifact(files, graph.inputs, graph.outputs)

    def load(self, artifact: Artifact) -> Loaded:
        loader = self._loader(artifact)
        try:
            pjrt.client(self.device, loader.keywords["environment"])
        except RuntimeError as error:
            raise Unavailable(f"JAX finds no {self.device} device. Is its plugin installed? {error}") from None
        with vendor_errors("PJRT", _DECLINES):
            model = loader(artifact.files)

        def run(tensors: Tensors) -> Tensors:
            fed = model.feed([tensors[port.name] for port in artifact.inputs])
            with vendor_errors("PJRT", _DECLINES):
                return model.run(fed, in_order(artifact.outputs))

        if self.device == "cpu":
            return Loaded(run, "float32")
        return Loaded(run, self.declared_precision, model.device.device_kind)

    def script(self, graph: FrozenGraph, samples: Sequence[Tensors], artifact: Artifact) -> Script:
        return Script(graph.files, (exporter(graph), *self._rewrites(), self._loader(artifact)))

    def _rewrites(self) -> list[partial[Files]]:
        return [partial(pjrt.at_highest_precision)] if (self.device, self.precision) == ("cuda", "float32") else []

    def _loader(self, artifact: Artifact) -> partial[pjrt.Model]:
        environment = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}  # other slots share the device
        environment |= {} if self.precision == "tf32" else {"NVIDIA_TF32_OVERRIDE": "0"}
        dtypes = [port.dtype for port in artifact.inputs]
        return partial(pjrt.Model, platform=self.device, environment=environment, dtypes=dtypes)
