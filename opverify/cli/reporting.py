"""How a run ends: its report files, its results on the terminal, and its exit status."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NoReturn

import click

from opverify.cli.writing import prints_a_file, write_text
from opverify.pipeline.report.exit_status import exit_status
from opverify.pipeline.report.terminal import new_console, print_results
from opverify.pipeline.spec.jobs import Plan
from opverify.pipeline.spec.results import Result

if TYPE_CHECKING:
    from opverify.pipeline.history.standing import Standing


def report_and_exit(plan: Plan, results: Iterable[Result], standing: "Standing", flags: Mapping[str, Any]) -> NoReturn:
    """`results` is read several times."""
    on_regressions = flags["fail_on"] == "regression"
    if flags["json_file"]:
        from opverify.pipeline.report.json_report import report_json

        write_text(flags["json_file"], report_json(results))
    if flags["junit_file"]:
        from opverify.pipeline.report.junit import outcome_of, report_junit

        outcomes = standing.outcome_of if on_regressions else outcome_of
        write_text(flags["junit_file"], report_junit(results, plan.name, outcomes))
    if flags["html_file"]:
        from opverify.pipeline.report.html import report_html

        write_text(flags["html_file"], report_html(results, plan.name))

    console = new_console(stderr=prints_a_file())
    print_results(console, results, plan.named_targets)
    for line in [*(standing.excuses(results) if on_regressions else ()), *standing.lines]:
        console.print(line, soft_wrap=True)
    if flags["html_file"] not in (None, "-"):
        console.print(f"Report: {flags['html_file']}", soft_wrap=True)
    status = standing.exit_status if on_regressions else exit_status
    click.get_current_context().exit(status(results, plan.named_targets))
