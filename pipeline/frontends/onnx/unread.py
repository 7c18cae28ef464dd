"""Large weights that stay in the source's data file. Protocol buffers would copy them at every step.

A tensor names its file by a token of this process, so that no graph from elsewhere can name one.
"""

import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from onnx import TensorProto, helper

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.core.tensors import Array

_PIECE_BYTES = 1 << 20

_files: dict[str, Path] = {}


class Unread(NamedTuple):
    file: Path
    offset: int
    length: int

    @classmethod
    def of(cls, tensor: TensorProto) -> "Unread | None":
        if tensor.data_location != TensorProto.EXTERNAL:
            return None
        token, offset, length = (entry.value for entry in tensor.external_data)
        return cls(_files[token], int(offset), int(length))

    def mark(self, tensor: TensorProto) -> None:
        tensor.data_location = TensorProto.EXTERNAL
        _files[token := secrets.token_hex()] = self.file.absolute()
        for key, value in zip(self._fields, (token, self.offset, self.length), strict=True):
            tensor.external_data.add(key=key, value=str(value))

    def array(self, tensor: TensorProto) -> Array:
        dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
        return np.ndarray(tensor.dims, dtype, np.fromfile(self.file, np.uint8, self.length, offset=self.offset))

    def pieces(self) -> Iterator[bytes]:
        with self.file.open("rb") as stream:
            stream.seek(self.offset)
            for left in range(self.length, 0, -_PIECE_BYTES):
                if len(piece := stream.read(wanted := min(left, _PIECE_BYTES))) < wanted:
                    raise InvalidInput(f'"{self.file}" changed while it was read. Run the check again.')
                yield piece
