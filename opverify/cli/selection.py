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


def single_job(case: str, suite_file: Path | None, seed: int | None, flags: Mapping[str, Any]) -> Job:
    """`case` is a model, a catalogue case, an op (its first case), or the name of a case in the suite."""
    if suite_file:
        suite = read_suite(suite_file)
    elif Path(case).exists() or "." in case or case.count("/") > 1:
        suite = Suite(name="check", cases=(model_case(Path(case), flags),))
    else:
        suite = Suite(name="sweep", cases=(Sweep(sweep=case, cases=1),))
    if seed is not None:
        suite = suite.model_copy(update={"seed": seed})
    jobs = plan_suite(suite, locate=beside(suite_file.parent if suite_file else Path()), default_targets=["xla"]).jobs
    found = [job for job in jobs if job.name == case] if suite_file else jobs
    if not found:
        raise InvalidInput(f'{suite_file} has no case "{case}". {suggest(case, (job.name for job in jobs))}')
    if len(found) > 1:
        raise InvalidInput(f'"{case}" matches {len(found)} ops. Name one.')
    return found[0]
