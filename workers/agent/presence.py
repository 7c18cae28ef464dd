"""A worker's standing with its lab: registered, healthy, and told where to listen."""

import hashlib
import logging
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from opverify.pipeline.core.errors import OpverifyError
from opverify.pipeline.core.settings import Settings
from opverify.pipeline.sandbox.zygotes import Zygotes
from opverify.workers.agent.canary import Sick
from opverify.workers.protocol.ledger import Ledger, Refused, heartbeat_seconds
from opverify.workers.protocol.loops import Loop
from opverify.workers.protocol.routing import Profile

log = logging.getLogger(__name__)

_HEARTBEATS_PER_CANARY = 5
_LEAST_FREE_BYTES = 64 << 20
_DEVICE_LOCKS = Path("/tmp")  # the same for every worker of a host, whatever its home and its TMPDIR


class Presence:
    """The slots of one process share it."""

    def __init__(self, settings: Settings, ledger: Ledger, profile: Profile) -> None:
        self.settings, self.ledger, self.profile = settings, ledger, profile
        self.stopping = threading.Event()
        self.zygotes = Zygotes()
        self.refusal: Refused | None = None
        self.failed_canary: Sick | None = None
        self.queues: frozenset[str] = frozenset()  # to take messages from
        self.heartbeat_seconds = heartbeat_seconds(settings.lease_seconds)
        self.workers_in_the_lab = 0
        self._standing: str | None = None
        self._checking_in = threading.Lock()

    @property
    def sickness(self) -> str | None:
        """On a full disk a converter fails as if it had crashed, so that counts too."""
        for folder in (self.settings.home, tempfile.gettempdir()):
            if shutil.disk_usage(folder).free < _LEAST_FREE_BYTES:
                return f"its disk is full: less than {_LEAST_FREE_BYTES >> 20} MiB are free under {folder}"
        return str(self.failed_canary) if self.failed_canary else None

    def check_in(self) -> bool:
        """A step for a Loop."""
        with self._checking_in:
            sickness = self.sickness
            try:
                orders = self.ledger.check_in(self.profile, sickness)
            except Refused as refusal:
                self.refusal = refusal
                return False
            self.heartbeat_seconds = heartbeat_seconds(orders.lease_seconds, orders.workers)
            self.workers_in_the_lab = orders.workers
            standing = "drained" if orders.drained else sickness and f"quarantined, since {sickness}"
            # A queue is kept after its work has run out, so that more of the same starts at once.
            self.queues = frozenset() if standing else self.queues.union(orders.queues)
            if bool(standing) != bool(self._standing):
                log.warning('"%s" is %s.', self.profile.name, standing or "in service again")
            self._standing = standing
        with suppress(OSError):  # for a container's health check
            (folder := self.settings.home / "heartbeats").mkdir(exist_ok=True)
            (folder / self.profile.host).touch()
        return False

    def loops(self, try_canary_again: Callable[[], bool]) -> list[Loop]:
        return [
            Loop("heartbeat", self.check_in, self.stopping, lambda: self.heartbeat_seconds),
            Loop("canary", try_canary_again, self.stopping, lambda: self.heartbeat_seconds * _HEARTBEATS_PER_CANARY),
        ]

    def stop(self) -> None:
        """From any thread. The children of every slot end at once."""
        self.stopping.set()
        self.zygotes.close()

    def check_out(self) -> None:
        with suppress(OpverifyError):  # it will be found silent instead
            self.ledger.check_out(self.profile.id)

    @contextmanager
    def device(self) -> Iterator[None]:
        """Keep the host's other workers off the device. It waits until it has it, or the worker is stopping."""
        name = hashlib.sha256(self.profile.name.encode()).hexdigest()[:16]
        lock = FileLock(_DEVICE_LOCKS / f"opverify-device-{name}.lock", mode=0o666)
        while self.profile.is_device and not lock.is_locked and not self.stopping.is_set():
            with suppress(Timeout):
                lock.acquire(timeout=0.5, poll_interval=0.02)
        try:
            yield
        finally:
            lock.release()
