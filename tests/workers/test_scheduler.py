from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest
from packaging.version import Version

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.core.host import installed_version
from opverify.pipeline.history.cron import known_time_zone, next_slot
from opverify.pipeline.spec.suites import Suite
from opverify.pipeline.store.deliveries import add_destination, list_deliveries
from opverify.pipeline.store.runs import finish_run, list_runs
from opverify.workers.periodic.scheduler import plans_of, run_now, start_due_schedules
from opverify.workers.periodic.schedules import Schedule, list_schedules, pause_schedule, resume_schedule, save_schedule
from tests.support.lab import op_suite

BERLIN = "Europe/Berlin"
DAY = timedelta(days=1)


def a_schedule(**more):
    suite = Suite.model_validate({"name": "ops", **op_suite(2)})
    return Schedule(**{"name": "nightly", "cron": "30 2 * * *", "time_zone": BERLIN, "suite": suite, **more})


def saved(store, **more):
    """When it is first due."""
    save_schedule(store, a_schedule(**more), "me")
    return list_schedules(store)[0].next_due


def slots(cron, start, end):
    """As a coordinator that looks every five minutes takes them."""
    now, taken = start, []
    due = next_slot(cron, BERLIN, now)
    while (now := now + timedelta(minutes=5)) < end:
        if due <= now:
            taken.append(due)
            due = next_slot(cron, BERLIN, now)
    return taken


@pytest.mark.parametrize(
    ("start", "times"),
    [
        (datetime(2027, 3, 26, 12, tzinfo=UTC), ["27 02:30", "28 03:00", "29 02:30"]),
        (datetime(2027, 10, 29, 12, tzinfo=UTC), ["30 02:30", "31 02:30", "01 02:30"]),
    ],
)
def test_a_time_that_the_clocks_skip_or_repeat_comes_once(start, times):
    taken = slots("30 2 * * *", start, start + 3 * DAY)
    assert [f"{slot.astimezone(ZoneInfo(BERLIN)):%d %H:%M}" for slot in taken] == times
    assert {later - slot for slot, later in pairwise(slots("@hourly", start, start + 3 * DAY))} == {timedelta(hours=1)}


def test_a_catch_up_inside_the_repeated_hour_is_not_due_again():
    second_quarter_past_two = datetime(2027, 10, 31, 1, 15, tzinfo=UTC)
    assert next_slot("30 2 * * *", BERLIN, second_quarter_past_two) == datetime(2027, 11, 1, 1, 30, tzinfo=UTC)


@pytest.mark.parametrize("cron", ["", "nightly", "61 * * * *", "0 0 30 2 *", "* * * * * *", "*/0 * * * *"])
def test_a_wrong_cron_expression_is_refused_with_an_example(cron):
    with pytest.raises(InvalidInput, match="such as"):
        next_slot(cron, "UTC", datetime.now(UTC))


def test_a_time_zone_is_read_in_any_case_and_a_city_is_helped_along():
    assert known_time_zone(" europe/berlin") == BERLIN
    with pytest.raises(InvalidInput, match=f'Did you mean "{BERLIN}"'):
        known_time_zone("Berlin")


def test_several_coordinators_start_one_run_however_many_slots_were_missed(store):
    due = saved(store)
    start_due_schedules(store, due - timedelta(seconds=1))
    assert list_runs(store, 9) == []
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: start_due_schedules(store, due + 5 * DAY), range(4)))
    (run,) = list_runs(store, 9)
    assert (run.name, run.total, run.submitted_by) == ("ops", 2, "schedule nightly")
    finish_run(store, run.id)
    start_due_schedules(store, due + 5 * DAY)
    (stored,) = list_schedules(store)
    assert (stored.last_run_id, stored.note, stored.next_due > due + 5 * DAY) == (run.id, None, True)


def test_slots_do_not_pile_up_behind_a_run_that_is_still_going(store):
    add_destination(store, "team", "", "")
    due = saved(store)
    for night in range(3):
        start_due_schedules(store, due + 2 * night * DAY)
    assert "Run 1 is still going" in list_schedules(store)[0].note
    assert [each.title for each in list_deliveries(store, 9)] == ["opverify schedule nightly: could not start"]
    with pytest.raises(InvalidInput, match="still going"):
        run_now(store, "nightly", "me")
    finish_run(store, 1)
    start_due_schedules(store, due + 6 * DAY)
    assert ([run.id for run in list_runs(store, 9)], list_schedules(store)[0].note) == ([2, 1], None)


def test_a_paused_schedule_runs_only_when_asked(store):
    due = saved(store)
    pause_schedule(store, "nightly")
    start_due_schedules(store, due + DAY)
    save_schedule(store, a_schedule(targets=("mnn", "xla")), "me", replace=True)
    assert (list_runs(store, 9), list_schedules(store)[0].next_due) == ([], None)
    assert (run_now(store, "nightly", "me"), list_runs(store, 9)[0].total) == ([1], 4)
    resume_schedule(store, "nightly")
    assert list_schedules(store)[0].next_due == due


def test_a_schedule_that_cannot_be_planned_says_so_and_moves_on(store):
    add_destination(store, "team", "", "")
    due = saved(store, targets=("mmn",))
    start_due_schedules(store, due)
    (stored,) = list_schedules(store)
    assert ('no target "mmn"' in stored.note, stored.next_due > due, len(list_deliveries(store, 9))) == (True, True, 1)


def test_the_suites_seed_stays_and_the_fresh_one_differs_each_time(store):
    (fixed, fresh), (fixed_again, other) = (plans_of(store, a_schedule(fresh_seed=True)) for _ in range(2))
    assert fixed == fixed_again
    assert len({plan.jobs[0].seed for plan in (fixed, fresh, other)}) == 3
    assert fresh.name == f"ops with seed {fresh.jobs[0].seed}"


@pytest.mark.parametrize("store_settings", ["sqlite"], indirect=True)
def test_latest_becomes_the_newest_release_on_the_index_where_the_operator_allows_it(store, tmp_path, monkeypatch):
    following = a_schedule(targets=("mnn@latest:threads=2",))
    with monkeypatch.context() as patch:
        patch.setattr("subprocess.run", lambda *_, **__: pytest.fail("The index was asked without permission."))
        with pytest.raises(InvalidInput, match="allowed_versions"):
            plans_of(store, following)
    (tmp_path / "targets.toml").write_text('allowed_versions = ["mnn@*"]')
    monkeypatch.setenv("OPVERIFY_TARGETS_FILE", str(tmp_path / "targets.toml"))
    (plan,) = plans_of(store, following)
    (target,) = plan.jobs[0].targets
    assert Version(target.version) >= Version(installed_version("MNN"))
    assert target.text == f"mnn@{target.version}:threads=2"
