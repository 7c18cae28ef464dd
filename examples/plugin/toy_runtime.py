"""A toy runtime as a target. Yours would call its own converter in `convert`, and its interpreter in `load`."""

import io
import json
from dataclasses import dataclass
from typing import Literal

import numpy as np

from opverify.plugin import Artifact, Loaded, Target, Unsupported

KERNELS = {
    "Identity": lambda x: x,
    "Abs": np.abs,
    "Neg": np.negative,
    "Relu": lambda x: np.maximum(x, 0),
    "Round": lambda x: np.floor(x + 0.5).astype(x.dtype),  # the planted bug: halves should go to the even neighbour
    "AddV2": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
}


@dataclass(frozen=True)
class ToyRuntime(Target):
    name = "toy-runtime"
    summary = "A toy runtime with a planted bug"
    runtime_packages = ("toy-runtime",)  # the history keeps their versions
    converter_packages = ("tensorflow",)  # so `convert` runs where TensorFlow is already loaded

    precision: Literal["float32", "float16"] = "float32"  # a field is an option: toy-runtime:precision=float16

    @property
    def declared_precision(self):
        return self.precision

    def convert(self, graph, samples):
        import tensorflow as tf

        constants, steps = {}, {}
        for node in tf.compat.v1.GraphDef.FromString(graph.data).node:
            if node.op == "Const":
                constants[node.name] = tf.make_ndarray(node.attr["value"].tensor)
            elif node.op in KERNELS:
                steps[node.name] = node.op, list(node.input)
            elif node.op != "Placeholder":
                raise Unsupported(f"The toy runtime has no kernel for {node.op}.")
        np.savez(weights := io.BytesIO(), **constants)
        files = {"steps.json": json.dumps(steps).encode(), "weights.npz": weights.getvalue()}
        return Artifact(files, graph.inputs, graph.outputs)

    def load(self, artifact):
        constants, steps = dict(np.load(artifact.write("weights.npz"))), json.loads(artifact.files["steps.json"])

        def run(inputs):
            known = constants | {port.node: inputs[port.name] for port in artifact.inputs}

            def value_of(tensor):
                if (name := tensor.removesuffix(":0")) not in known:
                    op, operands = steps[name]
                    known[name] = KERNELS[op](*map(value_of, operands))
                value = np.asarray(known[name])
                return value.astype(self.precision) if value.dtype == np.float32 else value

            return {port.name: value_of(port.tensor) for port in artifact.outputs}

        return Loaded(run, self.precision)
