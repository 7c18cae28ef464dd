"""What runs on the device's host. It needs only NumPy and the runtime."""

import argparse
import socket
import zipfile
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from pkgutil import resolve_name

from opverify.pipeline.core.codec import decode
from opverify.pipeline.core.errors import OpverifyError, Unavailable
from opverify.pipeline.core.limits import GIB
from opverify.pipeline.core.message_files import read_member, write_member
from opverify.pipeline.core.nameless import shelving_in
from opverify.pipeline.core.shelves import Message
from opverify.pipeline.run.executors import InChild
from opverify.pipeline.sandbox.forkserver import ForkServer
from opverify.pipeline.sandbox.past import FRESH
from opverify.pipeline.sandbox.sandbox import Sandbox
from opverify.pipeline.targets import halves
from opverify.pipeline.targets.base import Target
from opverify.pipeline.targets.command.target import Command
from opverify.pipeline.targets.halves import Execution, Order, Runtime

IDENTITY, TASKS = "bundle.json", "tasks/"


@dataclass(frozen=True)
class Task:
    label: str
    kind: str  # the target's class, which may be a plugin's
    target: bytes
    # One for each conversion, since with no judge here nobody could ask for the second. An inspection comes last.
    orders: tuple[Order, ...]


@dataclass(frozen=True)
class Ran:
    """What comes back for a task."""

    runtime: Runtime
    executions: tuple[Execution, ...]


def main(bundle: Path, unpacked: Path) -> None:
    parser = argparse.ArgumentParser(prog=f"python3 {bundle.name}", description="Run converted cases on this host.")
    parser.add_argument("results", nargs="?", type=Path, default=Path(f"{bundle.stem}-results.zip"))
    parser.add_argument("--memory-gb", type=float, default=8, help="for each case (default: 8)")
    arguments = parser.parse_args()
    if arguments.results.exists():
        parser.error(f"{arguments.results} exists. Name another file for the results.")
    try:
        results = zipfile.ZipFile(arguments.results, "w", zipfile.ZIP_DEFLATED, compresslevel=1)
    except OSError as error:
        parser.error(f"Cannot write {arguments.results}: {error.strerror}.")
    shelves = arguments.results.parent  # a board's temporary folder is often its memory
    with (
        zipfile.ZipFile(bundle) as archive,
        results,
        closing(ForkServer()) as server,
        shelving_in(shelves),
        suppress(KeyboardInterrupt),
    ):
        results.writestr(IDENTITY, archive.read(IDENTITY))
        tasks = sorted(name for name in archive.namelist() if name.startswith(TASKS))
        for done, name in enumerate(tasks, start=1):
            task = read_member(archive, name).value(Task)
            ran = _run(task, server, int(arguments.memory_gb * GIB), unpacked, shelves)
            write_member(results, name.removeprefix(TASKS), Message.of(ran, Ran))
            failure = ran.executions[0].failure
            print(f"{done}/{len(tasks)} {task.label}: {failure.message if failure else 'ran'}", flush=True)
    print(f"Take {arguments.results} back, and run: opverify bundle judge {arguments.results.name}")


def _run(task: Task, server: ForkServer, memory_bytes: int, scratch: Path, shelves: Path) -> Ran:
    runtime = Runtime(host=socket.gethostname())
    try:
        target: Target = decode(task.target, resolve_name(task.kind))
    except ImportError as error:
        return _not_run(task, runtime, f"The bundle's host lacks a plugin: {error}.")
    if isinstance(target, Command):
        target = replace(target, lock=scratch / "device.lock")
    with closing(Sandbox(server, (halves.__name__, *target.modules), memory_bytes, shelves)) as sandbox:
        runtime = replace(runtime, device=target.known_device)
        with suppress(OpverifyError):
            runtime = replace(runtime, versions=sandbox.call(halves.versions, target, timeout=task.orders[0].timeout))
        if (pinned := target.build.version) and (
            has := runtime.versions.get(package := target.runtime_packages[0])
        ) != pinned:
            return _not_run(task, runtime, f"The bundle is for {package} {pinned}, but its host has {has}.")
        executor = InChild(target, lambda: sandbox)
        return Ran(runtime, tuple(executor(order, FRESH)[0] for order in task.orders))


def _not_run(task: Task, runtime: Runtime, why: str) -> Ran:
    return Ran(runtime, (Execution(failure=Unavailable(why).failure),) * len(task.orders))
