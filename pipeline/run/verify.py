"""Verify jobs side by side. The command line, the server and the workers all come through here."""

import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain, islice
from types import TracebackType
from typing import Self, TypeVar

from opverify.pipeline.core.home import cache_folder
from opverify.pipeline.core.limits import GIB
from opverify.pipeline.core.precision import PRECISIONS
from opverify.pipeline.core.settings import Settings, core_count, prepare_home
from opverify.pipeline.run.cache import Cache
from opverify.pipeline.run.cargo import Cargo, converted, examined, executed, result_of, with_budgets_for
from opverify.pipeline.run.children import Children
from opverify.pipeline.run.exclusion import MachineLock
from opverify.pipeline.run.executors import Executor
from opverify.pipeline.run.plan import paths_of
from opverify.pipeline.run.sharing import prepared_for_each
from opverify.pipeline.run.station import Station
from opverify.pipeline.run.summary import failed
from opverify.pipeline.sandbox.zygotes import Zygotes
from opverify.pipeline.spec.jobs import Job, runs_user_code
from opverify.pipeline.spec.results import Result
from opverify.pipeline.spec.targets import TargetSpec
from opverify.pipeline.targets.halves import Runtime
from opverify.pipeline.targets.registry import build_target

Task = TypeVar("Task")

MANY_JOBS, _SMALL_BYTES = 100, 1 << 20


def verify_job(station: Station, job: Job) -> Iterator[Result]:
    with working_on(station, job):
        for spec, cargo in prepared_for_each(station, job):
            try:
                result = cargo if isinstance(cargo, Result) else verified(station, job, spec, cargo)
            except Exception as error:  # noqa: BLE001  (no one result may end a run)
                result = failed(job, spec, error, "judge")
            yield result


@contextmanager
def working_on(station: Station, job: Job) -> Iterator[None]:
    """A child remembers which ops it did not know, and cannot unload a user's code, so such a job has its own."""
    isolate = station.children.renew if runs_user_code(job.case) else lambda: None
    isolate()
    try:
        with station.machine.shared():
            yield
    finally:
        isolate()


def verified(station: Station, job: Job, spec: TargetSpec, cargo: Cargo, elsewhere: Executor | None = None) -> Result:
    target = build_target(spec)
    while not cargo.is_settled:
        cargo = executed(elsewhere or station.executor(target), job, spec, converted(station, job, spec, cargo))
    ran_in = {each.execution.precision for each in cargo.outcomes if each.execution}.intersection(PRECISIONS)
    if (anew := with_budgets_for(station, job, target, cargo, ran_in)) is not cargo:
        cargo = replace(Cargo.of(anew.prepared), refused_open=cargo.refused_open)
        return verified(station, job, spec, cargo, elsewhere)
    runtime = Runtime() if elsewhere else station.children.runtime_of(target)
    return result_of(job, spec, examined(station, job, cargo), runtime)


def _is_light(job: Job) -> bool:
    """Whether it is far from the memory cap and from its deadline, as far as can be told beforehand."""
    try:
        is_small = all(each.is_file() and each.stat().st_size < _SMALL_BYTES for each in paths_of(job.case))
    except OSError:  # its own result will say so
        return False
    return is_small and all(each.runs_here and not each.environment for each in map(build_target, job.targets))


class Verifier:
    """Long-lived, since its children are warm. One caller verifies at a time; any thread may close it."""

    def __init__(
        self, settings: Settings, slots: int | None = None, zygotes: Zygotes | None = None, shared: bool = False
    ) -> None:
        """Zygotes that are `shared` stay open when it closes."""
        prepare_home(settings.home)
        self.settings = settings
        self._zygotes, self._owns_zygotes = zygotes or Zygotes(), not shared
        self._cache = Cache(cache_folder(settings.home), int(settings.cache_gb * GIB))
        self.stations = [self._new_station() for _ in range(slots or core_count())]
        # Over small cases, a core idles a tenth of the time, while its station hands over to a child and back.
        self._spares = [self._new_station()] if not slots and core_count() > 1 else []
        self._closed = threading.Event()
        self._threads: list[threading.Thread] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        self.close()

    def verify(self, jobs: Iterable[Job]) -> Iterator[Result]:
        """One result for each job and target, as they finish. After `close`, no more come."""
        first = list(islice(jobs := iter(jobs), MANY_JOBS))
        return self.at_stations(chain(first, jobs), verify_job, _is_light if len(first) == MANY_JOBS else None)

    def warm_up(self, specs: Iterable[TargetSpec]) -> None:
        """Before it verifies. It returns at once."""
        for spec in specs:
            self.stations[0].children.warm_up(build_target(spec))

    def close(self) -> None:
        self._closed.set()
        for station in (*self.stations, *self._spares):
            station.children.interrupt()
            station.machine.interrupt()
        if self._owns_zygotes:
            self._zygotes.close()
        for thread in self._threads:
            thread.join()
        for station in (*self.stations, *self._spares):
            station.close()
        self._cache.trim()

    def at_stations(
        self,
        tasks: Iterable[Task],
        do: Callable[[Station, Task], Iterator[Result]],
        suits_a_spare: Callable[[Task], bool] | None = None,
    ) -> Iterator[Result]:
        """Each station works in a thread of its own, so that `close` may come from any other.

        A spare one helps until the first task that does not suit it.
        """
        waiting, turns = iter(tasks), threading.Lock()
        finished: queue.SimpleQueue[Result | BaseException | None] = queue.SimpleQueue()

        def work(station: Station, suits: Callable[[Task], bool] = lambda _: True) -> None:
            nonlocal waiting
            try:
                while not self._closed.is_set():
                    with turns:
                        if not suits(task := next(waiting)):
                            waiting = chain([task], waiting)
                            return
                    for result in do(station, task):
                        if self._closed.is_set():  # a child that we ended says nothing about its target
                            break
                        finished.put(result)
            except StopIteration:
                pass
            except Exception as error:  # noqa: BLE001  (raised again in the caller's thread)
                finished.put(error)
            finally:
                finished.put(None)

        threads = [threading.Thread(target=work, args=(each,), daemon=True) for each in self.stations]
        for spare in self._spares if suits_a_spare else ():
            threads.append(threading.Thread(target=work, args=(spare, suits_a_spare), daemon=True))
        for thread in threads:
            thread.start()
        self._threads = threads  # only now, since another thread may join them at any time
        yield from _collected(finished, len(threads))

    def _new_station(self) -> Station:
        return Station(Children(self._zygotes, self.settings), self._cache, MachineLock(self.settings.home))


def _collected(finished: "queue.SimpleQueue[Result | BaseException | None]", threads: int) -> Iterator[Result]:
    for _ in range(threads):
        while (item := finished.get()) is not None:
            if isinstance(item, BaseException):
                raise item
            yield item
