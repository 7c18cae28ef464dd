"""Cases kept as their JSON, which takes a tenth of the room, so that a long suite costs little memory."""

from collections.abc import Iterable, Sequence
from typing import Any, Generic, NamedTuple, Self, get_args

from pydantic import GetCoreSchemaHandler, GetPydanticSchema
from pydantic_core import CoreSchema, core_schema

from opverify.pipeline.core.documents import Document, from_document, to_document
from opverify.pipeline.core.lazy import Lazy


class Packed(NamedTuple, Generic[Document]):
    kind: type[Document]
    text: str

    @classmethod
    def of(cls, value: Document) -> Self:
        return cls(type(value), to_document(value))

    def unpacked(self) -> Document:
        return from_document(self.kind, self.text)


def packed(values: Iterable[Document]) -> Sequence[Document]:
    return Lazy(Packed.unpacked, list(map(Packed.of, values)))


def _as_a_tuple(sequence: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
    items = handler.generate_schema(tuple[get_args(sequence)[0], ...])  # type: ignore[misc]
    writing = core_schema.wrap_serializer_function_ser_schema(lambda value, write: write(tuple(value)), schema=items)
    return {**items, "serialization": writing}


MayBeLazy = GetPydanticSchema(_as_a_tuple)  # for a field's Sequence, which is read and written as a tuple
