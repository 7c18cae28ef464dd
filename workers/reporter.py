"""The thread that keeps a lease alive and sends results while a batch runs."""

import logging
import threading
import time
from collections.abc import Callable
from typing import Self

from opverify.pipeline.errors import Unavailable
from opverify.pipeline.spec.results import Result
from opverify.workers.ledger import Lease, Ledger

log = logging.getLogger(__name__)

_GATHER_SECONDS = 0.5  # results that come within this time share a transaction
_HEARTBEATS_PER_LEASE = 4


class Reporter:
    """Leaving its block waits until every result is recorded, the lease is lost, or the worker is stopping."""

    def __init__(self, ledger: Ledger, lease: Lease, stopping: threading.Event, on_lost: Callable[[], None]) -> None:
        self._ledger, self._lease, self._stopping, self._on_lost = ledger, lease, stopping, on_lost
        self._unsent: list[Result] = []  # only `add` appends, and only the thread removes
        self._open = sum(len(job.targets) for job in lease.jobs)
        self._renewed = time.monotonic()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._keep_reporting, name=f"reporter-{lease.batch_id}")
        self.lost = False

    def add(self, result: Result) -> None:
        self._unsent.append(result)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._thread.join()

    def _keep_reporting(self) -> None:
        heartbeat_seconds = self._lease.seconds / _HEARTBEATS_PER_LEASE
        closing = False
        while self._open and not self.lost and (self._unsent or not closing):
            closing = self._closing.wait(min(_GATHER_SECONDS, heartbeat_seconds))
            try:
                if self._unsent or time.monotonic() - self._renewed >= heartbeat_seconds:
                    self._send()
            except Unavailable as outage:
                log.warning("Batch %d keeps its results and will try again. %s", self._lease.batch_id, outage)
                if self._stopping.wait(min(heartbeat_seconds, 2)) and closing:
                    return

    def _send(self) -> None:
        results = self._unsent[:]
        held = self._ledger.report(self._lease, results) if results else self._ledger.heartbeat(self._lease)
        del self._unsent[: len(results)]
        self._open -= len(results)
        self._renewed = time.monotonic()
        if not held:
            self.lost = True
            self._on_lost()
