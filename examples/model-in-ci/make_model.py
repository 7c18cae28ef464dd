"""Stands in for your training: it writes net.keras and samples/ into the current folder."""

from pathlib import Path

import keras
import numpy as np

keras.utils.set_random_seed(0)
image, gain = keras.Input((24, 24, 3), name="image"), keras.Input((1, 1, 16), name="gain")
features = keras.layers.Conv2D(16, 1, activation="relu")(image)
features = keras.layers.Conv2D(16, 3, padding="same")(features)
keras.Model([image, gain], keras.layers.Multiply(name="features")([features, gain])).save("net.keras")

# One file for each sample, keyed by the inputs' names, in the inputs' dtype.
Path("samples").mkdir(exist_ok=True)
random = np.random.default_rng(0)
for number, batch in enumerate([1, 2]):
    arrays = {
        "image": random.random((batch, 24, 24, 3), "float32"),
        "gain": random.random((batch, 1, 1, 16), "float32"),
    }
    np.savez(f"samples/{number}.npz", **arrays)
