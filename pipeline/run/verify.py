"""Verify jobs, several at a time. The command line, the server and the workers all come through here."""

import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from types import TracebackType
from typing import Self, TypeVar

from opverify.pipeline.core.limits import GIB
from opverify.pipeline.core.settings import Settings, core_count, prepare_home
from opverify.pipeline.diagnose.progress import Progress
from opverify.pipeline.run.cache import Cache
from opverify.pipeline.run.children import Children, preload_reference
from opverify.pipeline.run.exclusion import MachineLock
from opverify.pipeline.run.stages import Stages
from opverify.pipeline.sandbox.zygotes import Zygotes
from opverify.pipeline.spec.jobs import Job, runs_user_code
from opverify.pipeline.spec.results import Result

Task = TypeVar("Task")


class Verifier:
    """Long-lived, since its children are warm. One caller verifies at a time; any thread may close it."""

    def __init__(
        self, settings: Settings, slots: int | None = None, shared: Zygotes | None = None, kind: type[Stages] = Stages
    ) -> None:
        """Zygotes that are `shared` stay open when it closes."""
        prepare_home(settings.home)
        self._settings, self._kind = settings, kind
        self._zygotes, self._owns_zygotes = shared or Zygotes(), shared is None
        self._cache = Cache(settings.home / "cache", int(settings.cache_gb * GIB))
        self.slots = [self._new_stages() for _ in range(slots or core_count())]
        self._closed = threading.Event()
        self._threads: list[threading.Thread] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        self.close()

    def warm_up(self) -> None:
        """Start loading TensorFlow while the caller gets ready."""
        preload_reference(self._zygotes)

    def verify(self, jobs: Iterable[Job]) -> Iterator[Result]:
        """One result for each job and target, as they finish. After `close`, no more come."""
        return self.in_slots(jobs, Stages.verify)

    def diagnose(self, results: Iterable[tuple[Job, Result]], progress: Progress = lambda _: None) -> Iterator[Result]:
        """Each result again, with what its job's `diagnosis` asks for. `progress` is called from other threads."""
        from opverify.pipeline.diagnose.diagnosis import diagnose

        def diagnosed(stages: Stages, pair: tuple[Job, Result]) -> Iterator[Result]:
            job, result = pair
            spec = next(spec for spec in job.targets if spec.text == result.target)
            with ExitStack() as stack:
                stack.enter_context(stack.enter_context(closing(MachineLock(self._settings.home))).shared())
                if runs_user_code(job.case):  # what it loads must not reach the next case
                    stages = stack.enter_context(closing(self._new_stages()))
                try:
                    result = diagnose(stages, job, spec, result, self._settings.home / "reproducers", progress)
                except Exception as error:  # noqa: BLE001  (the verdict stands, and must not be lost with its diagnosis)
                    result = result.noted(f"It could not be diagnosed. opverify failed: {error!r}")
            yield result

        return self.in_slots(results, diagnosed)

    def close(self) -> None:
        self._closed.set()
        for stages in self.slots:
            stages.children.interrupt()
        if self._owns_zygotes:
            self._zygotes.close()
        for thread in self._threads:
            thread.join()
        for stages in self.slots:
            stages.close()
        self._cache.trim()

    def _new_stages(self) -> Stages:
        return self._kind(Children(self._zygotes, self._settings), self._cache, MachineLock(self._settings.home))

    def in_slots(self, tasks: Iterable[Task], do: Callable[[Stages, Task], Iterator[Result]]) -> Iterator[Result]:
        """Each slot works in a thread of its own, so that `close` may come from any other."""
        waiting: queue.SimpleQueue[Task] = queue.SimpleQueue()
        for task in tasks:
            waiting.put(task)
        finished: queue.SimpleQueue[Result | BaseException | None] = queue.SimpleQueue()

        def work(stages: Stages) -> None:
            try:
                while not self._closed.is_set():
                    for result in do(stages, waiting.get_nowait()):
                        if self._closed.is_set():  # a child that we ended says nothing about its target
                            break
                        finished.put(result)
            except queue.Empty:
                pass
            except Exception as error:  # noqa: BLE001  (raised again in the caller's thread)
                finished.put(error)
            finally:
                finished.put(None)

        threads = [threading.Thread(target=work, args=(stages,), daemon=True) for stages in self.slots]
        for thread in threads:
            thread.start()
        self._threads = threads  # only now, since another thread may join them at any time
        yield from self._collected(finished)

    def _collected(self, finished: "queue.SimpleQueue[Result | BaseException | None]") -> Iterator[Result]:
        for _ in self.slots:
            while (item := finished.get()) is not None:
                if isinstance(item, BaseException):
                    raise item
                yield item
