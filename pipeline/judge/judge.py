"""The verdict on one output."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from opverify.pipeline.judge.budget import FIXED_TOLERANCES, Lineage
from opverify.pipeline.judge.comparison import Comparison, Metrics
from opverify.pipeline.judge.elements import CHUNK, Elements
from opverify.pipeline.judge.expectation import Expectation, Tolerance
from opverify.pipeline.judge.metrics import ClassAgreement, Tally, class_agreement
from opverify.pipeline.judge.precision import float_precision, format_of
from opverify.pipeline.judge.spread import spread_of
from opverify.pipeline.spec.verdicts import Verdict
from opverify.pipeline.tensors import Array, Tensors, dtype_name, is_inexact

# The least signal-to-noise ratio of a quantised target's float outputs, in dB.
QUANTISED_SNR: Mapping[str, float] = {"int8-weights": 20, "int8": 15}
_RECOGNISABLE_SNR = 6  # below this the noise is half the signal, which no rounding explains

RuleFor = Callable[[Expectation], Tolerance | None]


def compare_all(
    expectations: Sequence[Expectation], actual: Tensors, rule_for: RuleFor, *, only_these: bool = True
) -> list[Comparison]:
    """With `only_these`, an output that nobody expects is a mismatch too."""
    comparisons = [_compare_and_map(each, actual.get(each.name), rule_for(each)) for each in expectations]
    for name in sorted(actual.keys() - {each.name for each in expectations}) if only_these else ():
        values = actual[name]
        message = "this output is not among the expected ones"
        comparisons.append(Comparison(name, Verdict.MISMATCH, message, dtype_name(values.dtype), values.shape, "name"))
    return comparisons


def _compare_and_map(expectation: Expectation, actual: Array | None, rule: Tolerance | None) -> Comparison:
    judged = compare(expectation, actual, rule)
    has_wrong_values = judged.verdict.is_finding and judged.metrics and judged.metrics.wrong
    if actual is None or not has_wrong_values or _is_quantised(expectation, rule):
        return judged
    return replace(judged, spread=spread_of(expectation, actual, rule))


def compare(expectation: Expectation, actual: Array | None, rule: Tolerance | None = None) -> Comparison:
    expected, budget = expectation.values, expectation.budget
    judged_by = _judged_by(expectation, rule)

    def comparison(verdict: Verdict, message: str, metrics: Metrics | None = None) -> Comparison:
        return Comparison(
            expectation.name, verdict, message, dtype_name(expected.dtype), expected.shape, judged_by, metrics
        )

    if actual is None:
        return comparison(Verdict.MISMATCH, "this output is missing")
    if (dtype_name(actual.dtype) == "string") != (dtype_name(expected.dtype) == "string"):
        return comparison(Verdict.MISMATCH, f"expected {dtype_name(expected.dtype)}, got {dtype_name(actual.dtype)}")
    if not expectation.repeats and actual.shape == expected.shape:
        return comparison(Verdict.INCONCLUSIVE, "TensorFlow's own result does not repeat: the graph is random")
    if actual.shape != expected.shape:
        judged = comparison(Verdict.MISMATCH, f"expected shape {list(expected.shape)}, got {list(actual.shape)}")
    elif expected.size == 0:
        return comparison(Verdict.INCONCLUSIVE, "the output is empty, so there were no values to compare")
    else:
        judged = comparison(*_judge_values(expectation, actual, rule))
    if judged.verdict.is_finding and budget:
        judged = _in_the_light_of_forks(judged, expectation, budget.lineage, actual, rule)
    if judged.verdict is Verdict.PASS and expectation.vacuous:
        return replace(judged, verdict=Verdict.INCONCLUSIVE, message=expectation.vacuous)
    return judged


def _in_the_light_of_forks(
    finding: Comparison, expectation: Expectation, lineage: Lineage, actual: Array, rule: Tolerance | None
) -> Comparison:
    """TensorFlow's result may not be the only right one."""
    for fork in expectation.forks:
        if (judged := compare(fork, actual, rule)).verdict is Verdict.PASS:
            return replace(judged, message="as if rounding had changed a shape or a branch upstream, which it can")
    if lineage.unspecified and actual.shape == expectation.values.shape:
        return replace(finding, verdict=Verdict.INCONCLUSIVE, message=f"it differs, but {lineage.unspecified}")
    shapes = np.array(
        [each.values.shape for each in (expectation, *expectation.forks) if each.values.ndim == actual.ndim]
    )
    if lineage.unstable and shapes.size and np.all((shapes.min(0) <= actual.shape) & (actual.shape <= shapes.max(0))):
        return replace(finding, verdict=Verdict.IMPRECISE, message=f"{finding.message}; {lineage.unstable}")
    return finding


def _judge_values(expectation: Expectation, actual: Array, rule: Tolerance | None) -> tuple[Verdict, str, Metrics]:
    expected, budget = expectation.values, expectation.budget
    if budget and budget.unordered:
        expected, actual = np.sort(expected), np.sort(actual)
    with np.errstate(all="ignore"):
        elements = Elements(expectation, expected.reshape(-1), actual.reshape(-1), rule)
        tally = Tally(expected, actual, elements.largest)
        for start in range(0, expected.size, CHUNK):
            tally.add(elements.chunk(start))
        classes = class_agreement(expected, actual)
        if _is_quantised(expectation, rule):
            return _judge_quantised(tally, classes, QUANTISED_SNR[expectation.precision])
        metrics = tally.metrics(elements.held_as.limit if budget and elements.inexact else None, classes)
    too_many = metrics.wrong_finite > ((rule and rule.outliers) or 0) * metrics.elements
    if metrics.wrong_special or too_many:
        overflowed = bool(metrics.wrong_special and budget and budget.lineage.overflow)
        explained = overflowed or not (metrics.wrong_special or tally.beyond_half)
        cause = f"; {budget.lineage.overflow}" if budget and budget.lineage.overflow else ""
        return Verdict.IMPRECISE if explained else Verdict.MISMATCH, _what_differs(metrics) + cause, metrics
    if rule and rule.cosine is not None and (metrics.cosine or 0) < rule.cosine - 2**-50:
        verdict = Verdict.IMPRECISE if tally.snr_db > 40 else Verdict.MISMATCH  # half precision keeps 1%
        return verdict, f"the cosine similarity is {metrics.cosine or 0:.7g}, below {rule.cosine:g}", metrics
    return Verdict.PASS, _how_close(metrics, rule, bool(budget and budget.flips is not None)), metrics


def _is_quantised(expectation: Expectation, rule: Tolerance | None) -> bool:
    return rule is None and is_inexact(expectation.values.dtype) and expectation.precision in QUANTISED_SNR


def _judge_quantised(tally: Tally, classes: ClassAgreement | None, least: float) -> tuple[Verdict, str, Metrics]:
    metrics, snr = tally.metrics(None, classes), tally.snr_db
    if metrics.wrong_special:
        return Verdict.MISMATCH, _what_differs(metrics), metrics
    metrics = replace(metrics, wrong_finite=0, worst=())  # no element is judged alone
    if not snr >= least:
        verdict = Verdict.IMPRECISE if snr >= _RECOGNISABLE_SNR else Verdict.MISMATCH
        return verdict, f"the signal-to-noise ratio is {snr:.1f} dB, below {least:g} dB", metrics
    if classes and not classes.keeps_the_best:
        return Verdict.IMPRECISE, "TensorFlow's best class is not among the target's five best", metrics
    return Verdict.PASS, f"the signal-to-noise ratio is {snr:.1f} dB" if metrics.max_absolute else "identical", metrics


def _what_differs(metrics: Metrics) -> str:
    worst = metrics.worst[0]
    count = f"{metrics.wrong:,} of {metrics.elements:,} values differ"
    if metrics.wrong_special:
        only = "only in NaN or infinities"
        count += f" ({metrics.wrong_special:,} in NaN or infinities)" if metrics.wrong_finite else f" ({only})"
    elif metrics.units is not None and metrics.limit and metrics.limit < metrics.units < 1e6:
        count += f" by up to {metrics.units:,.0f} units, where {metrics.limit:g} are allowed"
    place = f"at {list(worst.index)} " if worst.index else ""
    return f"{count}; {place}expected {worst.expected}, got {worst.actual}"


def _how_close(metrics: Metrics, rule: Tolerance | None, can_flip: bool) -> str:
    if not metrics.max_absolute:
        return "identical to TensorFlow" if metrics.units is not None else "identical"
    if rule is None and can_flip:
        return f"within the budget and the flips that rounding can cause; largest error {metrics.max_absolute:.2g}"
    if rule or metrics.units is None:
        return f"largest error {metrics.max_absolute:.2g}"
    return f"within {metrics.units:.2g} of {metrics.limit:g} units; largest error {metrics.max_absolute:.2g}"


def _judged_by(expectation: Expectation, rule: Tolerance | None) -> str:
    dtype = expectation.values.dtype
    if rule:
        return rule.label
    if not is_inexact(dtype):
        return "exact comparison"
    if expectation.precision in QUANTISED_SNR:
        return (
            f"{expectation.precision} rule (at least {QUANTISED_SNR[expectation.precision]:g} dB, best class in top 5)"
        )
    held_as = format_of(dtype_name(dtype), float_precision(expectation.precision))
    if expectation.budget:
        return f"{held_as.name} error budget"
    return f"fixed {held_as.name} tolerance of {FIXED_TOLERANCES[held_as.name]:g}"
