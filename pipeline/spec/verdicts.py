"""The verdicts, and which of several decides."""

from collections.abc import Iterable
from enum import StrEnum


class Verdict(StrEnum):
    """In order of precedence: over several draws, sizes or outputs, the earliest one here decides."""

    CRASH = "crash"
    TIMEOUT = "timeout"
    MISMATCH = "mismatch"
    IMPRECISE = "imprecise"
    INVALID = "invalid"
    ERROR = "error"
    SKIPPED = "skipped"
    PASS = "pass"
    UNSUPPORTED = "unsupported"
    INCONCLUSIVE = "inconclusive"

    @property
    def is_finding(self) -> bool:
        """Whether this holds something against the target."""
        return self in (Verdict.CRASH, Verdict.TIMEOUT, Verdict.MISMATCH, Verdict.IMPRECISE)

    @property
    def precedence(self) -> int:
        return _PRECEDENCE[self]


FINDINGS = tuple(verdict for verdict in Verdict if verdict.is_finding)
_PRECEDENCE = {verdict: place for place, verdict in enumerate(Verdict)}


def deciding(verdicts: Iterable[Verdict]) -> Verdict:
    return min(verdicts, key=lambda verdict: verdict.precedence)
