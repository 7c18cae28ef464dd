import math
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import opverify
from opverify.pipeline.judge.budget import Lineage, measured_budget
from opverify.pipeline.judge.elements import CHUNK
from opverify.pipeline.judge.expectation import Expectation
from opverify.pipeline.judge.judge import compare
from opverify.pipeline.spec.rules import ToleranceRule, tolerance_for
from opverify.pipeline.spec.tolerance import Tolerance
from tests.support.verifying import compare_all

SHAPES = arrays.array_shapes(min_dims=0, max_dims=3, max_side=4)
FLOATS = arrays.arrays(st.sampled_from([np.float16, np.float32, np.float64]), SHAPES)
INTEGERS = arrays.arrays(st.sampled_from([np.int8, np.uint8, np.int32, np.int64, np.uint64]), SHAPES)
PRECISIONS = st.sampled_from(["float32", "tf32", "float16", "bfloat16", "int8"])
LOOSE = st.sampled_from([None, Tolerance("loose", atol=1e30, outliers=0.99), Tolerance("loose", cosine=1e-9)])


def expectation_of(values, precision="float32", measured=True):
    held_as = "bfloat16" if precision == "int8" else precision
    return Expectation(
        "y",
        values,
        precision,
        measured_budget(values, values, (), (), held_as, Lineage(computed=True)) if measured else None,
    )


@given(FLOATS | INTEGERS, PRECISIONS, st.booleans())
def test_an_output_equal_to_tensorflows_passes(values, precision, measured):
    assert compare(expectation_of(values, precision, measured), values.copy()).verdict == "pass"


@given(FLOATS | INTEGERS, SHAPES, PRECISIONS, LOOSE)
def test_a_wrong_shape_never_passes(values, shape, precision, rule):
    shape = (1, *shape) if shape == values.shape else shape
    assert compare(expectation_of(values, precision), np.resize(values, shape), rule).verdict == "mismatch"


@given(FLOATS | INTEGERS, PRECISIONS, LOOSE)
def test_a_missing_output_never_passes(values, precision, rule):
    comparisons = compare_all([expectation_of(values, precision)], {"other": values}, lambda _: rule)
    assert [(each.output, each.verdict) for each in comparisons] == [("y", "mismatch"), ("other", "mismatch")]


@given(FLOATS, PRECISIONS, st.booleans(), LOOSE, st.data())
def test_a_misplaced_nan_never_passes(values, precision, measured, rule, data):
    actual, place = values.copy(), data.draw(st.integers(0, values.size - 1))
    actual.flat[place] = 0 if np.isnan(values.flat[place]) else np.nan
    judged = compare(expectation_of(values, precision, measured), actual, rule)
    assert (judged.verdict, judged.metrics.wrong_special, judged.metrics.wrong_finite) == ("mismatch", 1, 0)


@given(INTEGERS, PRECISIONS, st.booleans(), st.data())
def test_an_integer_that_is_off_by_one_never_passes(values, precision, measured, data):
    place, bounds = data.draw(st.integers(0, values.size - 1)), np.iinfo(values.dtype)
    values.flat[place] = data.draw(st.sampled_from([int(values.flat[place]), bounds.min, bounds.max]))
    actual = values.copy()
    actual.flat[place] = int(values.flat[place]) + (1 if values.flat[place] < bounds.max else -1)
    judged = compare(expectation_of(values, precision, measured), actual)
    assert (judged.verdict, judged.metrics.wrong, judged.metrics.max_absolute) == ("mismatch", 1, 1)


@pytest.mark.parametrize(
    ("expected", "actual", "verdict"),
    [
        (np.int64([2**53 + 1]), np.float64([2**53]), "mismatch"),
        (np.int64([2**63 - 1]), np.float64([2**63]), "mismatch"),
        (np.int64([-1]), np.uint64([2**64 - 1]), "mismatch"),
        (np.int64([7]), np.float32([7.5]), "mismatch"),
        (np.int64([7]), np.float32([np.nan]), "mismatch"),
        (np.int64([7, -3]), np.int32([7, -3]), "pass"),
        (np.array([True, False]), np.int32([1, 0]), "pass"),
        (np.array([True]), np.int32([2]), "mismatch"),
        (np.array([b"a"], object), np.array(["a"]), "pass"),
        (np.array([b"a"], object), np.array(["b"]), "mismatch"),
        (np.array([b"1"], object), np.int32([1]), "mismatch"),
        (np.complex64([1 + 1j]), np.float32([1]), "mismatch"),
        (np.float32([np.inf]), np.float32([-np.inf]), "mismatch"),
        (np.float32([np.inf]), np.float32([3.4e38]), "mismatch"),
    ],
)
def test_values_count_whatever_dtype_they_come_in(expected, actual, verdict):
    assert opverify.compare(expected, actual).verdict == verdict


@pytest.mark.parametrize("values", [np.zeros((0, 3), np.float32), np.full(3, np.nan, np.float32)])
def test_empty_and_all_nan_outputs_are_inconclusive(values):
    assert opverify.compare(values, values).verdict == "inconclusive"


@pytest.mark.parametrize("wrong", [None, [[1], [1, 2]], {"x": 1, "x:0": 2}])
def test_what_is_not_a_tensor_is_refused(wrong):
    with pytest.raises(opverify.InvalidInput):
        opverify.compare(wrong, wrong)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_the_cosine_survives_the_ends_of_float64(scale):
    values = np.array([1, 2]) * scale
    assert [opverify.compare(values, each, cosine=0.99).verdict for each in (values, -values)] == ["pass", "mismatch"]


def test_python_floats_do_not_demand_float64_of_a_float32_result():
    assert opverify.compare([0.1, 0.2], np.float32([0.1, 0.2])).verdict == "pass"


@pytest.mark.parametrize("scale", [1e-20, 1, 1e20])
def test_the_fixed_tolerance_follows_the_scale_of_the_tensor(scale):
    values = (np.random.default_rng(0).normal(size=100) * scale).astype(np.float32)
    verdicts = [opverify.compare(values, values * factor).verdict for factor in (1 + 1e-5, 1 + 2e-3, 0)]
    assert verdicts == ["pass", "imprecise", "mismatch"]


def test_the_figures_are_those_of_the_whole_tensor():
    rng = np.random.default_rng(0)
    expected = rng.uniform(1, 2, (3, CHUNK + 5)).astype(np.float32)
    actual = expected.copy()
    actual[2, 9] += 0.5
    actual[0, 1] -= 0.25
    metrics = compare(expectation_of(expected), actual).metrics
    ours, theirs = expected.astype(float), actual.astype(float)
    error = np.abs(theirs - ours)
    assert [element.index for element in metrics.worst] == [(2, 9), (0, 1)]
    assert (metrics.wrong_finite, metrics.elements) == (2, expected.size)
    assert metrics.max_absolute == metrics.passing_atol == error.max()
    assert metrics.max_relative == (error / ours).max()
    assert metrics.max_ulp == (error / np.spacing(expected)).max()
    assert metrics.bits_lost == math.log2(metrics.units)
    assert metrics.snr_db == pytest.approx(10 * np.log10(np.sum(ours**2) / np.sum(error**2)))
    assert metrics.cosine == pytest.approx(np.vdot(ours, theirs) / np.linalg.norm(ours) / np.linalg.norm(theirs), 1e-12)


def test_an_expected_zero_counts_for_the_absolute_error_but_not_for_ulp():
    expected = np.float32([0, 1, 2])
    metrics = compare(expectation_of(expected), np.float32([0.5, 1 + 3 * 2**-23, 2])).metrics
    assert (metrics.max_ulp, metrics.max_absolute, metrics.wrong_finite) == (3, 0.5, 1)


@given(st.integers(0, 1000), st.sampled_from(["atol", "rtol"]))
def test_the_smallest_passing_tolerance_passes_and_a_smaller_one_does_not(seed, limit):
    expected, actual = np.random.default_rng(seed).normal(size=(2, 20)).astype(np.float32)
    smallest = getattr(opverify.compare(expected, actual).outputs[0].metrics, f"passing_{limit}")
    assert opverify.compare(expected, actual, **{limit: smallest}).verdict == "pass"
    assert opverify.compare(expected, actual, **{limit: smallest * 0.999}).verdict == "mismatch"


def test_class_scores_report_how_the_best_classes_agree():
    expected = np.float32([np.arange(10), np.arange(10)])
    actual = np.float32([np.arange(10), [0, 1, 2, 3, 9, 4, 5, 6, 7, 8]])
    metrics = opverify.compare(expected, actual).outputs[0].metrics
    assert (metrics.top1_agreement, metrics.top5_agreement) == (0.5, 0.9)


def test_a_large_output_needs_little_memory_beyond_its_own():
    expected = np.random.default_rng(0).normal(size=4_000_000).astype(np.float32)
    actual = expected * 2
    tracemalloc.start()
    verdict = opverify.compare(expected, actual).verdict
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert verdict == "mismatch"
    assert peak < expected.nbytes / 2


@pytest.mark.parametrize(("noise", "verdict"), [(0.05, "pass"), (0.3, "imprecise"), (1, "mismatch")])
def test_a_quantised_target_is_judged_by_its_signal_to_noise_ratio(noise, verdict):
    values, error = np.random.default_rng(0).normal(size=(2, 1000)).astype(np.float32)
    judged = compare(expectation_of(values, "int8"), values + noise * error)
    assert judged.verdict == verdict
    assert "15 dB" in judged.judged_by


def test_a_quantised_target_must_keep_the_best_class_among_its_five_best():
    expected = np.float32([[100] * 9 + [101]])
    judged = compare(expectation_of(expected, "int8"), np.float32([[100] * 9 + [99]]))
    assert (judged.verdict, judged.metrics.snr_db > 15) == ("imprecise", True)


@pytest.mark.parametrize(
    ("limits", "passes"),
    [
        ({"atol": 0.11}, True),
        ({"atol": 0.09}, False),
        ({"rtol": 0.11}, True),
        ({"of_largest": 0.002}, True),
        ({"of_largest": 0.0005}, False),
        ({"outliers": 0.01}, True),
        ({"outliers": 0.005}, False),
        ({"cosine": 0.9999}, True),
        ({"cosine": 1}, False),
        ({"budget": 100}, True),
        ({"budget": 10}, False),
        ({"atol": 0.11, "budget": 10}, False),
    ],
)
def test_every_limit_of_a_rule_must_hold(limits, passes):
    expected = np.arange(1, 101, dtype=np.float32)
    actual = np.where(expected == 1, 1.1, expected)
    result = opverify.compare(expected, actual, **limits)
    assert result.verdict.is_finding != passes
    assert result.outputs[0].judged_by.startswith("rule ")


def test_the_most_specific_rule_wins_and_integers_stay_exact_unless_named():
    rules = [
        ToleranceRule(atol=1),
        ToleranceRule(atol=2, target="mnn"),
        ToleranceRule(atol=3, output="y"),
        ToleranceRule(atol=4, output="y*", case="net*"),
        ToleranceRule(atol=5, output="z", case="net", target="mnn"),
    ]
    floats, integers = Expectation("y", np.float32([1])), Expectation("y", np.int32([1]))
    assert [tolerance_for(floats, rules[:count]).atol for count in range(1, 6)] == [1, 2, 3, 4, 4]
    assert tolerance_for(integers, rules[:2]) is None
    assert tolerance_for(integers, rules[:3]).atol == 3
