"""Nothing says that all is well unless it was compared, and whoever should hear of it can."""

import csv
import io
from datetime import timedelta
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner
from sqlalchemy import update

from opverify.cli.main import main
from opverify.pipeline.store.database import database_time
from opverify.pipeline.store.deliveries import Digest, add_destination, make_failed_deliveries_due, queue_digest
from opverify.pipeline.store.history_tables import ScheduledRunRow, ScheduleRow
from opverify.pipeline.store.retention import prune
from opverify.pipeline.store.runs import finish_run, record_results, start_run
from opverify.pipeline.store.tables import ResultRow, RunRow
from opverify.workers.periodic.digests import deliver_due
from opverify.workers.periodic.reviews import review_finished_runs
from opverify.workers.periodic.schedules import Schedule, find_schedule, save_schedule
from tests.support.history import Nights, a_result, webhook
from tests.support.stores import a_job, a_ledger, a_plan
from tests.support.web import ON_BOTH_DATABASES, words_of

GOOD = {"mnn": "pass pass pass", "xla": "pass pass pass"}


def scheduled(store, verdicts, *, cancelled=False, reviewed=True):
    """A run of the schedule that the lab has carried out. By target, the verdicts of its cases."""
    results = [
        a_result(verdict, f"case {number}", target)
        for target, each in verdicts.items()
        for number, verdict in enumerate(each.split())
    ]
    run_id = Nights(store).start(*results, name="smoke")[0]
    finish_run(store, run_id, cancelled)
    with store.writing() as session:
        session.execute(update(RunRow).filter_by(id=run_id).values(process=None, submitted_by="schedule nightly"))
        session.add(ScheduledRunRow(run_id=run_id, schedule_id=1))
    if reviewed:
        review_finished_runs(store)


def turn_back(store, column, **time):
    with store.writing() as session:
        session.execute(update(column.class_).values({column: database_time(session) - timedelta(**time)}))


@pytest.fixture
def hook(store):
    """Of a lab that is well, and has had two good nights."""
    a_ledger(store)
    save_schedule(store, Schedule(name="nightly", cron="@yearly", time_zone="UTC", suite="smoke"), "me")
    with webhook() as server:
        add_destination(store, "team", server.url, "json://127.0.0.1")
        scheduled(store, GOOD)
        scheduled(store, GOOD)
        yield server


@pytest.fixture
def opverify(store_settings):
    settings = {"OPVERIFY_HOME": str(store_settings.home), "OPVERIFY_DATABASE_URL": store_settings.database_url}
    return lambda line: CliRunner().invoke(main, line.split(), env=settings, catch_exceptions=False).stdout


def all_clears(viewer):
    home = words_of(viewer.get("/"))
    return [each for each in ("Nothing broke", "healthy", "No new regressions", "Nothing that used to") if each in home]


@ON_BOTH_DATABASES
@pytest.mark.parametrize(
    ("verdicts", "gap"),
    [
        ({"mnn": "error error error", "xla": "error error error"}, "Could not finish 6 of 6 results: it is error"),
        ({"mnn": "invalid invalid invalid", "xla": "invalid invalid invalid"}, "An invalid case in 6 of 6 results"),
        (GOOD | {"xla": "skipped skipped skipped"}, "Nothing was compared on xla."),
        (GOOD | {"xla": "pass pass inconclusive"}, "compared before, and not in this run: 1."),
        (GOOD | {"xla": "pass pass pass" + " inconclusive" * 4}, "More results are inconclusive than were compared"),
        ({"mnn": "pass pass pass"}, "whose case or target this run lacks: 3."),
        (None, "it was cancelled"),
    ],
    ids=["error", "invalid", "skipped", "one inconclusive", "most inconclusive", "a target is gone", "cancelled"],
)
def test_a_night_with_a_gap_is_no_all_clear_anywhere(api, viewer, store, hook, opverify, verdicts, gap):
    assert len(all_clears(viewer)) == 4
    scheduled(store, verdicts or GOOD, cancelled=verdicts is None)
    assert all_clears(viewer) == []
    of_the_run = ("/runs/3", "/runs/3/findings", "/matrix?run=3", "/diff?before=2&after=3")
    for page in ("/", "/schedules", "/schedules/1", "/regressions", "/matrix", *of_the_run):
        assert gap in words_of(viewer.get(page)), page
    for line in ("runs show 3", "schedule list", "schedule list --json -", "regressions", "diff 2 3"):
        assert gap in opverify(line), line
    overview = api.get("/api/v1/overview").json
    assert (overview["has_gaps"], bool(overview["suites"][0]["gaps"])) == (True, True)
    assert 'opverify_schedule_problems{schedule="nightly"} 1.0' in api.get("/metrics").text
    assert list(deliver_due(store)) == [None]
    assert gap in hook.received[0]["message"]

    for _ in range(2):  # the first may lack cases that only the bad night had
        scheduled(store, GOOD)
    assert len(all_clears(viewer)) == 4


@ON_BOTH_DATABASES
def test_a_case_that_turned_inconclusive_is_a_gap_for_a_week(viewer, store, hook):
    for _ in range(2):
        scheduled(store, GOOD | {"xla": "pass pass inconclusive"})
        assert all_clears(viewer) == []
    turn_back(store, ResultRow.recorded_at, days=8)
    scheduled(store, GOOD | {"xla": "pass pass inconclusive"})
    assert len(all_clears(viewer)) == 4


@ON_BOTH_DATABASES
def test_a_target_that_a_schedule_has_lost_is_a_gap_until_the_schedule_is_saved_again(viewer, store, hook):
    for _ in range(3):
        scheduled(store, {"mnn": GOOD["mnn"]})
    assert all_clears(viewer) == []
    assert "Its schedule no longer runs xla." in words_of(viewer.get("/schedules/1"))
    save_schedule(store, find_schedule(store, 1).schedule, "me", replace=True)
    assert len(all_clears(viewer)) == 4


@pytest.mark.parametrize("verdict", ["invalid", "unsupported", "inconclusive"])
def test_a_model_that_was_tried_by_hand_and_never_compared_raises_no_alarm(viewer, store, hook, verdict):
    Nights(store).run(a_result(verdict, "net.pb"), name="net.pb")
    assert len(all_clears(viewer)) == 4
    assert "Nothing was compared." in words_of(viewer.get("/"))


def test_a_case_that_crashes_now_and_then_is_no_all_clear(viewer, store, opverify):
    Nights(store).each("pass", a_result("crash", repeated=False), "pass")
    assert {"No new regressions", "Nothing that used to"}.isdisjoint(all_clears(viewer))
    assert "1 case fails now and then" in words_of(viewer.get("/"))
    assert opverify("regressions").startswith("Flaky ones, which fail now and then: 1.")


def test_a_suspect_that_no_rerun_could_confirm_is_a_gap(viewer, store):
    nights = Nights(store)
    nights.run("pass", a_result("pass", "other"))
    nights.run("unsupported", a_result("pass", "other"), again=[a_result("error")])
    assert all_clears(viewer) == []
    assert "no re-run has confirmed or cleared: 1." in words_of(viewer.get("/"))


def test_a_run_by_hand_with_fewer_cases_does_not_speak_for_the_rest(viewer, store, opverify):
    nights = Nights(store)
    nights.run("pass", a_result("pass", "other"))
    nights.run("pass")
    assert "Nothing broke" not in all_clears(viewer)
    assert "It lacks 1 result of the run before" in words_of(viewer.get("/"))
    assert "Nothing changed" not in opverify("runs show 2")


def test_a_schedule_that_could_not_start_or_is_overdue_is_no_all_clear(viewer, store, hook):
    with store.writing() as session:
        session.execute(update(ScheduleRow).values(note="There is no such release."))
    assert all_clears(viewer) == []
    with store.writing() as session:
        session.execute(update(ScheduleRow).values(note=None))
    turn_back(store, ScheduleRow.next_due, hours=1)
    assert all_clears(viewer) == []
    assert "has not started" in words_of(viewer.get("/"))


@ON_BOTH_DATABASES
def test_a_night_that_was_never_reviewed_is_no_all_clear(api, viewer, store, hook):
    scheduled(store, GOOD | {"xla": "pass pass crash"}, reviewed=False)
    assert all_clears(viewer) == ["healthy"]
    turn_back(store, RunRow.finished_at, hours=1)
    assert all_clears(viewer) == []
    assert "opverify_runs_unreviewed 1.0" in api.get("/metrics").text


def test_a_lab_whose_digest_fails_is_not_healthy_until_it_is_delivered(api, viewer, store, hook):
    hook.status = 500
    with store.writing() as session:
        queue_digest(session, Digest("1 broke", ("a",)), None)
    assert all(deliver_due(store))
    assert "healthy" not in all_clears(viewer)
    assert "secret-path" not in viewer.get("/").text
    assert "opverify_digests_undelivered 1.0" in api.get("/metrics").text
    hook.status = 200
    make_failed_deliveries_due(store)
    assert list(deliver_due(store)) == [None]
    assert "healthy" in all_clears(viewer)


@pytest.mark.parametrize(
    ("state", "said"),
    [
        ("running", "it is still running, and has 32 of 150 results so far"),
        ("killed", "it was cancelled or killed after 32 of 150 results"),
        ("cancelled", "it was cancelled or killed after 32 of 150 results"),
        ("unserved", "it has 32 of 150 results, and the rest were skipped"),
    ],
)
def test_no_report_of_an_unfinished_run_reads_as_clean(api, viewer, store, opverify, state, said):
    run_id = start_run(store, a_plan([a_job(str(number), ["mnn"]) for number in range(150)]))
    record_results(store, run_id, [a_result("pass", str(number)) for number in range(32)])
    if state == "killed":
        store.presence.leave()
        review_finished_runs(store)
    elif state != "running":
        record_results(store, run_id, [a_result("skipped", str(number)) for number in range(32, 150)])
        finish_run(store, run_id, cancelled=state == "cancelled")

    for client, path in ((api, "/api/v1/runs/1/report?format="), (viewer, "/runs/1/report?format=")):
        report, page = client.get(f"{path}json").json, client.get(f"{path}html").text
        assert (report["complete"], report["total"], report["counts"]["skipped"]) == (False, 150, 118)
        assert [said in page, "32 of 150 results passed" in page, "No findings" in page] == [True, True, False]
        junit = ElementTree.fromstring(client.get(f"{path}junit").text)
        assert (junit.get("errors"), said in junit.find(".//error").get("message")) == ("1", True)
        *_, last = csv.DictReader(io.StringIO(client.get(f"{path}csv").text))
        assert (last["verdict"], said in last["message"]) == ("skipped", True)
    assert all(said in opverify(f"runs show 1 {flag} -") for flag in ("--json", "--csv"))
    assert "Nothing changed" not in opverify("runs show 1")


def test_a_report_says_that_its_errors_may_have_been_pruned(api, store):
    Nights(store).run("pass", a_result("error", "other"))
    assert api.get("/api/v1/runs/1/report").json["complete"]
    prune(store, keep_days=0)
    assert "1 of 2 results, none a finding, have been pruned" in api.get("/api/v1/runs/1/report").json["shortfall"]
    assert "No findings" not in api.get("/api/v1/runs/1/report?format=html").text


def test_a_report_in_which_nothing_was_compared_is_not_green(api, store):
    nights = Nights(store)
    nights.run("unsupported", a_result("inconclusive", "other"))
    nights.run("pass", a_result("unsupported", target="xla"))
    assert ElementTree.fromstring(api.get("/api/v1/runs/1/report?format=junit").text).get("errors") == "1"
    assert "Nothing was compared on xla" in api.get("/api/v1/runs/2/report?format=html").text
