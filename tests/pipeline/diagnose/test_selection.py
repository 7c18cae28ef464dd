import math

import pytest

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.diagnose.request import requested_diagnosis
from opverify.pipeline.diagnose.selection import stand_ins
from opverify.pipeline.spec.results import Result


def crash(case, op=None, profile=None, target="mnn"):
    names = {"case": case, "case_id": case, "target": target, "canonical_target": target}
    return Result(**names, op=op, profile=profile, seed=0, verdict="crash", message="died")


def test_a_few_op_cases_are_all_diagnosed():
    results = [crash(f"Exp/{number}", "Exp", "special") for number in range(25)]
    assert stand_ins(results) == results


def test_among_many_the_most_ordinary_case_stands_for_its_like_but_every_model_for_itself():
    many = [crash(f"Exp/{number}", "Exp", "special") for number in range(300)]
    others = [crash("Exp/plain", "Exp", "ordinary"), crash("Exp/0", "Exp", "special", "xla"), crash("a"), crash("b")]
    assert stand_ins(many + others) == [others[0]] * 300 + others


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
