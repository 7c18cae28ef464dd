from opverify.pipeline.store.history_tables import ScheduledRunRow
from opverify.workers.periodic.schedules import Schedule, save_schedule
from opverify.workers.queue.coordinator import Coordinator
from opverify.workers.queue.database_ledger import DatabaseLedger
from tests.support.history import Nights, a_result
from tests.support.lab import op_suite
from tests.support.stores import a_ledger, a_worker
from tests.support.web import ON_BOTH_DATABASES, link_to, words_of


def test_one_click_in_an_empty_lab_starts_the_smoke_suite(api, member, viewer):
    assert ["Run the smoke suite" in each.get("/").text for each in (member, viewer)] == [True, False]
    assert member.send("/smoke").location == "/runs/1"
    (run,) = api.get("/api/v1/overview").json["unfinished_runs"]
    assert (run["name"], run["submitted_by"]) == ("smoke", "member")
    assert "Running #1 smoke queued" in words_of(member.get("/"))


@ON_BOTH_DATABASES
def test_last_night_comes_first_and_stands_against_the_night_before_and_not_a_fresh_seed(api, viewer, store):
    save_schedule(store, Schedule(name="each night", cron="@daily", time_zone="UTC", suite="smoke"), "me")
    nights = Nights(store)
    for verdict, seed in (("pass", 0), ("crash", 7), ("mismatch", 0), ("crash", 8)):
        nights.run(a_result(verdict, seed=seed), a_result("pass", "other", seed=seed), name="nightly")
        with store.writing() as session:
            session.add(ScheduledRunRow(run_id=nights.last, schedule_id=1, twin_id=nights.last - 1 if seed else None))
    nights.run(a_result("pass", "by hand"), name="later")

    overview = api.get("/api/v1/overview").json
    assert [(n["run"]["id"], n["previous_run_id"], n["news"]) for n in overview["suites"]] == [
        (3, 1, {"broke": 1}),
        (5, None, {}),
    ]
    assert (overview["untriaged"], overview["health"]["next_schedule"]) == (1, "each night")
    assert "100% → 50.0% 1 +1" in words_of(viewer.get("/"))


def test_the_labs_problems_are_named(api, store):
    def problems():
        return api.get("/api/v1/overview").json["health"]["problems"]

    assert problems() == ["No worker is ready. Start one with: opverify worker"]
    a_ledger(store)
    assert problems() == []
    DatabaseLedger(store, 600).check_in(a_worker("board", is_device=True), "its canary is wrong")
    api.post("/api/v1/runs?device=absent", json=op_suite(2))
    Coordinator(store, None, 600, 0).step()
    sick, waiting = problems()
    assert sick == 'Worker "board" is quarantined: its canary is wrong'
    assert waiting.startswith("2 waiting. No worker")


def test_triage_from_the_home_page_takes_only_the_cases_that_its_row_counts(member, api, store):
    nights = Nights(store)
    for verdict in ("pass", "mismatch"):
        nights.run(*(a_result(verdict, case) for case in ("theirs", "mine", "mine too")))
    theirs = next(each["id"] for each in api.get("/api/v1/regressions").json["items"] if each["case"] == "theirs")
    member.send("/regressions/triage", ids=theirs, action="acknowledge")
    form = member.get(link_to(member.get("/"), "Triage"))
    assert ("mine too" in words_of(form), "theirs" in words_of(form)) == (True, False)
    assert 'name="untriaged" value="true"' in form.text


def test_two_schedules_of_one_suite_are_not_compared_with_each_other(api, store):
    nights = Nights(store)
    for name in ("phones", "boards"):
        save_schedule(store, Schedule(name=name, cron="@daily", time_zone="UTC", suite="smoke"), "me")
    for schedule_id in (1, 2, 1):
        nights.run(a_result("pass"), name="smoke")
        with store.writing() as session:
            session.add(ScheduledRunRow(run_id=nights.last, schedule_id=schedule_id))
    assert [api.get(f"/api/v1/runs/{run}/summary").json["previous_run_id"] for run in (2, 3)] == [None, 1]


def test_a_run_that_compared_nothing_is_no_baseline(api, store):
    Nights(store).run(a_result("invalid"))
    assert "compared nothing" in api.put("/api/v1/baselines/1").json["error"]["message"]
