"""The part of a bundle that stays at home: a folder with the plan, and a file for each job."""

from dataclasses import dataclass
from typing import TypeAlias

from opverify.pipeline.run.cargo import Cargo
from opverify.pipeline.run.stages import Conversion
from opverify.pipeline.spec.results import Result

PLAN = "plan"


@dataclass(frozen=True)
class Kept:
    """Its conversions are without their files."""

    cargo: Cargo
    repeats: tuple[Conversion | None, ...]  # for each size, the second conversion


KeptJob: TypeAlias = tuple[Kept | Result, ...]  # for each target; a result if the case could not be prepared


def task_name(job: int, target: int, size: int) -> str:
    return f"{job:06}-{target}-{size}"
