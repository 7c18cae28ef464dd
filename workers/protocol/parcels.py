"""What travels between workers: a zip file of JSON documents and raw bytes. Reading one can run no code."""

import json
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import Any, Literal, Self, TypeVar, get_args, get_type_hints

import numpy as np

from opverify.pipeline.core.tensors import dtype_name, numpy_dtype
from opverify.pipeline.run.judgement import Outcome
from opverify.pipeline.run.prepared import Prepared, Variant
from opverify.pipeline.spec.verdicts import Verdict
from opverify.pipeline.store.artifacts import MissingFile
from opverify.pipeline.targets.base import Artifact
from opverify.pipeline.targets.halves import Execution

Item = TypeVar("Item")


@dataclass(frozen=True)
class Cargo:
    """One case for one target, ready to execute."""

    prepared: Prepared
    conversions: tuple[Artifact | Outcome, ...]  # for each variant; an outcome where the converter failed
    convert_ms: float  # of the first
    converters: Mapping[str, str]  # their versions
    folder: str = ""  # where its files lay on the worker that made it


@dataclass(frozen=True)
class Slice:
    """One execution for a diagnosis."""

    job: str  # as a document
    artifact: Artifact
    variant: Variant
    timed: bool
    serial: str  # a slice that is tried again must not get the first try's answer


@dataclass(frozen=True)
class Failure:
    verdict: Verdict
    message: str


def _with_parts(annotation: Any, found: dict[str, type]) -> dict[str, type]:
    if isinstance(annotation, type) and is_dataclass(annotation) and annotation.__name__ not in found:
        found[annotation.__name__] = annotation
        for hint in get_type_hints(annotation).values():
            _with_parts(hint, found)
    for argument in get_args(annotation):
        _with_parts(argument, found)
    return found


# All that a parcel can hold, beside plain values and arrays: these dataclasses, and those of their fields.
_KINDS = _with_parts(Cargo | Slice | Failure | Execution, {})


class Parcel:
    """Items go in and come out one at a time, so that a batch need not fit in memory."""

    def __init__(self, path: Path, mode: Literal["r", "w"]) -> None:
        self._zip = zipfile.ZipFile(path, mode)
        self.items = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._zip.close()

    def __contains__(self, key: tuple[str, ...]) -> bool:
        return _entry(key) in self._zip.NameToInfo

    def put(self, key: tuple[str, ...], item: object) -> None:
        blob = _Blob()
        self._zip.writestr(_entry(key), json.dumps(blob.encode(item)))
        with self._zip.open(f"{_entry(key)}.bytes", "w", force_zip64=True) as file:
            file.writelines(blob.parts)
        self.items += 1

    def get(self, key: tuple[str, ...], *kinds: type[Item]) -> Item:
        try:
            item = _decode(json.loads(self._zip.read(_entry(key))), self._zip.read(f"{_entry(key)}.bytes"))
        except (KeyError, TypeError, ValueError, zipfile.BadZipFile) as error:
            raise MissingFile(f"What another worker sent cannot be read ({error!r}). Compare their versions.") from None
        if not isinstance(item, kinds):
            raise MissingFile(f"Another worker sent a {type(item).__name__} by mistake. Compare their versions.")
        return item


def _entry(key: tuple[str, ...]) -> str:
    return json.dumps(key)


class _Blob:
    def __init__(self) -> None:
        self.parts: list[bytes] = []
        self._size = 0

    def encode(self, value: Any) -> object:
        """A plain value, or a list that begins with what it stands for."""
        if isinstance(value, np.ndarray | np.generic):
            return ["scalar" if isinstance(value, np.generic) else "array", *self._array(np.asarray(value))]
        if isinstance(value, Verdict):
            return ["verdict", value]
        if isinstance(value, bytes):
            self.parts.append(value)
            self._size += len(value)
            return ["bytes", self._size - len(value), self._size]
        if isinstance(value, tuple | list):
            return ["tuple", *map(self.encode, value)]
        if isinstance(value, Mapping):
            return ["mapping", {key: self.encode(item) for key, item in value.items()}]
        if is_dataclass(value) and _KINDS.get(type(value).__name__) is type(value):
            return [type(value).__name__, {f.name: self.encode(getattr(value, f.name)) for f in fields(value)}]
        if value is None or isinstance(value, str | int | float):
            return value
        raise TypeError(f"A parcel cannot hold a {type(value).__name__}.")

    def _array(self, values: Any) -> list[object]:
        name = dtype_name(values.dtype)
        content = values.reshape(-1).tolist() if name == "string" else values.astype(numpy_dtype(name)).tobytes()
        return [name, values.shape, self.encode(content)]


def _decode(value: Any, blob: bytes) -> Any:
    match value:
        case ["array" | "scalar" as kind, name, shape, content]:
            dtype, content = numpy_dtype(name), _decode(content, blob)
            flat = np.array(content, object) if name == "string" else np.frombuffer(content, dtype).copy()
            return flat.reshape(shape) if kind == "array" else flat[0]
        case ["verdict", verdict]:
            return Verdict(verdict)
        case ["bytes", start, end]:
            return blob[start:end]
        case ["tuple", *items]:
            return tuple(_decode(item, blob) for item in items)
        case [kind, dict() as named]:
            decoded = {key: _decode(item, blob) for key, item in named.items()}
            return decoded if kind == "mapping" else _KINDS[kind](**decoded)
    return value
