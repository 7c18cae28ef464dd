"""Failures that have a known cause. Their text is written for the user."""

from collections.abc import Iterable
from difflib import get_close_matches

_MOST_LISTED = 8


class OpverifyError(Exception):
    """Base of every failure whose message names the thing, the cause and the way out."""


class InvalidInput(OpverifyError):
    """What the user gave is at fault: a file, a name, a shape, an option."""


class NotFound(InvalidInput):
    """The user named a stored thing that is not there: a run, a rule, a schedule."""


class Unsupported(OpverifyError):
    """The target declines the graph, or cannot be given its inputs without loss."""


class TargetFailure(OpverifyError):
    """The converter or runtime failed internally on a valid graph."""


class Unavailable(OpverifyError):
    """The surroundings are at fault: a runtime, device or server that is not there."""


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
