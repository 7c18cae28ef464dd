"""What runs behind the web server: the coordinator, and any local workers."""

import socket
import threading
from collections.abc import Collection
from typing import TYPE_CHECKING, Self

from opverify.pipeline.core.errors import InvalidInput, suggest
from opverify.pipeline.core.settings import Settings
from opverify.pipeline.spec.diagnoses import DiagnosisRequest
from opverify.pipeline.spec.jobs import Plan
from opverify.pipeline.spec.suites import Suite
from opverify.pipeline.store.database import Store
from opverify.pipeline.store.retention import prune
from opverify.workers.agent.presence import Presence
from opverify.workers.agent.profiles import cpu_worker
from opverify.workers.agent.slot import Slot
from opverify.workers.periodic.duties import history_loops
from opverify.workers.protocol.loops import Loop
from opverify.workers.protocol.routing import ANYWHERE, Placement, Priority
from opverify.workers.queue.batches import IdempotencyKey, run_with_key, submit_run
from opverify.workers.queue.coordinator import Coordinator
from opverify.workers.queue.database_ledger import DatabaseLedger
from opverify.workers.queue.planning import plan_for_the_lab

if TYPE_CHECKING:
    from opverify.workers.protocol.broker import Broker

_STOP_SECONDS = 10
_PRUNE_SECONDS = 1800
_LONGEST_GRACE_SECONDS = 30


class Lab:
    """It takes submissions at any time, and works on them inside its `with` block."""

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
        self._steady = [Loop("retention", self._prune, self._stopping, lambda: _PRUNE_SECONDS)]
        self._steady += history_loops(store, self._stopping)
        if presence := self._presence:
            self._slots = [Slot(presence) for _ in range(local_workers)]
            self._eager += [Loop("local worker", slot.claim_and_run, self._stopping) for slot in self._slots]
            self._steady += presence.loops(Slot(presence).try_canary_again)

    def submit(
        self,
        suite: Suite,
        submitted_by: str,
        priority: Priority = Priority.INTERACTIVE,
        placement: Placement = ANYWHERE,
        diagnosis: DiagnosisRequest | None = None,
        key: IdempotencyKey | None = None,
        only: Collection[str] | None = None,
        *,
        needs_history: bool = False,
    ) -> int:
        if key and (earlier := run_with_key(self.store, submitted_by, key)):
            return earlier
        plan = plan_for_the_lab(self.store, suite, placement)
        if only is not None:
            plan = _selected(plan, set(only))
        plan = plan.with_diagnosis(diagnosis)
        return self.queue(plan, submitted_by, priority, placement, key, needs_history=needs_history)

    def queue(
        self,
        plan: Plan,
        submitted_by: str,
        priority: Priority,
        placement: Placement,
        key: IdempotencyKey | None = None,
        *,
        needs_history: bool = False,
    ) -> int:
        run_id = submit_run(self.store, plan, submitted_by, priority, placement, key, needs_history=needs_history)
        self.wake()
        return run_id

    def wake(self) -> None:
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

    def _prune(self) -> bool:
        prune(self.store, self.settings.keep_days)
        return False

    def _local_presence(self, slots: int) -> Presence:
        profile = cpu_worker(name=f"{socket.gethostname()}-server", slots=slots, is_only_worker=self.broker is None)
        return Presence(self.settings, self.ledger, profile)


def _selected(plan: Plan, names: set[str]) -> Plan:
    known = [job.name for job in plan.jobs]
    for name in names.difference(known):
        raise InvalidInput(f'The suite has no case "{name}" on this server. {suggest(name, known)}')
    return plan.model_copy(update={"jobs": tuple(job for job in plan.jobs if job.name in names)})


def _broker(settings: Settings) -> "Broker | None":
    if settings.broker_url is None:
        return None
    from opverify.workers.protocol.broker import Broker  # a server without one starts sooner without Celery

    return Broker(settings.broker_url)
