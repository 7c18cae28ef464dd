"""A lab's runs, from their end to their digest. The test plays the worker."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from sqlalchemy import update

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.history.regressions import list_regressions
from opverify.pipeline.spec.suites import Suite
from opverify.pipeline.store.database import database_time
from opverify.pipeline.store.deliveries import (
    MOST_ATTEMPTS,
    add_destination,
    list_deliveries,
    make_failed_deliveries_due,
)
from opverify.pipeline.store.history_tables import DeliveryRow
from opverify.pipeline.store.runs import finish_run, list_runs, record_results
from opverify.workers.periodic.digests import deliver_due, without_secrets
from opverify.workers.periodic.reviews import review_finished_runs
from opverify.workers.periodic.scheduler import run_now
from opverify.workers.periodic.schedules import Schedule, save_schedule
from opverify.workers.queue.batches import submit_run
from opverify.workers.queue.control import cancel_run
from tests.support.history import a_result, webhook
from tests.support.lab import op_suite
from tests.support.stores import a_job, a_plan

on_sqlite = pytest.mark.parametrize("store_settings", ["sqlite"], indirect=True)


@pytest.fixture
def hook(store):
    with webhook() as server:
        add_destination(store, "team", server.url, without_secrets(server.url))
        yield server


def work(store, run_id, results):
    """Two coordinators see it end."""
    record_results(store, run_id, results)
    finish_run(store, run_id)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda _: (review_finished_runs(store), list(deliver_due(store))), range(2)))


def night(store, *results, name="nightly"):
    work(store, submit_run(store, a_plan([a_job(each.case, [each.target]) for each in results], name), "ci"), results)


def told(hook):
    return [(each["title"], *each["message"].splitlines()[:-1]) for each in hook.received]


def test_nobody_is_told_before_the_rerun_and_then_once(store, hook):
    night(store, a_result("pass", "a"), a_result("pass", "b"), a_result("crash", "c"), a_result("pass", "d"))
    verdicts = {"a": "mismatch", "b": "mismatch", "c": "pass", "d": "pass"}
    worse = [a_result(verdict, case, version="2.0") for case, verdict in verdicts.items()]
    night(store, *worse)
    rerun = list_runs(store, 9)[0]
    assert (rerun.id, rerun.name, rerun.total) == (3, "re-run to confirm run 2", 2)
    assert (hook.received, list_regressions(store)) == ([], [])

    work(store, rerun.id, [worse[0], a_result("pass", "b", version="2.0")])
    night(store, *worse)
    assert told(hook) == [
        (
            "opverify run 2, nightly: 1 broke, 1 flaky, 1 fixed",
            "Broke: a on mnn; MNN 1.0 → 2.0",
            "Flaky: b on mnn; MNN 1.0 → 2.0",
            "Fixed: c on mnn; MNN 1.0 → 2.0",
        )
    ]
    assert len(list_runs(store, 9)) == 4


@on_sqlite
def test_a_run_that_could_not_finish_is_told_as_plain_text(store, hook):
    night(store, a_result("error", "a"), a_result("pass", "b"), name="two\r\nlines @everyone")
    cancel_run(store, submit_run(store, a_plan([a_job()]), "ci"), "me")
    review_finished_runs(store)
    list(deliver_due(store))
    assert told(hook) == [
        (
            "opverify run 1, two lines @\u200beveryone: could not finish",
            "Could not finish 1 of 2 results: it is error.",
        ),
        (
            "opverify run 2, suite: could not finish",
            "Could not finish: it was cancelled, so it opens and closes nothing.",
        ),
    ]


@on_sqlite
def test_a_digest_stays_short_and_keeps_every_kind(store, hook):
    def model(verdict, number, content):
        return a_result(verdict, f"net {number}", files={f"{number}.pb": content})

    night(store, *(model("pass", number, "old") for number in range(20)), model("crash", 20, "old"))
    night(store, *(worse := [model("crash", number, "new") for number in range(20)]), model("pass", 20, "new"))
    work(store, 3, worse)
    ((_, *lines),) = told(hook)
    assert [line.split()[0] for line in lines] == ["Broke:"] * 4 + ["Fixed:", "And"]
    assert lines[-1].startswith("And 16 more")


def test_a_finding_that_only_fresh_seeds_give_is_told_once(store, hook):
    suite = Suite.model_validate(op_suite(2, "mnn"))
    save_schedule(store, Schedule(name="n", cron="@daily", time_zone="UTC", suite=suite, fresh_seed=True), "me")
    for seed in (7, 8):
        fixed, fresh = run_now(store, "n", "me")
        work(store, fresh, [a_result("mismatch", case, seed=seed) for case in ("neg-0", "neg-1")])
        work(store, fixed, [a_result("mismatch", "neg-0"), a_result("pass", "neg-1")])
    assert [lines for _, *lines in told(hook)] == [["Only with this seed: neg-1 on mnn"]]
    assert list_regressions(store) == []


@on_sqlite
def test_a_failed_delivery_is_visible_and_tried_again_until_it_is_given_up(store, hook):
    def later():
        with store.writing() as session:
            waiting = update(DeliveryRow).where(DeliveryRow.due_at.is_not(None))
            session.execute(waiting.values(due_at=database_time(session) - timedelta(seconds=1)))
        list(deliver_due(store))
        (delivery,) = list_deliveries(store, 9)
        return delivery.state, delivery.attempts

    hook.status = 503
    night(store, a_result("error"))
    (delivery,) = list_deliveries(store, 9)
    assert (delivery.state, delivery.attempts, "503" in delivery.problem) == ("retrying", 1, True)
    assert [later() for _ in range(MOST_ATTEMPTS)][-2:] == [("failed", MOST_ATTEMPTS)] * 2
    hook.status = 200
    make_failed_deliveries_due(store)
    assert (later(), later(), len(hook.received)) == (("delivered", MOST_ATTEMPTS + 1),) * 2 + (1,)


@pytest.mark.parametrize(
    "url",
    [
        "jsons://me:hunter2@127.0.0.1/hunter2?+Key=hunter2",
        "mailto://me:hunter2@127.0.0.1?to=team@example.com&from=lab@example.com",
        "ntfy://hunter2",
        "ntfys://ntfy.example.com/hunter2",
        "slack://Thunter2/Bhunter2/hunter2hunter2",
    ],
)
def test_a_destination_is_shown_without_its_secrets(url):
    assert "hunter2" not in without_secrets(url)


@pytest.mark.parametrize("url", ["", "hunter2", "nothing://hunter2", "json://127.0.0.1/a json://127.0.0.1/b"])
def test_what_is_not_one_destination_is_refused_without_repeating_it(url):
    with pytest.raises(InvalidInput, match="not one URL") as refusal:
        without_secrets(url)
    assert "hunter2" not in str(refusal.value)
