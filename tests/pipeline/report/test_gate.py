"""Under --fail-on regression, the JUnit report and the exit status agree."""

from xml.etree import ElementTree

import pytest

from opverify.pipeline.history.standing import Standing, standing_of
from opverify.pipeline.report.gate import Gate
from opverify.pipeline.report.junit import report_junit
from opverify.pipeline.spec.rules import KnownIssue
from opverify.pipeline.store.retention import prune
from tests.support.history import Nights, a_result


@pytest.mark.parametrize(
    ("before", "now", "again", "outcome", "status"),
    [
        ("mismatch", "mismatch", None, ("skipped", None), 0),
        ("pass", "mismatch", None, ("failure", "broke"), 1),
        ("imprecise", "crash", None, ("failure", "broke"), 1),
        ("unsupported", "mismatch", None, ("failure", "broke"), 1),
        ("mismatch", "unsupported", None, ("skipped", None), 0),
        ("pass", "unsupported", None, ("failure", "lost_support"), 1),
        ("pass", "unsupported", "error", ("error", "lost_support"), 3),
        ("pass", "unsupported", "pass", ("skipped", None), 0),
        ("pass", "invalid", None, ("error", "invalid"), 2),
    ],
)
def test_only_a_regression_is_a_failure(store, before, now, again, outcome, status):
    nights, steady = Nights(store), a_result("pass", "steady")
    nights.run(steady, a_result(before))
    nights.run(*(results := [steady, a_result(now)]), again=again and [a_result(again)])
    standing = standing_of(store, nights.last)
    passed, (told,) = ElementTree.fromstring("".join(report_junit(results, "suite", Gate(standing).outcome_of)))[0]
    assert (len(passed), (told.tag, told.get("type")), Gate(standing).exit_status(results, ())) == (0, outcome, status)


def test_a_regression_is_found_under_the_spelling_of_the_run_that_shows_it(store):
    nights = Nights(store)
    nights.each("pass", "mismatch", latest := a_result("mismatch", target="MNN"))
    assert Gate(standing_of(store, nights.last)).outcome_of(latest).tag == "failure"


def test_findings_without_a_history_are_counted_so_that_a_lost_one_shows(store):
    nights, old = Nights(store), a_result("mismatch", "old")
    nights.run(old)
    nights.run(*(results := [old, a_result("crash", "new"), a_result("mismatch", "moved", device="other")]))
    assert Gate(standing_of(store, nights.last)).excuses(results) == [
        "Findings that are no regression, and do not fail the run: 3. With no earlier result to compare with: 2."
    ]


def gate(store, *results, start_history=False):
    """The exit status, with which the JUnit report must agree."""
    nights = Nights(store)
    nights.finish(started := nights.start(*results, needs_history=not start_history))
    standing, results = standing_of(store, nights.last), started[2]
    junit = ElementTree.fromstring(
        "".join(report_junit(results, "suite", Gate(standing).outcome_of, doubts=standing.doubts))
    )
    status = Gate(standing).exit_status(results, ())
    assert ((junit.get("failures"), junit.get("errors")) == ("0", "0")) == (status == 0)
    return status


@pytest.mark.parametrize("verdict", ["pass", "mismatch"])
def test_no_history_fails_however_often_it_is_tried_until_one_is_started(store, verdict):
    assert [gate(store, verdict), gate(store, verdict)] == [3, 3]
    assert "--start-history" in standing_of(store, 2).doubts[0]
    assert [gate(store, verdict, start_history=True), gate(store, verdict)] == [0, 0]
    prune(store, keep_days=0)
    assert gate(store, verdict) == 0


def model(verdict, folder="a", content="1", **more):
    return a_result(verdict, "net.pb", files={f"/{folder}/net.pb": content * 64}, **more)


@pytest.mark.parametrize(
    "results",
    [
        [a_result("pass", "of another suite")],
        [model("pass"), model("pass", target="xla")],
        [model("pass", device="npu")],
        [model("pass", seed=7)],
        [model("mismatch", "b", "2")],
        [model("mismatch", target="mnn@0.9")],
        [model("pass"), a_result("mismatch", "renamed")],
    ],
    ids=["suite", "target", "device", "seed", "namesake", "older release", "one finding"],
)
def test_a_history_of_something_else_is_none(store, results):
    gate(store, model("pass"), start_history=True)
    assert [gate(store, *results, start_history=starts) for starts in (False, False, True, False)] == [3, 3, 0, 0]


def test_new_cases_that_pass_or_are_known_issues_join_a_history(store):
    gate(store, "pass", start_history=True)
    assert gate(store, "pass", a_result("pass", "new"), a_result("crash", "b", known_issue=KnownIssue(reason="r"))) == 0
    assert gate(store, "pass", a_result("crash", "new"), a_result("pass", target="xla")) == 1
    assert gate(store, "pass", a_result("crash", "new"), start_history=True) == 1


@pytest.mark.parametrize("earlier", [["pass"], ["pass", "mismatch"]])
def test_a_case_that_is_no_longer_compared_does_not_get_through(store, earlier):
    steady = a_result("pass", "steady")
    for verdict in earlier:
        gate(store, steady, verdict, start_history=True)
    assert [gate(store, steady, "inconclusive") for _ in range(2)] == [3, 3]


@pytest.mark.parametrize("verdict", ["mismatch", "crash"])
def test_a_finding_that_comes_only_now_and_then_fails_the_runs_that_show_it(store, verdict):
    once = a_result(verdict, repeated=False)
    assert [gate(store, each, start_history=True) for each in ("pass", once, "pass", once)] == [0, 1, 0, 1]


@pytest.mark.parametrize("lasting", ["timeout", "unsupported"])
def test_a_timeout_that_does_not_repeat_is_excused_and_hides_no_later_failure(store, lasting):
    nights = ("pass", a_result("timeout", repeated=False), "pass", lasting)
    assert [gate(store, a_result("pass", "steady"), each, start_history=True) for each in nights] == [0, 0, 0, 1]


def test_the_findings_of_a_cancelled_run_are_not_excused(store):
    nights, results = Nights(store), [a_result("mismatch")]
    nights.run("pass")
    nights.run(*results, cancelled=True)
    for standing in (standing_of(store, nights.last), Standing()):
        assert (Gate(standing).exit_status(results, ()), Gate(standing).excuses(results)) == (3, [])


def test_junit_of_a_gate_lists_only_regressions(store):
    nights = Nights(store)
    nights.run(a_result("pass", "breaks"), *(old := [a_result("pass", "fine"), a_result("mismatch", "old")]))
    nights.run(*(results := [a_result("crash", "breaks"), *old]), again=results[:1])
    decide = Gate(standing_of(store, nights.last)).outcome_of
    report = ElementTree.fromstring("".join(report_junit(results, "suite", decide, only_what_fails=True)))
    assert [each.get("name") for each in report.iter("testcase")] == ["breaks", "the run is complete"]


def test_junit_keeps_to_its_size_and_gives_up_passes_before_the_details_of_a_failure(monkeypatch):
    monkeypatch.setattr("opverify.pipeline.report.junit.MOST_BYTES", 20_000)
    results = [*(a_result("pass", f"case {number}") for number in range(1000)), a_result("crash", "last")]
    report = ElementTree.fromstring(text := "".join(report_junit(results, "suite")))
    assert len(text.encode()) < 21_000
    assert "last on" in next(report.iter("failure")).text
    assert (
        next(report.iter("skipped")).get("message").startswith(f"{1002 - int(report.get('tests'))} tests are left out")
    )
