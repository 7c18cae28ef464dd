"""Verify jobs, several at a time. The command line, the server and the workers all come through here."""

import queue
import threading
from collections.abc import Iterable, Iterator
from types import TracebackType
from typing import Self

from opverify.pipeline.cache import PreparedCache
from opverify.pipeline.limits import GIB
from opverify.pipeline.sandbox.forkserver import ForkServer
from opverify.pipeline.settings import Settings, core_count, prepare_home
from opverify.pipeline.spec.jobs import Job
from opverify.pipeline.spec.results import Result
from opverify.pipeline.stages import PREPARE_MODULES, Stages


class Verifier:
    """Long-lived, since its children are warm. One caller verifies at a time; any thread may close it."""

    def __init__(self, settings: Settings, slots: int | None = None) -> None:
        prepare_home(settings.home)
        self._server = ForkServer()
        self._cache = PreparedCache(settings.home / "cache", int(settings.cache_gb * GIB))
        self.slots = [Stages(self._server, self._cache, settings) for _ in range(slots or core_count())]
        self._closed = threading.Event()
        self._threads: list[threading.Thread] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        self.close()

    def warm_up(self) -> None:
        """Start loading TensorFlow while the caller gets ready."""
        self._server.preload(PREPARE_MODULES)

    def verify(self, jobs: Iterable[Job]) -> Iterator[Result]:
        """One result for each job and target, as they finish. After `close`, no more come."""
        waiting: queue.SimpleQueue[Job] = queue.SimpleQueue()
        for job in jobs:
            waiting.put(job)
        finished: queue.SimpleQueue[Result | BaseException | None] = queue.SimpleQueue()
        self._threads = [
            threading.Thread(target=self._work, args=(stages, waiting, finished), daemon=True) for stages in self.slots
        ]
        for thread in self._threads:
            thread.start()
        for _ in self.slots:
            while (item := finished.get()) is not None:
                if isinstance(item, BaseException):
                    raise item
                yield item

    def close(self) -> None:
        self._closed.set()
        self._server.close()
        for thread in self._threads:
            thread.join()
        for stages in self.slots:
            stages.close()
        self._cache.trim()

    def _work(
        self,
        stages: Stages,
        waiting: "queue.SimpleQueue[Job]",
        finished: "queue.SimpleQueue[Result | BaseException | None]",
    ) -> None:
        try:
            while not self._closed.is_set():
                for result in stages.verify(waiting.get_nowait()):
                    if self._closed.is_set():  # a child that we ended says nothing about its target
                        break
                    finished.put(result)
        except queue.Empty:
            pass
        except Exception as error:  # noqa: BLE001  (raised again in the caller's thread)
            finished.put(error)
        finally:
            finished.put(None)
