"""Judge what a bundle's runner sent back."""

import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from opverify.pipeline.core.codec import Unreadable
from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.core.limits import GIB, UNPACKED_BYTES
from opverify.pipeline.core.message_files import is_past_the_limit, read_member, read_message
from opverify.pipeline.core.nameless import shelving_in
from opverify.pipeline.core.settings import read_settings
from opverify.pipeline.data.files import os_errors_reported
from opverify.pipeline.run.bundles import from_0_1_0
from opverify.pipeline.run.bundles.kept import PLAN, Kept, KeptJob, task_name
from opverify.pipeline.run.bundles.runner import IDENTITY, Ran
from opverify.pipeline.run.cargo import examined, execute_and_judge, has_layers_to_judge, result_of
from opverify.pipeline.run.confirming import Course, after_executing, with_a_spare
from opverify.pipeline.run.inspecting import as_it_ran
from opverify.pipeline.run.judgement import Outcome
from opverify.pipeline.run.verify import Verifier
from opverify.pipeline.sandbox.past import FRESH, Past
from opverify.pipeline.spec.jobs import Job, Plan
from opverify.pipeline.spec.results import Result
from opverify.pipeline.spec.verdicts import Verdict
from opverify.pipeline.targets.halves import Execution, Order, Runtime

_UNREACHED = Outcome(Verdict.SKIPPED, "The bundle's runner was stopped before this case.", "execute")


class _Identity(BaseModel):
    bundle: str = Field(pattern=r"^[0-9a-f]{16}$")


@dataclass(frozen=True)
class FromBundle:
    """The executor whose work is already done."""

    executions: Iterator[Execution]

    def __call__(self, order: Order, past: Past | None = None) -> tuple[Execution, Past]:
        if (execution := next(self.executions, None)) is None:
            raise Unreadable("lacks an execution")
        return execution, FRESH


def judge_bundle(file: Path, home: Path, adjust: Callable[[Plan], Plan]) -> tuple[Plan, list[Result]]:
    try:
        with os_errors_reported("read", file), zipfile.ZipFile(file) as archive, shelving_in(home):
            if "__main__.py" in archive.namelist():
                raise InvalidInput(f"{file} is the bundle itself. Run `python3 {file.name}`, and judge what it writes.")
            if any(is_past_the_limit(archive, member) for member in archive.infolist()):
                raise InvalidInput(f"{file} has a member past the limit of {UNPACKED_BYTES // GIB} GiB.")
            kept = home / "bundles" / _Identity.model_validate_json(archive.read(IDENTITY)).bundle
            if not from_0_1_0.wrote(kept):
                return _judged(archive, kept, home, adjust)
            with tempfile.TemporaryDirectory() as new, from_0_1_0.migrated(archive, kept, Path(new)) as results:
                return _judged(results, Path(new), home, adjust)
    except (zipfile.BadZipFile, zlib.error, KeyError, ValidationError, Unreadable):
        raise InvalidInput(f"{file} is damaged, or is not what a bundle's runner wrote. Copy it again.") from None


def _judged(
    archive: zipfile.ZipFile, folder: Path, home: Path, adjust: Callable[[Plan], Plan]
) -> tuple[Plan, list[Result]]:
    plan = adjust(_read_kept(folder / PLAN, Plan))
    return plan, [
        kept if isinstance(kept, Result) else _result(archive, number, job, place, kept, home)
        for number, job in enumerate(plan.jobs)
        for place, kept in enumerate(_read_kept(folder / str(number), KeptJob))
    ]


def _read_kept(path: Path, kind: Any) -> Any:
    try:
        with path.open("rb") as file:
            return read_message(file).value(kind)
    except OSError:
        raise InvalidInput(
            f"What this bundle should give is not in {path.parent}. Judge it with the OPVERIFY_HOME that exported it "
            "or, if that has been pruned, export it again."
        ) from None
    except Unreadable as error:
        raise InvalidInput(f"{path}, which holds what this bundle should give, {error}.") from None


def _result(archive: zipfile.ZipFile, number: int, job: Job, place: int, kept: Kept, home: Path) -> Result:
    spec, cargo, courses, runtime = job.targets[place], kept.cargo, [], Runtime()
    inspections = {}
    for size, (variant, course) in enumerate(zip(cargo.prepared.variants, cargo.courses, strict=True)):
        if (name := task_name(number, place, size)) in archive.NameToInfo:
            ran = read_member(archive, name).value(Ran)
            execute = partial(execute_and_judge, FromBundle(iter(ran.executions)), job, spec, variant)
            repeat, runtime = kept.repeats[size], ran.runtime
            course = with_a_spare(course, repeat, execute) if repeat else after_executing(course, execute)
            if size in cargo.inspections and (seen := course.outcome) and has_layers_to_judge(job, seen):
                own = cargo.inspections[size]
                last = iter(ran.executions[-sum(not each.unread for each in own) :])  # they were ordered last
                inspections[size] = tuple(as_it_ran(each, None if each.unread else next(last), seen) for each in own)
        courses.append(course if course.outcome else Course(outcome=_UNREACHED, is_settled=True))
    cargo = replace(cargo, courses=tuple(courses), inspections=inspections)
    if any(each.is_pending for each in cargo.all_inspections):
        with Verifier(read_settings().model_copy(update={"home": home}), slots=1) as verifier:
            cargo = examined(verifier.stations[0], job, cargo)
    return result_of(job, spec, cargo, runtime)
