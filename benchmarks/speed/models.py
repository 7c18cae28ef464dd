"""Thousands of small frozen graphs from `x` to `y`, each with its own size and weights."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf

_CHANNELS = 8


def _depthwise(x, rng):
    return tf.nn.depthwise_conv2d(x, _weights(rng, 3, 3, _CHANNELS, 1), [1] * 4, "SAME")


def _gated(x, rng):
    return x * tf.tanh(x + _weights(rng, _CHANNELS))


def _classes(x, rng):
    return tf.nn.softmax(x * _weights(rng, _CHANNELS))


def _pooled(x, rng):
    return tf.reduce_max(x - _weights(rng, _CHANNELS), axis=(1, 2))


def _weights(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def write_models(folder: Path, count: int) -> list[Path]:
    paths, kinds = [], (_depthwise, _gated, _classes, _pooled)
    for number in range(count):
        rng, graph = np.random.default_rng(number), tf.Graph()
        with graph.as_default():
            x = tf.compat.v1.placeholder("float32", [1, *rng.integers(4, 21, size=2), _CHANNELS], "x")
            tf.square(kinds[number % len(kinds)](x, rng), name="y")
        paths.append(folder / f"{number}.pb")
        paths[-1].write_bytes(graph.as_graph_def().SerializeToString())
    return paths


def write_suite(models: Sequence[Path], targets: Sequence[str]) -> Path:
    suite = models[0].with_name("suite.json")
    suite.write_text(json.dumps({"targets": list(targets), "cases": [{"model": model.name} for model in models]}))
    return suite
