"""The verdict on one output of one draw."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from opverify.pipeline.core.precision import QUANTISED_SNR, float_precision, format_of
from opverify.pipeline.core.tensors import Array, dtype_name, is_inexact
from opverify.pipeline.judge.budget import FIXED_TOLERANCES, Budget, Lineage
from opverify.pipeline.judge.distribution import compare_samples, goes_by_its_distribution
from opverify.pipeline.judge.elements import CHUNK, Elements, comparable
from opverify.pipeline.judge.expectation import Expectation
from opverify.pipeline.judge.flips import error_of_a_cascade, is_wrong_where_sure, may_be_other_flips
from opverify.pipeline.judge.metrics import Tally
from opverify.pipeline.spec.comparison import Comparison, Metrics
from opverify.pipeline.spec.tolerance import Tolerance
from opverify.pipeline.spec.verdicts import Verdict

_WIDEST_CASCADE = 0.03  # of the signal; a scale that is wrong by 5% in one layer may do little more
_TELLING_VALUES = 4  # one float32 number in 8,192 is a float16 one by chance


@dataclass(frozen=True, slots=True)
class Judged:
    """With what the other draws may put in another light."""

    comparison: Comparison
    strays: int = 0  # values past a measured budget, if nothing else is wrong
    excess: float = 0  # how many times the limit the furthest of them is off
    doubtful: int = 0  # values that are far off, and within the budget
    doubt: float = 0  # how many times too far the furthest of those is
    vacuous: str | None = None  # this and the next as in its Expectation
    constant: bool = False
    remark: str = ""  # what differs in it and does not count

    def concluded(self, comparison: Comparison) -> Comparison:
        if comparison.verdict is not Verdict.PASS or not (self.vacuous or self.remark):
            return comparison
        if not self.vacuous:
            return replace(comparison, message=f"{self.remark}; otherwise {comparison.message}", remark=self.remark)
        inconclusive = replace(comparison, verdict=Verdict.INCONCLUSIVE, message=self.vacuous)
        return replace(inconclusive, idle="constant" if self.constant else "draw")


def judge_one(expectation: Expectation, actual: Array | None, rule: Tolerance | None) -> Judged:
    judged, limits = _judged(expectation, actual, rule), expectation.limits
    if limits is None:
        return judged
    if rule is None and (metrics := judged.comparison.metrics) and _is_a_loss(expectation, judged.comparison):
        close = _how_close(metrics := replace(metrics, wrong_finite=0, worst=(), limit=None), None, can_flip=False)
        judged = Judged(replace(judged.comparison, verdict=Verdict.PASS, message=close, metrics=metrics))
    own = judged.comparison
    judged_by = own.judged_by if own.judged_by == limits.label else f"{own.judged_by} and {limits.label}"
    rules = " and ".join(dict.fromkeys(filter(None, (own.rule, limits.rule))))
    return replace(judged, comparison=replace(own, judged_by=judged_by, rule=rules))


def _is_a_loss(expectation: Expectation, comparison: Comparison) -> bool:
    """Whether narrow arithmetic explains it, so that it is for the figures over all samples to judge."""
    if not comparison.verdict.is_finding or not comparison.metrics or comparison.metrics.wrong_special:
        return False
    lineage = expectation.budget.lineage if expectation.budget else Lineage()
    is_a_turn = expectation.precision in QUANTISED_SNR and (lineage.picked or lineage.labels)
    return comparison.verdict is Verdict.IMPRECISE or is_a_turn


def _judged(expectation: Expectation, actual: Array | None, rule: Tolerance | None) -> Judged:
    expected, budget = expectation.values, expectation.budget
    dtype, judged_by = dtype_name(expected.dtype), _judged_by(expectation, rule)
    comparison = partial(Comparison, expectation.name, dtype=dtype, shape=expected.shape, judged_by=judged_by)
    comparison = partial(comparison, rule=rule.rule if rule else None, quantised=is_quantised(expectation, rule))
    if actual is None:
        return Judged(comparison(Verdict.MISMATCH, "this output is missing"))
    if (dtype_name(actual.dtype) == "string") != (dtype == "string"):
        dtypes = f"expected {dtype}, got {dtype_name(actual.dtype)}"
        return Judged(comparison(Verdict.MISMATCH, dtypes))
    if not expectation.repeats and (actual.shape == expected.shape or expectation.random_shape):
        return Judged(_of_a_random_output(expectation, actual, comparison))
    if actual.shape != expected.shape:
        shapes = f"expected shape {list(expected.shape)}, got {list(actual.shape)}"
        judged = Judged(comparison(Verdict.MISMATCH, shapes))
    elif expected.size == 0:
        empty = comparison(Verdict.INCONCLUSIVE, "the output is empty, so there were no values to compare")
        return Judged(replace(empty, idle="constant" if expectation.constant else "draw"))
    elif expectation.real is not None and not expectation.real.any():
        empty = comparison(Verdict.INCONCLUSIVE, "every row is padding, so there were no values to compare")
        return Judged(replace(empty, idle="draw"))
    else:
        tally, metrics = _measured(expectation, actual, rule)
        verdict, message, metrics = _verdict_on(expectation, rule, tally, metrics)
        judged = Judged(comparison(verdict, message, metrics=metrics), doubtful=tally.doubtful, doubt=tally.doubt)
        if not rule and _came_through_float16(budget, actual):
            return Judged(comparison(*_in_float16(judged.comparison), metrics=metrics))
        is_measured = budget and budget.lineage.computed and not rule and not metrics.wrong_special
        if is_measured and verdict.is_finding and metrics.units and metrics.limit:
            judged = replace(judged, strays=metrics.wrong_finite, excess=metrics.units / metrics.limit)
    if judged.comparison.verdict.is_finding and budget:
        other = _in_the_light_of_forks(judged.comparison, expectation, budget, actual, rule)
        return judged if other is judged.comparison else Judged(other)
    return judged


def _of_a_random_output(expectation: Expectation, actual: Array, comparison: Callable[..., Comparison]) -> Comparison:
    if goes_by_its_distribution(expectation):
        verdict, message, metrics = compare_samples(expectation.values, actual)
        return comparison(verdict, message, metrics=metrics, judged_by="its distribution", rule=None)
    cause = expectation.leftover or "the graph is random"
    return comparison(Verdict.INCONCLUSIVE, f"the reference's own result does not repeat: {cause}")


def _came_through_float16(budget: Budget | None, actual: Array) -> bool:
    """Float16 arithmetic adds too little to the error of float16 weights to show. But it leaves short numbers."""
    if not budget or not budget.lineage.narrow_weights or budget.flips is None or actual.dtype.kind != "f":
        return False
    actual, right = actual.flat[:CHUNK], np.vstack([budget.oracle[:CHUNK], budget.flips[:, :CHUNK]])
    with np.errstate(all="ignore"):
        telling = actual[np.all(right.astype(np.float16) != right, axis=0) & np.isfinite(actual)]
        return np.unique(telling).size >= _TELLING_VALUES and np.array_equal(telling.astype(np.float16), telling)


def _in_float16(judged: Comparison) -> tuple[Verdict, str]:
    cause = "its values are float16 numbers, so it computes in float16, where only the weights should be"
    return (judged.verdict, f"{judged.message}; {cause}") if judged.verdict.is_finding else (Verdict.IMPRECISE, cause)


def _in_the_light_of_forks(
    finding: Comparison, expectation: Expectation, budget: Budget, actual: Array, rule: Tolerance | None
) -> Comparison:
    """The reference's result may not be the only right one."""
    lineage = budget.lineage
    for fork in expectation.forks:
        judged = judge_one(fork, actual, rule)
        if judged.comparison.verdict is Verdict.PASS and not judged.doubtful:
            message = "as if rounding had changed a shape or a branch upstream, which it can"
            return replace(judged.comparison, message=message)
    if not rule and actual.shape == expectation.values.shape and (share := error_of_a_cascade(budget, actual)):
        return _as_a_cascade(finding, share)
    if not rule and actual.shape == expectation.values.shape and may_be_other_flips(budget, actual):
        cause = "by no more than rounding can cause here, where it flips many values that are then added up"
        return replace(finding, verdict=Verdict.INCONCLUSIVE, message=f"it differs, but {cause}")
    is_open = (
        lineage.unspecified and actual.shape == expectation.values.shape and not is_wrong_where_sure(budget, actual)
    )
    if reason := lineage.any_shape or (is_open and lineage.unspecified):
        return replace(finding, verdict=Verdict.INCONCLUSIVE, message=f"it differs, but {reason}")
    shapes = np.array(
        [each.values.shape for each in (expectation, *expectation.forks) if each.values.ndim == actual.ndim]
    )
    if lineage.unstable and shapes.size and np.all((shapes.min(0) <= actual.shape) & (actual.shape <= shapes.max(0))):
        return replace(finding, verdict=Verdict.IMPRECISE, message=f"{finding.message}; {lineage.unstable}")
    if expectation.sized_by_values and lineage.counted and _differs_in_sizes(expectation.values, actual):
        cause = f'its size follows the data, and quantisation changes what "{lineage.counted}" rounds'
        return replace(finding, verdict=Verdict.IMPRECISE, message=f"{finding.message}; {cause}")
    return finding


def _differs_in_sizes(expected: Array, actual: Array) -> bool:
    return expected.ndim == actual.ndim and expected.shape != actual.shape


def _as_a_cascade(finding: Comparison, share: float) -> Comparison:
    message = f"it is off by {share:.1%}, as when one flip of a quantiser sets off others, which rounding can cause"
    if share > _WIDEST_CASCADE:
        message += ". That could hide a fault; with precision=int8 each layer is judged"
        return replace(finding, verdict=Verdict.INCONCLUSIVE, message=message)
    metrics = finding.metrics and replace(finding.metrics, wrong_finite=0, worst=(), units=None)
    return replace(finding, verdict=Verdict.PASS, message=message, metrics=metrics)


def _measured(expectation: Expectation, actual: Array, rule: Tolerance | None) -> tuple[Tally, Metrics]:
    (expected, actual), budget = comparable(expectation, actual), expectation.budget
    with np.errstate(all="ignore"):
        elements = Elements(expectation, expected.reshape(-1), actual.reshape(-1), rule)
        tally = Tally(expected, actual, elements.largest, expectation.real)
        for chunk in elements:
            tally.add(chunk)
        has_units = budget and elements.inexact and not is_quantised(expectation, rule)
        return tally, tally.metrics(elements.held_as.limit if has_units else None)


def _verdict_on(
    expectation: Expectation, rule: Tolerance | None, tally: Tally, metrics: Metrics
) -> tuple[Verdict, str, Metrics]:
    budget = expectation.budget
    if is_quantised(expectation, rule):  # no finite element is judged alone
        if metrics.wrong_special:
            return Verdict.MISMATCH, _what_differs(metrics), metrics
        return Verdict.PASS, "identical", replace(metrics, wrong_finite=0, worst=())
    too_many = metrics.wrong_finite > ((rule and rule.outliers) or 0) * metrics.elements
    if metrics.wrong_special or too_many:
        overflowed = bool(metrics.wrong_special and budget and budget.lineage.overflow)
        explained = overflowed or not (metrics.wrong_special or tally.beyond_half)
        cause = f"; {budget.lineage.overflow}" if budget and budget.lineage.overflow else ""
        return Verdict.IMPRECISE if explained else Verdict.MISMATCH, _what_differs(metrics) + cause, metrics
    if rule and rule.cosine is not None and (metrics.cosine or 0) < rule.cosine - 2**-50:
        verdict = Verdict.IMPRECISE if tally.snr_db > 40 else Verdict.MISMATCH  # half precision keeps 1%
        return verdict, f"the cosine similarity is {metrics.cosine or 0:.7g}, below {rule.cosine:g}", metrics
    return Verdict.PASS, _how_close(metrics, rule, _can_flip(budget)), metrics


def is_quantised(expectation: Expectation, rule: Tolerance | None) -> bool:
    """Whether its signal-to-noise ratio judges it: floats, and integers that are floats cut off, such as pixels."""
    if rule is not None or expectation.precision not in QUANTISED_SNR:
        return False
    dtype, lineage = expectation.values.dtype, expectation.budget.lineage if expectation.budget else Lineage()
    return not lineage.labels if is_inexact(dtype) else dtype.kind in "iu" and lineage.graded and not lineage.picked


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


def _can_flip(budget: Budget | None) -> bool:
    """The drift of float16 weights is held as one more outcome."""
    return budget is not None and budget.flips is not None and len(budget.flips) > 1


def _how_close(metrics: Metrics, rule: Tolerance | None, can_flip: bool) -> str:
    if not metrics.max_absolute:
        return "identical to the reference" if metrics.units is not None else "identical"
    if rule is None and can_flip:
        return f"within the budget and the flips that rounding can cause; largest error {metrics.max_absolute:.2g}"
    if rule or metrics.units is None or metrics.limit is None:
        return f"largest error {metrics.max_absolute:.2g}"
    return f"within {metrics.units:.2g} of {metrics.limit:g} units; largest error {metrics.max_absolute:.2g}"


def _judged_by(expectation: Expectation, rule: Tolerance | None) -> str:
    dtype = expectation.values.dtype
    if rule:
        return rule.label
    if is_quantised(expectation, rule) and expectation.limits:
        return expectation.limits.label
    if is_quantised(expectation, rule):
        return f"{expectation.precision} rule ({QUANTISED_SNR[expectation.precision]:g} dB, by row and channel too)"
    if not is_inexact(dtype) or expectation.precision in QUANTISED_SNR:
        return "exact comparison"
    held_as = format_of(dtype_name(dtype), float_precision(expectation.precision))
    if expectation.budget:
        weights = " with float16 weights" if expectation.budget.lineage.narrow_weights else ""
        return f"{held_as.name} error budget{weights}"
    return f"fixed {held_as.name} tolerance of {FIXED_TOLERANCES[held_as.name]:g}"
