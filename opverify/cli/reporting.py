"""How a run ends: its report files, its results on the terminal, and its exit status."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NoReturn

import click

from opverify.cli.writing import prints_a_file, write_text
from opverify.pipeline.errors import InvalidInput
from opverify.pipeline.report.details import printable
from opverify.pipeline.report.exit_status import exit_status
from opverify.pipeline.report.terminal import new_console, print_results
from opverify.pipeline.spec.jobs import Plan
from opverify.pipeline.spec.results import Result

if TYPE_CHECKING:
    from opverify.pipeline.history.standing import Standing


def needs_history(flags: Mapping[str, Any]) -> bool:
    on_regressions = flags.get("fail_on") == "regression"
    if flags.get("start_history") and not on_regressions:
        raise InvalidInput("--start-history goes with --fail-on regression. Any other run starts a history by itself.")
    return on_regressions and not flags["start_history"]


def report_and_exit(plan: Plan, results: Iterable[Result], standing: "Standing", flags: Mapping[str, Any]) -> NoReturn:
    """`results` is read several times."""
    on_regressions = flags["fail_on"] == "regression"
    doubts = standing.doubts if on_regressions else []
    if flags["json_file"]:
        from opverify.pipeline.report.json_report import report_json

        write_text(flags["json_file"], report_json(results))
    if flags["junit_file"]:
        from opverify.pipeline.report.junit import outcome_of, report_junit

        outcomes = standing.outcome_of if on_regressions else outcome_of
        junit = report_junit(results, plan.name, outcomes, named_targets=plan.named_targets, doubts=doubts)
        write_text(flags["junit_file"], junit)
    if flags["html_file"]:
        from opverify.pipeline.report.html import report_html

        write_text(flags["html_file"], report_html(results, plan.name))

    console = new_console(stderr=prints_a_file())
    print_results(console, results, plan.named_targets)
    for line in [*(standing.excuses(results) if on_regressions else ()), *standing.lines, *doubts]:
        console.print(printable(line), soft_wrap=True)
    if flags["html_file"] not in (None, "-"):
        console.print(f"Report: {flags['html_file']}", soft_wrap=True)
    status = standing.exit_status if on_regressions else exit_status
    click.get_current_context().exit(status(results, plan.named_targets))
