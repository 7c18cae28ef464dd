"""Prepare and convert a plan's cases. What they should give stays at home, with the means to judge it."""

import json
import pickle
import secrets
import shutil
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from opverify.pipeline.core.errors import InvalidInput, OpverifyError
from opverify.pipeline.data.files import os_errors_reported
from opverify.pipeline.run.bundles.runner import IDENTITY, Task
from opverify.pipeline.run.judgement import Outcome
from opverify.pipeline.run.prepared import Prepared
from opverify.pipeline.run.stages import Stages
from opverify.pipeline.spec.jobs import Job, Plan
from opverify.pipeline.targets.base import Declaration, Target
from opverify.pipeline.targets.failures import verdict_for
from opverify.pipeline.targets.registry import build_target

_PIPELINE = Path(__file__).parents[2]
_RUNNER_FILES = (
    *(f"{package}/*.py" for package in ("core", "spec", "data", "sandbox", "targets/**")),
    *("__init__.py", "run/__init__.py", "run/bundles/__init__.py", "run/bundles/runner.py"),
)


@dataclass(frozen=True)
class Kept:
    """The part of one job that does not travel."""

    targets: list[Target]
    prepared: Prepared | Outcome
    unconverted: dict[str, Outcome] = field(default_factory=dict)  # by task


def task_name(job: int, target: int, variant: int) -> str:
    return f"{job:06}-{target}-{variant}"


def pack(plan: Plan, file: Path, stages: Stages, home: Path, on_job: Callable[[], object]) -> int:
    """Return how many conversions the bundle holds."""
    for spec in {spec.text: spec for job in plan.jobs for spec in job.targets}.values():
        if not build_target(spec).runs_here:
            raise InvalidInput(f"{spec.text} runs nothing, so it cannot go in a bundle.")
    if file.exists():
        raise InvalidInput(f"{file} exists. Name a new file for the bundle.")
    kept = home / "bundles" / secrets.token_hex(8)
    try:
        with (
            os_errors_reported("write", file),
            zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        ):
            kept.mkdir(parents=True)
            _add_runner(archive)
            archive.writestr(IDENTITY, json.dumps({"bundle": kept.name}))
            parts: list[Job] = []
            for job in plan.jobs:
                for specs, needs in stages.grouped(job):
                    number, part = len(parts), job.model_copy(update={"targets": tuple(specs)})
                    (kept / str(number)).write_bytes(pickle.dumps(_add_job(archive, number, part, needs, stages)))
                    parts.append(part)
                on_job()
            (kept / "plan").write_bytes(pickle.dumps(plan.model_copy(update={"jobs": tuple(parts)})))
            return sum(name.startswith("tasks/") for name in archive.namelist())
    except BaseException:
        file.unlink(missing_ok=True)
        shutil.rmtree(kept, ignore_errors=True)
        raise


def _add_runner(archive: zipfile.ZipFile) -> None:
    archive.write(_PIPELINE / "run" / "bundles" / "start.py", "__main__.py")
    for name in ("__init__.py", "plugin.py"):
        archive.write(_PIPELINE.parent / name, f"opverify/{name}")
    for source in (each for pattern in _RUNNER_FILES for each in _PIPELINE.glob(pattern)):
        archive.write(source, f"opverify/pipeline/{source.relative_to(_PIPELINE)}")


def _add_job(archive: zipfile.ZipFile, number: int, job: Job, needs: Declaration, stages: Stages) -> Kept:
    targets = [build_target(spec) for spec in job.targets]
    try:
        prepared = stages.prepare(job, needs.precisions, needs.inputs)
    except OpverifyError as error:
        return Kept(targets, Outcome(verdict_for(error), str(error), "prepare"))
    kept = Kept(targets, prepared)
    for place, (spec, target) in enumerate(zip(job.targets, targets, strict=True)):
        for size, variant in enumerate(prepared.variants):
            name = task_name(number, place, size)
            artifact = stages.confirmed_conversion(job, target, variant)
            if isinstance(artifact, Outcome):
                kept.unconverted[name] = artifact
            else:
                task = Task(f"{job.name} on {spec.text}", target, artifact, variant.inputs, job.case.timeout)
                archive.writestr(f"tasks/{name}", pickle.dumps(task, protocol=5))
    return kept
