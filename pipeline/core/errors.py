"""Failures that have a known cause. Their text is written for the user."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches

_MOST_LISTED = 8


class OpverifyError(Exception):
    """Base of every failure whose message names the thing, the cause and the way out."""


class InvalidInput(OpverifyError):
    """What the user gave is at fault: a file, a name, a shape, an option."""

    def __init__(self, message: str, by_key: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.by_key = by_key or {}  # where the keys at fault are known, so that a form can mark their fields


class NotFound(InvalidInput):
    """The user named a stored thing that is not there: a run, a rule, a schedule."""


class Unsupported(OpverifyError):
    """The target declines the graph, or cannot be given its inputs without loss."""


class TargetFailure(OpverifyError):
    """The converter or runtime failed internally on a valid graph."""


class Unavailable(OpverifyError):
    """The surroundings are at fault: a runtime, device or server that is not there."""


@contextmanager
def about(key: str) -> Iterator[None]:
    """What is refused inside the block is the fault of that key's value."""
    try:
        yield
    except InvalidInput as refusal:
        refusal.by_key = {key: str(refusal)}
        raise


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence to follow "unknown name": the close matches, or else what there is."""
    names = list(dict.fromkeys(known))
    by_folded = {candidate.casefold(): candidate for candidate in names}
    if close := get_close_matches(name.casefold(), by_folded, n=3):
        return "Did you mean " + " or ".join(f'"{by_folded[match]}"' for match in close) + "?"
    if not names:
        return "There are none to choose from."
    more = f" and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else ""
    return f"Choose from: {', '.join(names[:_MOST_LISTED])}{more}."
