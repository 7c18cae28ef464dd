"""The graphs of the study: single ops at several scales, and whole models."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tensorflow as tf

from tests.support import models
from tests.support.verifying import write_graph


@dataclass(frozen=True)
class Subject:
    name: str
    case: dict
    is_model: bool = False
    not_honest: tuple[str, ...] = ()  # runtimes that are known to lose precision on it


def _layer_norm(x, epsilon=1e-5):
    mean, variance = tf.nn.moments(x, -1, keepdims=True)
    return (x - mean) * tf.math.rsqrt(variance + epsilon)


def _attention(x, weights):
    query, key, value = (x @ weights(32, 32) for _ in range(3))
    return tf.nn.softmax(tf.matmul(query, key, transpose_b=True) / 32**0.5) @ value


def _ops(weights: Callable[..., np.ndarray]) -> dict[str, tuple[Callable, tuple[int, ...], dict]]:
    def normal(scale, mean=0):
        return {"normal": [mean, scale]}

    positive, image = {"uniform": [0.01, 50]}, (1, 17, 15, 12)
    return {
        "exp": (tf.exp, (6, 70), normal(3)),
        "log": (tf.math.log, (6, 70), positive),
        "sqrt": (tf.sqrt, (6, 70), positive),
        "reciprocal": (lambda x: 1 / (x + 0.5), (6, 70), positive),
        "tanh": (tf.tanh, (6, 70), normal(1.5)),
        "sigmoid": (tf.sigmoid, (6, 70), normal(3)),
        "swish": (lambda x: x * tf.sigmoid(x), (6, 70), normal(2)),
        "elu": (tf.nn.elu, (6, 70), normal(2)),
        "cos": (tf.cos, (6, 70), normal(5)),
        "erf": (tf.math.erf, (6, 70), normal(1)),
        "tanh-gelu": (lambda x: tf.nn.gelu(x, approximate=True), (6, 70), normal(2)),
        "polynomial": (lambda x: ((x - 3) * x + 3) * x - 1, (6, 70), normal(0.5, 1)),
        "softmax": (tf.nn.softmax, (5, 300), normal(3)),
        "log-softmax": (tf.nn.log_softmax, (5, 300), normal(3)),
        "sum": (lambda x: tf.reduce_sum(x, 1), (12, 5000), normal(1)),
        "mean": (lambda x: tf.reduce_mean(x, [1, 2]), (2, 30, 30, 6), positive),
        "variance": (lambda x: tf.nn.moments(x, 1)[1], (12, 400), normal(1, 5)),
        "cumsum": (lambda x: tf.cumsum(x, 1), (4, 500), normal(1)),
        "l2-norm": (lambda x: tf.math.l2_normalize(x, -1), (6, 130), normal(20)),
        "layer-norm": (_layer_norm, (6, 384), normal(0.3)),
        "dense": (lambda x: tf.nn.bias_add(x @ weights(700, 33), weights(33)), (9, 700), normal(1)),
        "dense-large": (lambda x: x @ (weights(300, 20) * 1e3), (9, 300), normal(50)),
        "dense-tiny": (lambda x: x @ (weights(300, 20) * 1e-3), (9, 300), normal(1e-3)),
        "dense-relu": (lambda x: tf.nn.relu(tf.nn.bias_add(x @ weights(200, 90), weights(90))), (20, 200), normal(30)),
        "pointwise": (
            lambda x: tf.nn.bias_add(tf.nn.conv2d(x, weights(1, 1, 12, 24), 1, "SAME"), weights(24)),
            image,
            normal(1),
        ),
        "conv-stride-2": (lambda x: tf.nn.conv2d(x, weights(3, 3, 12, 16), 2, "SAME"), image, normal(1)),
        "conv-3x3": (lambda x: tf.nn.conv2d(x, weights(3, 3, 12, 16), 1, "SAME"), image, normal(1)),
        "depthwise": (lambda x: tf.nn.depthwise_conv2d(x, weights(5, 5, 12, 1), [1] * 4, "SAME"), image, normal(1)),
        "average-pool": (lambda x: tf.nn.avg_pool2d(x, 3, 2, "SAME"), image, normal(1)),
        "resize": (lambda x: tf.image.resize(x, (29, 40)), image, normal(1)),
        "attention": (lambda x: _attention(x, weights), (20, 32), normal(1)),
    }


def single_ops(folder: Path, seed: int) -> Iterator[Subject]:
    rng = np.random.default_rng(seed)

    def weights(*shape):
        return (rng.normal(size=shape) / np.prod(shape[:-1]) ** 0.5).astype(np.float32)

    for name, (function, shape, data) in _ops(weights).items():
        model = write_graph(folder / f"{name}-{seed}.pb", lambda x, function=function: function(x), x=shape)
        yield Subject(
            name, {"model": model, "outputs": "y", "data": {"x": data}}, not_honest=("mnn",) * (name == "conv-3x3")
        )


def whole_models(folder: Path, seed: int) -> Iterator[Subject]:
    for build in (models.mobilenet_v2, models.transformer_encoder, models.lstm, models.small_cnn):
        model, path = build(seed=seed), folder / f"{build.__name__}-{seed}.keras"
        model.save(path)
        shapes = {model.inputs[0].name: [2, *model.inputs[0].shape[1:]]}
        yield Subject(build.__name__, {"model": path, "input_shapes": shapes}, is_model=True)
