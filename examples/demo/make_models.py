"""Write the two small networks that suite.yaml verifies, and the samples that the guides use, beside this file."""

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
    x = layers.BatchNormalization(momentum=0)(layers.GlobalAveragePooling2D()(x))
    scores = layers.Dense(10, activation="softmax", name="scores")(x)
    model = keras.Model(image, scores)
    model(np.random.default_rng(0).normal(size=(64, 32, 32, 3)), training=True)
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


def write_samples(folder: Path) -> None:
    """They stand in for a data set. Each is labelled with the class that the classifier gives it."""
    folder.mkdir(exist_ok=True)
    images = np.random.default_rng(1).normal(size=(80, 1, 32, 32, 3)).astype(np.float32)
    for number, image in enumerate(images):
        np.save(folder / f"{number}.npy", image)
    np.savetxt(folder.with_name("labels.txt"), np.argmax(classifier()(images[:, 0]), axis=1), "%d")


if __name__ == "__main__":
    for build in (classifier, segmenter):
        build().save(Path(__file__).with_name(f"{build.__name__}.keras"))
    write_samples(Path(__file__).with_name("samples"))
