"""What a run of a slice says, as far as the search cares."""

import re
from dataclasses import dataclass
from typing import Self

from opverify.pipeline.judge.standing import worst_of
from opverify.pipeline.run.judgement import Outcome
from opverify.pipeline.spec.comparison import Comparison
from opverify.pipeline.spec.verdicts import Verdict

_SYMPTOM_LENGTH = 80


@dataclass(frozen=True)
class Reading:
    verdict: Verdict
    message: str = ""
    symptom: str = ""  # the same for two slices that go wrong in the same way

    @classmethod
    def of(cls, outcome: Outcome) -> Self:
        if (worst := worst_comparison(outcome)) is None:
            without_sizes = re.sub(r"\[.*?\]|\d+", "", outcome.message)
            return cls(outcome.verdict, outcome.message, without_sizes[:_SYMPTOM_LENGTH])
        symptom = "shape" if worst.metrics is None else "special" if worst.metrics.wrong_special else "values"
        return cls(outcome.verdict, outcome.message, symptom)


def worst_comparison(outcome: Outcome) -> Comparison | None:
    return worst_of([each for draw in outcome.draws for each in draw]) if outcome.draws else None
