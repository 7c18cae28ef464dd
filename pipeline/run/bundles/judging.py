"""Judge what a bundle's runner sent back."""

import pickle
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError

from opverify.pipeline.core.digits import Digits
from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.core.limits import GIB, UNPACKED_BYTES
from opverify.pipeline.core.precision import Precision
from opverify.pipeline.data.files import os_errors_reported
from opverify.pipeline.data.npy import read_npz
from opverify.pipeline.run.bundles.packing import Kept, task_name
from opverify.pipeline.run.bundles.runner import IDENTITY
from opverify.pipeline.run.judgement import Outcome, judge_variant
from opverify.pipeline.run.prepared import Variant
from opverify.pipeline.run.summary import summarise
from opverify.pipeline.spec.jobs import Job, Plan
from opverify.pipeline.spec.results import Result
from opverify.pipeline.spec.verdicts import Verdict
from opverify.pipeline.targets.halves import Execution


class _Identity(BaseModel):
    bundle: str = Field(pattern=r"^[0-9a-f]{16}$")


class _Record(BaseModel):
    host: str
    versions: dict[str, str]
    device: str | None
    log: str
    precision: Precision = "float32"
    notes: tuple[str, ...] = ()
    printed: dict[str, Digits] = {}
    declined: str | None = None
    verdict: Literal["crash", "timeout", "mismatch", "invalid", "error", "unsupported"] | None = None  # never a pass
    message: str = ""


def judge_bundle(file: Path, home: Path, adjust: Callable[[Plan], Plan]) -> tuple[Plan, list[Result]]:
    try:
        with os_errors_reported("read", file), zipfile.ZipFile(file) as archive:
            if "__main__.py" in archive.namelist():
                raise InvalidInput(f"{file} is the bundle itself. Run `python3 {file.name}`, and judge what it writes.")
            if any(member.file_size > UNPACKED_BYTES for member in archive.infolist()):
                raise InvalidInput(f"{file} has a member past the limit of {UNPACKED_BYTES // GIB} GiB.")
            kept = home / "bundles" / _Identity.model_validate_json(archive.read(IDENTITY)).bundle
            plan = adjust(_kept(kept / "plan"))
            judged = (_judge(archive, number, job, _kept(kept / str(number))) for number, job in enumerate(plan.jobs))
            return plan, [result for results in judged for result in results]
    except (zipfile.BadZipFile, zlib.error, KeyError, ValidationError):
        raise InvalidInput(f"{file} is damaged, or is not what a bundle's runner wrote. Copy it again.") from None


def _kept(path: Path) -> Any:
    try:
        return pickle.loads(path.read_bytes())
    except (OSError, EOFError, pickle.UnpicklingError, AttributeError, ImportError):
        raise InvalidInput(
            f"What this bundle should give is not in {path.parent}. "
            "Judge it with the OPVERIFY_HOME and the version of opverify that exported it."
        ) from None


def _judge(archive: zipfile.ZipFile, number: int, job: Job, kept: Kept) -> Iterator[Result]:
    for place, (spec, target) in enumerate(zip(job.targets, kept.targets, strict=True)):
        if isinstance(kept.prepared, Outcome):
            yield Result.of(job, spec, kept.prepared.verdict, kept.prepared.message, stage="prepare")
            continue
        outcomes, last = [], None
        for size, variant in enumerate(kept.prepared.variants):
            name = task_name(number, place, size)
            if name in kept.unconverted or f"{name}/record.json" not in archive.NameToInfo:
                unreached = Outcome(Verdict.SKIPPED, "The bundle's runner was stopped before this case.", "execute")
                outcomes.append(kept.unconverted.get(name, unreached))
                continue
            last = _Record.model_validate_json(archive.read(f"{name}/record.json"))
            if last.verdict:
                outcomes.append(Outcome(Verdict(last.verdict), last.message, "execute", last.log))
            else:
                judged = judge_variant(job, spec, variant, _execution(archive, name, variant, last))
                outcomes.append(replace(judged, log=last.log))
        result = summarise(job, spec, target, kept.prepared, outcomes, 0, last.versions if last else {})
        if last:
            environment = result.environment.model_copy(update={"host": last.host, "device": last.device})
            result = result.model_copy(update={"environment": environment, "repeated": None})
        yield result


def _execution(archive: zipfile.ZipFile, name: str, variant: Variant, record: _Record) -> Execution:
    with tempfile.TemporaryDirectory() as folder:
        members = (f"{name}/{draw}.npz" for draw in range(len(variant.draws)))
        files = (
            Path(archive.extract(each, folder)) for each in members if not record.declined or each in archive.NameToInfo
        )
        outputs = tuple(map(read_npz, files))
    return Execution(
        outputs, record.precision, record.device or "unknown", record.notes, record.printed, record.declined
    )
