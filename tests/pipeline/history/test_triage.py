import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from pydantic import ValidationError

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.history.baselines import list_baselines, pin_baseline
from opverify.pipeline.history.covering import shortfall
from opverify.pipeline.history.known import with_known_issues
from opverify.pipeline.history.regressions import find_regression
from opverify.pipeline.history.standing import standing_of
from opverify.pipeline.history.triage import accept, acknowledge, chosen_regressions, mark_known
from opverify.pipeline.judge.budget import Lineage, measured_budget
from opverify.pipeline.judge.expectation import Expectation
from opverify.pipeline.judge.judge import compare
from opverify.pipeline.spec.rules import KnownIssue, ToleranceRule, tolerance_for
from opverify.pipeline.spec.suites import Suite
from opverify.pipeline.store.results import read_results
from opverify.pipeline.store.rules import active_rules, add_rule, list_rules
from tests.support.history import Nights, a_result
from tests.support.stores import a_job, a_plan

SIGNED = {"author": "ann", "reason": "It is close enough."}


def test_of_two_who_accept_one_regression_only_the_first_stores_a_rule(store):
    Nights(store).each("pass", "mismatch")
    chosen = chosen_regressions(store, [1])
    accept(store, chosen, ToleranceRule(atol=1), **SIGNED)
    with pytest.raises(InvalidInput, match="it was accepted"):
        accept(store, chosen, ToleranceRule(atol=2), **SIGNED)
    assert [each.rule.atol for each in list_rules(store)] == [1]


def test_a_regression_that_a_run_has_fixed_meanwhile_stays_fixed(store):
    (nights := Nights(store)).each("pass", "mismatch")
    chosen = chosen_regressions(store, [1])
    nights.run("pass")
    with pytest.raises(InvalidInput, match="it was fixed"):
        accept(store, chosen, ToleranceRule(atol=1), **SIGNED)
    with pytest.raises(InvalidInput, match="it was fixed"):
        acknowledge(store, chosen, **SIGNED)
    assert (nights.states(), list_rules(store)) == ([("broke", "fixed")], [])


def test_runs_of_one_name_that_are_pinned_at_once_leave_one_baseline(store):
    Nights(store).each("pass", "pass")
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda run_id: pin_baseline(store, run_id, "ann"), [1, 2] * 20))
    assert len(list_baselines(store)) == 1


def test_a_budget_that_does_not_cover_the_latest_finding_is_refused_with_the_one_that_would(store):
    (nights := Nights(store)).each("pass", a_result("mismatch", units=100), a_result("mismatch", units=12_531))
    with pytest.raises(InvalidInput, match=r"off by 12,531 units. It would take budget 392\.$"):
        accept(store, chosen_regressions(store, [1]), ToleranceRule(budget=8), **SIGNED)
    assert (nights.states(), list_rules(store)) == ([("broke", "open")], [])
    accept(store, chosen_regressions(store, [1]), ToleranceRule(budget=392), **SIGNED)
    assert [each.rule.budget for each in list_rules(store)] == [392]


def test_no_rule_is_stored_for_a_regression_that_has_become_a_crash(nights):
    nights.each("pass", "mismatch", "crash")
    with pytest.raises(InvalidInput, match=r"No tolerance covers regression 1 \(now crash"):
        accept(nights.store, chosen_regressions(nights.store, [1]), ToleranceRule(atol=1e9), **SIGNED)


FLOATS = np.float32([0.5, 2, -8, 100]), np.float32([0.75, 2, -8, 101])
AT_ZERO = np.float32([0, 2, -8, 100]), np.float32([0.25, 2, -8, 100])
INTEGERS = np.int32([1, 2, 3, 400]), np.int32([1, 2, 3, 403])
LIMITS = [
    *({limit: value} for limit in ("atol", "rtol", "of_largest", "budget") for value in (1e-3, 0.1, 5)),
    *({"cosine": value} for value in (0.9, 1)),
    *({"outliers": value} for value in (0.1, 0.5)),
    {"atol": 0.6, "rtol": 0.3},
    {"atol": 1e-3, "rtol": 1e-3, "cosine": 1},
    {"atol": 5, "budget": 2},
    {"atol": 1e-3, "outliers": 0.25},
]


@pytest.mark.parametrize("limits", LIMITS, ids=str)
@pytest.mark.parametrize("values", [FLOATS, AT_ZERO, INTEGERS], ids=["floats", "at zero", "integers"])
def test_the_judge_passes_what_is_said_to_be_covered_and_what_is_advised(values, limits):
    expectation = Expectation("y", values[0])
    result = a_result("mismatch", outputs=[compare(expectation, values[1])])
    if advice := shortfall(ToleranceRule(output="y", **limits), result):
        raised = re.findall(r"(atol|rtol|budget|cosine|of_largest) ([\d.e+-]*\d)", advice)
        limits = ({} if "alone" in advice else limits) | {limit: float(value) for limit, value in raised}
    rule = ToleranceRule(output="y", **limits)
    assert shortfall(rule, result) is None
    assert compare(expectation, values[1], tolerance_for(expectation, [rule])).verdict == "pass"


def test_a_rule_must_reach_every_wrong_output_and_fail_no_other():
    def result(**pairs):
        return a_result("mismatch", outputs=[compare(Expectation(name, a), b) for name, (a, b) in pairs.items()])

    assert "int32 and must be named" in shortfall(ToleranceRule(atol=9), result(y=FLOATS, ids=INTEGERS))
    assert 'the output "z"' in shortfall(ToleranceRule(atol=9, output="y"), result(y=FLOATS, z=FLOATS))
    large = np.float32([1e8]), np.float32([1e8 + 8])
    assert shortfall(ToleranceRule(atol=1), result(y=FLOATS, large=large)).endswith("atol 8.")


def test_the_advised_budget_covers_an_output_that_passed_by_the_allowance_for_rare_values():
    expected = np.ones(100_000, np.float32)
    budget = measured_budget(expected, expected.astype(np.float64), [], [], "float32", Lineage(computed=True))
    expectation, actual = Expectation("y", expected, budget=budget), expected.copy()
    actual[0] += 50 * 2**-23
    result = a_result("pass", outputs=[output := compare(expectation, actual)])
    assert (output.verdict, output.metrics.limit) == ("pass", 64)
    advised = float(re.search(r"budget ([\d.]*\d)", shortfall(ToleranceRule(budget=1), result))[1])
    assert shortfall(rule := ToleranceRule(budget=advised), result) is None
    assert compare(expectation, actual, tolerance_for(expectation, [rule])).verdict == "pass"


TRIAGE = {
    "accepted": lambda store, chosen: accept(store, chosen, None, **SIGNED),
    "known": lambda store, chosen: mark_known(store, chosen, "https://example.com/1", **SIGNED),
    "acknowledged": lambda store, chosen: acknowledge(store, chosen, **SIGNED),
}


def as_planned(store, result):
    """With the known issue that a run would give it."""
    (job,) = with_known_issues(store, a_plan([a_job(result.case, [result.target])])).jobs
    return result.model_copy(update={"known_issue": job.known_issue_for(job.targets[0], result.verdict)})


@pytest.mark.parametrize("action", TRIAGE)
@pytest.mark.parametrize(
    ("triaged", "worse", "kind"),
    [
        (a_result("mismatch"), a_result("crash"), "broke"),
        (a_result("mismatch"), a_result("mismatch", units=1e5), "broke"),
        (a_result("mismatch"), a_result("mismatch", outputs=[]), "broke"),
        (a_result("mismatch"), a_result("unsupported"), "lost_support"),
        (a_result("imprecise"), a_result("mismatch"), "broke"),
        (a_result("crash"), a_result("mismatch"), "broke"),
        (a_result("unsupported"), a_result("mismatch"), "broke"),
    ],
    ids=["crashes", "grows", "unmeasured", "declined", "graver", "now silent", "now wrong"],
)
def test_a_triaged_regression_that_gets_worse_is_raised_until_it_is_as_before(nights, action, triaged, worse, kind):
    store = nights.store

    def night(result):
        news = nights.run(as_planned(store, result))
        return news, 2 in {each.id for each in standing_of(store, nights.last).regressions}

    nights.each("pass", triaged)
    TRIAGE[action](store, chosen_regressions(store, [1]))
    assert night(triaged) == ([], False)
    assert night(worse) == ([kind], True)
    assert [each.known_issue for each in read_results(store, nights.last)] == [None]
    assert night(worse) == ([], True)
    assert night(triaged) == ([], False)
    assert night(worse) == ([kind], False)
    assert night(a_result("pass")) == (["fixed"], False)
    assert not [each for each in nights.regressions() if each.state.is_live]


@pytest.mark.parametrize("action", TRIAGE)
def test_a_triaged_regression_that_wavers_or_gets_better_is_not_raised(nights, action):
    nights.each("pass", "mismatch")
    TRIAGE[action](nights.store, chosen_regressions(nights.store, [1]))
    assert nights.each(a_result("mismatch", units=1500), a_result("imprecise", units=50), "error", "mismatch") == []


def test_what_was_worse_can_be_triaged_in_its_turn(nights_anywhere):
    nights, store = nights_anywhere, nights_anywhere.store
    nights.run("pass")
    for number, units in enumerate((1e3, 1e5, 1e7), start=1):
        assert nights.run(as_planned(store, finding := a_result("mismatch", units=units))) == ["broke"]
        TRIAGE["known"](store, chosen_regressions(store, [number]))
        assert nights.run(as_planned(store, finding)) == []
        assert not next(read_results(store, nights.last)).fails_the_run


@pytest.mark.parametrize("between", [[], [a_result("pass", units=1000, rule="budget 40")]])
@pytest.mark.parametrize("worse", [a_result("crash"), a_result("mismatch", units=1e5, rule="budget 40")])
def test_an_accepted_rule_hides_nothing_beyond_it(nights, between, worse):
    nights.each("pass", "mismatch")
    accept(nights.store, chosen_regressions(nights.store, [1]), ToleranceRule(budget=40), **SIGNED)
    assert [kind for _, kind in nights.each(*between, worse)] == ["broke"]


def test_a_known_drift_that_doubles_is_raised(nights):
    nights.each("pass", a_result("pass", units=5))
    TRIAGE["known"](nights.store, chosen_regressions(nights.store, [1]))
    assert nights.each(a_result("pass", units=6), a_result("pass", units=25)) == [(2, "drifted")]


def test_a_regression_that_a_suite_no_longer_expects_fails_the_run(nights):
    nights.each("pass", a_result("mismatch", known_issue=KnownIssue(reason="for now")), "mismatch")
    assert [each.id for each in standing_of(nights.store, nights.last).regressions] == [1]


def test_a_suite_cannot_pose_as_a_known_regression(nights):
    nights.each("pass", "mismatch")
    TRIAGE["known"](nights.store, chosen_regressions(nights.store, [1]))
    triaged = as_planned(nights.store, a_result("mismatch")).known_issue
    with pytest.raises(ValidationError, match="regression"):
        Suite(cases=[{"op": "Neg"}], known_issues=[triaged.model_dump()])
    lookalike = KnownIssue(reason=triaged.reason, link=triaged.link)
    nights.run(a_result("crash", "other", known_issue=lookalike), a_result("mismatch", known_issue=triaged))
    assert [each.known_issue for each in read_results(nights.store, nights.last)] == [lookalike, triaged]


def test_a_regression_that_passes_by_a_stored_rule_is_accepted_in_the_name_of_its_author(nights):
    nights.each("pass", "mismatch")
    add_rule(nights.store, ToleranceRule(atol=1), author="ada", reason="It is coarse.")
    excused, output = a_result("pass", units=1000, rule="atol 1"), Expectation("y", np.float32([1]))
    nights.run(excused)
    assert nights.states() == [("broke", "open")]

    stored = tolerance_for(output, active_rules(nights.store))
    judged = replace(excused.outputs[0], judged_by=compare(output, output.values, stored).judged_by)
    assert nights.run(excused.model_copy(update={"outputs": (judged,)})) == []
    assert nights.states() == [("broke", "accepted")]
    with nights.store.reading() as session:
        (signed,) = find_regression(session, 1).triage
    assert (signed.author, signed.reason, signed.rule_id) == ("ada", "It is coarse.", 1)
    assert nights.run("crash") == ["broke"]
