"""Large weights that stay in the source's data file. Protocol buffers would copy them at every step.

Only the loader marks a tensor so, and it clears whatever the model itself says of other files.
"""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from onnx import TensorProto, helper

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.core.tensors import Array

_PIECE_BYTES = 1 << 20


class Unread(NamedTuple):
    file: Path
    offset: int
    length: int

    @classmethod
    def of(cls, tensor: TensorProto) -> "Unread | None":
        if tensor.data_location != TensorProto.EXTERNAL:
            return None
        address, offset, length = (entry.value for entry in tensor.external_data)
        return cls(Path(os.fsdecode(bytes.fromhex(address))), int(offset), int(length))

    def mark(self, tensor: TensorProto) -> None:
        tensor.data_location = TensorProto.EXTERNAL
        # A path need not be UTF-8, as an entry must.
        for key, value in zip(self._fields, (bytes(self.file.absolute()).hex(), *self[1:]), strict=True):
            tensor.external_data.add(key=key, value=str(value))

    def array(self, tensor: TensorProto) -> Array:
        values = np.fromfile(self.file, np.uint8, self.length, offset=self.offset)
        return values.view(helper.tensor_dtype_to_np_dtype(tensor.data_type)).reshape(tensor.dims)

    def pieces(self) -> Iterator[bytes]:
        with self.file.open("rb") as stream:
            stream.seek(self.offset)
            for left in range(self.length, 0, -_PIECE_BYTES):
                if len(piece := stream.read(wanted := min(left, _PIECE_BYTES))) < wanted:
                    raise InvalidInput(f'"{self.file}" changed while it was read. Run the check again.')
                yield piece
