"""Tell what a model file is from its first bytes. Needs no TensorFlow."""

import re
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

from opverify.pipeline.core.errors import InvalidInput

_HEAD_BYTES = 4096
_ACCEPTED = "Give a GraphDef, a SavedModel, a Keras file or a checkpoint."


class Format(Enum):
    GRAPH_DEF = auto()
    SAVED_MODEL = auto()
    META_GRAPH = auto()
    KERAS_FOLDER = auto()  # what a .keras file unpacks to
    KERAS_HDF5 = auto()
    ZIP = auto()
    TAR = auto()


@dataclass(frozen=True)
class ModelFile:
    format: Format
    path: Path
    is_text: bool = False
    notes: tuple[str, ...] = ()


_MAGIC = (
    (re.compile(rb"PK\x03\x04|PK\x05\x06"), Format.ZIP),
    (re.compile(rb"\x89HDF\r\n"), Format.KERAS_HDF5),
    (re.compile(rb"\x1f\x8b|BZh\d1AY|\xfd7zXZ|.{257}ustar(\0|  \0)", re.DOTALL), Format.TAR),
)
# A protocol buffer has no magic number, but writers put its fields in order. A graph opens with a node and its name.
_BINARY_OPENINGS = (
    (re.compile(rb"\x0a[\x80-\xff]*[\x01-\x7f]\x0a"), Format.GRAPH_DEF),
    (re.compile(rb"\x0a[\x80-\xff]*[\x00-\x7f][\x12\x22\x2a]|\x12[\x80-\xff]*[\x01-\x7f]\x0a"), Format.META_GRAPH),
    (re.compile(rb"\x08\x01\x12"), Format.SAVED_MODEL),
)
_CONTROL_CHARACTER = re.compile(rb"[\x00-\x08\x0e-\x1f]")
_FIRST_FIELD = re.compile(r"^\s*(\w+)\s*[:{<]", re.MULTILINE)
_TEXT_OPENINGS = {
    **dict.fromkeys(("node", "versions", "version", "library"), Format.GRAPH_DEF),
    **dict.fromkeys(("saved_model_schema_version", "meta_graphs"), Format.SAVED_MODEL),
    **dict.fromkeys(("meta_info_def", "graph_def"), Format.META_GRAPH),
}


def _converted(kind: str, target: str) -> str:
    return (
        f"is {kind}, not a TensorFlow one. Give the TensorFlow model that it was converted from, "
        f"and verify this file against it with --target {target}:model=FILE"
    )


PYTORCH = f"is a PyTorch or pickle file, not a TensorFlow model. {_ACCEPTED}"
_MNN = _converted("an MNN model", "mnn")
_OPENVINO = _converted("an OpenVINO IR model", "openvino")
_FOREIGN_CONTENT = (
    (
        re.compile(rb"version https://git-lfs"),
        "is a Git LFS pointer, not the model itself. Fetch the model with: git lfs pull",
    ),
    (re.compile(rb"....TFL3", re.DOTALL), _converted("a TFLite model", "litert")),
    (re.compile(rb"\x08[\x02-\x1f][\x12\x1a\x22\x28\x32\x3a]"), _converted("an ONNX model", "onnxruntime")),
    (re.compile(rb"\s*(<\?xml[^>]*>\s*)?<net\b"), _OPENVINO),
    (re.compile(rb"\x80[\x02-\x05]"), PYTORCH),
    (re.compile(rb"\x93NUMPY"), f"is a NumPy array, not a model. {_ACCEPTED} Data goes with --inputs."),
    (
        re.compile(rb"\s*<(!doctype html|html)", re.IGNORECASE),
        "is a web page, not a model. Download the model again from its direct link.",
    ),
    (
        re.compile(rb'\s*\{\s*"(class_name|module|format|modelTopology)"'),
        "is a model's description in JSON, without its weights. Save the whole model: model.save('model.keras')",
    ),
)
_FOREIGN_SUFFIXES = {
    ".mnn": _MNN,
    ".xml": _OPENVINO,
    ".safetensors": PYTORCH,
    ".pbtxt": "is not a TensorFlow model in UTF-8 text. Save it as UTF-8, or export the model again.",
}


def identify(path: Path) -> ModelFile | None:
    """The format of one file, or None if it is no model of TensorFlow's."""
    return _from_head(path, _head(path))


def why_no_model(path: Path) -> str:
    """What to say, after its name, of a file that `identify` does not know."""
    head = _head(path)
    if not head:
        return "is empty. Copy or export the model again."
    for opening, reason in _FOREIGN_CONTENT:
        if opening.match(head):
            return reason
    if path.suffix == ".bin" and path.with_suffix(".xml").is_file():
        return _OPENVINO
    if b"\0MNN\0" in head:
        return _MNN
    return _FOREIGN_SUFFIXES.get(path.suffix.lower(), f"is not a TensorFlow model, or is damaged. {_ACCEPTED}")


def _head(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(_HEAD_BYTES)
    except OSError as error:
        raise InvalidInput(f'"{path}" cannot be read: {error.strerror}.') from None


def _from_head(path: Path, head: bytes) -> ModelFile | None:
    for magic, format_ in _MAGIC:
        if magic.match(head):
            return ModelFile(format_, path)
    if not _CONTROL_CHARACTER.search(head):
        field = _FIRST_FIELD.search(head.decode("utf-8-sig", "replace"))
        if field and field[1] in _TEXT_OPENINGS:
            return ModelFile(_TEXT_OPENINGS[field[1]], path, is_text=True)
        # A licence at the top can be longer than the head.
        is_only_comments = bool(head) and not field and path.suffix == ".pbtxt"
        return ModelFile(Format.GRAPH_DEF, path, is_text=True) if is_only_comments else None
    if head[4:8] == b"TFL3":
        return None
    if path.name == "saved_model.pb" and head.startswith(b"\x12"):
        return ModelFile(Format.SAVED_MODEL, path)
    for opening, format_ in _BINARY_OPENINGS:
        if opening.match(head):
            return ModelFile(Format.META_GRAPH if path.suffix == ".meta" else format_, path)
    return None
