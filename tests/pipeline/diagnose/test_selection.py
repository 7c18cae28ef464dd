import math

import pytest

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.diagnose.request import requested_diagnosis
from opverify.pipeline.diagnose.selection import assigned
from opverify.pipeline.spec.diagnoses import DiagnosisRequest
from opverify.pipeline.spec.results import Result
from tests.support.verifying import job_of


def crash(case, op=None, profile=None, target="mnn"):
    names = {"case": case, "case_id": case, "target": target, "canonical_target": target}
    return Result(**names, op=op, profile=profile, seed=0, verdict="crash", message="died")


def work_for(results, **request):
    """For each: whether its faults are sought, whether a fix is, and its notes."""
    job = job_of({"sweep": "Exp", "cases": 1}).model_copy(update={"diagnosis": DiagnosisRequest(**request)})
    given = assigned([(job, each) for each in results])
    return [(bool(job and job.diagnosis.faults), bool(job and job.diagnosis.fix), each.notes) for job, each in given]


def test_a_few_op_cases_all_get_a_search_for_a_fix():
    results = [crash(f"Exp/{number}", "Exp", "special") for number in range(25)]
    assert work_for(results, fix=True) == [(True, True, ())] * 25


def test_among_many_every_finding_is_diagnosed_and_the_most_ordinary_of_its_like_gets_the_fix():
    many = [crash(f"Exp/{number}", "Exp", "special") for number in range(300)]
    others = [crash("Exp/plain", "Exp", "ordinary"), crash("Exp/0", "Exp", "special", "xla"), crash("a"), crash("b")]
    spared = (True, False, ("In its run's search for a fix, Exp/plain stands for it.",))
    assert work_for(many + others, fix=True) == [spared] * 300 + [(True, True, ())] * 4
    assert work_for(many) == [(True, False, ())] * 300


@pytest.mark.parametrize("seconds", [0, -1, math.nan])
def test_a_budget_of_no_time_is_refused(seconds):
    with pytest.raises(InvalidInput, match="above 0"):
        requested_diagnosis(True, False, seconds, None)


def test_a_file_is_refused_as_the_folder_for_reproducers(tmp_path):
    (file := tmp_path / "file").write_text("mine")
    with pytest.raises(InvalidInput, match="it is a file"):
        requested_diagnosis(True, False, None, file)
    assert file.read_text() == "mine"


def test_a_folder_or_a_budget_alone_asks_for_diagnosis(tmp_path):
    assert requested_diagnosis(False, False, None, None) is None
    assert requested_diagnosis(False, False, None, tmp_path).faults
    assert requested_diagnosis(False, False, 5, None).faults
    assert not requested_diagnosis(False, True, 5, None).faults
