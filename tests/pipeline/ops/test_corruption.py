"""A case is worth running only if a wrong result would fail it."""

import numpy as np
import pytest

from opverify.pipeline.core.tensors import is_inexact
from opverify.pipeline.judge.judge import compare
from opverify.pipeline.judge.standing import overall
from opverify.pipeline.ops.cases import cases_of
from opverify.pipeline.ops.families.sampling import SAMPLERS
from opverify.pipeline.ops.identity import has_open_sizes
from opverify.pipeline.ops.index import FAMILIES, OPS
from opverify.pipeline.run.prepare import prepare_case
from opverify.pipeline.spec.jobs import Job
from opverify.pipeline.spec.verdicts import Verdict
from tests.support.op_cases import outputs_for


def variant_of(case):
    job = Job(name=case.name, case_id=case.name, case=case, targets=(), seed=0)
    [variant] = prepare_case(job, ["float32"], calling="open").variants
    return variant


def corrupted(values):
    """One element of middling size is off by 1%, by one or by a letter, or is the other truth value."""
    wrong = values.copy().reshape(-1)
    if is_inexact(values.dtype):
        places = np.flatnonzero(np.isfinite(wrong) & (wrong != 0))
        place = places[np.argsort(abs(wrong[places]))[len(places) // 2]] if len(places) else 0
        wrong[place] = wrong[place] * 1.01 if len(places) else 0.01
    elif values.dtype == object:
        wrong[len(wrong) // 2] += b"?"
    else:
        wrong[len(wrong) // 2] ^= True
    return wrong.reshape(values.shape)


@pytest.mark.parametrize("op", [op for op in OPS if op not in SAMPLERS])
def test_one_wrong_element_in_any_output_is_caught(op):
    cases = cases_of(OPS[op])
    for case in [cases[0], *[case for case in cases if case.gradient][:1]]:
        verdicts = set()
        for expectation in variant_of(case).draws[0].expectations["float32"]:
            verdicts.add(compare(expectation, expectation.values).verdict)
            assert compare(expectation, corrupted(expectation.values)).verdict.is_finding, (case.name, expectation.name)
        assert verdicts - {Verdict.INCONCLUSIVE} == {Verdict.PASS}, case.name


@pytest.mark.parametrize("family", FAMILIES)
def test_at_open_sizes_the_truth_passes_and_one_wrong_element_in_any_call_is_caught(family):
    for case in filter(None, (next(filter(has_open_sizes, cases_of(op)), None) for op in FAMILIES[family])):
        variant = variant_of(case)
        calls = [draw.expectations["float32"] for draw in variant.draws]
        assert (variant.graph.has_open_sizes, len(variant.sizes)) == (True, 3), case.name
        assert overall([[compare(each, each.values) for each in call] for call in calls])[0] is Verdict.PASS, case.name
        for expectation in (each for call in calls for each in call):
            assert compare(expectation, corrupted(expectation.values)).verdict.is_finding, (case.name, expectation.name)


@pytest.mark.parametrize("op", sorted(SAMPLERS))
def test_a_random_op_passes_on_other_numbers_of_its_distribution_and_on_no_others(op):
    case = cases_of(OPS[op])[0]
    draw = variant_of(case).draws[0]
    (expectation,) = draw.expectations["float32"]
    (other,) = outputs_for(case, draw.inputs).values()
    assert not np.array_equal(other, expectation.values)
    assert compare(expectation, other).verdict is Verdict.PASS

    rarer_end = min(other.min(), other.max(), key=lambda end: (other == end).sum())
    biased = np.where(np.random.default_rng(0).random(other.shape) < 0.1, rarer_end, other)
    assert "another distribution" in compare(expectation, biased).message
    in_pairs = other.reshape(-1)[::2].repeat(2).reshape(other.shape)
    assert "not independent" in compare(expectation, in_pairs).message


def test_a_normal_distribution_does_not_pass_for_a_truncated_one_and_a_few_values_pass_for_nothing():
    case = cases_of(OPS["TruncatedNormal"])[0]
    (expectation,) = variant_of(case).draws[0].expectations["float32"]
    normal = np.random.default_rng(0).standard_normal(expectation.values.shape, "float32")
    assert compare(expectation, normal).verdict is Verdict.MISMATCH

    (few,) = variant_of(case.model_copy(update={"values": {"shape": [99]}})).draws[0].expectations["float32"]
    assert compare(few, few.values).verdict is Verdict.INCONCLUSIVE
