"""XLA, as TensorFlow's `jit_compile=True` uses it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from opverify.pipeline.core.errors import Unavailable
from opverify.pipeline.core.frozen import FrozenGraph
from opverify.pipeline.core.precision import Precision
from opverify.pipeline.core.tensors import Tensors, numpy_dtype
from opverify.pipeline.targets.base import Artifact, Loaded, Target
from opverify.pipeline.targets.blame import vendor_errors
from opverify.pipeline.targets.stablehlo import XLA_DECLINES, jitted

_MODEL = "model.pb"


@dataclass(frozen=True)
class Xla(Target):
    name = "xla"
    summary = "XLA, inside TensorFlow"
    runtime_packages = ("tensorflow",)
    modules = ("tensorflow",)

    device: Literal["cpu", "gpu"] = "cpu"
    precision: Literal["float32", "tf32"] = "float32"

    @property
    def declared_precision(self) -> Precision:
        return self.precision

    def convert(self, graph: FrozenGraph, samples: Sequence[Tensors]) -> Artifact:
        return Artifact({_MODEL: graph.data}, graph.inputs, graph.outputs)  # XLA compiles on the device's own host

    def load(self, artifact: Artifact) -> Loaded:
        import tensorflow as tf

        device, has_tf32 = None, False
        if self.device == "gpu":
            if not (gpus := tf.config.list_physical_devices("GPU")):
                raise Unavailable("TensorFlow finds no GPU, and would run XLA on the CPU instead.")
            details = tf.config.experimental.get_device_details(gpus[0])
            device, has_tf32 = details.get("device_name", "GPU"), details.get("compute_capability", (0, 0)) >= (8, 0)
        tf.config.experimental.enable_tensor_float_32_execution(self.precision == "tf32")
        compiled = jitted(artifact.files[_MODEL], artifact.inputs, artifact.outputs)

        def run(tensors: Tensors) -> Tensors:
            with tf.device(f"/{self.device.upper()}:0"):
                fed = [tf.constant(tensors[port.name], port.dtype) for port in artifact.inputs]
                with vendor_errors("XLA", XLA_DECLINES):
                    results = compiled(*fed)
            return {
                port.name: np.asarray(result.numpy(), numpy_dtype(result.dtype.name))
                for port, result in zip(artifact.outputs, results, strict=True)
            }

        return Loaded(run, self.precision if has_tf32 else "float32", device)
