"""The files in which an ONNX model keeps its weights."""

import mmap
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.core.limits import MODEL_BYTES, UNPACKED_BYTES
from opverify.pipeline.core.source_formats import ONNX_OPENING

# An entry of TensorProto.external_data with the key "location", up to its value's length of one or two bytes.
# Looking for that takes neither the `onnx` package nor the memory to parse the model.
_LOCATION = re.compile(rb"\x6a[\x80-\xff]?[\x00-\x7f]\x0a\x08location\x12([\x80-\xff]?[\x00-\x7f])")
_KEY = b"\x0a\x08location\x12"


def file_at(location: str, model: Path) -> Path | None:
    """None if it is outside the model's folder. A link is followed: a hub's cache has those, and an upload has none."""
    inside = PurePosixPath(location.replace("\\", "/"))
    if inside.is_absolute() or ".." in inside.parts or re.match(r"[A-Za-z]:/", str(inside)) or "\0" in location:
        return None
    return model.parent / inside


def external_data_of(model: Path) -> list[Path]:
    """Those of its files that are there. For anything but an ONNX file there are none."""
    with model.open("rb") as file:
        if not ONNX_OPENING.match(head := file.read(3)) and not (head and model.suffix.lower() == ".onnx"):
            return []
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            refuse_above_the_limit(size := len(data), 0, model)
            named = dict.fromkeys(file_at(location, model) for location in _locations_in(data))
    files = [file for file in named if file and file != model and os.path.isfile(file)]  # noqa: PTH113  (never raises)
    refuse_above_the_limit(size, sum(file.stat().st_size for file in files), model)
    return files


def refuse_above_the_limit(size: int, external: int, model: Path) -> None:
    if size > MODEL_BYTES:
        raise InvalidInput(f'"{model}" is larger than the limit of 2 GiB. Save its weights as external data.')
    if size + external > UNPACKED_BYTES:
        raise InvalidInput(f'"{model}" is larger, with its weights, than the limit of 8 GiB. Verify it in parts.')


def _locations_in(data: mmap.mmap) -> Iterator[str]:
    at = 0
    while (at := data.find(_KEY, at + 1)) > 0:
        if entry := _LOCATION.search(data, max(at - 3, 0), at + len(_KEY) + 2):
            length = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(entry[1]))
            yield os.fsdecode(data[entry.end() : entry.end() + length])
