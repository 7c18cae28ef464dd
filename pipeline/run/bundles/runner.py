"""What runs on the device's host. It needs only NumPy and the runtime.

What it sends back is JSON and .npz, so that reading it runs no code.
"""

import argparse
import json
import socket
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from opverify.pipeline.core.errors import OpverifyError, Unavailable
from opverify.pipeline.core.limits import GIB
from opverify.pipeline.core.tensors import Tensors
from opverify.pipeline.data.npy import write_npz
from opverify.pipeline.sandbox import wire
from opverify.pipeline.sandbox.forkserver import ForkServer
from opverify.pipeline.sandbox.sandbox import ChildDied, DeadlinePassed, Sandbox
from opverify.pipeline.targets import halves
from opverify.pipeline.targets.base import Artifact, Build, Target
from opverify.pipeline.targets.command.target import Command
from opverify.pipeline.targets.failures import verdict_for

IDENTITY = "bundle.json"


@dataclass(frozen=True)
class Task:
    label: str
    target: Target
    artifact: Artifact
    samples: Sequence[Tensors]
    timeout: float


def main(bundle: Path, unpacked: Path) -> None:
    parser = argparse.ArgumentParser(prog=f"python3 {bundle.name}", description="Run converted cases on this host.")
    parser.add_argument("results", nargs="?", type=Path, default=Path(f"{bundle.stem}-results.zip"))
    parser.add_argument("--memory-gb", type=float, default=8, help="for each case (default: 8)")
    arguments = parser.parse_args()
    if arguments.results.exists():
        parser.error(f"{arguments.results} exists. Name another file for the results.")
    tasks = sorted((unpacked / "tasks").glob("*"))
    try:
        results = zipfile.ZipFile(arguments.results, "w", zipfile.ZIP_DEFLATED)
    except OSError as error:
        parser.error(f"Cannot write {arguments.results}: {error.strerror}.")
    with results, closing(ForkServer()) as server, suppress(KeyboardInterrupt):
        results.write(unpacked / IDENTITY, IDENTITY)
        for done, file in enumerate(tasks, start=1):
            task: Task = wire.loads(file.read_bytes())
            # A fresh child each time: with no judge here, a finding cannot be run again to rule out a tainted one.
            modules = (halves.__name__, *task.target.modules)
            with closing(Sandbox(server, modules, int(arguments.memory_gb * GIB))) as sandbox:
                record, outputs = _run(task, sandbox, unpacked)
            for draw, tensors in enumerate(outputs):
                write_npz(unpacked / "outputs.npz", tensors)
                results.write(unpacked / "outputs.npz", f"{file.name}/{draw}.npz")
            results.writestr(f"{file.name}/record.json", json.dumps(record))
            print(f"{done}/{len(tasks)} {task.label}: {record.get('message', 'ran')}", flush=True)
    print(f"Take {arguments.results} back, and run: opverify bundle judge {arguments.results.name}")


def _run(task: Task, sandbox: Sandbox, scratch: Path) -> tuple[Mapping[str, object], Sequence[Tensors]]:
    target, pinned = task.target, task.target.build.version
    target = replace(target, build=Build(python=target.build.python))
    if isinstance(target, Command):
        target = replace(target, lock=scratch / "device.lock")
    versions: dict[str, str] = {}
    with suppress(OpverifyError):
        versions = sandbox.call(halves.versions, target, timeout=task.timeout)
    record = {"host": socket.gethostname(), "versions": versions, "device": target.known_device}
    try:
        if pinned and versions.get(package := target.runtime_packages[0]) != pinned:
            raise Unavailable(f"The bundle is for {package} {pinned}, but its host has {versions.get(package)}.")
        ran = sandbox.call(halves.execute, target, task.artifact, task.samples, timeout=task.timeout)
    except OpverifyError as error:
        message = f"The runtime {error}." if isinstance(error, ChildDied | DeadlinePassed) else str(error)
        return {**record, "verdict": verdict_for(error), "message": message, "log": sandbox.log}, ()
    used = {"device": ran.device, "precision": ran.precision, "notes": ran.notes, "log": sandbox.log}
    printed = {name: asdict(digits) for name, digits in ran.printed.items()}
    return {**record, **used, "printed": printed, "declined": ran.declined}, ran.outputs
