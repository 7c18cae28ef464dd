import csv
import io

import pytest

from opverify.pipeline.history.triage import chosen_regressions, mark_known
from opverify.pipeline.spec.rules import KnownIssue, ToleranceRule
from opverify.pipeline.spec.verdicts import Verdict
from opverify.pipeline.store.rules import add_rule, retire_rule
from opverify.workers.periodic.reviews import review_finished_runs
from tests.support.history import Nights, a_result
from tests.support.lab import op_suite
from tests.support.stores import a_ledger, results_of
from tests.support.web import ON_BOTH_DATABASES, link_to, refusal, words_of

RESULTS = (
    a_result("pass", "first"),
    a_result("unsupported", "Second"),
    a_result("mismatch", "special 100%", profile="special"),
    a_result("pass", "fourth", "xla"),
    a_result("mismatch", "ordinary", profile="ordinary"),
    a_result("crash", "net.pb", "xla", op=None),
    a_result("mismatch", "expected", known_issue=KnownIssue(reason="old")),
    a_result("mismatch", "of abs", op="Abs", profile="special"),
)


def cases(api, query):
    page = api.get(f"/api/v1/runs/1/results?{query}").json
    return [each["case"] for each in page["items"]], page["total"]


@ON_BOTH_DATABASES
def test_results_come_with_findings_first_a_page_at_a_time_and_filtered(api, store):
    Nights(store).run(*RESULTS)
    in_order = ["net.pb", "special 100%", "ordinary", "expected", "of abs", "Second", "first", "fourth"]
    for everything in ("", "&search=it is"):
        pages = [cases(api, f"per_page=3&page={number}{everything}") for number in (1, 2, 3, 4)]
        assert pages == [(in_order[start : start + 3], 8) for start in (0, 3, 6, 9)]
    assert cases(api, "target=xla") == (["net.pb", "fourth"], 2)
    assert cases(api, "target=mnn&verdict=pass") == (["first"], 1)
    assert cases(api, "subject=net.pb") == (["net.pb"], 1)
    assert cases(api, "subject=Neg&cause=wrong values") == (["special 100%", "ordinary", "expected"], 3)
    assert (cases(api, "search=sECOND")[0], cases(api, "search=%25")[0]) == (["Second"], ["special 100%"])


@ON_BOTH_DATABASES
def test_findings_are_grouped_and_ordered_as_in_the_reports(api, viewer, store):
    Nights(store).run(*RESULTS)
    groups = api.get("/api/v1/runs/1/findings").json["items"]
    reported = api.get("/api/v1/runs/1/report").json["groups"]
    assert [(g["subject"], g["target"], g["cause"], g["results"], g["example"]["case"]) for g in groups] == [
        (g["subject"], g["target"], g["cause"], len(g["cases"]), g["example"]) for g in reported
    ]
    assert [each["subject"] for each in api.get("/api/v1/runs/1/findings?per_page=1&page=3").json["items"]] == ["Abs"]
    page = viewer.get("/runs/1")
    assert words_of(page).index("Findings") < words_of(page).index("Results")
    assert "results of Neg on mnn" in words_of(viewer.get(link_to(page, "2 cases")))
    assert "ordinary" in words_of(viewer.get(link_to(viewer.get("/runs/1/findings"), "Neg")))


@ON_BOTH_DATABASES
def test_a_run_says_what_it_changed_beside_the_one_before_of_its_name(api, viewer, store):
    nights = Nights(store)
    nights.run(a_result("pass", "a", "mnn@1.0"), a_result("crash", "b", "mnn@1.0"), a_result("pass", "a", "xla"))
    nights.run("pass", name="another")
    nights.run(a_result("mismatch", "a", "mnn@2.0"), a_result("pass", "b", "mnn@2.0"))
    summary = api.get("/api/v1/runs/3/summary").json
    mnn, xla = summary["targets"]
    assert (summary["previous_run_id"], mnn["before"]["version"], mnn["now"]["version"], xla["now"]) == (
        1,
        "1.0",
        "2.0",
        None,
    )
    assert [(each["kind"], each["cause"]) for each in summary["news"]] == [
        (k, "MNN 1.0 → 2.0") for k in ("broke", "fixed")
    ]
    page = viewer.get("/runs/3")
    assert link_to(page, "1 case on mnn") == link_to(page, "regression") == "/regressions/1"
    assert [each["regression_id"] for each in api.get("/api/v1/runs/3/results").json["items"]] == [1, None]
    assert "2 changes" in words_of(viewer.get(link_to(page, "Compare with #1")))


@ON_BOTH_DATABASES
def test_runs_are_listed_by_state_and_name_and_a_killed_command_counts_as_cancelled(api, store):
    nights = Nights(store)
    nights.run("pass", name="Nightly")
    nights.start("pass", name="going")
    api.post("/api/v1/runs", json=op_suite(1))

    def listed(query):
        return [run["id"] for run in api.get(f"/api/v1/runs?{query}").json["items"]]

    assert (listed(""), listed("per_page=2&page=2"), listed("search=NIGHT"), listed("search=ci")) == (
        [3, 2, 1],
        [1],
        [1],
        [3],
    )
    assert (listed("state=running"), listed("state=cancelled")) == ([2], [])
    store.presence.leave()
    review_finished_runs(store)
    assert (listed("state=running"), listed("state=cancelled")) == ([], [2])


@pytest.mark.parametrize(("format", "suffix"), [("json", "json"), ("junit", "xml"), ("html", "html"), ("csv", "csv")])
def test_a_report_can_be_downloaded(api, viewer, store, format, suffix):
    Nights(store).run(a_result("pass", "the-case"))
    response = viewer.get(f"/runs/1/report?format={format}")
    assert response.headers["Content-Disposition"] == f"attachment; filename=run-1.{suffix}"
    assert "the-case" in response.text
    assert response.text == api.get(f"/api/v1/runs/1/report?format={format}").text


def test_a_name_in_a_spreadsheet_is_no_formula(viewer, store):
    Nights(store).run(a_result("pass", "=1+1 é"))
    (row,) = csv.DictReader(io.StringIO(viewer.get("/runs/1/report?format=csv").data.decode("utf-8-sig")))
    assert (row["case"], row["verdict"]) == ("'=1+1 é", "pass")


def test_a_run_is_repeated_under_the_rules_and_known_regressions_of_today(api, member, store):
    ledger = a_ledger(store)

    def carry_out(verdict):
        claim = ledger.claim("worker", None)
        ledger.report(claim.ticket, results_of(claim.jobs, verdict, repeated=True))
        review_finished_runs(store)
        return claim.jobs

    old = add_rule(store, ToleranceRule(atol=1), author="me", reason="old")
    api.post("/api/v1/runs", json=op_suite(2) | {"name": "mine", "tolerances": [{"atol": 3}]})
    first = carry_out(Verdict.PASS)
    retire_rule(store, old.rule_id, author="me", reason="too wide")
    add_rule(store, ToleranceRule(atol=2), author="me", reason="new")
    assert member.send("/runs/1/repeat").location == "/runs/2"
    again = carry_out(Verdict.CRASH)
    assert [(job.case, job.targets) for job in again] == [(job.case, job.targets) for job in first]
    assert [[rule.atol for rule in jobs[0].tolerances] for jobs in (first, again)] == [[3, 1], [3, 2]]

    carry_out(Verdict.CRASH)  # the re-run that confirms
    mark_known(store, chosen_regressions(store, [1]), "https://example.com/1", author="me")
    assert api.post("/api/v1/runs/2/repeat").json == {"id": 4}
    assert [len(job.known_regressions) for job in carry_out(Verdict.PASS)] == [1, 0]
    api.post("/api/v1/runs/4/repeat")
    assert [len(job.known_regressions) for job in carry_out(Verdict.PASS)] == [0, 0]


def test_only_a_run_of_the_lab_can_be_repeated(api, member, store):
    Nights(store).run("pass")
    assert "Run again" not in member.get("/runs/1").text
    assert "is not the lab's" in refusal(api.post("/api/v1/runs/1/repeat"))[1]


def test_a_finished_run_is_pinned_as_a_baseline_and_unpinned(api, member, store):
    nights = Nights(store)
    nights.run("pass"), nights.run("pass", cancelled=True)
    assert ["Pin as baseline" in member.get(f"/runs/{number}").text for number in (1, 2)] == [True, False]
    assert refusal(api.put("/api/v1/baselines/2"))[0] == 400
    member.send("/runs/1/pin")
    assert [(each["run_id"], each["author"]) for each in api.get("/api/v1/baselines").json["items"]] == [(1, "member")]
    assert "baseline" in words_of(member.get("/runs"))
    assert [api.delete("/api/v1/baselines/1").status_code for _ in range(2)] == [204, 404]
