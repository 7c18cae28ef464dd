"""Seeded Keras models that need no download. Each gives different outputs for different inputs."""

import keras
import numpy as np
from keras import layers


def _seed(seed):
    keras.backend.clear_session(free_memory=False)
    keras.utils.set_random_seed(seed)


def _calibrated(model, seed):
    """Untrained, a deep network's signal dies out or blows up. One batch sets statistics that keep it alive."""
    for layer in model.layers:
        if isinstance(layer, layers.BatchNormalization):
            layer.momentum = 0.0
    images = np.random.default_rng(seed).uniform(-1, 1, (8, *model.input_shape[1:])).astype("float32")
    model(images, training=True)
    return model


def mobilenet_v2(size=96, alpha=0.35, classes=10, seed=0):
    """Input "image", output "predictions". The published model has size=224, alpha=1.0 and classes=1000."""
    _seed(seed)
    image = keras.Input((size, size, 3), name="image")
    model = keras.applications.MobileNetV2(
        input_tensor=image, input_shape=(size, size, 3), alpha=alpha, weights=None, classes=classes
    )
    return _calibrated(keras.Model(image, model.output), seed)


def resnet50(size=224, classes=1000, seed=0):
    """Input "image", output "predictions"."""
    _seed(seed)
    image = keras.Input((size, size, 3), name="image")
    model = keras.applications.ResNet50(input_tensor=image, weights=None, classes=classes)
    return _calibrated(keras.Model(image, model.output), seed)


def transformer_encoder(vocabulary=100, length=12, width=32, heads=4, blocks=2, seed=0):
    """Input "tokens", int32 below `vocabulary`; output "logits"."""
    _seed(seed)
    tokens = keras.Input((length,), dtype="int32", name="tokens")
    x = layers.Embedding(vocabulary, width, embeddings_initializer=keras.initializers.RandomNormal(stddev=1))(tokens)
    x += np.sin(np.arange(length)[:, None] / 100 ** np.linspace(0, 1, width)).astype("float32")[None]
    for _ in range(blocks):
        attended = layers.MultiHeadAttention(heads, width // heads, dropout=0.1)(x, x)
        x = layers.LayerNormalization()(x + attended)
        hidden = layers.Dense(2 * width, activation="relu")(x)
        x = layers.LayerNormalization()(x + layers.Dense(width)(hidden))
    return keras.Model(tokens, layers.Dense(4, name="logits")(layers.GlobalAveragePooling1D()(x)))


def lstm(steps=10, features=8, units=16, seed=0):
    """Input "sequence", output "scores"."""
    _seed(seed)
    sequence = keras.Input((steps, features), name="sequence")
    return keras.Model(sequence, layers.Dense(4, name="scores")(layers.LSTM(units)(sequence)))


def small_cnn(seed=0):
    """Input "image", output "scores"; quick to build, save and convert."""
    _seed(seed)
    model = keras.Sequential(
        [
            keras.Input((8, 8, 3), name="image"),
            layers.Conv2D(4, 3, strides=2),
            layers.BatchNormalization(),
            layers.ReLU(),
            layers.Flatten(),
            layers.Dropout(0.5),
            layers.Dense(3, name="scores"),
        ]
    )
    return _calibrated(model, seed)
