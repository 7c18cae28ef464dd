"""Cases that grow along one measure. Each function gives the arguments of `opverify check`."""

from pathlib import Path

import numpy as np
import tensorflow as tf

from tests.support.onnx_sources import onnx_model, write_onnx
from tests.support.verifying import normal, write_graph


def tensorflow_nodes(folder: Path, count: int) -> list[object]:
    def chain(x):
        for _ in range(count):
            x = -x
        return tf.tanh(x)

    return [write_graph(folder / "nodes.pb", chain, x=(1, 8)), "--target", "mnn"]


def onnx_nodes(folder: Path, count: int) -> list[object]:
    nodes = " ".join(f"h{at + 1} = Neg(h{at})" for at in range(count))
    model = onnx_model(f"g (float[1,8] x) => (float[1,8] h{count}) {{ h0 = Tanh(x) {nodes} }}")
    return [write_onnx(folder / "nodes.onnx", model), "--target", "onnxruntime"]


def samples(folder: Path, count: int) -> list[object]:
    (data := folder / f"samples-{count}").mkdir()
    for number in range(count):
        np.save(data / f"{number}.npy", normal(1, 64, seed=number))
    model = write_graph(folder / "dense.pb", lambda x: tf.tanh(x @ normal(64, 10, scale=0.1)), x=(1, 64))
    return [model, "--inputs", data, "--target", "mnn"]


def steps(folder: Path, count: int) -> list[object]:
    model = write_graph(folder / "cell.pb", lambda x, h: tf.tanh(x + h / 2), x=(1, 64), h=(1, 64))
    return [model, "--carry", "y=h", "--steps", count, "--target", "mnn"]


GROWING = {
    "nodes of TensorFlow": (2000, tensorflow_nodes),
    "nodes of ONNX": (2000, onnx_nodes),
    "samples": (1000, samples),
    "steps": (300, steps),
}
