"""The history's part in a lab."""

import threading
from functools import partial
from itertools import islice

from opverify.pipeline.store.database import Store
from opverify.workers.periodic.digests import deliver_due
from opverify.workers.periodic.reviews import review_finished_runs
from opverify.workers.periodic.scheduler import start_due_schedules
from opverify.workers.protocol.loops import Loop


def history_loops(store: Store, stopping: threading.Event) -> list[Loop]:
    """Each has a thread, so that a slow mail server or package index holds up neither the others nor the leases."""
    return [
        Loop("review of runs", partial(review_finished_runs, store), stopping),
        Loop("scheduler", partial(start_due_schedules, store), stopping),
        Loop("delivery of digests", partial(_deliver_one, store), stopping),
    ]


def _deliver_one(store: Store) -> bool:
    """One at a time, so that the loop can stop between two."""
    return bool(list(islice(deliver_due(store), 1)))
