import threading

import pytest
from sqlalchemy import select

from opverify.pipeline.core.settings import Settings
from opverify.pipeline.store.database import open_store
from opverify.pipeline.store.runs import find_run
from opverify.pipeline.store.tables import BatchRow
from opverify.workers.agent.reporter import Reporter
from opverify.workers.queue.batches import submit_run
from tests.support.servers import wait_until
from tests.support.stores import a_job, a_ledger, a_plan, results_of

JOBS = [a_job(targets=["mnn", "xla"])]


def reporter_for(store, on_lost=pytest.fail):
    submit_run(store, a_plan(JOBS), "ci")
    ledger = a_ledger(store, lease_seconds=0.2)
    lease = ledger.claim("worker", None)
    return Reporter(ledger, lease, threading.Event(), on_lost), lambda: ledger.release(lease.ticket)


def test_a_result_is_visible_before_its_batch_ends(store):
    reporter, _ = reporter_for(store)
    first, last = results_of(JOBS)
    with reporter:
        reporter.add(first)
        wait_until(lambda: find_run(store, 1).done == 1, "the first result")
        reporter.add(last)
    assert (find_run(store, 1).state, reporter.lost) == ("finished", False)


def test_the_lease_is_renewed_while_a_case_is_slow(store):
    def lease_until():
        with store.reading() as session:
            return session.scalar(select(BatchRow.lease_until))

    reporter, _ = reporter_for(store)
    at_first = lease_until()
    with reporter:
        assert wait_until(lambda: lease_until() > at_first, "a heartbeat")


def test_the_work_is_told_to_stop_when_the_lease_is_lost(store):
    told = threading.Event()
    reporter, lose_the_lease = reporter_for(store, on_lost=told.set)
    with reporter:
        lose_the_lease()
        assert told.wait(60)
        reporter.add(results_of(JOBS)[0])
    assert find_run(store, 1).done == 0


def test_results_outlast_a_restart_of_postgresql(postgresql, tmp_path, caplog):
    with open_store(Settings(home=tmp_path, database_url=postgresql.new_database())) as store:
        reporter, _ = reporter_for(store)
        with reporter:
            postgresql.stop()
            try:
                for result in results_of(JOBS):
                    reporter.add(result)
                wait_until(lambda: "will try again" in caplog.text, "a failed report")
            finally:
                postgresql.start()
        assert find_run(store, 1).state == "finished"
