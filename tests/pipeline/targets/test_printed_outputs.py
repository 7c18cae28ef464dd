"""Outputs as text: the last digit is not held against a target, and too few digits are no pass."""

import sys

import numpy as np
import pytest

from opverify.pipeline.core.digits import Digits, digits_in
from opverify.pipeline.run.comparing import compare_files
from tests.support.verifying import normal, write_arrays, write_graph

X = normal(6, 8)
Y = X * np.float32(3)
DEVICE = """
import sys, numpy
form, gain, x, y = sys.argv[1:]
numpy.savetxt(y, numpy.loadtxt(x) * float(gain), form)
"""
FORMS = [
    ("%.4f", 1, "pass"),
    ("%g", 1, "pass"),
    ("%.3e", 1, "pass"),
    ("%.4f", 1.0002, "imprecise"),
    ("%g", 1.0001, "imprecise"),
    ("%.1f", 1, "inconclusive"),
    ("%.2g", 1, "inconclusive"),
    ("%.1f", 1.5, "mismatch"),
    ("%g", 0, "mismatch"),
]


@pytest.fixture
def case(tmp_path):
    model = write_graph(tmp_path / "m.pb", lambda x: x * 3, x=(None, 8))
    return {"model": model, "inputs": write_arrays(tmp_path / "x.npz", x=X)}


def printed(path, values, form):
    path.parent.mkdir(exist_ok=True)
    np.savetxt(path, values, form)
    return path


@pytest.mark.parametrize(
    ("text", "digits"),
    [
        ("0.1200 -13.0000", Digits(4, 6)),
        ("0 1.5e-07 123457", Digits(8, 6)),
        ("p0.12345,b_7\n.25,nan", Digits(2, 2)),
        ("inf", None),
    ],
)
def test_the_digits_are_read_from_the_text(text, digits):
    assert digits_in(text) == digits


@pytest.mark.parametrize(("form", "gain", "verdict"), FORMS)
def test_recorded_outputs(verify_case, case, tmp_path, form, gain, verdict):
    (result,) = verify_case(case, f"recorded:outputs={printed(tmp_path / 'y.txt', Y * gain, form)}")
    assert result.verdict == verdict, result.message


@pytest.mark.parametrize(("form", "gain", "verdict"), [FORMS[0], FORMS[3], FORMS[5]])
def test_a_command_target(define, verify_case, case, tmp_path, form, gain, verdict):
    (tmp_path / "device.py").write_text(DEVICE)
    run = [sys.executable, tmp_path / "device.py", form, str(3 * gain), "{input}", "{output}"]
    define(npu={"run": run, "tensors": "text"})
    (result,) = verify_case(case, "npu")
    assert result.verdict == verdict, result.message


def test_a_round_number_in_one_sample_is_as_exact_as_the_others(verify_case, tmp_path):
    model = write_graph(tmp_path / "m.pb", lambda x: x * 3, x=(1,))
    for number, (x, y) in enumerate([(0.123456, 0.370368), (0.1, 0)]):
        printed(tmp_path / "in" / f"{number}.txt", [x], "%g")
        printed(tmp_path / "out" / f"{number}.txt", [y], "%g")
    (result,) = verify_case({"model": model, "inputs": tmp_path / "in"}, f"recorded:outputs={tmp_path / 'out'}")
    assert result.verdict == "mismatch", result.message


@pytest.mark.parametrize(("form", "verdict"), [("%.1f", "inconclusive"), ("%.4f", "pass")])
def test_large_values_do_not_speak_for_the_small_ones_beside_them(verify_case, case, tmp_path, form, verdict):
    x = X * np.float32([200] * 4 + [0.1] * 4)
    case["inputs"] = write_arrays(tmp_path / "x.npz", x=x)
    (result,) = verify_case(case, f"recorded:outputs={printed(tmp_path / 'y.txt', x * 3, form)}")
    assert result.verdict == verdict, result.message


def test_few_digits_pass_by_a_rule_and_at_int8(verify_case, case, tmp_path):
    target = f"recorded:outputs={printed(tmp_path / 'y.txt', Y, '%.1f')}"
    results = [*verify_case(case, target, tolerances=[{"atol": 0.06}]), *verify_case(case, f"{target},precision=int8")]
    assert [each.verdict for each in results] == ["pass", "pass"]


def test_text_that_loses_the_values_is_not_blamed_at_int8(verify_case, case, tmp_path):
    case["inputs"] = write_arrays(tmp_path / "x.npz", x=X / 1000)
    (result,) = verify_case(case, f"recorded:outputs={printed(tmp_path / 'y.txt', Y / 1000, '%.2f')},precision=int8")
    assert (result.verdict, "too few digits" in result.message) == ("inconclusive", True), result.message


@pytest.mark.parametrize(("form", "gain", "verdict"), [("%.3f", 1, "pass"), FORMS[5], FORMS[7]])
def test_compare_allows_for_the_digits_of_either_side(tmp_path, form, gain, verdict):
    text, exact = printed(tmp_path / "y.txt", Y * gain, form), write_arrays(tmp_path / "y.npz", y=Y)
    for sides in ((text, exact), (exact, text)):
        assert compare_files(*sides, precision="float32", rules=()).verdict == verdict
