"""The thread that keeps a lease alive and sends results while a batch runs."""

import logging
import threading
from collections.abc import Callable
from typing import Self

from opverify.pipeline.core.errors import OpverifyError, Unavailable
from opverify.pipeline.diagnose.progress import Step
from opverify.pipeline.spec.pairs import pairs_of
from opverify.pipeline.spec.results import Result
from opverify.workers.protocol.ledger import Lease, Ledger, heartbeat_seconds

log = logging.getLogger(__name__)


class Reporter:
    """Leaving its block waits until every result is recorded, the lease is lost, or the worker is stopping."""

    def __init__(
        self, ledger: Ledger, lease: Lease, stopping: threading.Event, on_lost: Callable[[], None], workers: int = 0
    ) -> None:
        self._ledger, self._lease, self._stopping, self._on_lost = ledger, lease, stopping, on_lost
        self._unsent: list[Result] = []  # only `add` appends, and only the thread removes
        self._sent, self._total = 0, len(pairs_of(lease.jobs))
        self._heartbeat_seconds = heartbeat_seconds(lease.seconds, workers)
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._keep_reporting, name=f"reporter-{lease.ticket.batch_id}")
        self.ids = {"run": lease.run_id, "batch": lease.ticket.batch_id}  # for the log
        self.progress: Step | None = None  # of a diagnosis; the next heartbeat takes it along
        self.lost = False
        self.in_touch = True

    @property
    def interrupted(self) -> bool:
        return self.lost or self._stopping.is_set()

    def add(self, result: Result) -> None:
        self._unsent.append(result)

    def pause(self) -> bool:
        """Before something is tried again. True if the worker is stopping."""
        return self._stopping.wait(self._heartbeat_seconds)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._thread.join()

    def _keep_reporting(self) -> None:
        closing = False
        while not self.lost and not 0 < self._total <= self._sent and (self._unsent or not closing):
            closing = self._closing.wait(self._heartbeat_seconds)  # a report costs the server far more than a result
            try:
                if self._unsent or not closing:
                    self._send()
            except Unavailable as outage:
                if self.in_touch:
                    log.warning("The batch keeps its results and will try again. %s", outage, extra=self.ids)
                self.in_touch = False
                if self.pause() and closing:
                    return
            except OpverifyError as refusal:
                log.error("The batch's results were refused. %s", refusal, extra=self.ids)
                self._lose()

    def _send(self) -> None:
        results = self._unsent[:]
        held = self._ledger.report(self._lease.ticket, results, self.progress)
        del self._unsent[: len(results)]
        self._sent += sum(not self._lease.need.holds_back(result) for result in results)
        self.in_touch = True
        if not held:
            self._lose()

    def _lose(self) -> None:
        self.lost = True
        self._on_lost()
