"""`opverify run`."""

import shlex
import tempfile
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from opverify.cli.head_start import head_start_for
from opverify.cli.options import verifying_options
from opverify.cli.sections import SectionedCommand
from opverify.pipeline.core.errors import InvalidInput, suggest

if TYPE_CHECKING:
    from opverify.pipeline.spec.jobs import Plan
    from opverify.pipeline.spec.suites import Suite


@click.command(cls=SectionedCommand)
@click.argument("suite")
@click.option("--case", "cases", multiple=True, metavar="GLOB", help="Only the cases with such a name; repeatable.")
@verifying_options
def run(suite: str, cases: tuple[str, ...], **flags: Any) -> None:
    """Verify a suite file or a built-in suite.

    SUITE is a YAML or JSON file, - for standard input, or one of smoke, layers, nightly and onnx.
    --target replaces the suite's targets; a case that names its own keeps them.
    """
    from opverify.cli.selection import named_suite

    head_start_for(read := named_suite(suite), Path(suite).parent)
    from opverify.cli.running import command, verify_suite
    from opverify.pipeline.report.commands import from_standard_input

    again = from_standard_input(read.model_dump_json(exclude_unset=True)) if suite == "-" else command("run", suite)
    is_built_in = suite != "-" and not Path(suite).is_file()
    verify_suite(
        _with_smallest_cases(read) if is_built_in and not flags["server"] else read,
        Path(suite).parent,
        flags,
        lambda job: f"{again} --case {shlex.quote(job.name)}",
        lambda plan: _only(plan, cases) if cases else plan,
    )


def _with_smallest_cases(built_in: "Suite") -> "Suite":
    from opverify.pipeline.core.settings import read_settings
    from opverify.pipeline.history.faults import NIGHTLY
    from opverify.pipeline.history.smallest_cases import smallest_cases
    from opverify.pipeline.store.database import open_store

    if built_in.name != NIGHTLY:
        return built_in
    scratch = click.get_current_context().with_resource(tempfile.TemporaryDirectory())
    with open_store(read_settings()) as store:
        return built_in.model_copy(update={"cases": (*built_in.cases, *smallest_cases(store, Path(scratch)))})


def _only(plan: "Plan", patterns: tuple[str, ...]) -> "Plan":
    names = [job.name for job in plan.outline]
    kept: set[str] = set()
    for pattern in patterns:
        matching = {pattern} if pattern in names else {name for name in names if fnmatchcase(name, pattern)}
        if not matching:
            raise InvalidInput(f'The suite has no case "{pattern}". {suggest(pattern, names)}')
        kept |= matching
    jobs = tuple(job for job in plan.jobs if job.name in kept)
    named = plan.named_targets & {target.text for job in jobs for target in job.targets}
    return plan.model_copy(update={"jobs": jobs, "named_targets": named})
