"""What does a verdict on a large model cost, beside its weights and beside a script that converts and runs it?

python -m benchmarks.large_models [--layers 16] [FORMAT:TARGET]...

Each layer is a product with 4096 x 4096 weights, which is 64 MiB. The ONNX model keeps them in a file of their own.
"""

import argparse
import os
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from tests.support.lab import OPVERIFY

WIDTH = 4096
BARE_ONNX = """
import sys, numpy as np, onnxruntime
onnxruntime.InferenceSession(sys.argv[1]).run(None, {"x": np.ones((1, 4096), "float32")})
"""


def weights(layers):
    rng = np.random.default_rng(0)
    return ((rng.random((WIDTH, WIDTH), np.float32) - 0.5) * np.float32((12 / WIDTH) ** 0.5) for _ in range(layers))


def write_onnx(folder, layers):
    from onnx import TensorProto, helper

    names, tensors = ["x", *(f"h{number}" for number in range(1, layers)), "y"], []
    with (folder / "weights.bin").open("wb") as file:
        for number, values in enumerate(weights(layers)):
            place = {"location": "weights.bin", "offset": file.tell(), "length": file.write(values)}
            entries = [{"key": key, "value": str(value)} for key, value in place.items()]
            kind = {"data_type": TensorProto.FLOAT, "data_location": TensorProto.EXTERNAL}
            tensors.append(TensorProto(name=f"w{number}", dims=values.shape, external_data=entries, **kind))
    nodes = [helper.make_node("MatMul", [names[at], f"w{at}"], [names[at + 1]]) for at in range(layers)]
    x, y = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, (1, WIDTH))] for name in "xy")
    graph = helper.make_graph(nodes, "large", x, y, tensors)
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18)])
    (path := folder / "large.onnx").write_bytes(model.SerializeToString())
    return path


def write_tensorflow(folder, layers):
    import tensorflow as tf

    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder("float32", (1, WIDTH), "x")
        for values in weights(layers):
            x = x @ values
        tf.negative(x, "y")
    (path := folder / "large.pb").write_bytes(graph.as_graph_def().SerializeToString())
    return path


def measured(command, folder):
    """The seconds, and the peak of all its processes together, in which a page that they share counts once."""
    quiet = {"OPVERIFY_HOME": tempfile.mkdtemp(dir=folder), "ORT_DISABLE_TELEMETRY": "1", "TF_CPP_MIN_LOG_LEVEL": "3"}
    start, peak = time.perf_counter(), 0
    with tempfile.TemporaryFile() as log:
        process = psutil.Popen(command, env=os.environ | quiet, cwd=folder, stdout=log, stderr=log)
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, sum(each.memory_full_info().pss for each in (process, *process.children(True))))
            time.sleep(0.1)
        log.seek(0)
        assert process.returncode == 0, log.read().decode()[-2000:]
    return time.perf_counter() - start, peak


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=16)
    parser.add_argument("pairs", nargs="*", default=["onnx:onnxruntime", "tensorflow:mnn", "tensorflow:openvino"])
    options = parser.parse_args()
    size, models = options.layers * WIDTH * WIDTH * 4, {}
    with tempfile.TemporaryDirectory() as folder:
        for format, _, target in (each.partition(":") for each in options.pairs):
            write = {"onnx": write_onnx, "tensorflow": write_tensorflow}[format]
            model = models[format] = models.get(format) or write(Path(folder), options.layers)
            bare = (
                ["-c", BARE_ONNX] if format == "onnx" else ["-P", Path(__file__).parent / "speed/bare_loop.py", target]
            )
            theirs = measured([sys.executable, *bare, model], folder)
            ours = measured([OPVERIFY, "check", model, "--target", target], folder)
            print(
                f"{format} on {target}, {size / 2**30:.2f} GiB: {ours[1] / size:.1f} times the weights in memory "
                f"(the script: {theirs[1] / size:.1f}), and {ours[0] / theirs[0]:.1f} times the script's "
                f"{theirs[0]:.1f} s",
                flush=True,
            )


if __name__ == "__main__":
    main()
