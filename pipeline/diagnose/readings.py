"""What a run of a slice says, as far as the search cares."""

import re
from dataclasses import dataclass
from typing import Self

from opverify.pipeline.judge.comparison import Comparison
from opverify.pipeline.judgement import Outcome, worst_of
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
        # A case passes on one real comparison, but a slice clears its nodes only if every output was compared.
        if outcome.verdict is Verdict.PASS:
            for doubt in (each for draw in outcome.draws for each in draw if each.verdict is not Verdict.PASS):
                return cls(doubt.verdict, f"{doubt.output}: {doubt.message}")
        symptom = "shape" if worst.metrics is None else "special" if worst.metrics.wrong_special else "values"
        return cls(outcome.verdict, outcome.message, symptom)


def worst_comparison(outcome: Outcome) -> Comparison | None:
    return worst_of([each for draw in outcome.draws for each in draw]) if outcome.draws else None
