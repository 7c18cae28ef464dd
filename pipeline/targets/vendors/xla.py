"""A frozen graph as one XLA function inside TensorFlow, and as the StableHLO text that other compilers take."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opverify.pipeline.targets.vendors import Array, Files, Wanted


def jitted(files: Files, inputs: Sequence[str], outputs: Sequence[str]) -> tuple[Any, list[Any]]:
    """The function, and what it takes."""
    import tensorflow as tf

    parsed = tf.compat.v1.GraphDef.FromString(files["model.pb"])
    # Importing inside the compiled function would fail on graphs with a While.
    graph = tf.compat.v1.wrap_function(lambda: tf.import_graph_def(parsed, name=""), [])
    pruned = graph.prune(inputs, outputs)
    takes = [tf.TensorSpec(each.shape, each.dtype) for each in pruned.inputs]
    return tf.function(pruned, jit_compile=True, autograph=False), takes


def to_stablehlo(files: Files, inputs: Sequence[str], outputs: Sequence[str]) -> Files:
    function, takes = jitted(files, inputs, outputs)
    # Given values, XLA would bake in those that it needs at compile time.
    return {"model.mlir": function.experimental_get_compiler_ir(*takes)(stage="stablehlo").encode()}


def load_op_library(path: str) -> None:
    import tensorflow as tf

    tf.load_op_library(path)


def first_gpu() -> Any:
    import tensorflow as tf

    return next(map(tf.config.experimental.get_device_details, tf.config.list_physical_devices("GPU")), None)


class Model:
    def __init__(self, files: Files, inputs: Sequence[str], outputs: Sequence[str], device: str, tf32: bool) -> None:
        import tensorflow as tf

        tf.config.experimental.enable_tensor_float_32_execution(tf32)
        self.function, self.takes = jitted(files, inputs, outputs)
        self.device = device

    def feed(self, arrays: Sequence[Array]) -> list[Any]:
        import tensorflow as tf

        with tf.device(self.device):
            return [tf.constant(values, each.dtype) for values, each in zip(arrays, self.takes, strict=True)]

    def run(self, fed: list[Any], wanted: Wanted) -> dict[str, Array]:
        import tensorflow as tf

        with tf.device(self.device):
            results = self.function(*fed)
        return {
            key: np.asarray(results[at].numpy(), object if results[at].dtype == tf.string else None)
            for key, at in wanted.items()
        }
