"""Long sequences that lie in a file, and come into memory an item at a time. This needs nothing but NumPy."""

from collections.abc import Iterable, Sequence
from functools import cache, partial
from typing import Any, Generic, NamedTuple, TypeVar

from opverify.pipeline.core import nameless
from opverify.pipeline.core.codec import decode, encode
from opverify.pipeline.core.lazy import Lazy
from opverify.pipeline.core.nameless import NamelessFile, file_behind

T = TypeVar("T")

_FEW = 8  # so many items are not even measured, and an op case pays nothing
_SMALL_BYTES = 1 << 20


class Shelf(Lazy[T]):
    def __init__(self, kind: Any, file: NamelessFile, bounds: Sequence[int]) -> None:
        """Item `n` lies between `bounds[n]` and `bounds[n + 1]`."""
        super().__init__(partial(_item, kind, file, bounds), range(len(bounds) - 1))
        self.kind, self.file, self.bounds = kind, file, bounds


def _item(kind: Any, file: NamelessFile, bounds: Sequence[int], place: int) -> Any:
    return decode(file.read(bounds[place], bounds[place + 1]), kind)


class Shelver(Generic[T]):
    """Collects items of one kind: in memory while they are few or small, and from then on in a file."""

    def __init__(self, kind: Any, few: int = _FEW) -> None:
        self._kind, self._few = kind, few
        self._held: list[T] = []
        self._encoded: list[bytes] = []  # the first of those that are held
        self._bounds = [0]
        self._file: NamelessFile | None = None

    def append(self, item: T) -> None:
        self._held.append(item)
        if not self._file and len(self._held) <= self._few:
            return
        for each in self._held[len(self._encoded) :]:
            self._encoded.append(encode(each, self._kind))
            self._bounds.append(self._bounds[-1] + len(self._encoded[-1]))
        if self._bounds[-1] > _SMALL_BYTES:
            self._file = self._file or NamelessFile.new()
            for data in self._encoded:
                self._file.append(data)
            self._held, self._encoded = [], []

    def extend(self, items: Iterable[T]) -> None:
        for item in items:
            self.append(item)

    def items(self) -> Sequence[T]:
        """Those so far."""
        return Shelf(self._kind, self._file, tuple(self._bounds)) if self._file else tuple(self._held)


def shelved(items: Iterable[T], kind: Any) -> Sequence[T]:
    if isinstance(items, Shelf) and items.kind == kind:
        return items
    shelver = Shelver[T](kind)
    shelver.extend(items)
    return shelver.items()


class Message(NamedTuple):
    """A value as the codec writes it, and beside it the files of its shelves and of its large bytes."""

    data: bytes
    files: tuple[NamelessFile, ...] = ()

    @classmethod
    def of(cls, value: object, kind: Any) -> "Message":
        """Any lazy sequence in it becomes a shelf, unless it is small."""
        files: list[NamelessFile] = []

        def set_aside(items: Sequence[Any], kind: Any) -> Sequence[Any] | dict[str, Any]:
            if not isinstance(shelf := shelved(items, kind), Shelf):
                return shelf
            files.append(shelf.file)
            return {"file": len(files) - 1, "bounds": shelf.bounds}

        def put_away(content: bytes) -> dict[str, Any] | None:
            if len(content) < nameless.LARGE_BYTES:
                return None
            files.append(file_behind(content) or NamelessFile.holding([content]))
            return {"file": len(files) - 1}

        return cls(encode(value, kind, set_aside, put_away), tuple(files))

    def value(self, kind: Any, *, in_memory: bool = False) -> Any:
        """Large bytes stay views of their files, for whoever only passes them on, unless they are wanted in memory."""

        @cache
        def content_of(file: NamelessFile) -> bytes:
            return file.read(0, file.size) if in_memory else file.view()

        def fetch(note: dict[str, Any], kind: Any) -> Any:
            file = self.files[note["file"]]
            return Shelf(kind, file, note["bounds"]) if "bounds" in note else content_of(file)

        return decode(self.data, kind, fetch)

    @property
    def size(self) -> int:
        return len(self.data) + sum(file.size for file in self.files)
