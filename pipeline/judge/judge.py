"""Judge the draws of a case together, so that more of them make the verdict surer, and not harsher."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from opverify.pipeline.core.precision import QUANTISED_SNR
from opverify.pipeline.core.tensors import Array, Tensors, dtype_name
from opverify.pipeline.judge.advice import Advice
from opverify.pipeline.judge.expectation import Expectation
from opverify.pipeline.judge.one_draw import Judged, is_quantised, judge_one
from opverify.pipeline.judge.pairs import paired
from opverify.pipeline.judge.quantised import QuantisedOutput
from opverify.pipeline.judge.rows import Aligned
from opverify.pipeline.judge.spread import spread_of
from opverify.pipeline.judge.standing import worst_of
from opverify.pipeline.judge.width import MOST_EXCUSED
from opverify.pipeline.spec.comparison import Comparison
from opverify.pipeline.spec.tolerance import Tolerance
from opverify.pipeline.spec.verdicts import Verdict

_ONE_IN = 1000  # honest errors have a tail: this rare a value may lie somewhat past the limit
_MOST_MAPPED = 32

RuleFor = Callable[[Expectation], Tolerance | None]


class Judge:
    """It keeps figures, and no tensor."""

    def __init__(self, rule_for: RuleFor, *, only_these: bool = True, draws_in_all: int = 0) -> None:
        """With `only_these`, an output that nobody expects is a mismatch too. `draws_in_all` counts other sizes'."""
        self._rule_for, self._only_these, self._draws_in_all = rule_for, only_these, draws_in_all
        self._outputs: dict[str, _Output] = {}
        self._unexpected: list[list[Comparison]] = []
        self._advice = Advice(partial(differs, rule_for))

    def add(self, expectations: Sequence[Expectation], actual: Tensors) -> list[tuple[Expectation, Array]]:
        """Returns what it held against each other: in one order of rows, and without padding."""
        aligned = Aligned(expectations, actual, partial(differs, self._rule_for))
        expected, actual, suspects, pairs = aligned.expected, aligned.actual, [], []
        for name, expectation in expected.items():
            values, rule = actual.get(name), self._rule_for(expectation)
            if values is not None and (indices := expectation.indices) and indices in actual:
                expectation, values = paired(expectation, values, expected[indices].values, actual[indices])
            output = self._outputs.setdefault(name, _Output())
            judged = output.add(len(self._unexpected), expectation, values, rule, aligned.remarks.get(name, ""))
            if expectation.is_advised and _is_suspect(judged, expectation, values):
                suspects.append(name)
            if values is not None:
                pairs.append((expectation, values))
        self._advice.add(expected, actual, suspects)
        strays = sorted(actual.keys() - expected.keys()) if self._only_these else ()
        self._unexpected.append([_unexpected(name, actual[name]) for name in strays])
        return pairs

    def draws(self) -> list[list[Comparison]]:
        """For each draw, each output."""
        outputs = [each.comparisons(self._draws_in_all) for each in self._outputs.values()]
        return [
            [*(self._advice.given(each[draw]) for each in outputs if draw in each), *unexpected]
            for draw, unexpected in enumerate(self._unexpected)
        ]


def compare(expectation: Expectation, actual: Array | None, rule: Tolerance | None = None) -> Comparison:
    """One output of one draw."""
    output = _Output(maps_errors=False)
    output.add(0, expectation, actual, rule)
    return output.comparisons(1)[0]


def differs(rule_for: RuleFor, expectation: Expectation, actual: Array) -> bool:
    return compare(expectation, actual, rule_for(expectation)).verdict.is_finding


def _is_suspect(judged: Comparison, expectation: Expectation, actual: Array | None) -> bool:
    """A quantised draw has no verdict until all are in, so it is judged alone where that may be worth it."""
    if judged.verdict.is_finding or not judged.quantised or not judged.metrics or judged.metrics.snr_db is None:
        return judged.verdict.is_finding
    is_poor = judged.metrics.snr_db < QUANTISED_SNR[expectation.precision]
    return (is_poor or bool(expectation.guesses)) and compare(expectation, actual).verdict.is_finding


def _unexpected(name: str, values: Array) -> Comparison:
    message = "this output is not among the expected ones"
    return Comparison(name, Verdict.MISMATCH, message, dtype_name(values.dtype), values.shape, "name")


class _Output:
    def __init__(self, maps_errors: bool = True) -> None:
        self._maps_errors = maps_errors
        self._draws: dict[int, Judged] = {}
        self._quantised: QuantisedOutput | None = None
        self._mapped: list[Comparison] = []

    def add(
        self, draw: int, expectation: Expectation, actual: Array | None, rule: Tolerance | None, remark: str = ""
    ) -> Comparison:
        judged = judge_one(expectation, actual, rule)
        comparison = judged.comparison
        if (
            actual is not None
            and comparison.metrics
            and actual.shape == expectation.values.shape
            and expectation.repeats
        ):
            if not is_quantised(expectation, rule):
                if self._maps_errors and comparison.verdict.is_finding and comparison.metrics.wrong:
                    judged = replace(judged, comparison=self._detailed(comparison, expectation, actual, rule))
            elif comparison.verdict is Verdict.PASS:
                self._quantised = self._quantised or QuantisedOutput(expectation)
                with np.errstate(all="ignore"):
                    self._quantised.add(draw, expectation, actual)
        self._draws[draw] = replace(judged, vacuous=expectation.vacuous, constant=expectation.constant, remark=remark)
        return comparison

    def _detailed(
        self, wrong: Comparison, expectation: Expectation, actual: Array, rule: Tolerance | None
    ) -> Comparison:
        """Details take kilobytes. Of a long data set, only the first findings and each new worst can be shown."""
        if len(self._mapped) >= _MOST_MAPPED and worst_of([*self._mapped, wrong]) is not wrong:
            return replace(wrong, metrics=wrong.metrics and replace(wrong.metrics, worst=wrong.metrics.worst[:1]))
        self._mapped[_MOST_MAPPED:] = [wrong]
        return replace(wrong, spread=spread_of(expectation, actual, rule))

    def comparisons(self, draws_in_all: int) -> dict[int, Comparison]:
        if self._quantised:
            with np.errstate(all="ignore"):
                comparisons = _with_loss(self._draws, self._quantised)
        else:
            comparisons = _allowing_for_their_number(self._draws, draws_in_all)
        return {number: self._draws[number].concluded(each) for number, each in comparisons.items()}


def _with_loss(judged: dict[int, Judged], output: QuantisedOutput) -> dict[int, Comparison]:
    comparisons = {number: each.comparison for number, each in judged.items()}
    loss, how_close = output.loss(), output.how_close()
    is_lost = bool(loss) and output.is_beyond_any_limits()
    for number, each in comparisons.items():
        if each.verdict is not Verdict.PASS:
            continue
        if loss and loss.draw in (None, number):
            comparisons[number] = replace(each, verdict=loss.verdict, message=loss.message, has_lost_a_slice=is_lost)
        else:
            comparisons[number] = replace(each, message=how_close)
    return comparisons


def _allowing_for_their_number(judged: dict[int, Judged], draws_in_all: int) -> dict[int, Comparison]:
    comparisons = {number: each.comparison for number, each in judged.items()}
    here = sum(each.metrics.elements for each in comparisons.values() if each.metrics)
    seen = here * max(draws_in_all / len(judged), 1)
    allowed = math.ceil(here / _ONE_IN) if seen > _ONE_IN else 0
    # The largest of many errors grows with the logarithm of their number.
    reach = 1 + math.log10(max(seen / _ONE_IN, 1)) / 2
    near = {number: each for number, each in judged.items() if each.excess and each.excess <= reach}
    if sum(each.strays for each in near.values()) <= allowed:
        comparisons |= {number: _excused(each, reach, round(seen)) for number, each in near.items()}
    doubtful = sum(each.doubtful for each in judged.values())
    if doubtful > allowed or any(each.doubt > reach for each in judged.values()):
        for number, each in judged.items():
            if each.doubtful and comparisons[number].verdict is Verdict.PASS:
                count = f"{each.doubtful:,} values are off by more than {MOST_EXCUSED:.0%}"
                message = f"{count}, which rounding could explain here, so the budget is too wide to tell a fault"
                comparisons[number] = replace(comparisons[number], verdict=Verdict.INCONCLUSIVE, message=message)
    return comparisons


def _excused(judged: Judged, reach: float, seen: int) -> Comparison:
    metrics = judged.comparison.metrics
    assert metrics
    assert metrics.limit
    limit = float(f"{metrics.limit * reach:.3g}")
    metrics = replace(metrics, wrong_finite=0, worst=(), limit=limit, usual_limit=metrics.limit)
    allowed = f"the {metrics.limit:g} units that the rarest of {seen:,} values may have"
    message = f"within {metrics.units:.3g} of {allowed}; largest error {metrics.max_absolute:.2g}"
    return replace(judged.comparison, verdict=Verdict.PASS, message=message, metrics=metrics, spread=None)
