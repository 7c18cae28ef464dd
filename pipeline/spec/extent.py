"""Whether the results in a report are all that its run was to give."""

from collections import Counter
from dataclasses import dataclass

from opverify.pipeline.spec.verdicts import Verdict


@dataclass(frozen=True)
class Extent:
    """How the run stood before its results were read. By default it is over, and they are all that it planned."""

    planned: int = 0
    is_going: bool = False
    was_cancelled: bool = False
    pruned: int = 0

    def total(self, counts: Counter[Verdict]) -> int:
        return max(self.planned, counts.total())

    def missing(self, counts: Counter[Verdict]) -> int:
        """The results that the run has not given."""
        return max(self.planned - self.pruned - counts.total(), 0)

    def shortfall(self, counts: Counter[Verdict]) -> str | None:
        """None for the whole of a run that has done all its work."""
        total, undone = self.total(counts), self.missing(counts) + counts[Verdict.SKIPPED]
        done = f"{total - undone:,} of {total:,} results"
        if self.is_going:
            return f"The run is unfinished: it is still running, and has {done} so far."
        if self.was_cancelled:
            return f"The run is unfinished: it was cancelled or killed after {done}."
        if undone:
            return f"The run is unfinished: it has {done}, and the rest were skipped."
        if self.pruned:
            return f"The report is incomplete: {self.pruned:,} of {total:,} results, none a finding, have been pruned."
        return None


WHOLE = Extent()
