"""A case is worth running only if a wrong result would fail it."""

import numpy as np
import pytest

from opverify.pipeline.core.tensors import is_inexact
from opverify.pipeline.judge.judge import compare
from opverify.pipeline.ops.cases import cases_of
from opverify.pipeline.ops.index import OPS
from opverify.pipeline.run.prepare import prepare_case
from opverify.pipeline.spec.jobs import Job
from opverify.pipeline.spec.verdicts import Verdict


def expectations_of(case):
    job = Job(name=case.name, case_id=case.name, case=case, targets=(), seed=0)
    [variant] = prepare_case(job, ["float32"]).variants
    return variant.draws[0].expectations["float32"]


def corrupted(values):
    """One element of middling size is off by 1%, by one, or is the other truth value."""
    wrong = values.copy().reshape(-1)
    if is_inexact(values.dtype):
        places = np.flatnonzero(np.isfinite(wrong) & (wrong != 0))
        place = places[np.argsort(abs(wrong[places]))[len(places) // 2]] if len(places) else 0
        wrong[place] = wrong[place] * 1.01 if len(places) else 0.01
    else:
        wrong[len(wrong) // 2] ^= True
    return wrong.reshape(values.shape)


@pytest.mark.parametrize("op", OPS)
def test_one_wrong_element_in_any_output_is_caught(op):
    cases = cases_of(OPS[op])
    for case in [cases[0], *[case for case in cases if case.gradient][:1]]:
        verdicts = set()
        for expectation in expectations_of(case):
            verdicts.add(compare(expectation, expectation.values).verdict)
            assert compare(expectation, corrupted(expectation.values)).verdict.is_finding, (case.name, expectation.name)
        assert verdicts - {Verdict.INCONCLUSIVE} == {Verdict.PASS}, case.name
