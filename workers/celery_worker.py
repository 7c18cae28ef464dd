"""A worker that hears of its batches through Celery."""

import logging
import os
import socket
import threading
import warnings
from typing import Any

from celery import signals
from celery.exceptions import SecurityWarning

from opverify.pipeline.errors import Unavailable
from opverify.pipeline.settings import Settings
from opverify.workers.broker import TASK, celery_app, describe_broker
from opverify.workers.ledger import Ledger
from opverify.workers.slot import Slot

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.1


class _ThreadSlots:
    """A slot for each of the pool's threads, made when it takes its first batch."""

    def __init__(self, settings: Settings, ledger: Ledger) -> None:
        self._settings, self._ledger = settings, ledger
        self.stopping = threading.Event()
        self._slots: dict[int, Slot] = {}

    def run_batch(self, batch_id: int) -> None:
        slot = self._slots.setdefault(threading.get_ident(), Slot(self._settings, self._ledger, self.stopping))
        try:
            slot.claim_and_run(batch_id)
        except Unavailable as outage:
            log.warning("Batch %d is left for the coordinator to send again. %s", batch_id, outage)

    def stop(self, **_: object) -> None:
        self.stopping.set()
        for slot in list(self._slots.values()):
            slot.end_children()


def run_worker(settings: Settings, broker_url: str, ledger: Ledger, slots: int) -> int:
    """Until SIGINT or SIGTERM, which hand unfinished batches back. Returns the exit status."""
    app = celery_app(broker_url)
    thread_slots = _ThreadSlots(settings, ledger)
    app.task(name=TASK, shared=False)(thread_slots.run_batch)

    def on_ready(sender: Any, **_: object) -> None:
        # Celery looks for a free thread only when its event loop wakes, which left alone takes seconds.
        sender.timer.call_repeatedly(_POLL_SECONDS, lambda: None)
        log.info("Ready for batches from %s, %d at a time.", describe_broker(broker_url), slots)

    signals.worker_ready.connect(on_ready)
    signals.worker_shutting_down.connect(thread_slots.stop)
    signals.setup_logging.connect(_leave_logging_alone)
    logging.getLogger("celery.worker.consumer.consumer").addFilter(_without_traceback_of_outage)
    warnings.simplefilter("ignore", SecurityWarning)  # it advises an option that this command does not have
    if os.geteuid() == 0:
        log.warning("This worker runs as root, and parses the files that users upload. Use an ordinary account.")
    # Threads suffice: the work, its deadlines and its crashes are all in sandbox children.
    worker = app.Worker(
        hostname=f"opverify-{os.getpid()}@{socket.gethostname()}",
        pool_cls="threads",
        concurrency=slots,
        quiet=True,
        redirect_stdouts=False,
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
    )
    try:
        worker.start()
        return 0 if thread_slots.stopping.is_set() else 3  # Celery's 1 for Ctrl-C would read as a finding
    finally:
        thread_slots.stop()


def _without_traceback_of_outage(record: logging.LogRecord) -> bool:
    if record.levelno == logging.WARNING:  # such as a lost connection, which Celery makes again
        record.exc_info = None
    return True


def _leave_logging_alone(**_: object) -> None:
    """Celery sets up no logging of its own when its signal has a receiver."""
