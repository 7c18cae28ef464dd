from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.history.baselines import pin_baseline, unpin_baseline
from opverify.pipeline.history.changes import group_changes
from opverify.pipeline.history.diff import diff_runs
from opverify.pipeline.history.review import review_run
from opverify.pipeline.history.standing import standing_of
from opverify.pipeline.report.gate import Gate
from opverify.pipeline.store.retention import prune
from opverify.pipeline.store.runs import finish_run
from tests.support.history import a_result


def test_a_flip_is_stored_once_with_its_ends_and_its_cause_and_closes_when_fixed(nights_anywhere):
    nights, broken = nights_anywhere, a_result("mismatch", version="2.0", host="two")
    assert nights.each("pass", "pass", broken, broken) == [(3, "broke")]
    (regression,) = nights.regressions("open")
    assert (regression.before.run_id, regression.after.run_id, regression.cause) == (2, 3, "MNN 1.0 → 2.0")
    assert list(map(str, regression.differences)) == ["MNN 1.0 → 2.0", "host one → two"]
    assert prune(nights.store, keep_days=0).results == 1  # only the first pass
    assert nights.regressions() == [regression]

    assert nights.run(a_result("pass", version="2.1")) == ["fixed"]
    assert nights.news()[0].cause == "MNN 2.0 → 2.1"
    assert [(each.state, each.fixed_run_id) for each in nights.regressions()] == [("fixed", 5)]
    assert nights.run(broken) == ["broke"]
    assert nights.states() == [("broke", "fixed"), ("broke", "open")]


@pytest.mark.parametrize(
    ("verdicts", "news", "states"),
    [
        ("mismatch crash crash", [(2, "broke")], [("broke", "open")]),
        ("unsupported mismatch unsupported", [(2, "broke")], [("broke", "fixed")]),
        ("imprecise mismatch pass", [(2, "broke"), (3, "fixed")], [("broke", "fixed")]),
        ("crash mismatch", [(2, "broke")], [("broke", "open")]),
        ("crash timeout crash imprecise unsupported", [], []),
        ("mismatch imprecise", [], []),
        ("mismatch pass pass", [(2, "fixed")], []),
        ("pass timeout", [(2, "broke")], [("broke", "open")]),
        ("pass unsupported unsupported", [(2, "lost_support")], [("lost_support", "open")]),
        ("pass unsupported crash pass", [(2, "lost_support"), (4, "fixed")], [("broke", "fixed")]),
        ("pass error invalid inconclusive pass", [], []),
        ("pass error crash error skipped inconclusive", [(3, "broke")], [("broke", "open")]),
    ],
)
def test_only_a_verdict_on_the_target_moves_a_series(nights, verdicts, news, states):
    assert (nights.each(*verdicts.split()), nights.states()) == (news, states)


def test_a_cancelled_or_unfinished_run_opens_and_closes_nothing(nights_anywhere):
    nights = nights_anywhere
    nights.run("pass")
    assert nights.run("mismatch", cancelled=True) == []
    nights.start("mismatch")
    assert nights.run("mismatch") == ["broke"]
    assert nights.run("pass", cancelled=True) == []
    assert [(each.state, each.before.run_id) for each in nights.regressions()] == [("open", 1)]


def test_a_changed_rule_opens_and_closes_nothing_by_itself(nights):
    excused = a_result("pass", units=1000, rule="atol 1")
    assert nights.each(excused, "mismatch", a_result("pass", units=1000, rule="atol 2")) == []

    def other(verdict, **more):
        return a_result(verdict, "other", **more)

    excused = other("pass", units=1000, rule="atol 1")
    assert nights.each(other("pass"), other("mismatch"), excused, excused) == [(2, "broke")]
    assert nights.states() == [("broke", "open")]
    assert nights.run(other("pass", rule="atol 1")) == ["fixed"]


def test_a_tighter_rule_that_fails_another_draw_with_larger_values_is_no_break(nights):
    failed = a_result("imprecise", units=0.04, rule="atol 1e-09")
    (output,) = failed.outputs
    larger = replace(output, metrics=replace(output.metrics, max_absolute=1.0))
    assert nights.each(a_result("pass", units=8), failed.model_copy(update={"outputs": (larger,)})) == []


@pytest.mark.parametrize("broken", [a_result("crash"), a_result("mismatch", units=1e6, rule="atol 0.001")])
def test_a_changed_rule_hides_no_real_break(nights, broken):
    assert nights.each(a_result("pass", rule="atol 0.01"), broken) == [(2, "broke")]


@pytest.mark.parametrize("other", [{"seed": 7}, {"setup": {"input_shapes": "larger"}}, {"device": "npu"}])
def test_another_question_or_device_has_a_history_of_its_own(nights, other):
    assert nights.each("pass", a_result("mismatch", **other), "pass", "mismatch") == [(4, "broke")]
    assert nights.run(a_result("pass", **other)) == ["fixed"]
    assert nights.states() == [("broke", "open")]


def test_a_retrained_or_moved_model_keeps_its_history_and_a_namesake_does_not(nights):
    def model(verdict, folder, content):
        return a_result(verdict, "net.pb", files={f"/{folder}/net.pb": content * 64})

    assert nights.each(model("pass", "a", "1"), model("mismatch", "b", "2"), model("pass", "a", "1")) == []
    assert nights.run(model("mismatch", "a", "3")) == ["broke"]
    assert nights.news()[0].cause == "net.pb 11111111 → 33333333"
    assert nights.run(model("pass", "c", "4")) == []
    assert nights.run(model("pass", "moved", "3")) == ["fixed"]


def test_a_crash_on_an_unknown_device_belongs_to_the_only_device_that_it_can_be(nights_anywhere):
    nights, crash = nights_anywhere, a_result("crash", device=None)
    assert nights.each(a_result("pass", device="A"), crash) == [(2, "broke")]
    assert nights.run(a_result("pass", device="B")) == []
    assert nights.run(a_result("pass", device="A")) == ["fixed"]
    assert nights.run(crash) == []  # on A or on B
    assert nights.run(crash, a_result("pass", "other", device="B")) == ["broke"]
    assert nights.regressions("open")[0].before.run_id == 3


def test_a_run_that_finishes_late_does_not_undo_a_newer_one(nights_anywhere):
    nights = nights_anywhere
    nights.run("pass")
    slow = nights.start("pass")
    assert nights.run("mismatch") == ["broke"]
    assert (nights.finish(slow), nights.states()) == ([], [("broke", "open")])
    slow = nights.start("mismatch")
    assert nights.run("pass") == ["fixed"]
    assert (nights.finish(slow), nights.states()) == ([], [("broke", "fixed")])


def test_a_late_break_that_is_already_fixed_is_no_news_but_fails_its_own_run(nights):
    nights.run("pass")
    slow = nights.start("mismatch")
    nights.run("pass")
    assert (nights.finish(slow), nights.states()) == ([], [("broke", "fixed")])
    assert [each.id for each in standing_of(nights.store, slow[0]).regressions] == [1]


def test_a_late_pass_shows_that_a_finding_was_a_regression(nights_anywhere):
    nights = nights_anywhere
    slow = nights.start("pass")
    assert nights.run("mismatch") + nights.finish(slow) == []
    assert nights.run("mismatch") == ["broke"]
    assert [(each.before.run_id, each.after.run_id) for each in nights.regressions()] == [(1, 2)]


def release(verdict, version):
    return a_result(verdict, target=f"mnn@{version}")


def installed(verdict, version="3.10"):
    return a_result(verdict, version=version)


@pytest.mark.parametrize(
    ("results", "news"),
    [
        ([release("pass", "3.9"), installed("mismatch"), release("pass", "3.9"), installed("mismatch")], ["broke"]),
        ([installed("pass"), release("mismatch", "3.2"), installed("pass")], []),
        ([installed("mismatch"), release("pass", "3.2"), installed("mismatch")], []),
        ([installed("pass"), release("pass", "3.1"), release("mismatch", "3.2")], []),
        ([installed("pass"), release("pass", "3.2"), release("mismatch", "3.2")], ["broke"]),
        ([installed("pass"), release("mismatch", "4.0")] * 2, ["broke"]),
        ([installed("mismatch"), release("pass", "4.0")] * 2, ["fixed"]),
        ([installed("pass", "3.9"), installed("mismatch"), installed("pass", "3.9")], ["broke", "fixed"]),
    ],
)
def test_pinned_releases_go_by_version_and_installed_ones_by_time(nights, results, news):
    assert [kind for _, kind in nights.each(*results)] == news


def test_a_finding_that_a_fresh_process_repeated_needs_no_other_rerun(nights):
    assert (nights.each("pass", "crash"), nights.reruns) == ([(2, "broke")], 0)
    nights.each("pass", "unsupported")
    assert nights.reruns == 1


def test_a_flip_that_does_not_repeat_is_flaky_and_news_only_once(nights):
    nights.run("pass")
    assert nights.run("unsupported", again=[a_result("pass")]) == ["flaky"]
    assert nights.each("pass", "unsupported", "pass", "crash", "pass") == []
    assert nights.states() == [("broke", "flaky")]

    assert nights.each(*["pass"] * 9, a_result("crash", repeated=False), "pass") == []
    assert nights.states() == [("broke", "fixed"), ("broke", "flaky")]
    assert nights.each("crash", "crash", "crash") == [(3, "broke")]


def test_one_pass_does_not_fix_what_has_become_intermittent(nights):
    assert nights.each("pass", "crash", a_result("crash", repeated=False), "pass") == [(2, "broke"), (4, "flaky")]
    assert standing_of(nights.store, nights.last).regressions == ()


def without_units(error):
    """As a quantised or an integer output is."""
    (output,) = (result := a_result("mismatch")).outputs
    metrics = replace(output.metrics, units=None, limit=None, max_absolute=error)
    return result.model_copy(update={"outputs": (replace(output, metrics=metrics),)})


@pytest.mark.parametrize(
    ("old", "alike", "worse"),
    [
        (a_result("imprecise", units=40), a_result("imprecise", units=100), a_result("imprecise", units=900)),
        (without_units(1), without_units(3), without_units(50)),
        (a_result("mismatch"), a_result("mismatch", units=2000, rule="atol 1e-9"), a_result("mismatch", outputs=[])),
    ],
    ids=["units", "no units", "another shape"],
)
def test_a_finding_that_was_always_there_breaks_when_it_gets_much_worse(nights_anywhere, old, alike, worse):
    nights = nights_anywhere
    assert nights.each(old, alike, worse, worse, alike, worse) == [(3, "broke"), (6, "broke")]
    assert [[move.kind for move in diff_runs(nights.store, n, n + 1).moves] for n in (1, 2)] == [[], ["broke"]]


def test_a_suspect_whose_rerun_fails_waits_for_the_next_run(nights):
    nights.run("pass")
    assert nights.run("unsupported", again=[a_result("error")]) == []
    standing = standing_of(nights.store, nights.last)
    assert ([each.id for each in standing.suspects], Gate(standing).exit_status([a_result("pass")], ())) == ([1], 3)
    assert nights.run("unsupported") == ["lost_support"]


def test_an_error_that_grows_clearly_is_a_drift_until_it_is_back(nights_anywhere):
    nights = nights_anywhere
    errors = [a_result("pass", units=units) for units in (0.01, 0.9, 1.5, 1, 9, 9, 8, 1)]
    assert nights.each(*errors) == [(5, "drifted"), (8, "fixed")]
    assert nights.regressions()[0].detail == "an error of 1 → 9 units"


def timed(*times, **more):
    return [a_result("pass", ms=ms, **more) for ms in times]


STEADY = timed(10, 10.2, 9.9, 10.1, 9.8, 10)


def test_a_slowdown_takes_two_runs_on_one_host_and_a_rerun(nights_anywhere):
    nights = nights_anywhere
    assert nights.each(*STEADY, *timed(20, 10), *timed(13, 13, host="slower")) == []
    assert nights.each(*timed(13, 13, 13, 10, 10)) == [(2, "slowed"), (5, "fixed")]
    assert nights.regressions()[0].detail == "10 → 13 ms"


def test_two_busy_nights_leave_no_trace_if_the_rerun_is_quick(nights):
    nights.each(*STEADY, *timed(13))
    assert (nights.run(*timed(13), again=timed(10)), nights.reruns, nights.states()) == ([], 1, [])


def test_a_pinned_baseline_replaces_the_run_before_for_its_suite(nights_anywhere):
    nights = nights_anywhere

    def night(old, creeping, name="suite"):
        return nights.run(a_result(old, "old"), a_result("pass", "creeping", units=creeping), name=name)

    night("mismatch", 1)
    assert night("pass", 3) == ["fixed"]
    assert night("pass", 5) == []
    pin_baseline(nights.store, 1, "me")
    assert night("pass", 5, name="another") == []
    assert night("mismatch", 5) == ["drifted"]
    assert nights.regressions()[0].before.run_id == 1
    with pytest.raises(InvalidInput, match="no part of the history"):
        pin_baseline(nights.store, nights.last + 1, "me")  # the re-run
    unpin_baseline(nights.store, 1)
    assert night("pass", 5) + night("mismatch", 5) == ["fixed", "broke"]


def test_regressions_with_one_likely_cause_are_grouped(nights):
    pairs = [(case, target) for target in ("mnn", "xla") for case in "abc"]
    nights.run(*(a_result("pass", *pair) for pair in pairs))
    nights.run(*(a_result("crash", *pair, version="2.0" if pair[1] == "mnn" else "1.0") for pair in pairs[:4]))
    assert list(map(str, group_changes(nights.news()))) == [
        "3 cases (Neg) on mnn; MNN 1.0 → 2.0",
        "a on xla; no version, file or setting changed",
    ]


def test_groups_on_several_devices_name_them(nights):
    for verdict in ("pass", "crash"):
        nights.run(*(a_result(verdict, f"case {device}", device=device) for device in "AB"))
    assert [str(group).partition(";")[0] for group in group_changes(nights.news())] == [
        "case A on mnn (A)",
        "case B on mnn (B)",
    ]


def test_a_targets_file_that_is_uploaded_again_stays_in_its_series(nights):
    old, new = (f"recorded:outputs=upload:{digit * 64}/y.npz" for digit in "12")
    assert nights.each(a_result("pass", target=old), a_result("mismatch", target=new)) == [(2, "broke")]


def test_reviews_at_the_same_time_store_a_regression_once(nights_anywhere):
    nights = nights_anywhere
    nights.run("pass")
    run_ids = [nights.start("crash")[0] for _ in range(3)]
    for run_id in run_ids:
        finish_run(nights.store, run_id)
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda run_id: review_run(nights.store, run_id), run_ids * 2))
    assert nights.states() == [("broke", "open")]
