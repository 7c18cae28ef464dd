"""The least that a check can do: convert, run one input, call allclose. It takes RUNTIME[,RUNTIME...] MODEL...

It has no isolation, error budget or history, and calls the vendors directly, so that none of our costs is in it.
"""

import sys
from pathlib import Path

from opverify.pipeline.sandbox.environment import silence_usage_reports

silence_usage_reports()

import numpy as np  # noqa: E402
import tensorflow as tf  # noqa: E402


class Subject:
    def __init__(self, path: str) -> None:
        self.path = path
        self.graph_def = tf.compat.v1.GraphDef.FromString(Path(path).read_bytes())
        self.shape = [size.size for size in self.graph_def.node[0].attr["shape"].shape.dim]
        self.x = np.random.default_rng(0).standard_normal(self.shape, np.float32)

    def tensorflow(self):
        unoptimised = tf.compat.v1.ConfigProto(graph_options={"rewrite_options": {"disable_meta_optimizer": True}})
        with tf.compat.v1.Session(graph=tf.Graph(), config=unoptimised) as session:
            x, y = tf.import_graph_def(self.graph_def, return_elements=["x:0", "y:0"])
            return session.run(y, {x: self.x})

    def mnn(self):
        import _tools
        from MNN import expr, nn

        _tools.mnnconvert(["", "-f", "TF", "--modelFile", self.path, "--MNNModel", "y.mnn", "--keepInputFormat=1"])
        [y] = nn.load_module_from_file("y.mnn", ["x"], ["y"]).forward([expr.const(self.x, self.shape, expr.NHWC)])
        y = expr.convert(y, expr.NHWC)
        return y.read().copy()

    def litert(self):
        from ai_edge_litert.interpreter import Interpreter

        ends = {"input_arrays_with_shape": [("x", self.shape)], "output_arrays": ["y"]}
        model = Interpreter(
            model_content=tf.compat.v1.lite.TFLiteConverter(self.graph_def, None, None, **ends).convert()
        )
        model.allocate_tensors()
        [x], [y] = model.get_input_details(), model.get_output_details()
        model.set_tensor(x["index"], self.x)
        model.invoke()
        return model.get_tensor(y["index"])

    def onnxruntime(self):
        from onnxruntime import InferenceSession
        from tf2onnx.convert import from_graph_def

        converted = from_graph_def(self.graph_def, input_names=["x:0"], output_names=["y:0"], opset=18)[0]
        return InferenceSession(converted.SerializeToString()).run(["y:0"], {"x:0": self.x})[0]

    def openvino(self):
        import openvino

        Subject.core = getattr(Subject, "core", None) or openvino.Core()
        return Subject.core.compile_model(self.path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(self.x)[0]

    def xla(self):
        whole = tf.compat.v1.wrap_function(lambda: tf.import_graph_def(self.graph_def, name=""), [])
        return tf.function(whole.prune("x:0", "y:0"), jit_compile=True, autograph=False)(tf.constant(self.x))


if __name__ == "__main__":
    runtimes, *paths = sys.argv[1:]
    for subject in map(Subject, paths):
        expected = subject.tensorflow()
        for runtime in runtimes.split(","):
            if not np.allclose(getattr(subject, runtime)(), expected, rtol=1e-3, atol=1e-3):
                sys.exit(f"{subject.path} differs on {runtime}")
