"""What becomes of a finding: fresh children try again, and what was seen once is never a pass."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from opverify.pipeline.run.judgement import Outcome
from opverify.pipeline.spec.verdicts import Verdict
from opverify.pipeline.targets.base import Artifact

_FRESH_TRIES = 2


@dataclass(frozen=True)
class Attempt:
    outcome: Outcome
    artifact: Artifact | None = None
    # Gives a fresh child what the last one had been asked before, and then this again. None if that one was fresh.
    after_the_same_past: Callable[[], Outcome] | None = None


def confirm(first: Attempt, afresh: Callable[[], Attempt]) -> Outcome:
    """`first` has a finding."""
    seen, was_fresh = first.outcome, first.after_the_same_past is None
    for tries in range(1, _FRESH_TRIES + 1):
        again = afresh().outcome
        if again.verdict is Verdict.ERROR:
            if was_fresh and seen.draws:
                return replace(seen, unrepeated=f"It could not be tried again: {again.message}")
            message = f"{again.message} Before that, a run gave {seen.verdict}."  # perhaps as the device went away
            return replace(again, message=message, log=seen.log + again.log)
        if again.verdict is Verdict.IMPRECISE and seen.verdict is not Verdict.IMPRECISE and was_fresh:
            return replace(seen, unrepeated="It is intermittent: another run was only imprecise.")
        if again.verdict.is_finding:
            return again if tries == 1 else replace(again, unrepeated="It is intermittent: two runs in three had it.")
    if first.after_the_same_past is None:
        return replace(seen, unrepeated="It is intermittent: a fresh process gave it, and two more did not.")
    if (replayed := first.after_the_same_past()).verdict.is_finding:
        cause = "It is intermittent: it comes back only in a process that has run the earlier cases too."
        return replace(replayed, unrepeated=cause)
    message = f"A process that had run other cases gave {seen.verdict} ({seen.message.rstrip('.')})"
    doubt = "It did not repeat, in fresh processes or after those cases."
    return replace(seen, verdict=Verdict.INCONCLUSIVE, message=message, unrepeated=doubt)
