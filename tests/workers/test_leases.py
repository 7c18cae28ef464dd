from concurrent.futures import ThreadPoolExecutor

import pytest

from opverify.pipeline.core.settings import Settings
from opverify.pipeline.spec.cases import ModelCase
from opverify.pipeline.spec.verdicts import Verdict
from opverify.pipeline.store.database import open_store
from opverify.pipeline.store.results import read_results
from opverify.pipeline.store.runs import find_run
from opverify.workers.protocol.ledger import heartbeat_seconds
from opverify.workers.queue import outlook
from opverify.workers.queue.batches import RESULTS_PER_BATCH, split, submit_run
from opverify.workers.queue.coordinator import MOST_LOSSES, Coordinator
from opverify.workers.queue.database_ledger import DatabaseLedger
from opverify.workers.queue.locked_batch import LockedBatch
from opverify.workers.queue.roster import set_drained
from tests.support.stores import a_job, a_ledger, a_plan, a_worker, results_of

JOBS = [a_job("first", ["mnn", "xla"]), a_job("second", ["mnn", "xla"])]


def model_jobs(count):
    return [a_job(f"model {number}").model_copy(update={"case": ModelCase(model="m.pb")}) for number in range(count)]


@pytest.fixture
def ledger(store):
    return a_ledger(store)


@pytest.fixture
def lapsing(store):
    """Its leases have run out by the time that they are given."""
    return a_ledger(store, lease_seconds=-1)


def test_ops_share_batches_and_each_of_a_few_models_has_its_own():
    ops = [a_job(str(number), ["mnn", "xla"]) for number in range(RESULTS_PER_BATCH // 2 + 1)]
    jobs = [*ops, *model_jobs(2), a_job()]
    batches = list(split(jobs, lambda _: 100))
    assert list(map(len, batches)) == [RESULTS_PER_BATCH // 2, 1, 1, 1, 1]
    assert [job for batch in batches for job in batch] == jobs


@pytest.mark.parametrize(("size", "batches"), [(500, 32), (10_000_000, 320)])
def test_many_models_share_batches_only_if_they_are_small(size, batches):
    assert len(list(split(model_jobs(320), lambda _: size))) == batches


def test_a_run_is_queued_then_running_then_finished_and_reports_in_the_order_of_its_suite(store, ledger):
    def progress():
        run = find_run(store, run_id)
        return run.state, run.done, run.total

    jobs = [*JOBS, *model_jobs(1)]
    run_id = submit_run(store, a_plan(jobs), "ci")
    assert progress() == ("queued", 0, 5)
    ops, model = ledger.claim("worker", None), ledger.claim("worker", None)
    assert (list(ops.jobs), progress()) == (JOBS, ("running", 0, 5))
    assert ledger.report(model.ticket, results_of(model.jobs))
    assert ledger.report(ops.ticket, results_of(JOBS)[:0:-1])
    assert progress() == ("running", 4, 5)
    assert ledger.report(ops.ticket, results_of(JOBS))
    assert progress() == ("finished", 5, 5)
    assert list(read_results(store, run_id)) == results_of(jobs)


def test_a_doubled_or_stray_message_claims_nothing(store, ledger):
    submit_run(store, a_plan(JOBS), "ci")
    with ThreadPoolExecutor(4) as pool:
        leases = list(pool.map(lambda _: ledger.claim("worker", 1), range(4)))
    assert len(list(filter(None, leases))) == 1
    assert ledger.claim("worker", 2) is None


def test_workers_side_by_side_take_each_batch_once_and_the_last_ends_the_run(store, ledger):
    def work(_):
        taken = []
        while lease := ledger.claim("worker", None):
            assert ledger.report(lease.ticket, results_of(lease.jobs))
            taken.append(lease.ticket.batch_id)
        return taken

    run_id = submit_run(store, a_plan(model_jobs(20)), "ci")
    with ThreadPoolExecutor(4) as pool:
        assert sorted(batch for taken in pool.map(work, range(4)) for batch in taken) == list(range(1, 21))
    assert find_run(store, run_id).state == "finished"


def test_the_next_worker_does_only_what_is_left_and_the_last_one_is_shut_out(store, ledger, lapsing):
    run_id = submit_run(store, a_plan(JOBS), "ci")
    stale = lapsing.claim("worker", None)
    lapsing.report(stale.ticket, results_of(JOBS)[:3])
    Coordinator(store, None, 600).step()
    lease = ledger.claim("worker", None)
    assert [(job.name, target.text) for job in lease.jobs for target in job.targets] == [("second", "xla")]
    assert not ledger.report(stale.ticket, ())
    assert not ledger.report(stale.ticket, results_of(JOBS, Verdict.CRASH))
    ledger.release(stale.ticket)
    assert ledger.report(lease.ticket, results_of(lease.jobs))
    assert find_run(store, run_id).verdicts == {Verdict.PASS: 4}


def test_a_heartbeat_keeps_the_lease(store, ledger, lapsing):
    submit_run(store, a_plan(JOBS), "ci")
    assert ledger.report(lapsing.claim("worker", None).ticket, ())
    Coordinator(store, None, 600).step()
    assert ledger.claim("worker", None) is None


def test_a_batch_that_keeps_losing_its_worker_ends_as_errors_and_keeps_what_it_had(store, lapsing):
    run_id = submit_run(store, a_plan(JOBS), "ci")
    for _ in range(MOST_LOSSES):
        lapsing.report(lapsing.claim("worker", None).ticket, results_of(JOBS)[:1])
        Coordinator(store, None, 600).step()
    run = find_run(store, run_id)
    assert (run.state, run.verdicts) == ("finished", {Verdict.ERROR: 3, Verdict.PASS: 1})
    assert f"{MOST_LOSSES} workers in a row died" in list(read_results(store, run_id))[-1].message


def test_handing_a_batch_back_does_not_count_against_it(store, ledger, lapsing):
    submit_run(store, a_plan(JOBS), "ci")
    for _ in range(MOST_LOSSES):
        ledger.release(ledger.claim("worker", None).ticket)
    lapsing.claim("worker", None)
    Coordinator(store, None, 600).step()
    assert list(ledger.claim("worker", None).jobs) == JOBS


def test_a_batch_that_gets_further_with_each_worker_is_never_given_up(store, lapsing):
    run_id = submit_run(store, a_plan(a_job(str(number)) for number in range(MOST_LOSSES + 2)), "ci")
    while lease := lapsing.claim("worker", None):
        lapsing.report(lease.ticket, results_of(lease.jobs)[:1])
        Coordinator(store, None, 600).step()
    assert find_run(store, run_id).verdicts == {Verdict.PASS: MOST_LOSSES + 2}


def test_a_coordinator_that_has_just_started_lets_workers_be_heard_first(store, ledger, lapsing):
    submit_run(store, a_plan(JOBS), "ci")
    lease = lapsing.claim("worker", None)
    Coordinator(store, None, 600, grace_seconds=600).step()
    assert ledger.report(lease.ticket, ())


def test_one_batch_is_recorded_while_another_of_its_run_is_locked(postgresql, tmp_path):
    with open_store(Settings(home=tmp_path, database_url=postgresql.new_database())) as store:
        run_id, ledger = submit_run(store, a_plan(model_jobs(2)), "ci"), a_ledger(store)
        slow, quick = ledger.claim("worker", None), ledger.claim("worker", None)
        with ThreadPoolExecutor(1) as pool, store.writing() as session:
            batch = LockedBatch.lock(session, slow.ticket.batch_id)
            assert pool.submit(ledger.report, quick.ticket, results_of(quick.jobs)).result(timeout=30)
            batch.record(results_of(slow.jobs))
        run = find_run(store, run_id)
    assert (run.state, run.done) == ("finished", 2)


def test_workers_of_a_large_lab_are_heard_less_often_but_four_times_in_a_lease(store):
    ledger = a_ledger(store, *map(a_worker, "abc"))
    assert ledger.check_in(a_worker("d"), None).workers == 4
    assert [heartbeat_seconds(60, workers) for workers in (4, 250, 5000)] == [2, 5, 15]


def test_heartbeats_share_their_outlook_for_a_moment_only_in_a_large_lab(store, monkeypatch):
    def hears_of_a_drain(name):
        ledger.check_in(a_worker(name), None)
        set_drained(store, name, True)
        return ledger.check_in(a_worker(name), None).drained

    monkeypatch.setattr(outlook, "_SHARED_SECONDS", 3600)
    ledger = DatabaseLedger(store, 3600)
    assert hears_of_a_drain("early")
    for number in range(101):
        ledger.check_in(a_worker(str(number)), None)
    assert not hears_of_a_drain("late")
    monkeypatch.setattr(outlook, "_SHARED_SECONDS", 0)
    assert ledger.check_in(a_worker("late"), None).drained
