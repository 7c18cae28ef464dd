"""Whatever a target does becomes that one result."""

import os
from pathlib import Path

import numpy as np
import pytest

from opverify.pipeline.core.settings import Settings
from opverify.pipeline.run.children import Children
from opverify.pipeline.run.stages import prepare
from opverify.pipeline.run.verify import Verifier
from opverify.pipeline.targets import registry
from opverify.workers.agent.halves import convert_here
from tests.support.hazards import Moody
from tests.support.verifying import job_of, write_arrays, write_graph


@pytest.fixture(scope="module")
def warm_verifier(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch, Verifier(Settings(home=tmp_path_factory.mktemp("home")), 1) as verifier:
        patch.setenv("PYTHONPATH", str(Path(__file__).parents[3]))
        patch.setitem(registry.TARGETS, "moody", Moody)
        yield verifier


@pytest.fixture
def case(tmp_path):
    return {"name": "double", "model": write_graph(tmp_path / "double.pb", lambda x: x * 2, x=(5,))}


@pytest.mark.parametrize(
    ("mood", "verdict", "stage", "cause"),
    [
        ("crash-converting", "crash", "convert", "The converter died of SIGSEGV"),
        ("crash", "crash", "execute", "The runtime died of SIGSEGV"),
        ("kill", "crash", "execute", "lack of memory"),
        ("hang", "timeout", "execute", "did not finish in 1 s"),
        ("unequipped", "error", "execute", "libcudnn_ops"),
        ("bug", "error", "execute", "ZeroDivisionError"),
    ],
)
def test_a_failure_is_one_result_and_the_next_target_still_runs(verify_case, case, mood, verdict, stage, cause):
    failed, following = verify_case(case | {"timeout": 1 if mood == "hang" else 60}, f"moody:mood={mood}", "moody")
    assert (failed.verdict, failed.stage, following.verdict) == (verdict, stage, "pass")
    assert cause in failed.message
    assert ("last words" in failed.log) == mood.startswith("crash")
    assert failed.repeated is (None if verdict == "error" else True)


@pytest.fixture
def fresh(warm_verifier):
    warm_verifier.stations[0].children.renew()


def diary(folder, turns):
    (path := folder / "diary").write_text(turns)
    return path


def test_what_an_earlier_case_spoilt_is_brought_about_again_and_marked(verify_case, case, fresh):
    _, victim, next_one = verify_case(case, "moody:mood=poison", "moody", "moody:mood=calm")
    assert (victim.verdict, victim.repeated, next_one.verdict) == ("mismatch", False, "pass")
    assert "only in a process that has run the earlier cases" in victim.message


def test_new_memory_is_filled_even_for_the_only_call_of_a_runtime_that_compiles_in_it(verify_case, case):
    (result,) = verify_case(case | {"draws": 1}, "moody:mood=trusting-new-memory")
    assert (result.verdict, "again" in result.message) == ("mismatch", True)


def test_a_runtime_that_dies_after_its_case_still_has_its_version(verify_case, case, fresh):
    (result,) = verify_case(case, "moody:mood=poison-for-itself")
    assert (result.verdict, result.environment.versions["moody"]) == ("pass", "1.0")


@pytest.mark.parametrize("turns", ["x", "x.x"])
@pytest.mark.parametrize(("mood", "verdict"), [("good", "mismatch"), ("crash", "crash"), ("crash-converting", "crash")])
def test_what_a_fresh_process_gave_once_is_an_intermittent_finding(
    verify_case, case, tmp_path, fresh, turns, mood, verdict
):
    (result,) = verify_case(case, f"moody:mood={mood},diary={diary(tmp_path, turns)}")
    assert (result.verdict, result.repeated, result.fails_the_run) == (verdict, False, True)
    assert "intermittent" in result.message
    assert ("last words" in result.log) == (verdict == "crash")


@pytest.mark.parametrize(("mood", "seen"), [("good", "mismatch"), ("crash", "crash"), ("crash-converting", "crash")])
def test_what_only_a_used_process_gave_and_does_not_repeat_is_inconclusive(verify_case, case, tmp_path, mood, seen):
    _, result = verify_case(case, "moody:mood=calm", f"moody:mood={mood},diary={diary(tmp_path, 'x')}")
    assert (result.verdict, result.repeated) == ("inconclusive", False)
    assert f"gave {seen}" in result.message
    assert ("last words" in result.log) == (seen == "crash")


@pytest.mark.parametrize("mood", ["vanishing", "settling"])
def test_wrong_values_stand_whatever_the_next_try_gives(verify_case, case, tmp_path, fresh, mood):
    (result,) = verify_case(case, f"moody:mood={mood},diary={diary(tmp_path, 'x')}")
    assert (result.verdict, result.repeated) == ("mismatch", False)


def test_what_a_target_gave_before_it_declined_a_draw_is_judged(verify_case, case):
    right, wrong = verify_case(case, "moody:mood=tiring", "moody:mood=tiring-and-wrong")
    assert (right.verdict, wrong.verdict) == ("unsupported", "mismatch")
    assert right.message == "It has had enough. That was in draw 2."


def test_a_converter_that_crashed_once_ships_nothing_to_a_device(warm_verifier, case, tmp_path, fresh):
    job = job_of(case, [f"moody:mood=crash-converting,diary={diary(tmp_path, 'x')}"])
    outcome = convert_here(warm_verifier.stations[0], job)
    assert (outcome.verdict, "last words" in outcome.log) == ("crash", True)


def test_a_precision_that_nobody_foresaw_is_judged_as_it_ran(verify_case, case):
    other, unknown = verify_case(case, "moody:computes_in=bfloat16", "moody:computes_in=fp8")
    assert (other.verdict, other.outputs[0].judged_by) == ("pass", "bfloat16 error budget")
    assert any("bfloat16" in note for note in other.notes)
    assert (unknown.verdict, "fp8" in unknown.message) == ("error", True)


def test_a_result_that_cannot_be_judged_does_not_end_the_run(verify_case, case):
    garbled, following = verify_case(case, "moody:mood=garbled", "moody")
    assert (garbled.verdict, following.verdict) == ("error", "pass")


def test_an_invalid_case_has_a_result_on_every_target(verify_case, case):
    results = verify_case(case | {"outputs": "z"}, "moody", "xla")
    assert [(each.target, each.verdict, each.stage) for each in results] == [
        ("moody", "invalid", "prepare"),
        ("xla", "invalid", "prepare"),
    ]


def test_the_worst_sample_decides_and_the_rest_are_counted(verify_case, case, tmp_path):
    for folder in ("in", "out"):
        (tmp_path / folder).mkdir()
    write_graph(case["model"], lambda x: x * 2, x=(None,))
    for number, factor in enumerate((2, 2.001, 5, 2)):
        x = np.arange(5 + number % 2, dtype=np.float32) + number
        write_arrays(tmp_path / f"in/{number}.npz", x=x)
        write_arrays(tmp_path / f"out/{number}.npz", y=x * factor)
    (result,) = verify_case(case | {"inputs": tmp_path / "in"}, f"recorded:outputs={tmp_path}/out")
    assert (result.verdict, result.draws) == ("mismatch", {"pass": 2, "imprecise": 1, "mismatch": 1})
    assert "in 2.npz (1 of 2 fail) (at x:5)" in result.message


def test_the_message_and_the_figures_are_of_the_same_size(verify_case, case, tmp_path):
    write_graph(case["model"], lambda x: x * 2, x=(None,))
    for folder in ("in", "out"):
        (tmp_path / folder).mkdir()
    for size, factor in ((4, 3), (6, 30)):
        write_arrays(tmp_path / f"in/{size}.npz", x=(x := np.arange(1, size + 1, dtype=np.float32)))
        write_arrays(tmp_path / f"out/{size}.npz", y=x * factor)
    (result,) = verify_case(case | {"inputs": tmp_path / "in"}, f"recorded:outputs={tmp_path}/out")
    assert "6 of 6 values differ" in result.message
    assert result.outputs[0].shape == (6,)


def test_rules_and_known_issues_apply_to_their_own_target_alone(verify_case, case, tmp_path):
    x = np.arange(5, dtype=np.float32)
    off = write_arrays(tmp_path / "off.npz", y=x * 2 + 0.5)
    ruled, known, plain = (f"recorded:outputs={off},device={name}" for name in "abc")
    results = verify_case(
        case | {"inputs": write_arrays(tmp_path / "x.npz", x=x)},
        *(ruled, known, plain, "moody"),
        tolerances=[{"target": ruled, "atol": 0.6, "reason": "a known bias", "origin": "stored rule 1"}],
        known_issues=[{"target": known, "reason": "reported"}, {"target": "moody", "reason": "old"}],
    )
    assert [(each.verdict, each.fails_the_run) for each in results] == [
        ("pass", False),
        ("mismatch", False),
        ("mismatch", True),
        ("pass", False),
    ]
    assert results[0].outputs[0].judged_by == "rule atol 0.6 (the suite: a known bias)"
    assert results[3].known_issue.reason == "old"


def test_a_budget_is_stored_and_a_changed_model_gets_a_new_one(warm_verifier, case, monkeypatch):
    station = warm_verifier.stations[0]
    first = prepare(station, job_of(case))
    with monkeypatch.context() as patch:
        patch.setattr(Children, "ask_reference", None)
        stored = prepare(station, job_of(case))
    budgets = [each.variants[0].draws[0].expectations["float32"][0].budget for each in (first, stored)]
    assert np.array_equal(budgets[0].own, budgets[1].own)
    times = case["model"].stat()
    write_graph(case["model"], lambda x: x * 3, x=(5,))
    os.utime(case["model"], ns=(times.st_atime_ns, times.st_mtime_ns))
    draw = prepare(station, job_of(case)).variants[0].draws[0]
    np.testing.assert_array_equal(draw.expected["y"], draw.inputs["x"] * 3)


def test_timing_is_on_request_and_names_nodes_where_there_is_a_profiler(verify_case, case):
    assert verify_case(case, "moody")[0].timing is None
    plain, *profiled = (each.timing for each in verify_case(case, "moody", "onnxruntime", "openvino", timing=True))
    assert (plain.nodes_ms, plain.runs >= 7, plain.median_ms > 0) == ({}, True, True)
    assert all(timing.nodes_ms for timing in profiled)


@pytest.mark.parametrize(
    ("name", "target"), [("Cast/float32-ordinary-2d8f7f71", "litert"), ("SparseToDense/int64-ordinary-3aa2a348", "xla")]
)
def test_a_bfloat16_output_without_tensorflow_and_int64_sparse_values_are_compared(verify_case, name, target):
    assert [result.verdict for result in verify_case({"sweep": name}, target)] == ["pass"]
