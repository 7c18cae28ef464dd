"""Look through a Keras model's configuration before Keras builds anything from it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
from keras.src.legacy import layers as legacy_layers

from opverify.pipeline.errors import InvalidInput

_EXPORT = "Load the model in Python, export it with model.export('folder'), and give that SavedModel."
_UNSAFE = {
    **dict.fromkeys(("Lambda", "__lambda__", "TorchModuleWrapper", "JaxLayer", "FlaxLayer"), "runs Python code"),
    **dict.fromkeys(("TFOpLambda", "SlicingOpLambda", "TensorFlowOpLayer"), "calls any function that the file names"),
    "TFSMLayer": "loads another model from a path",
}
_MODELS = ("Sequential", "Functional", "Model")

# Arguments that Keras 2 wrote and Keras 3 rejects, each with the one value at which it makes no difference.
_ANY = object()
_UNUSED_KERNEL = dict.fromkeys(("kernel_initializer", "kernel_regularizer", "kernel_constraint"), _ANY)
_OBSOLETE: dict[str, dict[str, object]] = {
    **dict.fromkeys(
        ("DepthwiseConv1D", "DepthwiseConv2D", "SeparableConv1D", "SeparableConv2D"), {"groups": 1} | _UNUSED_KERNEL
    ),
    **dict.fromkeys(("Conv1DTranspose", "Conv2DTranspose", "Conv3DTranspose"), {"groups": 1}),
    **dict.fromkeys(
        ("RNN", "SimpleRNN", "LSTM", "GRU", "ConvLSTM1D", "ConvLSTM2D", "ConvLSTM3D"),
        {"time_major": False, "implementation": _ANY},
    ),
    "MultiHeadAttention": dict.fromkeys(("query_shape", "key_shape", "value_shape"), _ANY),
}


def refuse_unsafe(config: Any, path: Path) -> None:
    """Let through only Keras's own layers, and of those only the ones that run no code and open no file."""
    layers = [config, *(layer for model in _objects(config) for layer in _layers_of(model))]
    for item in _objects(config):
        kind, settings = item["class_name"], item.get("config")
        name = settings.get("name", kind) if isinstance(settings, dict) else kind
        if kind in _UNSAFE:
            raise InvalidInput(f'"{path}" has the unsafe {kind} layer "{name}", which {_UNSAFE[kind]}. {_EXPORT}')
        if isinstance(settings, dict) and any(
            isinstance(settings.get(key), str) for key in ("vocabulary", "idf_weights")
        ):
            raise InvalidInput(f'"{path}" has the unsafe layer "{name}", which reads a vocabulary file. {_EXPORT}')
        if kind == "function":
            if not (isinstance(settings, str) and hasattr(keras.activations, settings) and _is_from_keras(item)):
                raise InvalidInput(f'"{path}" needs the custom function "{settings}", whose code it lacks. {_EXPORT}')
        elif not _is_from_keras(item) or ("module" not in item and _is_among(item, layers) and not _is_layer(kind)):
            raise InvalidInput(f'"{path}" needs the custom layer or object "{kind}", whose code it lacks. {_EXPORT}')


def modernise(config: Any) -> None:
    """Rewrite in place what Keras 2 wrote and Keras 3 does not read."""
    for item in _objects(config):
        if isinstance(settings := item.get("config"), dict):
            for argument, harmless in _OBSOLETE.get(item["class_name"], {}).items():
                if argument in settings and harmless in (_ANY, settings[argument]):
                    del settings[argument]


def _objects(config: Any) -> Iterator[dict[str, Any]]:
    """Everything that Keras would build, at any depth."""
    pending = [config]
    while pending:
        item = pending.pop()
        if isinstance(item, dict):
            if isinstance(item.get("class_name"), str):
                yield item
            pending += reversed(item.values())
        elif isinstance(item, list):
            pending += reversed(item)


def _layers_of(item: dict[str, Any]) -> list[Any]:
    if item["class_name"] not in _MODELS:
        return []
    settings = item["config"]
    return list(settings if isinstance(settings, list) else settings.get("layers", ()))


def _is_among(item: object, items: list[Any]) -> bool:
    return any(item is other for other in items)


def _is_layer(kind: str) -> bool:
    return kind in _MODELS or hasattr(keras.layers, kind) or hasattr(legacy_layers, kind)


def _is_from_keras(item: dict[str, Any]) -> bool:
    """HDF5 files name no modules, and Keras then looks only among its own classes."""
    module = str(item.get("module", "keras"))
    if item["class_name"] == "function":
        return module in ("builtins", "keras") or module.startswith(("keras.activations", "keras.src.activations"))
    return module.partition(".")[0] == "keras"
