"""Prepare and convert a plan's cases. What they should give stays at home, with the means to judge it."""

import json
import secrets
import shutil
import zipfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from opverify.pipeline.core.codec import encode
from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.core.message_files import write_member, write_message
from opverify.pipeline.core.nameless import shelving_in
from opverify.pipeline.core.shelves import Message
from opverify.pipeline.data.files import os_errors_reported
from opverify.pipeline.run.bundles.kept import PLAN, Kept, KeptJob, task_name
from opverify.pipeline.run.bundles.runner import IDENTITY, TASKS, Task
from opverify.pipeline.run.cargo import Cargo, converted, order_for
from opverify.pipeline.run.inspecting import LayerInspection, inspection_orders
from opverify.pipeline.run.sharing import prepared_for_each
from opverify.pipeline.run.stages import Conversion, convert
from opverify.pipeline.run.station import Station
from opverify.pipeline.run.verify import working_on
from opverify.pipeline.sandbox.past import FRESH
from opverify.pipeline.sandbox.wire import name_of
from opverify.pipeline.spec.jobs import Job, Plan
from opverify.pipeline.spec.results import Result
from opverify.pipeline.targets.base import Artifact
from opverify.pipeline.targets.registry import build_target

_PIPELINE = Path(__file__).parents[2]


def pack(plan: Plan, file: Path, station: Station, home: Path, on_job: Callable[[], object]) -> int:
    """Return how many conversions the bundle holds."""
    for spec in {spec.text: spec for job in plan.outline for spec in job.targets}.values():
        if not build_target(spec).runs_here:
            raise InvalidInput(f"{spec.text} runs nothing, so it cannot go in a bundle.")
        if build_target(spec).emulated_cpu:
            raise InvalidInput(f"A bundle runs on its host's own processor, so leave emulate out of {spec.text}.")
    if file.exists():
        raise InvalidInput(f"{file} exists. Name a new file for the bundle.")
    kept = home / "bundles" / secrets.token_hex(8)
    try:
        with (
            os_errors_reported("write", file),
            shelving_in(home),
            zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        ):
            kept.mkdir(parents=True)
            _add_runner(archive)
            archive.writestr(IDENTITY, json.dumps({"bundle": kept.name}))
            for number, job in enumerate(plan.jobs):
                with working_on(station, job), (kept / str(number)).open("wb") as stays:
                    write_message(Message.of(_add_job(archive, number, job, station), KeptJob), stays)
                on_job()
            (kept / PLAN).write_bytes(encode(plan, Plan))
            return sum(name.startswith(TASKS) for name in archive.namelist())
    except BaseException:
        file.unlink(missing_ok=True)
        shutil.rmtree(kept, ignore_errors=True)
        raise


def _add_runner(archive: zipfile.ZipFile) -> None:
    archive.write(_PIPELINE / "run" / "bundles" / "start.py", "__main__.py")
    for name in ("__init__.py", "plugin.py"):
        archive.write(_PIPELINE.parent / name, f"opverify/{name}")
    for source in _PIPELINE.glob("**/*.py"):
        archive.write(source, f"opverify/pipeline/{source.relative_to(_PIPELINE)}")


def _add_job(archive: zipfile.ZipFile, number: int, job: Job, station: Station) -> KeptJob:
    prepared = {spec.text: cargo for spec, cargo in prepared_for_each(station, job)}
    kept: list[Kept | Result] = []
    for place, spec in enumerate(job.targets):
        cargo = prepared[spec.text]
        kept.append(cargo if isinstance(cargo, Result) else _add_target(archive, number, job, place, cargo, station))
    return tuple(kept)


def _add_target(archive: zipfile.ZipFile, number: int, job: Job, place: int, cargo: Cargo, station: Station) -> Kept:
    spec = job.targets[place]
    target, cargo = build_target(spec), converted(station, job, spec, cargo)
    repeats: list[Conversion | None] = []
    inspections: dict[int, tuple[LayerInspection, ...]] = {}
    for size, (variant, course) in enumerate(zip(cargo.prepared.variants, cargo.courses, strict=True)):
        if (first := course.conversion) is None:
            repeats.append(None)
            continue
        second, _ = convert(station, job, target, variant, FRESH)
        repeats.append(_without_files(second))
        both = (first, first if second.answer == first.answer else second)  # the codec holds one object once
        order = order_for(job, variant, first)
        orders = tuple(replace(order, artifact=each.answer) for each in both if isinstance(each.answer, Artifact))
        if not job.op and (target.declared_precision, order.artifact.contents.precision) != ("float32", "float32"):
            planned = list(inspection_orders(job, target, variant, order.artifact))
            inspections[size] = tuple(inspection for inspection, _ in planned)
            orders += tuple(each for _, each in planned if each)
        task = Task(f"{job.name} on {spec.text}", name_of(type(target)), encode(target, type(target)), orders)
        write_member(archive, TASKS + task_name(number, place, size), Message.of(task, Task))
    courses = tuple(replace(course, conversion=_without_files(course.conversion)) for course in cargo.courses)
    return Kept(replace(cargo, courses=courses, inspections=inspections), tuple(repeats))


def _without_files(conversion: Conversion | None) -> Conversion | None:
    if conversion and isinstance(conversion.answer, Artifact):
        return replace(conversion, answer=replace(conversion.answer, files={}))
    return conversion
