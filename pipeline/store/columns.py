"""Column types that behave the same on SQLite and PostgreSQL."""

from datetime import UTC, datetime
from enum import StrEnum

from sqlalchemy import BigInteger, ColumnElement, DateTime, Dialect, Enum, Integer, Text, TypeDecorator, or_
from sqlalchemy.orm import QueryableAttribute

LARGEST_ID = (1 << 63) - 1
Id = BigInteger().with_variant(Integer, "sqlite")  # SQLite numbers only an INTEGER key, which has 64 bits there


def storable(text: str) -> str:
    """The text with NUL and lone surrogates spelled out, since PostgreSQL takes neither."""
    return text.encode("utf-8", "backslashreplace").decode().replace("\0", "\\x00")


def moment(time: datetime | None) -> str | None:
    return time.isoformat(timespec="seconds") if time else None


def contains(text: str, *columns: QueryableAttribute[str | None] | QueryableAttribute[str]) -> ColumnElement[bool]:
    """Whether any of the columns holds the text, in any letter case."""
    return or_(*(column.icontains(storable(text), autoescape=True) for column in columns))


class AnyText(TypeDecorator[str]):
    """Text from users and from runtimes."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return None if value is None else storable(value)


class UtcTime(TypeDecorator[datetime]):
    """SQLite drops time zones and PostgreSQL answers in the session's, so both are held to UTC."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return None if value is None else value.astimezone(UTC)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        if value is None:
            return None
        return value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)


# Any enumeration is kept as its plain value, so that a new member needs no migration.
Choice = Enum(StrEnum, native_enum=False, length=16, values_callable=lambda members: [each.value for each in members])
