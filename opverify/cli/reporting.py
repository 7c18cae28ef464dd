"""How a run ends: its report files, its results on the terminal, and its exit status."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click

from opverify.cli.signals import cancel_on_signals, hold_signals
from opverify.cli.writing import prints_a_file, write_text
from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.core.printable import printable
from opverify.pipeline.report.exit_status import ExitStatus, exit_status
from opverify.pipeline.report.terminal import new_console, print_results
from opverify.pipeline.spec.extent import WHOLE, Extent
from opverify.pipeline.spec.jobs import Plan
from opverify.pipeline.spec.results import Result

if TYPE_CHECKING:
    from opverify.pipeline.history.standing import Standing
    from opverify.pipeline.report.gate import Gate


def needs_history(flags: Mapping[str, Any]) -> bool:
    on_regressions = flags.get("fail_on") == "regression"
    if flags.get("start_history") and not on_regressions:
        raise InvalidInput("--start-history goes with --fail-on regression. Any other run starts a history by itself.")
    return on_regressions and not flags["start_history"]


def begin_reports(plan: Plan, flags: Mapping[str, Any]) -> None:
    """If this command is killed, the reports of an earlier one must not pass for its own."""
    files = {
        key: flags[key]
        for key in ("json_file", "junit_file", "html_file", "markdown_file")
        if flags[key] not in (None, "-")
    }
    # A pipe or a device can be written only once.
    plain = {key: file for key, file in files.items() if Path(file).is_file() or not Path(file).exists()}
    again = {key: file for key, file in plain.items() if not file.startswith(("/dev/", "/proc/"))}
    _write_reports(plan, (), again, Extent(plan.total, is_going=True), None)
    _write_summary(plan, (), again, Extent(plan.total, is_going=True), None, ExitStatus.INCOMPLETE)


def report_and_exit(plan: Plan, results: Iterable[Result], standing: "Standing", flags: Mapping[str, Any]) -> NoReturn:
    """`results` is read several times."""
    hold_signals()
    status, lines = conclude(plan, results, standing, flags)
    cancel_on_signals(once=False)  # a pager may keep the rest waiting
    console = new_console(stderr=prints_a_file())
    print_results(console, results, plan.named_targets, layers=bool(flags.get("layers")))
    for line in lines:
        console.print(printable(line), soft_wrap=True)
    if flags["html_file"] not in (None, "-"):
        console.print(f"Report: {flags['html_file']}", soft_wrap=True)
    click.get_current_context().exit(status)


def conclude(
    plan: Plan, results: Iterable[Result], standing: "Standing", flags: Mapping[str, Any]
) -> tuple[int, tuple[str, ...]]:
    """Write the reports. Returns the exit status, and what the history has to say."""
    from opverify.pipeline.report.gate import Gate

    gate = Gate(standing) if flags["fail_on"] == "regression" else None
    _write_reports(plan, results, flags, WHOLE, gate)
    lines = (*gate.excuses(results), *standing.lines, *standing.doubts) if gate else tuple(standing.lines)
    status = (gate.exit_status if gate else exit_status)(results, plan.named_targets)
    _write_summary(plan, results, flags, WHOLE, standing, status)
    return int(status), lines


def _write_summary(
    plan: Plan,
    results: Iterable[Result],
    flags: Mapping[str, Any],
    extent: Extent,
    standing: "Standing | None",
    status: ExitStatus,
) -> None:
    if flags.get("markdown_file"):
        from opverify.pipeline.history.standing import Standing
        from opverify.pipeline.report.markdown import report_markdown

        is_a_gate = flags.get("fail_on") == "regression"
        summary = report_markdown(results, plan.name, extent, standing or Standing(), status, is_a_gate)
        write_text(flags["markdown_file"], summary)


def _write_reports(
    plan: Plan, results: Iterable[Result], files: Mapping[str, Any], extent: Extent, gate: "Gate | None"
) -> None:
    """With `gate`, regressions are the failures."""
    if files.get("json_file"):
        from opverify.pipeline.report.json_report import report_json

        write_text(files["json_file"], report_json(results, extent))
    if files.get("junit_file"):
        from opverify.pipeline.report.junit import outcome_of, report_junit

        outcomes, doubts = (gate.outcome_of, gate.standing.doubts) if gate else (outcome_of, [])
        junit = report_junit(
            results,
            plan.name,
            outcomes,
            extent=extent,
            named_targets=plan.named_targets,
            doubts=doubts,
            only_what_fails=bool(gate),
        )
        write_text(files["junit_file"], junit)
    if files.get("html_file"):
        from opverify.pipeline.report.html import report_html

        write_text(files["html_file"], report_html(results, plan.name, extent))
