"""Reading an ONNX model from its file, folder or archive, with the weights that it keeps in other files."""

import math
import os
import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from opverify.pipeline.core import tensors
from opverify.pipeline.core.archives import unpacker_for
from opverify.pipeline.core.errors import InvalidInput, some_of
from opverify.pipeline.core.external_data import file_at, refuse_above_the_limit
from opverify.pipeline.core.source_formats import ONNX_OPENING, names_in_folder, onnx_models_among
from opverify.pipeline.frontends.onnx.unread import Unread

_UNPACKED = set(map(onnx.TensorProto.DataType.Value, ("DOUBLE", "FLOAT", "FLOAT16", "BFLOAT16", "INT8", "UINT8")))
_LFS_POINTER = b"version https://git-lfs"
_FETCH = "is a Git LFS pointer, not the file itself. Fetch that with: git lfs pull"
_PYTORCH = "is a PyTorch or pickle file, not an ONNX model. Export it with torch.onnx.export."
_FOREIGN_CONTENT = (
    (rb"\Z", "is empty. Copy or export the model again."),
    (_LFS_POINTER, _FETCH),
    (rb"....ORTM", "is in ONNX Runtime's own format, which only that runtime reads. Give the .onnx it was made from."),
    (rb"....TFL3", "is a TFLite model. Give its source, and verify this file with --target litert:model=FILE"),
    (rb"\x80[\x02-\x05]|PK\x03\x04.{26,400}data\.pkl", _PYTORCH),
    (rb"(?i)\s*<(!doctype html|html)", "is a web page, not a model. Download the model again from its direct link."),
)


def load_model(path: Path, lazily: bool = False) -> onnx.ModelProto:
    """With its weights inside, so that nothing which gets it reads a file. `lazily`, large ones may be `Unread`."""
    try:
        if path.is_dir():
            return _from_folder(path, path, lazily)
        if not path.is_file():
            raise InvalidInput(f'"{path}" is neither a file nor a folder. Give the model\'s own path.')
        if _foreign(path) or not (unpack := unpacker_for(path)):
            return _from_file(path, path, lazily)
        with tempfile.TemporaryDirectory(dir=Path.cwd()) as folder:
            unpack(path, Path(folder))
            return _from_folder(Path(folder), path, lazily=False)
    except OSError as error:
        raise InvalidInput(f'"{error.filename or path}" cannot be read: {error.strerror}.') from None


def tensors_in(message: Any) -> Iterator[onnx.TensorProto]:
    """Wherever they are: `onnx`'s own walk leaves out sparse ones, and some of those in functions."""
    for field, value in message.ListFields():
        if field.message_type and field.message_type.name != "ValueInfoProto":
            for each in [value] if hasattr(value, "ListFields") else value:
                yield from [each] if isinstance(each, onnx.TensorProto) else tensors_in(each)


def take_out_zip_maps(graph: onnx.GraphProto) -> list[str]:
    """A classifier from scikit-learn ends in one, which only puts labels on its scores. Returns what they gave."""
    zip_maps = [node for node in graph.node if (node.domain, node.op_type) == ("ai.onnx.ml", "ZipMap")]
    for node in zip_maps:
        node.CopyFrom(onnx.helper.make_node("Identity", node.input, node.output, node.name))
    for each in (*graph.value_info, *graph.output) if zip_maps else ():
        if each.type.sequence_type.elem_type.HasField("map_type"):
            each.type.CopyFrom(onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, None))
    return [name for node in zip_maps for name in node.output]


def _from_folder(folder: Path, called: Path, lazily: bool) -> onnx.ModelProto:
    names = onnx_models_among(names_in_folder(folder))
    if not names:
        raise InvalidInput(f'"{called}" holds no .onnx file. Give the model\'s own file.')
    if names[1:]:
        raise InvalidInput(f'"{called}" holds several models: {some_of(names)}. Give just one, with its data files.')
    return _from_file(folder / names[0], called / names[0], lazily)


def _from_file(path: Path, called: Path, lazily: bool) -> onnx.ModelProto:
    if reason := _foreign(path):
        raise InvalidInput(f'"{called}" {reason}')
    refuse_above_the_limit(size := path.stat().st_size, 0, called)
    try:
        model = onnx.load_model_from_string(path.read_bytes())
    except DecodeError:
        model = onnx.ModelProto()
    # One that is cut off between two fields parses, but its opsets come last. They came with IR version 3.
    if not model.HasField("graph") or not (model.opset_import or 0 < model.ir_version < 3):
        what = "is truncated or damaged" if ONNX_OPENING.match(_head(path)) else "is not an ONNX model, or is damaged"
        raise InvalidInput(f'"{called}" {what}: it does not parse as a ModelProto. Copy or export the model again.')
    stretches = []
    for tensor in tensors_in(model):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            stretches.append(_Stretch.of(tensor, path, called))
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")
    refuse_above_the_limit(size, sum(each.length for each in stretches), called)
    large = {id(each): each for each in model.graph.initializer if lazily and _may_stay_unread(each)}
    for each in stretches:
        unread = each.checked(called)
        if id(each.tensor) in large:
            unread.mark(each.tensor)
        else:
            each.tensor.raw_data = b"".join(unread.pieces())
    return model


@dataclass(frozen=True)
class _Stretch:
    """Of a data file. `onnx`'s own reader refuses the links of a hub's cache, and reads before it counts."""

    tensor: onnx.TensorProto
    location: str
    file: Path
    offset: int
    length: int

    @classmethod
    def of(cls, tensor: onnx.TensorProto, model: Path, called: Path) -> "_Stretch":
        entries = {entry.key: os.fsdecode(entry.value) for entry in tensor.external_data}
        location = entries.get("location", "")
        if (file := file_at(location, model)) is None:
            raise InvalidInput(
                f'"{called}" keeps the tensor "{tensor.name}" in {location!r}, which is outside its own folder. '
                "Save the model again, with its data beside it."
            )
        try:
            offset, length = int(entries.get("offset") or 0), _bytes_of(tensor)
            if not location or min(offset, *tensor.dims, int(entries.get("length") or length) - length) < 0:
                raise ValueError
        except (KeyError, ValueError):
            raise InvalidInput(
                f'"{called}" is damaged: the place of the tensor "{tensor.name}" in its data file does not suit '
                "its shape and type. Export the model again."
            ) from None
        return cls(tensor, location, file, offset, length)

    def checked(self, called: Path) -> Unread:
        keeps = f'"{called}" keeps weights in "{self.location}", which'
        if not self.file.is_file():
            raise InvalidInput(f"{keeps} is not there. Put that file beside the model, or upload both together.")
        if _head(self.file).startswith(_LFS_POINTER):
            raise InvalidInput(f"{keeps} {_FETCH}")
        if (size := self.file.stat().st_size) < (end := self.offset + self.length):
            raise InvalidInput(
                f'{keeps} has {size:,} bytes, and the tensor "{self.tensor.name}" needs {end:,}. '
                "It is truncated, or belongs to another export: copy both files again."
            )
        return Unread(self.file, self.offset, self.length)


def _may_stay_unread(tensor: onnx.TensorProto) -> bool:
    return tensor.data_type in _UNPACKED and math.prod(tensor.dims) >= tensors.LARGE_WEIGHTS


def _bytes_of(tensor: onnx.TensorProto) -> int:
    """Elements of fewer than eight bits are packed."""
    narrow = re.match(r"[A-Z]+([246])(?!\d)", onnx.TensorProto.DataType.Name(tensor.data_type))
    bits = int(narrow[1]) if narrow else 8 * onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
    return -(-math.prod(map(int, tensor.dims)) * bits // 8)


def _foreign(path: Path) -> str | None:
    head = _head(path)
    return next((reason for opening, reason in _FOREIGN_CONTENT if re.match(opening, head, re.DOTALL)), None)


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(512)
