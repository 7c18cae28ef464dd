"""Typed values as JSON and raw bytes, with a version and a checksum.

The reader says which type it expects, so the data names no class or module, and reading it runs no code.
It runs on a bundle's host and under a runtime's own interpreter too, where there is nothing but NumPy.
"""

import json
import operator
import struct
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import cache, partial
from pathlib import Path
from types import NoneType, UnionType
from typing import (
    Any,
    Literal,
    NamedTuple,
    Self,
    TypeAlias,
    TypeVar,
    Union,
    get_args,
    get_origin,
    get_type_hints,
    overload,
)

import numpy as np

from opverify.pipeline.core.documents import from_document, to_document
from opverify.pipeline.core.errors import Unavailable
from opverify.pipeline.core.lazy import Lazy
from opverify.pipeline.core.tensors import Array, dtype_name, numpy_dtype

VERSION = 1  # a field with a default can be added under the same version

_MAGIC = b"opv"
_HEAD = struct.Struct("<3sBIQ")  # the magic, the version, the CRC-32 of all that follows, the length of the JSON
_ARRAYS = (np.ndarray, np.generic)
_MISFIT = (TypeError, ValueError, LookupError, AttributeError, OverflowError, RecursionError)

T = TypeVar("T")

# For a lazy `Sequence` and the kind of its items: a note of where it is kept, or else the items.
SetAside: TypeAlias = Callable[[Sequence[Any], Any], dict[str, Any] | Sequence[Any]]
PutAway: TypeAlias = Callable[[bytes], dict[str, Any] | None]  # likewise for bytes; None leaves them where they are
Fetch: TypeAlias = Callable[[dict[str, Any], Any], Any]  # the way back from such a note


class Unreadable(Unavailable):
    """The text continues a sentence: "The parcel ..."."""


def encode(
    value: object, kind: Any, set_aside: SetAside = lambda items, _: tuple(items), put_away: PutAway = lambda _: None
) -> bytes:
    """Raises TypeError if the value is not of that kind."""
    out = _Out(set_aside, put_away)
    text = json.dumps(_form_of(kind).write(value, out), separators=(",", ":")).encode()
    checksum = zlib.crc32(text)
    for part in out.parts:
        checksum = zlib.crc32(part, checksum)
    return b"".join([_HEAD.pack(_MAGIC, VERSION, checksum, len(text)), text, *out.parts])


@overload
def decode(data: bytes, kind: type[T]) -> T: ...
@overload
def decode(data: bytes, kind: Any, fetch: Fetch | None = None) -> Any: ...
def decode(data: bytes, kind: Any, fetch: Fetch | None = None) -> Any:
    if len(data) < _HEAD.size or not data.startswith(_MAGIC):
        raise Unreadable("is not in opverify's format")
    _, version, checksum, length = _HEAD.unpack_from(data)
    if version != VERSION:
        raise Unreadable(f"is in format {version}, and this opverify reads format {VERSION}")
    body = memoryview(data)[_HEAD.size :]
    if zlib.crc32(body) != checksum:
        raise Unreadable("is damaged")
    form = _form_of(kind)
    try:
        return form.read(json.loads(bytes(body[:length])), _In(body[length:], {}, fetch))
    except _MISFIT as error:
        raise Unreadable(f"does not hold what was expected ({error!r})") from None


class _Out:
    def __init__(self, set_aside: SetAside, put_away: PutAway) -> None:
        self._set_aside, self._put_away = set_aside, put_away
        self._aside: dict[tuple[int, object], tuple[object, Any]] = {}
        self.parts: list[memoryview] = []
        self._size = 0
        self._placed: dict[int, tuple[object, list[int]]] = {}  # with the object, so that its id is not used again

    def place(self, owner: bytes | Array) -> list[int]:
        """Where its bytes start and end. Those of one object are held once, however often it is referred to."""
        if id(owner) not in self._placed:
            self.parts.append(part := memoryview(_flat(owner) if isinstance(owner, _ARRAYS) else owner).cast("B"))
            self._placed[id(owner)] = owner, [self._size, self._size + len(part)]
            self._size += len(part)
        return self._placed[id(owner)][1]

    def aside(self, items: Sequence[Any], kind: Any) -> Any:
        if (id(items), kind) not in self._aside:
            self._aside[id(items), kind] = items, self._set_aside(items, kind)
        return self._aside[id(items), kind][1]

    def here_or_away(self, content: bytes) -> Any:
        if (key := (id(content), None)) not in self._aside:
            self._aside[key] = content, self._put_away(content) or self.place(content)
        return self._aside[key][1]


class _In(NamedTuple):
    raw: memoryview
    made: dict[object, Any]
    fetch: Fetch | None

    def take(self, place: list[int], kind: object, make: Callable[[memoryview], T]) -> T:
        start, end = place
        if (key := (start, end, kind)) not in self.made:
            self.made[key] = make(self.raw[start:end])
        value: T = self.made[key]
        return value


class _Form(NamedTuple):
    """How one type is written and read. Either raises TypeError for a value of another."""

    write: Callable[[Any, _Out], Any]
    read: Callable[[Any, _In], Any]
    as_is: frozenset[type] = frozenset()  # JSON's own values that it takes; sparing them a call halves the time

    @classmethod
    def plain(cls, write: Callable[[Any], Any], read: Callable[[Any], Any] | None = None, *as_is: type) -> Self:
        return cls(lambda value, _: write(value), lambda value, _: (read or write)(value), frozenset(as_is))


@cache
def _form_of(kind: Any) -> _Form:
    origin, inner = get_origin(kind) or kind, get_args(kind)
    if origin in (Union, UnionType):
        return _either(inner)
    if origin is Literal:  # whoever takes the value says what is wrong with an unknown one
        return _either(dict.fromkeys(map(type, inner)))
    if origin in _SIMPLE:
        return _SIMPLE[origin]
    if is_dataclass(origin):
        return _record(origin)
    if hasattr(origin, "model_validate"):
        return _Form.plain(lambda value: to_document(_only(origin, value)), partial(from_document, origin))
    if isinstance(origin, type) and issubclass(origin, Enum):
        return _Form.plain(lambda value: origin(value).value, origin)
    if origin is Sequence:
        return _sequence(inner[0])
    if isinstance(origin, type) and issubclass(origin, Iterable) and origin is not kind:
        return _collection(origin, inner)
    raise TypeError(f"{kind} cannot be stored or sent.")


def _only(kinds: Any, value: Any) -> Any:
    if not isinstance(value, kinds):
        raise TypeError(f"{type(value).__name__} was not expected here.")
    return value


def _number(make: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, bool | str):
        raise TypeError(f"{value!r} is no number.")
    return make(value)


def _either(kinds: Iterable[Any]) -> _Form:
    writes, reads, as_is = zip(*map(_form_of, kinds), strict=True)
    plain = frozenset().union(*as_is)

    def first_that_fits(ways: tuple[Callable[[Any, Any], Any], ...], value: Any, raw: Any) -> Any:
        if type(value) in plain:
            return value
        misfits = []
        for way in ways:
            try:
                return way(value, raw)
            except TypeError as misfit:
                misfits.append(str(misfit))
        raise TypeError(misfits[0])

    return _Form(partial(first_that_fits, writes), partial(first_that_fits, reads), plain)


def _record(kind: Any) -> _Form:
    @cache  # on first use, since a record may hold its own kind
    def forms() -> dict[str, _Form]:
        hints = get_type_hints(kind)
        kinds = {each.name: (hints[each.name], each.default) for each in fields(kind) if each.init}
        return {name: _form_of(hint | None if default is None else hint) for name, (hint, default) in kinds.items()}

    def write(value: Any, out: _Out) -> Any:
        _only(kind, value)
        written = {}
        for name, form in forms().items():
            item = getattr(value, name)
            written[name] = item if type(item) in form.as_is else form.write(item, out)
        return written

    def read(value: Any, raw: _In) -> Any:
        if unknown := _only(dict, value).keys() - (known := forms()).keys():
            raise TypeError(f"{kind.__name__} has no {min(unknown)}.")
        made = {
            name: known[name].read(item, raw) for name, item in value.items() if type(item) not in known[name].as_is
        }
        return kind(**value | made)

    return _Form(write, read)


def _collection(origin: type, inner: tuple[Any, ...]) -> _Form:
    if issubclass(origin, Mapping):
        key, item = map(_form_of, inner)
        if inner[0] is not str:
            pairs = _form_of(tuple[tuple[inner], ...])  # type: ignore[valid-type]
            return _Form(lambda v, out: pairs.write(list(v.items()), out), lambda v, raw: dict(pairs.read(v, raw)))
        return _Form(
            lambda value, out: {key.write(k, out): item.write(v, out) for k, v in _only(Mapping, value).items()},
            lambda value, raw: {k: item.read(v, raw) for k, v in _only(dict, value).items()},
        )
    if origin is tuple and inner[-1:] != (...,):
        forms = [_form_of(each) for each in inner]
        return _Form(
            lambda value, out: [f.write(v, out) for f, v in zip(forms, _only(tuple | list, value), strict=True)],
            lambda value, raw: tuple(f.read(v, raw) for f, v in zip(forms, _only(list, value), strict=True)),
        )
    item = _form_of(inner[0])
    make = origin if origin in (list, set) else frozenset if issubclass(origin, Set) else tuple
    return _Form(
        lambda value, out: [
            v if type(v) in item.as_is else item.write(v, out) for v in _only((tuple, list, Set), value)
        ],
        lambda value, raw: make([v if type(v) in item.as_is else item.read(v, raw) for v in _only(list, value)]),
    )


def _sequence(kind: Any) -> _Form:
    whole = _collection(Sequence, (kind,))

    def write(value: Any, out: _Out) -> Any:
        if isinstance(value, Lazy) and isinstance(value := out.aside(value, kind), dict):
            return value
        return whole.write(value, out)

    def read(value: Any, raw: _In) -> Any:
        return raw.fetch(value, kind) if raw.fetch and isinstance(value, dict) else whole.read(value, raw)

    return _Form(write, read)


def _read_bytes(value: Any, raw: _In) -> Any:
    if raw.fetch and isinstance(value, dict):
        return raw.fetch(value, bytes)
    return raw.take(_only(list, value), bytes, bytes)


def _write_array(value: Any, out: _Out) -> Any:
    name = dtype_name(_only(_ARRAYS, value).dtype)
    if name == "string":
        return [name, value.shape, _form_of(list[bytes | str]).write(value.reshape(-1).tolist(), out)]
    return [name, value.shape, out.place(value)]


def _flat(values: Any) -> Any:
    return np.ascontiguousarray(values, values.dtype.newbyteorder("=")).reshape(-1).view(np.uint8)


def _read_array(value: Any, raw: _In) -> Any:
    name, shape, content = _only(list, value)
    if name == "string":
        texts = _form_of(list[bytes | str]).read(content, raw)
        texts = [bytes(each) if isinstance(each, memoryview) else each for each in texts]
        return np.array(texts, object).reshape(shape)
    return raw.take(content, (name, *shape), lambda part: np.frombuffer(part, numpy_dtype(name)).reshape(shape).copy())


_SIMPLE: Mapping[Any, _Form] = {
    NoneType: _Form.plain(partial(_only, NoneType), None, NoneType),
    str: _Form.plain(partial(_only, str), None, str),
    bool: _Form.plain(lambda value: bool(_only((bool, np.bool_), value)), None, bool),
    int: _Form.plain(partial(_number, operator.index), None, int),
    float: _Form.plain(partial(_number, float), None, float),
    Path: _Form.plain(lambda value: str(_only((Path, str), value)), Path),
    bytes: _Form(lambda value, out: out.here_or_away(_only((bytes, bytearray, memoryview), value)), _read_bytes),
    np.ndarray: _Form(_write_array, _read_array),
}
