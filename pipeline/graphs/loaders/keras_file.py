"""A Keras model: an unpacked .keras file, or an HDF5 file of Keras 2 or 3."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import keras

from opverify.pipeline import limits
from opverify.pipeline.errors import InvalidInput
from opverify.pipeline.graphs.formats import Format, ModelFile
from opverify.pipeline.graphs.loaders.keras_config import modernise, refuse_unsafe
from opverify.pipeline.graphs.loaders.keras_tracing import trace
from opverify.pipeline.graphs.model import Model

_LONGEST_CAUSE = 300


def load_keras(file: ModelFile, scratch: Path) -> Model:
    keras.backend.clear_session(free_memory=False)  # so that a nameless layer gets the same name in every process
    with _failures_explained(file.path):
        path = (
            _vetted_hdf5(file.path, scratch) if file.format is Format.KERAS_HDF5 else _vetted_folder(file.path, scratch)
        )
        return trace(keras.saving.load_model(path, compile=False, safe_mode=True))


@contextmanager
def _failures_explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, TypeError, LookupError, AttributeError, RuntimeError, ImportError) as error:
        root: BaseException = error
        while isinstance(root, TypeError) and root.__context__:  # each level of a model adds its whole configuration
            root = root.__context__
        cause = " ".join(str(root).split())[:_LONGEST_CAUSE].rstrip(".")
        raise InvalidInput(
            f'Keras {keras.__version__} cannot load "{path}": {cause}. If the file is whole, '
            "export it as a SavedModel with the Keras that wrote it, and give that."
        ) from None


def _vetted_folder(folder: Path, scratch: Path) -> Path:
    """A folder with the vetted configuration and the weights, and nothing else that Keras might pick up."""
    vetted = scratch / "keras"
    vetted.mkdir()
    if (folder / "config.json").stat().st_size > limits.KERAS_CONFIG_BYTES:
        raise InvalidInput(
            f'The configuration in "{folder}" is larger than the limit of {limits.KERAS_CONFIG_BYTES >> 20} MiB. '
            "Export the model as a SavedModel, and give that."
        )
    config = _vetted_config((folder / "config.json").read_text(encoding="utf-8"), folder)
    (vetted / "config.json").write_text(json.dumps(config), encoding="utf-8")
    weights = folder / "model.weights.h5"
    if not weights.is_file():
        raise InvalidInput(f'The weights are missing: "{folder}" has no {weights.name}. Save the model again.')
    with _open_hdf5(weights):
        (vetted / weights.name).symlink_to(weights.absolute())
    if (folder / "assets").is_dir():
        (vetted / "assets").symlink_to((folder / "assets").absolute())
    return vetted


def _vetted_hdf5(path: Path, scratch: Path) -> Path:
    with _open_hdf5(path) as file:
        text = file.attrs.get("model_config")
    if text is None:
        raise InvalidInput(
            f'"{path}" holds only weights, not the layers that use them. Build the model in Python, '
            "call load_weights, and save all of it: model.save('model.keras')"
        )
    config = _vetted_config(text, path)
    vetted = scratch / "model.h5"  # Keras goes by the suffix
    if config == json.loads(text):
        vetted.symlink_to(path.absolute())
    else:
        with h5py.File(shutil.copyfile(path, vetted), "r+") as file:
            file.attrs["model_config"] = json.dumps(config)
    return vetted


def _vetted_config(text: str | bytes, path: Path) -> Any:
    config = json.loads(text)
    config.pop("compile_config", None)  # a custom loss or optimiser plays no part in predicting
    refuse_unsafe(config, path)
    modernise(config)
    return config


@contextmanager
def _open_hdf5(path: Path) -> Iterator[h5py.File]:
    """Open a file that is known to take nothing from other files and to fit the limit once decompressed."""
    try:
        file = h5py.File(path, "r")
    except OSError:
        raise InvalidInput(f'"{path}" is truncated or damaged. Copy or save the model again.') from None
    with file:
        links: dict[str, Any] = {}
        file.visititems_links(links.__setitem__)
        size = 0
        for name, link in links.items():
            item = file[name] if isinstance(link, h5py.HardLink) else None
            is_dataset = isinstance(item, h5py.Dataset)
            if item is None or (is_dataset and (item.external or item.is_virtual)):
                raise InvalidInput(
                    f'"{path}" takes {name!r} through a link or from an external file, which is refused. '
                    "Save the model again with model.save."
                )
            size += item.nbytes if is_dataset else 0
        if size > limits.UNPACKED_BYTES:
            raise InvalidInput(
                f'"{path}" unpacks to more than the limit of {limits.UNPACKED_BYTES / limits.GIB:g} GiB. '
                "Verify the model in parts."
            )
        yield file
