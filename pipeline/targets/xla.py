"""XLA, as TensorFlow's `jit_compile=True` uses it."""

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
from opverify.pipeline.targets.stablehlo import XLA_DECLINES
from opverify.pipeline.targets.vendors import xla

_MODEL = "model.pb"


@dataclass(frozen=True)
class Xla(Target):
    name = "xla"
    summary = "XLA, inside TensorFlow"
    runtime_packages = ("tensorflow",)
    modules = ("tensorflow",)
    takes_open_sizes = True
    compiles_when_called = True

    device: Literal["cpu", "gpu"] = "cpu"
    precision: Literal["float32", "tf32"] = "float32"
    """TF32 is off unless it is asked for."""

    @property
    def declared_precision(self) -> Precision:
        return self.precision

    def convert(self, graph: FrozenGraph, samples: Sequence[Tensors]) -> Artifact:
        return Artifact({_MODEL: graph.data}, graph.inputs, graph.outputs)  # XLA compiles on the device's own host

    def load(self, artifact: Artifact) -> Loaded:
        device, has_tf32 = None, False
        if self.device == "gpu":
            if (gpu := xla.first_gpu()) is None:
                raise Unavailable("TensorFlow finds no GPU, and would run XLA on the CPU instead.")
            device, has_tf32 = gpu.get("device_name", "GPU"), gpu.get("compute_capability", (0, 0)) >= (8, 0)
        model = self._loader(artifact)(artifact.files)

        def run(tensors: Tensors) -> Tensors:
            fed = model.feed([tensors[port.name] for port in artifact.inputs])
            with vendor_errors("XLA", XLA_DECLINES):
                return model.run(fed, in_order(artifact.outputs))

        return Loaded(run, self.precision if has_tf32 else "float32", device)

    def script(self, graph: FrozenGraph, samples: Sequence[Tensors], artifact: Artifact) -> Script:
        return Script({_MODEL: graph.data}, (self._loader(artifact),))

    def _loader(self, artifact: Artifact) -> partial[xla.Model]:
        inputs, outputs = ([port.tensor for port in ports] for ports in (artifact.inputs, artifact.outputs))
        device = f"/{self.device.upper()}:0"
        return partial(xla.Model, inputs=inputs, outputs=outputs, device=device, tf32=self.precision == "tf32")
