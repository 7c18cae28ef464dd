"""Write the two small networks that suite.yaml, beside this file, verifies."""

import os
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")

import keras
import numpy as np
from keras import layers


def classifier() -> keras.Model:
    """Shaped like a MobileNet. It is untrained, so one batch sets the statistics that keep its signal alive."""
    keras.utils.set_random_seed(0)
    image = keras.Input((32, 32, 3), name="image")
    x = layers.Conv2D(16, 3, strides=2, padding="same")(image)
    for channels in (32, 64):
        x = layers.ReLU(6)(layers.BatchNormalization(momentum=0)(x))
        x = layers.Conv2D(channels, 1)(layers.DepthwiseConv2D(3, strides=2, padding="same")(x))
    scores = layers.Dense(10, activation="softmax", name="scores")(layers.GlobalAveragePooling2D()(x))
    model = keras.Model(image, scores)
    model(np.random.default_rng(0).normal(size=(8, 32, 32, 3)), training=True)
    return model


def segmenter() -> keras.Model:
    """It brings coarse features back to the picture's size, as a feature pyramid does."""
    keras.utils.set_random_seed(0)
    image = keras.Input((30, 30, 3), name="image")
    fine = x = layers.Conv2D(8, 1, activation="relu", name="fine")(image)
    for depth in (1, 2):
        x = layers.Conv2D(8, 3, strides=2, padding="same", activation="relu", name=f"down{depth}")(x)
    x = layers.Resizing(30, 30, interpolation="nearest", name="enlarge")(x)
    return keras.Model(image, layers.Conv2D(2, 1, name="mask")(layers.Add(name="merge")([fine, x])), name="segmenter")


if __name__ == "__main__":
    for build in (classifier, segmenter):
        build().save(Path(__file__).with_name(f"{build.__name__}.keras"))
