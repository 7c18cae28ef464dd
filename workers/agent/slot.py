"""Claiming a batch and running it: the same for local workers and for Celery."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from opverify.pipeline.core.errors import OpverifyError, Unavailable
from opverify.pipeline.run.station import Station
from opverify.pipeline.run.verify import Verifier
from opverify.pipeline.spec.pairs import jobs_for, pairs_of, results_for
from opverify.pipeline.spec.results import Result
from opverify.pipeline.spec.verdicts import Verdict
from opverify.workers.agent.canary import Sick
from opverify.workers.agent.presence import Presence
from opverify.workers.agent.reporter import Reporter
from opverify.workers.agent.steps import carry_out
from opverify.workers.agent.workspace import Interrupted, workspace_for
from opverify.workers.protocol.ledger import Lease
from opverify.workers.protocol.routing import Step

log = logging.getLogger(__name__)


class Slot:
    """One core's share of a worker. One thread runs its batches; any thread may stop it."""

    def __init__(self, presence: Presence) -> None:
        self._presence, self._ledger, self._stopping = presence, presence.ledger, presence.stopping
        self._verifier: Verifier | None = None
        self._verifier_lock = threading.RLock()  # a signal handler may stop the slot twice

    def claim_and_run(self, batch_id: int | None = None) -> bool:
        """Run that batch, or with None the most urgent. False if it is not waiting, as when a message comes twice."""
        with self._presence.device():
            if self._stopping.is_set() or (lease := self._ledger.claim(self._presence.profile.id, batch_id)) is None:
                return False
            workers = self._presence.workers_in_the_lab
            with Reporter(self._ledger, lease, self._stopping, self.end_children, workers) as reporter:
                log.info("Took a batch to %s, attempt %d.", lease.need.step, lease.ticket.attempt, extra=reporter.ids)
                last_call = self._run(lease, reporter)
        if reporter.lost:
            log.warning("The batch was cancelled or given to another worker, and is dropped.", extra=reporter.ids)
        elif last_call:
            self._insist(last_call, reporter)
        return True

    def try_canary_again(self) -> bool:
        """A step for a Loop, in a slot that runs no batches."""
        if (sick := self._presence.failed_canary) is None:
            return False

        def check(station: Station) -> Iterator[Result]:
            sick.canary.check(station)
            self._presence.failed_canary = None
            yield from ()

        with self._presence.device(), suppress(Sick, Interrupted):
            try:
                list(self._carry_out(check))
            finally:
                self.end_children()
        return False

    def end_children(self) -> None:
        with self._verifier_lock:
            verifier, self._verifier = self._verifier, None
        if verifier:
            verifier.close()

    def _run(self, lease: Lease, reporter: Reporter) -> Callable[[], None] | None:
        """Returns what the lab must be told once the results are in."""
        to_do = set(pairs_of(lease.jobs))
        try:
            with workspace_for(lease, self._ledger, reporter, self._presence.settings.home) as workspace:
                self._stop_if_unfit(reporter)
                for result in self._carry_out(partial(carry_out, workspace)):
                    if reporter.interrupted or result.verdict is not Verdict.PASS:
                        self._stop_if_unfit(reporter)
                    reporter.add(self._as_recorded(workspace.as_the_user_knows_it(result), lease, reporter))
                    if not lease.need.holds_back(result):
                        to_do.discard((result.case, result.target))
                if to_do or workspace.left:
                    self._stop_if_unfit(reporter)
                return partial(self._ledger.forward, lease.ticket, workspace.left) if workspace.left else None
        except Exception as error:
            self.end_children()
            if isinstance(error, Sick) and not reporter.interrupted:  # a child that we ended proves nothing
                self._presence.failed_canary = error
            if isinstance(error, Interrupted) or reporter.interrupted or self._presence.sickness:
                return partial(self._hand_back, lease)
            # Another attempt would fail in the same way, so it becomes the results.
            is_ours = not isinstance(error, OpverifyError)
            message = f"The worker failed ({type(error).__name__}: {error}); see its log." if is_ours else str(error)
            log.error("The batch failed. %s", error, exc_info=is_ours, extra=reporter.ids)
            failed = results_for(jobs_for(lease.jobs, to_do), Verdict.ERROR, message)
            for result in [lease.finding.excused(f"It could not be diagnosed. {message}")] if lease.finding else failed:
                reporter.add(result)
            return None

    def _stop_if_unfit(self, reporter: Reporter) -> None:
        if reporter.interrupted or self._presence.sickness:
            raise Interrupted

    def _carry_out(self, work: Callable[[Station], Iterator[Result]]) -> Iterator[Result]:
        with self._verifier_lock:
            if self._stopping.is_set():
                raise Interrupted
            self._verifier = self._verifier or Verifier(self._presence.settings, 1, self._presence.zygotes, shared=True)
            return self._verifier.at_stations([work], lambda station, task: task(station))

    def _as_recorded(self, result: Result, lease: Lease, reporter: Reporter) -> Result:
        ids = {**reporter.ids, "case": result.case, "case_id": result.case_id, "target": result.target}
        level = logging.INFO if result.verdict.is_finding or result.verdict is Verdict.ERROR else logging.DEBUG
        log.log(level, "%s: %s", result.verdict, result.message, extra=ids)
        profile = self._presence.profile
        if not profile.is_device or not profile.device_class or lease.need.step is not Step.EXECUTE:
            return result
        environment = result.environment.model_copy(update={"device": profile.device_class})
        return result.model_copy(update={"environment": environment})

    def _hand_back(self, lease: Lease) -> None:
        if not self._stopping.is_set():
            self._presence.check_in()  # first, or a sick worker would be given the batch again
        self._ledger.release(lease.ticket)

    def _insist(self, call: Callable[[], None], reporter: Reporter) -> None:
        while True:
            try:
                return call()
            except Unavailable as outage:
                log.warning("The batch cannot be passed on yet. %s", outage, extra=reporter.ids)
                if reporter.pause():
                    return None
