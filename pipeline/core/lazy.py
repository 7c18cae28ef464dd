"""Collections whose items are made when they are asked for, so that a data set is never in memory whole."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar, overload

T = TypeVar("T")
Key = TypeVar("Key")


class Lazy(Sequence[T]):
    """`make(key)` for each key, anew each time. A slice is lazy too."""

    def __init__(self, make: Callable[[Key], T], keys: Sequence[Key]) -> None:
        self._make: Callable[[Any], T] = make
        self.sources: Sequence[Any] = keys

    def __len__(self) -> int:
        return len(self.sources)

    def __iter__(self) -> Iterator[T]:  # Sequence's own would take an IndexError from `make` for the end
        return (self._make(key) for key in self.sources)

    def then(self, change: Callable[[T], T]) -> "Lazy[T]":
        return Lazy(lambda key: change(self._make(key)), self.sources)

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[T]: ...
    def __getitem__(self, index: int | slice) -> T | Sequence[T]:
        return Lazy(self._make, self.sources[index]) if isinstance(index, slice) else self._make(self.sources[index])


class LazyMapping(Mapping[str, T]):
    """`make(key)` under each name that `keys` has, anew each time."""

    def __init__(self, make: Callable[[Key], T], keys: Mapping[str, Key]) -> None:
        self._make: Callable[[Any], T] = make
        self._keys: Mapping[str, Any] = keys

    def __len__(self) -> int:
        return len(self._keys)

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __getitem__(self, name: str) -> T:
        return self._make(self._keys[name])
