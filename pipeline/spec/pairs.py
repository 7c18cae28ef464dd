"""A run's unit of account: one case on one target."""

from collections.abc import Container, Iterable
from typing import TypeAlias

from opverify.pipeline.spec.jobs import Job
from opverify.pipeline.spec.results import Result
from opverify.pipeline.spec.verdicts import Verdict

Pair: TypeAlias = tuple[str, str]  # a case's name, and a target as typed


def pairs_of(jobs: Iterable[Job]) -> list[Pair]:
    return [(job.name, target.text) for job in jobs for target in job.targets]


def jobs_for(jobs: Iterable[Job], pairs: Container[Pair]) -> list[Job]:
    """The jobs with only those of their targets that are among the pairs."""
    left = ((job, tuple(target for target in job.targets if (job.name, target.text) in pairs)) for job in jobs)
    return [job if kept == job.targets else job.model_copy(update={"targets": kept}) for job, kept in left if kept]


def results_for(jobs: Iterable[Job], verdict: Verdict, message: str) -> list[Result]:
    return [Result.of(job, target, verdict, message) for job in jobs for target in job.targets]
