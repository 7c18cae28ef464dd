"""Polygraphy compares TensorFlow with ONNX Runtime, in one process. It takes MODEL..."""

import sys

from opverify.pipeline.sandbox.environment import silence_usage_reports

silence_usage_reports()

import tensorflow as tf  # noqa: E402
from polygraphy.backend.onnx import BytesFromOnnx, OnnxFromTfGraph  # noqa: E402
from polygraphy.backend.onnxrt import OnnxrtRunner, SessionFromOnnx  # noqa: E402
from polygraphy.backend.tf import GraphFromFrozen, SessionFromGraph, TfRunner  # noqa: E402
from polygraphy.comparator import Comparator, CompareFunc  # noqa: E402

if __name__ == "__main__":
    tf.compat.v1.disable_eager_execution()  # its TensorFlow runner fails otherwise
    for path in sys.argv[1:]:
        graph = GraphFromFrozen(path)
        onnx = SessionFromOnnx(BytesFromOnnx(OnnxFromTfGraph(graph, opset=18)))
        outputs = Comparator.run([TfRunner(SessionFromGraph(graph)), OnnxrtRunner(onnx)])
        if not Comparator.compare_accuracy(outputs, compare_func=CompareFunc.simple(rtol=1e-3, atol=1e-3)):
            sys.exit(f"{path} differs")
