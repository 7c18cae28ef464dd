"""How a .mnn file stores its weights. MNN does not say, so this reads the few fields of its FlatBuffer that do."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

# The places of fields, and the values of enums, in MNN's schema.
_NET_OPS = 3
_OP_KIND, _OP_PARAMETERS = 1, 2
_BLOB, _BLOB_DTYPE, _HALF_DTYPE = 7, 2, 19
_CONVOLUTION, _CONVOLUTION_PACKING, _PACKING_KIND, _HALF_PACKING = 9, 3, 2, 3


def narrow_weights(model: bytes) -> Literal["float16", "int8"] | None:
    """The narrowest that it holds. None for float32, and for a file that cannot be followed."""
    try:
        found = {_weights_of(op) for op in _Table(model, _followed(model, 0)).tables(_NET_OPS)}
    except struct.error:
        return None
    if "int8" in found:
        return "int8"
    return "float16" if "float16" in found else None


def _weights_of(op: "_Table") -> str | None:
    kind, parameters = op.number(_OP_KIND, "<B"), op.table(_OP_PARAMETERS)
    if parameters and kind == _BLOB and parameters.number(_BLOB_DTYPE, "<i") == _HALF_DTYPE:
        return "float16"
    if parameters and kind == _CONVOLUTION and (packing := parameters.table(_CONVOLUTION_PACKING)):
        return "float16" if packing.number(_PACKING_KIND, "<i") == _HALF_PACKING else "int8"
    return None


@dataclass(frozen=True)
class _Table:
    data: bytes
    start: int

    def number(self, field: int, layout: str) -> int:
        place = self._place_of(field)
        return _read(self.data, place, layout) if place else 0

    def table(self, field: int) -> "_Table | None":
        place = self._place_of(field)
        return _Table(self.data, _followed(self.data, place)) if place else None

    def tables(self, field: int) -> Iterator["_Table"]:
        if place := self._place_of(field):
            vector = _followed(self.data, place)
            for index in range(_read(self.data, vector, "<I")):
                yield _Table(self.data, _followed(self.data, vector + 4 + 4 * index))

    def _place_of(self, field: int) -> int | None:
        """A table points to a list of its fields' offsets, which begins with two sizes."""
        offsets, entry = self.start - _read(self.data, self.start, "<i"), 4 + 2 * field
        offset = _read(self.data, offsets + entry, "<H") if entry < _read(self.data, offsets, "<H") else 0
        return self.start + offset if offset else None


def _followed(data: bytes, place: int) -> int:
    return place + _read(data, place, "<I")


def _read(data: bytes, place: int, layout: str) -> int:
    return int(struct.unpack_from(layout, data, place)[0])
