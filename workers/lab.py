"""What runs behind the web server: the coordinator, and any local workers."""

import threading
from functools import partial
from typing import TYPE_CHECKING, Self

from opverify.pipeline.plan import plan_suite
from opverify.pipeline.settings import Settings
from opverify.pipeline.spec.suites import Suite
from opverify.pipeline.store.database import Store
from opverify.pipeline.store.rules import active_rules
from opverify.pipeline.store.uploads import locate_upload
from opverify.pipeline.targets.registry import installed_runtimes
from opverify.workers.batches import submit_run
from opverify.workers.coordinator import Coordinator
from opverify.workers.database_ledger import DatabaseLedger
from opverify.workers.loops import Loop
from opverify.workers.slot import Slot

if TYPE_CHECKING:
    from opverify.workers.broker import Broker

_STOP_SECONDS = 10


class Lab:
    """It takes submissions at any time, and works on them inside its `with` block."""

    def __init__(self, settings: Settings, store: Store, local_workers: int) -> None:
        self.settings, self.store = settings, store
        self._stopping = threading.Event()
        self._broker = _broker(settings)
        ledger = DatabaseLedger(store, settings.lease_seconds)
        self._slots = [Slot(settings, ledger, self._stopping) for _ in range(local_workers)]
        self._loops = [
            Loop("coordinator", Coordinator(store, self._broker).step, self._stopping),
            *(Loop("local worker", slot.claim_and_run, self._stopping) for slot in self._slots),
        ]

    def submit(self, suite: Suite, submitted_by: str) -> int:
        """Queue a suite from someone who may run no code here and name no file but uploads."""
        plan = plan_suite(
            suite,
            locate=partial(locate_upload, self.store),
            default_targets=installed_runtimes(),
            stored_rules=active_rules(self.store),
            trusted=False,
        )
        run_id = submit_run(self.store, plan, submitted_by)
        self._wake()
        return run_id

    def __enter__(self) -> Self:
        for loop in self._loops:
            loop.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._wake()
        for slot in self._slots:
            slot.end_children()
        for loop in self._loops:
            loop.join(_STOP_SECONDS)
        if self._broker:
            self._broker.close()

    def _wake(self) -> None:
        for loop in self._loops:
            loop.wake()


def _broker(settings: Settings) -> "Broker | None":
    if settings.broker_url is None:
        return None
    from opverify.workers.broker import Broker  # a server without one starts sooner without Celery

    return Broker(settings.broker_url)
