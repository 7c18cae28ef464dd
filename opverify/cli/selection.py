"""For the commands that work on one case: find it, wherever it is."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from opverify.cli.flags import model_case
from opverify.pipeline.errors import InvalidInput, suggest
from opverify.pipeline.plan import beside, plan_suite
from opverify.pipeline.spec.jobs import Job
from opverify.pipeline.spec.op_cases import Sweep
from opverify.pipeline.spec.reading import read_suite
from opverify.pipeline.spec.suites import Suite


def single_suite(case: str, flags: Mapping[str, Any]) -> Suite:
    """`case` is a model, a catalogue case, or an op, which stands for its first case."""
    if Path(case).exists() or "." in case or case.count("/") > 1:
        return Suite(name="check", cases=(model_case(Path(case), flags),))
    if "*" in case or "?" in case:
        raise InvalidInput(f'"{case}" can match several ops. Name one op, or one of its cases.')
    return Suite(name="sweep", cases=(Sweep(sweep=case, cases=1),))


def single_job(case: str, suite_file: Path | None, seed: int | None, flags: Mapping[str, Any]) -> Job:
    """With a suite file, `case` is the name of a case in it."""
    suite = read_suite(suite_file) if suite_file else single_suite(case, flags)
    if seed is not None:
        suite = suite.model_copy(update={"seed": seed})
    jobs = plan_suite(suite, locate=beside(suite_file.parent if suite_file else Path()), default_targets=["xla"]).jobs
    found = [job for job in jobs if job.name == case] if suite_file else jobs
    if not found:
        raise InvalidInput(f'{suite_file} has no case "{case}". {suggest(case, (job.name for job in jobs))}')
    return found[0]
