"""Run calls in a long-lived child, under a deadline and a memory cap."""

import fcntl
import itertools
import logging
import os
import select
import signal
import socket
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TypeVar, TypeVarTuple

from opverify.pipeline.core.causes import Cause
from opverify.pipeline.core.errors import OpverifyError, Unavailable
from opverify.pipeline.core.nameless import shelving_in
from opverify.pipeline.core.shelves import Message
from opverify.pipeline.sandbox import wire
from opverify.pipeline.sandbox.child import read_log
from opverify.pipeline.sandbox.forkserver import ForkServer
from opverify.pipeline.sandbox.past import FRESH, Past
from opverify.pipeline.sandbox.processes import descendants, died_of, resident_bytes, signal_name, written_bytes

logger = logging.getLogger(__name__)

_POLL_SECONDS, _SILENT_SECONDS = 0.05, 10
_POLLS_PER_SEARCH = 5  # looking for a child's own processes means reading the machine's whole list
_GROWTH_BYTES = 400 << 20  # runtimes leak and cache; a child that has grown by this much is replaced
_LOG_BYTES = 64 << 20

Answer = TypeVar("Answer")
Arguments = TypeVarTuple("Arguments")


class ChildDied(OpverifyError):
    """The text continues a sentence: "The converter ..."."""

    cause = Cause.FAILED


class OutOfMemory(ChildDied):
    cause = Cause.OUT_OF_MEMORY


class DeadlinePassed(OpverifyError):
    """The text continues a sentence, as that of ChildDied does."""

    cause = Cause.TIMED_OUT


class Sandbox:
    """One child at a time, replaced when it dies. For one thread, but for `interrupt`."""

    def __init__(
        self, server: ForkServer, modules: tuple[str, ...], memory_bytes: int, shelves: Path | None = None
    ) -> None:
        """`shelves` is a folder on the disk that is to hold the long sequences in calls and answers."""
        self._server = server
        self._shelves = shelves and shelves.absolute()
        self._modules = modules
        self._memory_bytes = memory_bytes
        self._child: _Child | None = None
        self._interrupted = False
        self.past = FRESH  # of the child that took the last call, before that call
        self._log = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
        fcntl.fcntl(self._log, fcntl.F_SETFL, os.O_APPEND)  # tempfile drops it, and truncating would leave a hole

    @property
    def log(self) -> str:
        """The end of what the last call printed."""
        return read_log(self._log.fileno())

    @property
    def written(self) -> int:
        """The bytes that the child and its programs have written so far. Any thread may ask."""
        child = self._child
        return sum(map(written_bytes, (child.pid, *descendants(child.pid)))) if child else 0

    def call(
        self, function: Callable[[*Arguments], Answer], *arguments: *Arguments, timeout: float, remembered: bool = False
    ) -> Answer:
        """Return what the function returns, or raise an OpverifyError: its own, or one for how the child ended."""
        with shelving_in(self._shelves):
            request = wire.request_for(function, arguments)
        try:
            answer: Answer = wire.read_answer(function, self._ask(request, timeout, remembered))
        except Unavailable:
            self.renew()  # nobody foresaw it, so the child may be in any state
            raise
        return answer

    def relive(self, past: Past, timeout: float) -> None:
        """Have a fresh child go through those calls."""
        self.renew()
        for request in past.requests:
            with suppress(ChildDied, DeadlinePassed):
                self._ask(request, timeout, remembered=True)

    def _ask(self, request: wire.Request, timeout: float, remembered: bool) -> Message:
        if self._child is None or self._child.has_died():
            self.renew()
            self._child = _Child(self._server, self._modules, self._log.fileno(), self._shelves)
        self._log.truncate(0)
        self.past = self._child.past
        if remembered:
            self._child.past = self.past.after(request)
        try:
            self._child.calls.send_bytes(request.names)
            wire.send(self._child.calls, request.arguments)
            reply = self._reply(self._child, timeout)
            if self._child.has_grown():  # now, so that the next stage has its memory
                self.renew()
            return reply
        except (EOFError, OSError):
            raise _cause_of_death(self.renew()) from None
        except BaseException:
            self.renew()
            raise

    def renew(self) -> int | None:
        """End the child and return its exit code. The next call gets a fresh one."""
        child, self._child = self._child, None
        if child is None:
            return None
        child.calls.close()
        return self._server.end(child.pid)

    def interrupt(self) -> None:
        """From any thread: end the call that is under way, and refuse later ones."""
        self._interrupted = True

    def close(self) -> None:
        self.renew()
        self._log.close()

    def _reply(self, child: "_Child", timeout: float) -> Message:
        left, running, now, watch = timeout, True, time.monotonic(), self._watch(child)
        awaited, since = "", now
        while not self._interrupted:
            has_answered = child.has_answered(min(_POLL_SECONDS, timeout))
            before, now = now, time.monotonic()
            left -= now - before if running else 0
            if not has_answered:
                if left < 0:
                    raise DeadlinePassed(f"did not finish in {timeout:g} s")
                if awaited and now - since > _SILENT_SECONDS:
                    _say_once(awaited)
            elif (message := wire.receive(child.calls)).data == wire.RESET_THE_CLOCK:
                left = timeout
            elif message.data == wire.START_THE_CLOCK:
                running, awaited = True, ""
            elif message.data.startswith(wire.STOP_THE_CLOCK):
                running, awaited, since = False, message.data.removeprefix(wire.STOP_THE_CLOCK).decode(), now
            else:
                return message
            next(watch)
        raise Unavailable("The sandbox was closed.")

    def _watch(self, child: "_Child") -> Iterator[None]:
        """It goes by the time, however often the child speaks."""
        family: list[int] = []
        for polls in itertools.count(1):
            if polls % _POLLS_PER_SEARCH == 0:
                family = descendants(child.pid)
            if child.memory() + sum(map(resident_bytes, family)) > self._memory_bytes:
                cap = self._memory_bytes / (1 << 30)
                raise OutOfMemory(f"passed the memory cap of {cap:.3g} GB (OPVERIFY_MEMORY_GB)")
            if self._log.seek(0, 2) > _LOG_BYTES:
                self._log.truncate(0)  # a loop that prints must not fill the disk
            due = time.monotonic() + _POLL_SECONDS
            while time.monotonic() < due:
                yield


class _Child:
    def __init__(self, server: ForkServer, modules: tuple[str, ...], log: int, shelves: Path | None) -> None:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            self.pid = server.fork(modules, theirs.fileno(), log)
            self.calls = Connection(ours.detach())
        with suppress(OSError):  # the first call finds that it has died
            wire.tell(self.calls, shelves and str(shelves))
        self.past = FRESH
        self._first_memory = resident_bytes(self.pid, with_files=False)
        self._poll = select.poll()  # a Connection would make one for every wait
        self._poll.register(self.calls, select.POLLIN)

    def has_answered(self, within_seconds: float) -> bool:
        return bool(self._poll.poll(within_seconds * 1000))

    def memory(self) -> int:
        # Resident memory, since a cap on address space breaks runtimes that reserve far more than they use.
        return resident_bytes(self.pid)

    def has_died(self) -> bool:
        """An idle child has nothing to say, so something to read means that it has died."""
        return self.has_answered(0)

    def has_grown(self) -> bool:
        return resident_bytes(self.pid, with_files=False) - self._first_memory > _GROWTH_BYTES


@cache
def _say_once(awaited: str) -> None:
    logger.warning("Waiting for %s.", awaited)


def _cause_of_death(code: int | None) -> OpverifyError:
    if code is None:
        return Unavailable("The sandbox was ended from outside.")
    if code == -signal.SIGKILL:
        return OutOfMemory("was killed (SIGKILL), most likely by the system for lack of memory", signal="SIGKILL")
    if code < 0:
        return ChildDied(died_of(-code), signal=signal_name(-code))
    return ChildDied(f"ended its process with status {code}")
