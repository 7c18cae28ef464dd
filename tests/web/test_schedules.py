import html
import re
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from opverify.pipeline.core.documents import to_document
from opverify.pipeline.store.runs import list_runs
from opverify.workers.periodic.schedules import list_schedules
from tests.support.lab import op_suite
from tests.support.web import ON_BOTH_DATABASES, refusal

NIGHTLY = {"name": "night/1", "cron": "30 2 * * 1-5", "time_zone": "europe/berlin", "suite": op_suite(2)}


@ON_BOTH_DATABASES
def test_a_schedule_is_added_paused_changed_run_and_removed(api, store):
    added = api.post("/api/v1/schedules", json=NIGHTLY)
    assert (added.status_code, api.get("/api/v1/schedules").json["items"]) == (201, [added.json])
    assert (added.json["time_zone"], added.json["suite"], added.json["author"]) == ("Europe/Berlin", "night/1", "ci")
    times = [datetime.fromisoformat(each).astimezone(ZoneInfo("Europe/Berlin")) for each in added.json["next_times"]]
    assert sorted((time.isoweekday(), f"{time:%R}") for time in times) == [(day, "02:30") for day in range(1, 6)]

    assert api.post(f"{added.location}/pause").json["next_times"] == []
    changed = api.put(added.location, json={"name": "night/1", "cron": "@daily", "targets": ["mnn", "xla"]}).json
    assert (changed["paused"], changed["cron"], changed["suite"]) == (True, "@daily", "night/1")
    assert "keeps its name" in refusal(api.put(added.location, json=NIGHTLY | {"name": "other"}))[1]
    assert api.post(f"{added.location}/run").json == {"run_ids": [1]}
    assert "still going" in refusal(api.post(f"{added.location}/run"))[1]
    resumed = api.post(f"{added.location}/resume").json
    assert (resumed["paused"], resumed["last_run_id"]) == (False, 1)

    assert api.delete(added.location).status_code == 204
    assert refusal(api.get(added.location))[0] == 404
    assert [(run.total, run.submitted_by) for run in list_runs(store, 5)] == [(4, "ci, by schedule night/1")]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"cron": "at night"}, "five fields"),
        ({"cron": "² * * * *"}, "cron expression"),
        ({"cron": "0 0 30 2 *"}, "cron expression"),
        ({"time_zone": "Berlin"}, 'Did you mean "Europe/Berlin"'),
        ({"time_zone": "../../etc/passwd"}, "no time zone"),
        ({"suite": "smok"}, 'Did you mean "smoke"'),
        ({"suite": None}, "needs a suite"),
        ({"suite": {"cases": [{"op": "Neg", "dtpye": "float32"}]}}, 'Did you mean "dtype"'),
        ({"targets": ["mmn"]}, 'Did you mean "mnn"'),
        ({"name": ""}, "printable"),
    ],
)
def test_a_schedules_mistakes_show_when_it_is_saved(api, store, given, cause):
    status, message = refusal(api.post("/api/v1/schedules", json=NIGHTLY | given))
    assert (status, cause in message, list_schedules(store)) == (400, True, []), message


def test_the_form_keeps_what_was_typed(member, store):
    typed = {"name": "<n>", "suite": "", "suite_text": "cases:\r\n  - op: Neg", "cron": "soon", "timing": "true"}
    typed["targets"] = " mnn:precision=float16,threads=2 \r\n\r\nxla"
    page = html.unescape(member.send("/schedules/new", **typed).text)
    assert all(text in page for text in (*typed.values(), "five fields", 'value="true" checked', '"" selected'))
    assert member.send("/schedules/new", **typed | {"cron": "@daily"}).location == "/schedules/1"
    (saved,) = (each.schedule for each in list_schedules(store))
    assert (saved.targets, saved.timing, saved.time_zone) == (("mnn:precision=float16,threads=2", "xla"), True, "UTC")
    assert "already" in member.send("/schedules/new", **typed | {"cron": "@daily"}).text
    assert "<n>" not in member.get("/schedules").text + member.get("/schedules/1").text


def test_a_suite_comes_back_from_its_form_unchanged(api, member, store):
    case = {
        "name": "010",
        "op": "Pow",
        "input_shapes": {"x": [3]},
        "values": {"y": [float("nan"), 1e-20, float("inf")]},
    }
    api.post("/api/v1/schedules", json=NIGHTLY | {"suite": {"name": "no", "targets": ["xla"], "cases": [case]}})
    before = to_document(list_schedules(store)[0].schedule.suite)
    shown = html.unescape(re.search(r'name="suite_text"[^>]*>([^<]+)', member.get("/schedules/1").text)[1])
    for text in (shown, ""):
        assert member.send("/schedules/1", name="night/1", cron="@hourly", suite_text=text).status_code == 303
        assert to_document(list_schedules(store)[0].schedule.suite) == before


def test_the_buttons_pause_run_and_remove(api, member, viewer):
    api.post("/api/v1/schedules", json=NIGHTLY)
    assert ["Run now" in each.get("/schedules").text for each in (member, viewer)] == [True, False]
    for action, paused in (("pause", True), ("resume", False)):
        member.send(f"/schedules/1/{action}")
        assert api.get("/api/v1/schedules/1").json["paused"] == paused
    assert member.send("/schedules/1/run").location == "/runs/1"
    assert "still going" in member.send("/schedules/1/run").text
    member.send("/schedules/1/remove")
    assert "No schedules" in member.get("/schedules").text


@pytest.mark.parametrize(("op", "status"), [("Nosuch", 400), ("tf.raw_ops.bincount", 201), ("ConvBiasActivation", 201)])
def test_a_schedule_is_refused_whose_op_does_not_exist(api, op, status):
    suite = {"targets": ["xla"], "cases": [{"op": op, "input_shapes": {"x": [4]}}]}
    answer = api.post("/api/v1/schedules", json={"name": "n", "cron": "@daily", "suite": suite})
    assert (answer.status_code, "There is no op" in answer.text) == (status, status == 400)
