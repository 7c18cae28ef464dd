"""A rule as the judge takes it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tolerance:
    """The limits of a user's rule; see ToleranceRule."""

    label: str
    atol: float | None = None
    rtol: float | None = None
    budget: float | None = None
    cosine: float | None = None
    outliers: float | None = None
    of_largest: float | None = None
    rule: str | None = None  # its label without its origin and reason
