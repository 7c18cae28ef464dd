"""A check is blind if the right answer to another question would pass it."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from opverify.pipeline.core.precision import QUANTISED_SNR
from opverify.pipeline.core.tensors import Array, are_the_same, is_inexact
from opverify.pipeline.judge.budget import typical_size
from opverify.pipeline.judge.expectation import Expectation
from opverify.pipeline.judge.judge import Judge, compare
from opverify.pipeline.judge.quantised import ENOUGH_VALUES
from opverify.pipeline.spec.verdicts import Verdict

_MOST_CONTRASTS = 4
_MOST_TOGETHER = 64


def in_the_light_of_other_inputs(row: Sequence[Expectation], probes: Iterable[Array]) -> list[Expectation]:
    """`row` has one output in each draw, and `probes` that output for inputs beyond the case's own."""
    usable = [each for each in row if each.values.size and each.repeats and not each.vacuous]
    if not usable:
        return list(row)
    first, identical = usable[0], True
    is_quantised = first.precision in QUANTISED_SNR and is_inexact(first.values.dtype)
    if is_quantised and sum(each.values.size for each in row) < ENOUGH_VALUES:
        probes = list(probes)
        usual = typical_size(np.concatenate([first.values.ravel(), *(each.ravel() for each in probes)]))
        row = [replace(each, usual_size=usual) for each in row]
    others = (each.values for each in usable[1:] if not are_the_same(each.values, first.values))
    for other in itertools.chain(itertools.islice(others, _MOST_CONTRASTS), probes):
        judged = compare(first, other)
        # That a probe leaves the domain says nothing about whether these values follow the inputs.
        if judged.verdict is not Verdict.PASS and (judged.metrics is None or judged.metrics.wrong_special < other.size):
            return list(row)
        identical &= judged.verdict is not Verdict.PASS or are_the_same(first.values, other)
    if is_quantised and not identical and _are_told_apart(usable[:_MOST_TOGETHER]):
        return list(row)
    how = (
        "is the same whatever the inputs"
        if identical
        else f"depends on the inputs by less than {first.precision} can show"
    )
    reason = f"the output {how}, so the check could not have failed"
    return [each if each.vacuous else replace(each, vacuous=reason, constant=identical) for each in row]


def _are_told_apart(draws: Sequence[Expectation]) -> bool:
    """Quantised draws are judged together, and may fail together where none would alone."""
    judge = Judge(lambda _: None)
    for draw, other in itertools.pairwise(draws):
        judge.add([draw], {draw.name: other.values})
    return any(each.verdict.is_finding for comparisons in judge.draws() for each in comparisons)
