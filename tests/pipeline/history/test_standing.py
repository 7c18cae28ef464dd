"""Under --fail-on regression, the JUnit report and the exit status agree."""

from xml.etree import ElementTree

import pytest

from opverify.pipeline.history.standing import standing_of
from opverify.pipeline.report.junit import report_junit
from tests.support.history import Nights, a_result


@pytest.mark.parametrize(
    ("before", "now", "again", "outcome", "status"),
    [
        ("mismatch", "mismatch", None, ("skipped", None), 0),
        ("pass", "mismatch", None, ("failure", "broke"), 1),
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
    passed, (told,) = ElementTree.fromstring("".join(report_junit(results, "suite", standing.outcome_of)))[0]
    assert (len(passed), (told.tag, told.get("type")), standing.exit_status(results, ())) == (0, outcome, status)


def test_a_regression_is_found_under_the_spelling_of_the_run_that_shows_it(store):
    nights = Nights(store)
    nights.each("pass", "mismatch", latest := a_result("mismatch", target="MNN"))
    assert standing_of(store, nights.last).outcome_of(latest).tag == "failure"


def test_findings_without_a_history_are_counted_so_that_a_lost_one_shows(store):
    nights, old = Nights(store), a_result("mismatch", "old")
    nights.run(old)
    nights.run(*(results := [old, a_result("crash", "new"), a_result("mismatch", "moved", device="other")]))
    assert standing_of(store, nights.last).excuses(results) == [
        "Findings that are no regression, and do not fail the run: 3. With no earlier result to compare with: 2."
    ]
