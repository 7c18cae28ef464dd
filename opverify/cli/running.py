"""What `check`, `run` and `sweep` have in common: plan, verify with a progress bar, report, exit."""

import contextlib
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click
from rich.progress import (
    MofNCompleteColumn,
    TaskID,
    TaskProgressColumn,
)

from opverify.cli.bars import progress_bars
from opverify.cli.flags import spelled_flags, tolerance_rules
from opverify.cli.service import interrupt_on_signals
from opverify.cli.targets_file import spelled_targets_file
from opverify.pipeline.data.files import os_errors_reported
from opverify.pipeline.diagnose.progress import Step
from opverify.pipeline.diagnose.request import requested_diagnosis
from opverify.pipeline.errors import InvalidInput
from opverify.pipeline.plan import beside, plan_suite, read_target
from opverify.pipeline.report.details import printable
from opverify.pipeline.report.exit_status import exit_status
from opverify.pipeline.report.terminal import new_console, print_results
from opverify.pipeline.settings import read_settings
from opverify.pipeline.spec.jobs import Job, Plan
from opverify.pipeline.spec.results import Result
from opverify.pipeline.spec.rules import LIMITS
from opverify.pipeline.spec.suites import Suite
from opverify.pipeline.spool import Spool
from opverify.pipeline.targets.registry import installed_runtimes
from opverify.pipeline.verify import Verifier

if TYPE_CHECKING:
    from opverify.pipeline.history.standing import Standing
    from opverify.pipeline.local import LocalRun

_STANDARD_OUTPUT = Path("-")
_REPORTS = ("json_file", "junit_file", "html_file")


def verify_suite(
    suite: Suite,
    folder: Path,
    flags: Mapping[str, Any],
    command_for: Callable[[Job], str],
    select: Callable[[Plan], Plan] = lambda plan: plan,
) -> NoReturn:
    """`folder` is what the suite's paths are relative to, and `command_for` runs one of its jobs again."""
    for path in filter(None, (flags[report] for report in _REPORTS)):
        refuse_unwritable(path)
    suite = suite.model_copy(update={"timing": suite.timing or flags["timing"]})
    diagnosis = requested_diagnosis(*(flags[key] for key in ("diagnose", "layers", "diagnose_seconds", "reproducers")))
    plan, results, standing = verified(
        suite, folder, flags, lambda plan: _with_commands(select(plan), command_for, flags).with_diagnosis(diagnosis)
    )
    _report(results, plan, standing, flags)
    status = standing.exit_status if flags["fail_on"] == "regression" else exit_status
    click.get_current_context().exit(status(results, plan.named_targets))


def verified(
    suite: Suite, folder: Path, flags: Mapping[str, Any], adjust: Callable[[Plan], Plan] = lambda plan: plan
) -> tuple[Plan, Spool, "Standing"]:
    settings = read_settings()
    interrupt_on_signals()
    if flags["seed"] is not None:
        suite = suite.model_copy(update={"seed": flags["seed"]})
    if flags.get("server") is not None:
        from opverify.cli.remote import verified_by_a_lab

        return verified_by_a_lab(suite, folder, flags, adjust, settings)
    for flag in ("device", "label", "priority"):
        if flags.get(flag) is not None:
            raise InvalidInput(f"--{flag} is for a lab's workers, so it needs --server URL.")
    with Verifier(settings) as verifier:
        verifier.warm_up()  # TensorFlow loads while the database is opened
        from opverify.pipeline.history.standing import standing_of
        from opverify.pipeline.local import LocalRun
        from opverify.pipeline.store.database import open_store
        from opverify.pipeline.store.rules import active_rules

        with open_store(settings) as store:
            plan = plan_suite(
                suite,
                locate=beside(folder),
                default_targets=installed_runtimes(),
                chosen_targets=[read_target(text, beside(Path())) for text in flags["targets"]],
                chosen_rules=tolerance_rules(flags),
                stored_rules=active_rules(store),
            )
            plan = adjust(plan)
            run = LocalRun(plan, store, verifier)
            with contextlib.suppress(KeyboardInterrupt):
                _follow(run, plan.total)
                _follow_diagnosis(run)
            return plan, run.finish(), standing_of(store, run.id)


def _with_commands(plan: Plan, command_for: Callable[[Job], str], flags: Mapping[str, Any]) -> Plan:
    limits = spelled_flags(flags, {limit: f"--{limit.replace('_', '-')}" for limit in LIMITS})
    limits = f"{limits} {spelled_targets_file()}".strip()
    jobs = [job.model_copy(update={"command": f"{command_for(job)} {limits}".strip()}) for job in plan.jobs]
    return plan.model_copy(update={"jobs": tuple(jobs)})


def command(*words: object) -> str:
    return shlex.join(["opverify", *map(str, words)])


def _follow(results: Iterable[Result], total: int) -> None:
    with progress_bars(MofNCompleteColumn()) as progress:
        task, findings = progress.add_task("Verifying", total=total), 0
        for result in results:
            findings += result.fails_the_run
            progress.update(task, advance=1, description=f"Verifying, {findings} found" if findings else "Verifying")


def _follow_diagnosis(run: "LocalRun") -> None:
    """One bar for all the results, and one for each that is under way."""
    if not (chosen := run.to_diagnose()):
        return
    with progress_bars(TaskProgressColumn()) as progress:
        overall = progress.add_task(f"Diagnosing {len(chosen):,} results", total=len(chosen), visible=len(chosen) > 1)
        bars: dict[tuple[str, str], TaskID] = {}

        def show(step: Step) -> None:
            if (step.case, step.target) not in bars:
                bars[step.case, step.target] = progress.add_task("", total=1)
            description = printable(f"Diagnosing {step.case} on {step.target}: {step.doing}")
            progress.update(bars[step.case, step.target], completed=step.done, description=description)

        for result in run.diagnose(chosen, show):
            progress.advance(overall)
            if (bar := bars.pop((result.case, result.target), None)) is not None:
                progress.remove_task(bar)


def refuse_unwritable(path: Path) -> None:
    """Before the run rather than after it."""
    if path == _STANDARD_OUTPUT:
        return
    arguments = (value for key, value in click.get_current_context().params.items() if key not in _REPORTS)
    if path.is_file() and path.resolve() in (
        Path(each).resolve() for each in arguments if isinstance(each, str | Path)
    ):
        raise InvalidInput(f"The report would overwrite {path}, which this run reads. Name another file.")
    with os_errors_reported("write", path):
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists():
            path.touch()
            path.unlink()
        elif path.is_file():
            with path.open("r+b") as old:
                if b"\0" in old.read(1024):
                    raise InvalidInput(f"The report would overwrite {path}, which is not a report. Name another file.")


def write_report(path: Path, chunks: Iterable[str]) -> None:
    with os_errors_reported("write", path), click.open_file(path, "w", encoding="utf-8") as file:
        file.writelines(chunks)


def _report(results: Iterable[Result], plan: Plan, standing: "Standing", flags: Mapping[str, Any]) -> None:
    console = new_console(stderr=any(flags[report] == _STANDARD_OUTPUT for report in _REPORTS))
    for report in _REPORTS:
        if path := flags[report]:
            write_report(path, _chunks(report, results, plan.name))
    print_results(console, results, plan.named_targets)
    for line in standing.lines:
        console.print(line, soft_wrap=True)
    if flags["html_file"] not in (None, _STANDARD_OUTPUT):
        console.print(f"Report: {flags['html_file']}", soft_wrap=True)


def _chunks(report: str, results: Iterable[Result], name: str) -> Iterator[str]:
    from opverify.pipeline.report import html, json_report, junit

    if report == "json_file":
        return json_report.report_json(results)
    return junit.report_junit(results, name) if report == "junit_file" else html.report_html(results, name)
