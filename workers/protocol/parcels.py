"""What travels between workers: a zip file of the codec's messages. Reading one can run no code."""

import json
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self, TypeVar

from opverify.pipeline.core.codec import Unreadable
from opverify.pipeline.core.message_files import read_member, write_member
from opverify.pipeline.core.nameless import shelving_in
from opverify.pipeline.core.shelves import Message
from opverify.pipeline.run.cargo import Cargo
from opverify.pipeline.spec.jobs import Job
from opverify.pipeline.spec.targets import TargetSpec
from opverify.pipeline.store.artifacts import MissingFile
from opverify.pipeline.targets.halves import Order

Item = TypeVar("Item")


@dataclass(frozen=True)
class Shipment:
    cargo: Cargo
    folders: tuple[str, ...]  # where its files lay on the workers that it has passed


@dataclass(frozen=True)
class Slice:
    """One execution for a diagnosis."""

    job: Job
    spec: TargetSpec
    order: Order
    serial: str  # a slice that is tried again must not get the first try's answer


class Parcel:
    """Items go in and come out one at a time, so that a batch need not fit in memory."""

    def __init__(self, path: Path, mode: Literal["r", "w"]) -> None:
        self._zip, self._folder = zipfile.ZipFile(path, mode), path.parent

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._zip.close()

    def __contains__(self, key: tuple[str, ...]) -> bool:
        return json.dumps(key) in self._zip.NameToInfo

    def __len__(self) -> int:
        return len(self._zip.NameToInfo)

    def put(self, key: tuple[str, ...], item: object) -> None:
        with shelving_in(self._folder):
            write_member(self._zip, json.dumps(key), Message.of(item, type(item)))

    def get(self, key: tuple[str, ...], kind: type[Item]) -> Item:
        try:
            with shelving_in(self._folder):
                item: Item = read_member(self._zip, json.dumps(key)).value(kind)
            return item
        except (KeyError, zipfile.BadZipFile, Unreadable) as error:
            raise MissingFile(f"What another worker sent cannot be read ({error!r}). Compare their versions.") from None
