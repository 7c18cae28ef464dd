"""Claiming a batch and running it: the same for local workers and for Celery."""

import logging
import threading
from collections.abc import Iterator

from opverify.pipeline.errors import OpverifyError
from opverify.pipeline.plan import relocated
from opverify.pipeline.settings import Settings
from opverify.pipeline.spec.results import Result
from opverify.pipeline.store.runs import this_process
from opverify.pipeline.verify import Verifier
from opverify.workers.batches import Pair, errors_for, jobs_without
from opverify.workers.ledger import Lease, Ledger
from opverify.workers.reporter import Reporter
from opverify.workers.workspace import workspace_for

log = logging.getLogger(__name__)


class Slot:
    """One core's share of a worker. One thread runs its batches; any thread may stop it."""

    def __init__(self, settings: Settings, ledger: Ledger, stopping: threading.Event) -> None:
        self._settings, self._ledger, self._stopping = settings, ledger, stopping
        self._verifier: Verifier | None = None
        self._verifier_lock = threading.RLock()  # a signal handler may stop the slot twice

    def claim_and_run(self, batch_id: int | None = None) -> bool:
        """Run that batch, or with None the oldest. False if it is not waiting, as when a message comes twice."""
        if self._stopping.is_set() or (lease := self._ledger.claim(this_process(), batch_id)) is None:
            return False
        log.info("Run %d: took batch %d, attempt %d.", lease.run_id, lease.batch_id, lease.attempt)
        with Reporter(self._ledger, lease, self._stopping, on_lost=self.end_children) as reporter:
            self._run(lease, reporter)
        if reporter.lost:
            log.warning("Run %d: batch %d went to another worker, so it is dropped here.", lease.run_id, lease.batch_id)
        elif self._stopping.is_set():
            self._ledger.release(lease)
        return True

    def end_children(self) -> None:
        with self._verifier_lock:
            verifier, self._verifier = self._verifier, None
        if verifier:
            verifier.close()

    def _run(self, lease: Lease, reporter: Reporter) -> None:
        def interrupted() -> bool:
            return reporter.lost or self._stopping.is_set()

        done: set[Pair] = set()
        cause = "it gave no result"
        try:
            for result in self._results(lease):
                if interrupted():  # a child that we ended says nothing about its target
                    break
                reporter.add(result)
                done.add((result.case, result.target))
        except Exception as error:  # another attempt would fail in the same way, so it becomes the results
            if not interrupted():
                log.exception("Run %d: batch %d failed.", lease.run_id, lease.batch_id)
            cause = f"{type(error).__name__}: {error}"
            self.end_children()
        if interrupted():
            self.end_children()
            return
        for result in errors_for(jobs_without(lease.jobs, done), f"The worker failed ({cause}); see its log."):
            reporter.add(result)

    def _results(self, lease: Lease) -> Iterator[Result]:
        with workspace_for(lease, self._ledger, self._settings.home) as workspace:
            local = []
            for job in lease.jobs:
                try:
                    local.append(relocated(job, workspace.locate))
                except OpverifyError as error:
                    yield from errors_for([job], str(error))
            with self._verifier_lock:
                if self._stopping.is_set():
                    return
                verifier = self._verifier = self._verifier or Verifier(self._settings, slots=1)
            yield from map(workspace.as_the_user_knows_it, verifier.verify(local))
