"""Threads that repeat one step until the process stops."""

import logging
import threading
from collections.abc import Callable

from opverify.pipeline.core.errors import Unavailable

log = logging.getLogger(__name__)


class Loop(threading.Thread):
    """A step returns True when there may be more to do at once. No failure ends the loop."""

    def __init__(
        self,
        name: str,
        step: Callable[[], bool | None],
        stopping: threading.Event,
        idle_seconds: Callable[[], float] = lambda: 1,
    ) -> None:
        super().__init__(name=name, daemon=True)
        self._step, self._stopping, self._idle_seconds = step, stopping, idle_seconds
        self._woken = threading.Event()
        self._outage: str | None = None

    def wake(self) -> None:
        self._woken.set()

    def run(self) -> None:
        while not self._stopping.is_set():
            if not self._try_step():
                self._woken.wait(self._idle_seconds())
                self._woken.clear()

    def _try_step(self) -> bool | None:
        try:
            more = self._step()
        except Unavailable as outage:
            if str(outage) != self._outage:
                log.warning("The %s is waiting. %s", self.name, outage)
            self._outage = str(outage)
            return False
        except Exception:
            log.exception("The %s failed, and will try again.", self.name)
            return False
        if self._outage:
            log.info("The %s is at work again.", self.name)
            self._outage = None
        return more
