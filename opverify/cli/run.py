"""`opverify run`."""

import shlex
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from opverify.cli.options import run_options
from opverify.pipeline.errors import InvalidInput, suggest

if TYPE_CHECKING:
    from opverify.pipeline.spec.jobs import Plan
    from opverify.pipeline.spec.suites import Suite


@click.command()
@click.argument("suite")
@click.option("--case", "cases", multiple=True, metavar="GLOB", help="Only the cases with such a name.")
@run_options
def run(suite: str, cases: tuple[str, ...], **flags: Any) -> None:
    """Verify a suite file, or a built-in suite: smoke, nightly or layers. - reads it from standard input.

    --target replaces the suite's targets; a case that names its own keeps them.
    """
    from opverify.cli.running import command, verify_suite
    from opverify.pipeline.commands import from_standard_input

    read = named_suite(suite)
    again = from_standard_input(read.model_dump_json(exclude_unset=True)) if suite == "-" else command("run", suite)
    verify_suite(
        read,
        Path(suite).parent,
        flags,
        lambda job: f"{again} --case {shlex.quote(job.name)}",
        lambda plan: _only(plan, cases) if cases else plan,
    )


def named_suite(name: str) -> "Suite":
    from opverify.pipeline.spec.reading import read_suite

    if name == "-":
        return read_suite(Path("/dev/stdin"), called=Path("suite"))
    if Path(name).is_file():
        return read_suite(Path(name))
    from opverify.pipeline.ops.builtin import BUILTIN_SUITES, builtin_suite

    if suite := builtin_suite(name):
        return suite
    if Path(name).exists() or Path(name).suffix:
        return read_suite(Path(name))  # it says what is wrong with the path
    raise InvalidInput(f'"{name}" is neither a file nor a built-in suite. {suggest(name, BUILTIN_SUITES)}')


def _only(plan: "Plan", patterns: tuple[str, ...]) -> "Plan":
    names = [job.name for job in plan.jobs]
    kept: set[str] = set()
    for pattern in patterns:
        matching = {pattern} if pattern in names else {name for name in names if fnmatchcase(name, pattern)}
        if not matching:
            raise InvalidInput(f'The suite has no case "{pattern}". {suggest(pattern, names)}')
        kept |= matching
    jobs = tuple(job for job in plan.jobs if job.name in kept)
    named = plan.named_targets & {target.text for job in jobs for target in job.targets}
    return plan.model_copy(update={"jobs": jobs, "named_targets": named})
