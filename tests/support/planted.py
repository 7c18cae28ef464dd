"""A target that is TensorFlow itself, but for the faults that are planted in it."""

import os
import time
from dataclasses import dataclass, replace

import numpy as np

from opverify.pipeline.core.errors import Unsupported
from opverify.pipeline.targets.base import Artifact, Loaded, Target
from opverify.pipeline.targets.onnxruntime import OnnxRuntime


@dataclass(frozen=True)
class Planted(Target):
    """Each option lists nodes, joined by +."""

    name = "planted"
    summary = "A target for tests and benchmarks of diagnosis"
    modules = ("tensorflow",)
    declared_precision = "float32"

    wrong: str = ""  # each gives x * 1.05 + 0.02
    fused: str = ""  # the last is wrong, if all are there and no other is an output
    exposed: str = ""  # each is wrong only as an output of the graph
    unfed: str = ""  # a graph that has one of them as an input is declined
    declined: str = ""
    crash: str = ""
    hang: str = ""

    def convert(self, graph, samples):
        import tensorflow as tf

        graph_def = tf.compat.v1.GraphDef.FromString(graph.data)
        nodes = {node.name: node for node in graph_def.node if node.op not in ("Placeholder", "Const")}
        outputs = {tensor.partition(":")[0] for port in graph.outputs for tensor in (port.tensor, *port.aliases)}
        for name in (*_among(self.declined, nodes), *_among(self.unfed, [port.node for port in graph.inputs])):
            raise Unsupported(f'It declines "{name}".')
        if _among(self.crash, nodes):
            os.abort()
        if _among(self.hang, nodes):
            time.sleep(600)
        wrong, fused = _among(self.wrong, nodes) + _among(self.exposed, outputs), self.fused.split("+")
        if nodes.keys() >= set(fused) and outputs.isdisjoint(fused[:-1]):
            wrong.append(fused[-1])
        for name in wrong:
            _corrupt(graph_def, nodes[name])
        return Artifact({"model.pb": graph_def.SerializeToString()}, graph.inputs, graph.outputs)

    def load(self, artifact):
        import tensorflow as tf

        with tf.Graph().as_default() as graph:
            tf.import_graph_def(tf.compat.v1.GraphDef.FromString(artifact.files["model.pb"]), name="")
        unoptimised = tf.compat.v1.ConfigProto(graph_options={"rewrite_options": {"disable_meta_optimizer": True}})

        def run(tensors):
            with tf.compat.v1.Session(graph=graph, config=unoptimised) as session:
                fed = {port.tensor: tensors[port.name] for port in artifact.inputs}
                results = session.run({port.name: port.tensor for port in artifact.outputs}, fed)
            return {name: np.asarray(values) for name, values in results.items()}

        return Loaded(run, "float32")


@dataclass(frozen=True)
class Fusing(OnnxRuntime):
    """It gets a supplied file wrong, but not while its inner tensors are read."""

    name = "fusing"

    def load(self, artifact):
        loaded = super().load(artifact)
        if self.inspected or not artifact.supplied:
            return loaded
        return replace(loaded, run=lambda tensors: {name: each + 1 for name, each in loaded.run(tensors).items()})


def can_import(module: str) -> bool:
    """For a sandbox child."""
    try:
        __import__(module)
    except ModuleNotFoundError:
        return False
    return True


def _among(listed, names):
    return [name for name in listed.split("+") if name in names]


def _corrupt(graph_def, node):
    import tensorflow as tf

    name, of_floats = node.name, {"T": {"type": tf.float32.as_datatype_enum}}
    for suffix, value in (("scale", 1.05), ("offset", 0.02)):
        constant = {"dtype": of_floats["T"], "value": {"tensor": tf.make_tensor_proto(value, tf.float32)}}
        graph_def.node.add(name=f"{name}/{suffix}", op="Const", input=[f"^{name}/right"], attr=constant)  # in its loop
    node.name = f"{name}/right"
    graph_def.node.add(name=f"{name}/scaled", op="Mul", input=[node.name, f"{name}/scale"], attr=of_floats)
    graph_def.node.add(name=name, op="AddV2", input=[f"{name}/scaled", f"{name}/offset"], attr=of_floats)
