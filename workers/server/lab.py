"""What runs behind the web server: the coordinator, and any local workers."""

import socket
import threading
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Self

from opverify.pipeline.core.settings import Settings
from opverify.pipeline.store.database import Store
from opverify.pipeline.store.retention import prune
from opverify.workers.agent.presence import Presence
from opverify.workers.agent.profiles import cpu_worker
from opverify.workers.agent.slot import Slot
from opverify.workers.periodic.digests import deliver_due
from opverify.workers.periodic.reviews import review_finished_runs
from opverify.workers.periodic.scheduler import start_due_schedules
from opverify.workers.protocol.loops import Loop
from opverify.workers.queue.coordinator import Coordinator
from opverify.workers.queue.database_ledger import DatabaseLedger

if TYPE_CHECKING:
    from opverify.workers.protocol.broker import Broker

_STOP_SECONDS = 10
_PRUNE_SECONDS = 1800
_LONGEST_GRACE_SECONDS = 30


class Lab:
    """Runs may be queued at any time. It works on them inside its `with` block."""

    def __init__(self, settings: Settings, store: Store, local_workers: int) -> None:
        self.settings, self.store = settings, store
        self.ledger = DatabaseLedger(store, settings.lease_seconds)
        self.broker = _broker(settings)
        self._presence = self._local_presence(local_workers) if local_workers else None
        self._stopping = self._presence.stopping if self._presence else threading.Event()
        grace_seconds = min(settings.lease_seconds, _LONGEST_GRACE_SECONDS)
        coordinator = Coordinator(store, self.broker, settings.wait_seconds, grace_seconds)
        self._slots: list[Slot] = []
        self._eager = [Loop("coordinator", coordinator.step, self._stopping)]  # woken whenever there is new work
        # Each has a thread, so that a slow mail server or package index holds up neither the others nor the leases.
        self._steady = [
            Loop("retention", self._prune, self._stopping, lambda: _PRUNE_SECONDS),
            Loop("review of runs", partial(review_finished_runs, store), self._stopping),
            Loop("scheduler", partial(start_due_schedules, store), self._stopping),
            Loop("delivery of digests", self._deliver_one, self._stopping),
        ]
        if presence := self._presence:
            self._slots = [Slot(presence) for _ in range(local_workers)]
            self._eager += [Loop("local worker", slot.claim_and_run, self._stopping) for slot in self._slots]
            self._steady += presence.loops(Slot(presence).try_canary_again)

    def wake(self) -> None:
        """For whoever has queued work, so that it starts without delay."""
        for loop in self._eager:
            loop.wake()

    def __enter__(self) -> Self:
        if self._presence:
            self._presence.check_in()  # before the coordinator can find that nobody serves what is waiting
        for loop in (*self._eager, *self._steady):
            loop.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        if self._presence:
            self._presence.stop()
        for slot in self._slots:
            slot.end_children()
        for loop in (*self._eager, *self._steady):
            loop.wake()
            loop.join(_STOP_SECONDS)
        if self._presence:
            self._presence.check_out()
        if self.broker:
            self.broker.close()

    def _prune(self) -> None:
        prune(self.store, self.settings.keep_days)

    def _deliver_one(self) -> bool:
        """One at a time, so that the loop can stop between two."""
        return bool(list(islice(deliver_due(self.store), 1)))

    def _local_presence(self, slots: int) -> Presence:
        profile = cpu_worker(name=f"{socket.gethostname()}-server", slots=slots, is_only_worker=self.broker is None)
        return Presence(self.settings, self.ledger, profile)


def _broker(settings: Settings) -> "Broker | None":
    if settings.broker_url is None:
        return None
    from opverify.workers.protocol.broker import Broker  # a server without one starts sooner without Celery

    return Broker(settings.broker_url)
