from concurrent.futures import ThreadPoolExecutor

import pytest

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.spec.pairs import pairs_of
from opverify.pipeline.spec.verdicts import Verdict
from opverify.pipeline.store.runs import find_run, list_runs, start_run
from opverify.workers.queue.batches import IdempotencyKey, KeyReused, submit_run
from opverify.workers.queue.control import cancel_run, retry_run
from tests.support.stores import a_job, a_ledger, a_plan, results_of

JOBS = [a_job(name, ["mnn", "xla"]) for name in ("first", "second")]


def test_cancelling_keeps_what_came_skips_the_rest_and_shuts_the_worker_out(store):
    run_id, ledger = submit_run(store, a_plan(JOBS), "ci"), a_ledger(store)
    lease = ledger.claim("worker", None)
    ledger.report(lease.ticket, results_of(JOBS)[:1])
    for _ in range(2):
        cancel_run(store, run_id, "me")
    assert not ledger.report(lease.ticket, ())
    assert not ledger.report(lease.ticket, results_of(JOBS))
    run = find_run(store, run_id)
    assert (run.state, run.done, run.verdicts) == ("cancelled", 4, {Verdict.SKIPPED: 3, Verdict.PASS: 1})


def test_cancelling_in_the_midst_of_reports_leaves_one_result_for_each_pair(store):
    def work(_):
        while lease := ledger.claim("worker", None):
            for job in lease.jobs[::10]:
                ledger.report(lease.ticket, results_of([job]))
            cancel_run(store, run_id, "me")

    run_id, ledger = submit_run(store, a_plan(a_job(str(number)) for number in range(600)), "ci"), a_ledger(store)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    run = find_run(store, run_id)
    assert (run.state, run.done, sum(run.verdicts.values())) == ("cancelled", 600, 600)


def test_a_retry_holds_the_errors_and_nothing_else(store):
    run_id, ledger = submit_run(store, a_plan(JOBS), "ci"), a_ledger(store)
    with pytest.raises(InvalidInput, match="still going"):
        retry_run(store, run_id, "me")
    verdicts = (Verdict.MISMATCH, Verdict.ERROR, Verdict.ERROR, Verdict.PASS)
    results = [each.model_copy(update={"verdict": v}) for each, v in zip(results_of(JOBS), verdicts, strict=True)]
    ledger.report(ledger.claim("worker", None).ticket, results)
    retried = retry_run(store, run_id, "me")
    lease = ledger.claim("worker", None)
    assert (lease.run_id, pairs_of(lease.jobs)) == (retried, [("first", "xla"), ("second", "mnn")])
    ledger.report(lease.ticket, results_of(lease.jobs))
    with pytest.raises(InvalidInput, match="nothing to retry"):
        retry_run(store, retried, "me")


@pytest.mark.parametrize("act", [cancel_run, retry_run])
def test_only_a_run_of_the_lab_can_be_controlled(store, act):
    with pytest.raises(InvalidInput, match="no run 1"):
        act(store, 1, "me")
    with pytest.raises(InvalidInput, match="not the lab's"):
        act(store, start_run(store, a_plan(JOBS)), "me")


def test_submissions_that_race_with_one_key_make_one_run(store):
    def submit(user="ci", request="the same"):
        return submit_run(store, a_plan(JOBS), user, key=IdempotencyKey("key", request))

    with ThreadPoolExecutor(4) as pool:
        (run_id,) = set(pool.map(lambda _: submit(), range(4)))
    assert [run.id for run in list_runs(store, 10)] == [run_id]
    assert submit(user="someone else") != run_id
    with pytest.raises(KeyReused):
        submit(request="another")
