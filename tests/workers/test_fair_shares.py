"""Quotas, and who goes first."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from io import BytesIO

import pytest

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.core.limits import GIB
from opverify.pipeline.store.database import open_store
from opverify.pipeline.store.runs import list_runs
from opverify.pipeline.store.uploads import save_upload
from opverify.workers.protocol.routing import Priority
from opverify.workers.queue.batches import MOST_INTERACTIVE_RESULTS, IdempotencyKey, submit_run
from opverify.workers.queue.control import cancel_run
from tests.support.stores import a_job, a_ledger, a_plan, results_of


@pytest.fixture
def limited(store_settings):
    with open_store(store_settings.model_copy(update={"quota_gb": 100 / GIB, "quota_results": 10})) as store:
        yield store


def cases(count):
    return a_plan([a_job(f"case {number}") for number in range(count)])


def test_an_upload_past_the_quota_is_not_kept_and_a_file_that_is_there_costs_nothing(limited):
    save_upload(limited, BytesIO(b"a" * 60), "first.pb", "ann")
    save_upload(limited, BytesIO(b"b" * 60), "his.pb", "bob")
    with pytest.raises(InvalidInput, match=r'"second\.pb" has .* ann has stored'):
        save_upload(limited, BytesIO(b"c" * 41), "second.pb", "ann")
    assert len(list(limited.artifacts.listing())) == 2
    for content in (b"c" * 40, b"a" * 60, b"b" * 60):
        save_upload(limited, BytesIO(content), "fits.pb", "ann")


def test_results_count_until_they_are_recorded_or_cancelled(limited):
    key, ledger = IdempotencyKey("key", "request"), a_ledger(limited)
    first = submit_run(limited, cases(8), "ann", key=key)
    assert submit_run(limited, cases(8), "ann", key=key) == first
    with pytest.raises(InvalidInput, match="ann would have 11 results waiting"):
        submit_run(limited, cases(3), "ann")
    with pytest.raises(InvalidInput, match="Split it"):
        submit_run(limited, cases(11), "bob")
    assert len(list_runs(limited, 10)) == 1

    lease = ledger.claim("worker", None)
    ledger.report(lease.ticket, results_of(lease.jobs[:1]))
    submit_run(limited, cases(3), "ann")
    submit_run(limited, cases(10), "bob")
    cancel_run(limited, first, "ann")
    submit_run(limited, cases(7), "ann")


def test_submissions_at_one_moment_do_not_share_the_last_room(limited):
    def submit(_):
        with suppress(InvalidInput):
            return submit_run(limited, cases(4), "ann")

    with ThreadPoolExecutor(8) as pool:
        assert len(list(filter(None, pool.map(submit, range(8))))) == 2


@pytest.mark.parametrize(("asked", "first"), [(None, 2), (Priority.INTERACTIVE, 1)])
def test_a_small_run_overtakes_a_sweep_that_does_not_ask_to_be_interactive(store, asked, first):
    submit_run(store, cases(MOST_INTERACTIVE_RESULTS + 1), "ann", asked)
    submit_run(store, cases(1), "bob")
    assert a_ledger(store).claim("worker", None).run_id == first
