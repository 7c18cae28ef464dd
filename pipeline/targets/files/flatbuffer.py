"""The fields of a FlatBuffer by their places, for a format whose vendor ships no reader."""

import struct
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Table:
    data: bytes
    start: int

    @classmethod
    def root(cls, data: bytes) -> "Table":
        return cls(data, _followed(data, 0))

    def number(self, field: int, layout: str, default: float = 0) -> Any:
        place = self._place_of(field)
        return _read(self.data, place, layout) if place else default

    def table(self, field: int) -> "Table | None":
        place = self._place_of(field)
        return Table(self.data, _followed(self.data, place)) if place else None

    def length(self, field: int) -> int:
        return len(self._elements(field))

    def numbers(self, field: int, layout: str) -> list[Any]:
        """Of four bytes each."""
        return [_read(self.data, place, layout) for place in self._elements(field)]

    def tables(self, field: int) -> list["Table"]:
        return [Table(self.data, _followed(self.data, place)) for place in self._elements(field)]

    def strings(self, field: int) -> list[str]:
        starts = (_followed(self.data, place) for place in self._elements(field))
        return [self.data[at + 4 : at + 4 + _read(self.data, at, "I")].decode(errors="replace") for at in starts]

    def _elements(self, field: int) -> range:
        if not (place := self._place_of(field)):
            return range(0)
        vector = _followed(self.data, place)
        return range(vector + 4, vector + 4 + 4 * _read(self.data, vector, "I"), 4)

    def _place_of(self, field: int) -> int | None:
        """A table points to a list of its fields' offsets, which begins with two sizes."""
        offsets, entry = self.start - _read(self.data, self.start, "i"), 4 + 2 * field
        offset = _read(self.data, offsets + entry, "H") if entry < _read(self.data, offsets, "H") else 0
        return self.start + offset if offset else None


def _followed(data: bytes, place: int) -> int:
    return int(place + _read(data, place, "I"))


def _read(data: bytes, place: int, layout: str) -> Any:
    return struct.unpack_from(f"<{layout}", data, place)[0]
