"""`opverify bundle`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from opverify.cli.options import PATH, case_options, model_options, report_options, seed_option, tolerance_options
from opverify.cli.sections import SectionedCommand
from opverify.cli.targets_file import targets_file_option

if TYPE_CHECKING:
    from opverify.pipeline.spec.suites import Suite


@click.group()
def bundle() -> None:
    """Verify on a host that has no network.

    Export the cases here, run the file there, and judge what it writes here.
    """


@bundle.command(cls=SectionedCommand)
@click.argument("what")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--target", "targets", multiple=True, metavar="SPEC", help="Repeatable. By default the suite's.")
@click.option("--cases", type=click.IntRange(1), metavar="N", help="At most this many cases of each op of a glob.")
@model_options
@case_options
@seed_option
@tolerance_options
@targets_file_option
def export(what: str, file: Path, **flags: Any) -> None:
    """Convert cases and write them to FILE, which runs as `python3 FILE`.

    WHAT is a suite file, a built-in suite, a model, or a glob of catalogue ops.
    """
    from opverify.cli.selection import planned, seeded
    from opverify.cli.service import interrupt_on_signals
    from opverify.pipeline.core.settings import read_settings
    from opverify.pipeline.run.bundles.packing import pack
    from opverify.pipeline.run.verify import Verifier
    from opverify.pipeline.store.database import open_store
    from opverify.pipeline.store.rules import active_rules

    settings, (suite, folder) = read_settings(), _suite(what, flags)
    with open_store(settings) as store:
        plan = planned(seeded(suite, flags), folder, flags, active_rules(store), defaults=())
    interrupt_on_signals()
    progress = click.progressbar(length=len(plan.jobs), label="Converting", file=sys.stderr)
    with Verifier(settings, slots=1) as verifier, progress:
        count = pack(plan, file, verifier.stations[0], settings.home, lambda: progress.update(1))
    click.echo(f"Wrote {click.format_filename(file)}, with {count:,} converted graph{'s' * (count != 1)}.")
    click.echo(f"On the device's host, run: python3 {click.format_filename(file, shorten=True)}")


def _suite(what: str, flags: dict[str, Any]) -> tuple["Suite", Path]:
    from opverify.cli.selection import model_suite, sweep_suite, with_case_flags
    from opverify.pipeline.ops.builtin import builtin_suite
    from opverify.pipeline.spec.reading import read_suite

    path = Path(what)
    if path.suffix.lower() in (".yaml", ".yml", ".json"):
        return with_case_flags(read_suite(path), flags), path.parent
    if path.exists() or path.suffix:
        return model_suite(path, flags), Path()
    built_in = builtin_suite(what)
    return with_case_flags(built_in, flags) if built_in else sweep_suite([what], flags["cases"], flags), Path()


@bundle.command(cls=SectionedCommand)
@click.argument("file", metavar="RESULTS", type=PATH)
@report_options
def judge(file: Path, **flags: Any) -> None:
    """Judge and record what a bundle's runner wrote."""
    from opverify.cli.reporting import needs_history, report_and_exit
    from opverify.cli.store import command_store
    from opverify.cli.writing import check_output_files
    from opverify.pipeline.core.settings import read_settings
    from opverify.pipeline.history.bundles import record_bundle
    from opverify.pipeline.history.review import require_history
    from opverify.pipeline.history.standing import standing_of

    check_output_files()
    may_start_none, store = needs_history(flags), command_store()
    run_id, plan, results = record_bundle(store, file, read_settings().home)
    if may_start_none:
        require_history(store, run_id)
    report_and_exit(plan, results, standing_of(store, run_id), flags)
