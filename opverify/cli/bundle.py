"""`opverify bundle`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from opverify.cli.options import PATH, REPORT, model_options, seed_option, tolerance_options
from opverify.cli.targets_file import targets_file_option

if TYPE_CHECKING:
    from opverify.pipeline.spec.suites import Suite


@click.group()
def bundle() -> None:
    """Verify on a host that has no network: export, run the file there, judge."""


@bundle.command()
@click.argument("what")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--target", "targets", multiple=True, metavar="SPEC", help="By default the suite's.")
@click.option("--cases", type=click.IntRange(1), metavar="N", help="At most so many for each op of a glob.")
@model_options
@seed_option
@tolerance_options
@targets_file_option
def export(what: str, file: Path, **flags: Any) -> None:
    """Convert cases and write them to FILE, which runs as `python3 FILE`.

    WHAT is a suite file, a built-in suite, a model, or a glob of catalogue ops.
    """
    from opverify.cli.flags import tolerance_rules
    from opverify.cli.service import interrupt_on_signals
    from opverify.pipeline.bundles.packing import pack
    from opverify.pipeline.plan import beside, plan_suite, read_target
    from opverify.pipeline.settings import read_settings
    from opverify.pipeline.store.database import open_store
    from opverify.pipeline.store.rules import active_rules
    from opverify.pipeline.verify import Verifier

    settings, (suite, folder) = read_settings(), _suite(what, flags)
    with open_store(settings) as store:
        plan = plan_suite(
            suite if flags["seed"] is None else suite.model_copy(update={"seed": flags["seed"]}),
            locate=beside(folder),
            default_targets=(),
            chosen_targets=[read_target(text, beside(Path())) for text in flags["targets"]],
            chosen_rules=tolerance_rules(flags),
            stored_rules=active_rules(store),
        )
    interrupt_on_signals()
    progress = click.progressbar(length=len(plan.jobs), label="Converting", file=sys.stderr)
    with Verifier(settings, slots=1) as verifier, progress:
        count = pack(plan, file, verifier.slots[0], settings.home, lambda: progress.update(1))
    click.echo(f"Wrote {click.format_filename(file)}, with {count:,} converted graph{'s' * (count != 1)}.")
    click.echo(f"On the device's host, run: python3 {click.format_filename(file, shorten=True)}")


def _suite(what: str, flags: dict[str, Any]) -> tuple["Suite", Path]:
    from opverify.cli.flags import model_case
    from opverify.pipeline.ops.builtin import builtin_suite
    from opverify.pipeline.spec.op_cases import Sweep
    from opverify.pipeline.spec.reading import read_suite
    from opverify.pipeline.spec.suites import Suite

    path = Path(what)
    if path.suffix.lower() in (".yaml", ".yml", ".json"):
        return read_suite(path), path.parent
    if path.exists() or path.suffix:
        return Suite(name="check", cases=(model_case(path, flags),)), Path()
    return builtin_suite(what) or Suite(name="sweep", cases=(Sweep(sweep=what, cases=flags["cases"]),)), Path()


@bundle.command()
@click.argument("file", metavar="RESULTS", type=PATH)
@click.option("--json", "json_file", type=REPORT, help="Write the JSON report; - prints it.")
@click.option("--junit", "junit_file", type=REPORT, help="Write a JUnit report.")
@click.option("--html", "html_file", type=REPORT, help="Write a self-contained HTML report.")
def judge(file: Path, **reports: Path | None) -> None:
    """Judge and record what a bundle's runner wrote."""
    from opverify.cli.running import write_report
    from opverify.pipeline.bundles.judging import judge_bundle
    from opverify.pipeline.report import html, json_report, junit
    from opverify.pipeline.report.exit_status import exit_status
    from opverify.pipeline.report.terminal import new_console, print_results
    from opverify.pipeline.settings import read_settings
    from opverify.pipeline.store.database import open_store
    from opverify.pipeline.store.runs import finish_run, record_results, start_run

    settings = read_settings()
    plan, results = judge_bundle(file, settings.home)
    with open_store(settings) as store:
        run_id = start_run(store, plan)
        record_results(store, run_id, results)
        finish_run(store, run_id)
    if path := reports["json_file"]:
        write_report(path, json_report.report_json(results))
    if path := reports["junit_file"]:
        write_report(path, junit.report_junit(results, plan.name))
    if path := reports["html_file"]:
        write_report(path, html.report_html(results, plan.name))
    print_results(new_console(stderr=Path("-") in reports.values()), results, plan.named_targets)
    click.get_current_context().exit(exit_status(results, plan.named_targets))
