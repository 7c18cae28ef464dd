"""What a run of a slice says, as far as the search cares."""

import re
from dataclasses import dataclass
from typing import Self

from opverify.pipeline.judge.standing import worst_of
from opverify.pipeline.run.judgement import Outcome
from opverify.pipeline.spec.comparison import Comparison
from opverify.pipeline.spec.verdicts import Verdict

_QUOTE_LENGTH = 80
_SIZES = re.compile(r"\[.*?\]|\d+")  # in what a vendor says


@dataclass(frozen=True)
class Reading:
    verdict: Verdict
    message: str = ""
    symptom: tuple[object, ...] = ()  # the same for two slices that go wrong in the same way

    @classmethod
    def of(cls, outcome: Outcome) -> Self:
        symptom: tuple[object, ...] = ()
        if worst := worst_comparison(outcome):
            symptom = (worst.metrics and bool(worst.metrics.wrong_special),)
        elif failure := outcome.failure:
            symptom = (failure.cause, outcome.stage, failure.signal, _SIZES.sub("", failure.quote)[:_QUOTE_LENGTH])
        return cls(outcome.verdict, outcome.message, symptom)


def worst_comparison(outcome: Outcome) -> Comparison | None:
    return worst_of([each for draw in outcome.draws for each in draw]) if outcome.draws else None
