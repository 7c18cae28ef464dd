"""Write a small image classifier to try opverify on: python examples/make_models.py FOLDER."""

import os
import sys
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


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    classifier().save(folder / "classifier.keras")
