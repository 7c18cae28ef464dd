"""Failures that have a known cause. Their text is written for the user."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from typing import ClassVar

from opverify.pipeline.core.causes import Cause

_MOST_LISTED = 8


@dataclass(frozen=True)
class Failure:
    """An error as a value, which can be stored and sent."""

    cause: Cause
    message: str
    signal: str | None = None  # that a process died of
    quote: str = ""  # what the vendor's code said

    def error(self) -> "OpverifyError":
        kinds = (each for each in OpverifyError.__subclasses__() if vars(each).get("cause") is self.cause)
        error = next(kinds, Unavailable)(self.message)
        error.signal, error.quote = self.signal, self.quote
        return error


class OpverifyError(Exception):
    """Base of every failure whose message names the thing, the cause and the way out."""

    cause: ClassVar[Cause] = Cause.UNAVAILABLE

    def __init__(self, *message: object, signal: str | None = None, quote: str = "") -> None:
        super().__init__(*message)
        self.signal, self.quote = signal, quote

    @property
    def failure(self) -> Failure:
        return Failure(self.cause, str(self), self.signal, self.quote)


class InvalidInput(OpverifyError):
    """What the user gave is at fault: a file, a name, a shape, an option."""

    cause = Cause.BAD_INPUT

    def __init__(self, message: str, by_key: Mapping[str, str] | None = None, *, quote: str = "") -> None:
        super().__init__(message, quote=quote)
        self.by_key = by_key or {}  # where the keys at fault are known, so that a form can mark their fields


class NotFound(InvalidInput):
    """The user named a stored thing that is not there: a run, a rule, a schedule."""


class Unsupported(OpverifyError):
    """The target declines the graph, or cannot be given its inputs without loss."""

    cause = Cause.DECLINED


class TargetFailure(OpverifyError):
    """The converter or runtime failed internally on a valid graph."""

    cause = Cause.FAILED


class BadOutputs(OpverifyError):
    """The runtime claims success, but its outputs are missing, short or unreadable."""

    cause = Cause.BAD_OUTPUTS


class WrongInputs(OpverifyError):
    """The converted model needs inputs that its source lacks."""

    cause = Cause.WRONG_INPUTS


class Unproven(OpverifyError):
    """The runtime cannot be shown to use the device that was asked for."""

    cause = Cause.UNPROVEN_DEVICE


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
    return f"Choose from: {some_of(names, _MOST_LISTED)}."


def some_of(names: Iterable[str], most: int = 5) -> str:
    """The first few that differ, and how many more there are."""
    distinct = list(dict.fromkeys(names))
    more = f" and {len(distinct) - most:,} more" if len(distinct) > most else ""
    return ", ".join(distinct[:most]) + more
