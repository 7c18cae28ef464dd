"""The kinds of change, and the states of a regression."""

from enum import StrEnum


class ChangeKind(StrEnum):
    """The gravest first."""

    BROKE = "broke"
    LOST_SUPPORT = "lost_support"
    DRIFTED = "drifted"
    SLOWED = "slowed"
    FLAKY = "flaky"  # only as news: the regression itself keeps one of the kinds above
    FIXED = "fixed"

    @property
    def label(self) -> str:
        return "accuracy drifted" if self is ChangeKind.DRIFTED else self.replace("_", " ")


class RegressionState(StrEnum):
    SUSPECTED = "suspected"  # no re-run has confirmed it yet, so nobody is told
    OPEN = "open"
    FLAKY = "flaky"
    FIXED = "fixed"
    ACCEPTED = "accepted"

    @property
    def is_live(self) -> bool:
        return self in LIVE


LIVE = (RegressionState.SUSPECTED, RegressionState.OPEN, RegressionState.FLAKY)


class TriageAction(StrEnum):
    """What a person can say about a regression."""

    ACKNOWLEDGED = "acknowledged"
    KNOWN = "known"
    ACCEPTED = "accepted"
