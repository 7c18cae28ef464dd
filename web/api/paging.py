"""The one shape of a list."""

from collections.abc import Sequence
from math import ceil
from typing import Annotated, Generic, TypeVar
from urllib.parse import quote, urlencode

from flask import request
from pydantic import Field

from opverify.pipeline.spec.base import Spec
from opverify.pipeline.spec.results import Record

Item = TypeVar("Item")


class Page(Record, Generic[Item]):
    items: list[Item]
    total: int
    """How many items there are on all pages."""
    page: int
    pages: int
    next: str | None
    """The path and query of the next page; null on the last."""


class Paging(Spec):
    """The query of a list. A subclass adds the filters."""

    page: Annotated[int, Field(ge=1, le=1_000_000)] = 1
    """A page past the last is empty."""
    per_page: Annotated[int, Field(ge=1, le=500)] = 50

    @property
    def skip(self) -> int:
        return (self.page - 1) * self.per_page

    def answer(self, items: Sequence[Item], total: int) -> Page[Item]:
        """For items that were read with `skip` and `per_page`."""
        pages = max(ceil(total / self.per_page), 1)
        following = _address_of(self.page + 1) if self.page < pages else None
        return Page(items=list(items), total=total, page=self.page, pages=pages, next=following)

    def cut(self, everything: Sequence[Item]) -> Page[Item]:
        """For a list that is short enough to read whole."""
        return self.answer(everything[self.skip : self.skip + self.per_page], len(everything))


def _address_of(page: int) -> str:
    query = request.args.to_dict(flat=False) | {"page": [str(page)]}
    return f"{quote(request.script_root + request.path)}?{urlencode(query, doseq=True)}"
