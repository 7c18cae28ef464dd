"""`--server`: upload a suite, follow its run, and end up with what a local run would have."""

import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from functools import cache, partial
from pathlib import Path
from typing import Any

import click
from rich.progress import MofNCompleteColumn

from opverify.cli.flags import tolerance_rules
from opverify.cli.progress import progress_bars
from opverify.cli.reporting import needs_history
from opverify.pipeline.core.errors import Unavailable
from opverify.pipeline.core.printable import printable
from opverify.pipeline.core.settings import Settings
from opverify.pipeline.history.standing import RegressionInRun, Standing
from opverify.pipeline.run.plan import Locate, beside, located, paths_of, plan_suite, read_target
from opverify.pipeline.run.spool import Spool
from opverify.pipeline.spec.cases import ModelCase
from opverify.pipeline.spec.diagnoses import DEFAULT_SECONDS, DiagnosisRequest
from opverify.pipeline.spec.jobs import Plan, refuse_user_code
from opverify.pipeline.spec.results import Result
from opverify.pipeline.spec.rules import ToleranceRule
from opverify.pipeline.spec.suites import Suite
from opverify.pipeline.spec.targets import TargetSpec, parse_target, spelled
from opverify.pipeline.store.references import without_hashes
from opverify.pipeline.targets.registry import options_of, target_names
from opverify.workers.client.remote_run import LabClient

_NEWS_SECONDS = 5  # how long the history's news is waited for, where the exit status does not depend on it
_AS_TYPED = {"target", "canonical_target", "again"}


def verified_by_a_lab(
    suite: Suite, folder: Path, flags: Mapping[str, Any], adjust: Callable[[Plan], Plan], settings: Settings
) -> tuple[Plan, Spool, Standing | None]:
    """The suite is planned here too, so that its mistakes show before anything is sent.

    A cancelled run has no standing.
    """
    options = {key: flags[key] for key in ("device", "label", "priority") if flags[key] is not None}
    options |= {"needs_history": "true"} if needs_history(flags) else {}
    chosen, rules = [_read_target(text, beside(Path())) for text in flags["targets"]], tolerance_rules(flags)
    with closing(LabClient(flags["server"], settings.token)) as lab:
        defaults = cache(partial(lab.default_targets, options))
        whole = plan_suite(
            suite, locate=beside(folder), default_targets=defaults, chosen_targets=chosen, read=_read_target
        )
        plan = adjust(whole)
        for job in plan.jobs:
            refuse_user_code(job.case)
        only = [job.name for job in plan.outline] if len(plan.jobs) < len(whole.jobs) else None
        sender = _Sender(lab, folder)
        targets = [*map(sender.target, chosen)] or sender.targets(suite.targets)
        if not targets:  # they are sent, since workers may come and go
            targets = defaults(whole.jobs[0].format)
            suite = _with_own_defaults(suite, folder, whole.jobs[0].format, defaults)
        request = plan.jobs[0].diagnosis or DiagnosisRequest(faults=False)
        sent = sender.suite(suite, whole, plan, tuple(rules), tuple(targets))
        run_id = lab.submit(sent, only, options | _as_options(request))
        finished = follow(lab, run_id)
        folders = request.folder or settings.home / "reproducers", request.fix_folder or settings.home / "fixes"
        results = sender.as_typed(plan, lab.results(run_id, *folders))
        standing = _standing(lab, run_id, flags["fail_on"] == "regression") if finished else None
        return plan, results, standing and sender.standing_as_typed(plan, standing)


def _as_options(request: DiagnosisRequest) -> dict[str, str]:
    wanted = {"diagnose": request.faults, "layers": request.layers, "fix": request.fix}
    seconds = {"diagnose_seconds": request.seconds, "fix_seconds": request.fix_seconds}
    options = {key: "true" for key, is_wanted in wanted.items() if is_wanted}
    return options | {key: str(limit) for key, limit in seconds.items() if limit != DEFAULT_SECONDS}


def _with_own_defaults(suite: Suite, folder: Path, usual: str, defaults: Callable[[str], list[str]]) -> Suite:
    """For the cases of another format than the usual one."""
    entries = []
    for entry in suite.cases:
        format = usual if entry.targets else located(entry, beside(folder)).format
        entries.append(entry if format == usual else entry.model_copy(update={"targets": tuple(defaults(format))}))
    return suite.model_copy(update={"cases": tuple(entries)})


def follow(lab: LabClient, run_id: int) -> bool:
    """Until it is over. Ctrl-C cancels it, as it does a local run. True if it has finished."""
    click.echo(f"Run {run_id}: {lab.page_of(run_id)}", err=True)
    told = set()
    try:
        with progress_bars(MofNCompleteColumn()) as bars:
            bar = bars.add_task("Queued")
            for progress in lab.follow(run_id):
                found = sum(count for verdict, count in progress.verdicts.items() if verdict.is_finding)
                doing = "Diagnosing" if progress.done == progress.total else "Verifying"
                doing = "Queued" if progress.state == "queued" else f"{doing}, {found} found" if found else doing
                for step in progress.searches[:1]:
                    doing = printable(f"Diagnosing {step.case} on {without_hashes(step.target)}: {step.doing}")
                bars.update(bar, completed=progress.done, total=progress.total, description=doing)
                for wait in progress.waiting:
                    if wait.reason not in told:
                        told.add(wait.reason)
                        line = f"Waiting. {wait.reason} What is not taken by {wait.expires_at} is skipped."
                        bars.console.print(printable(line), soft_wrap=True, markup=False)
    except KeyboardInterrupt:
        lab.cancel(run_id)
        return False
    return progress.state == "finished"


def _read_target(text: str, locate: Locate, trusted: bool = True) -> TargetSpec:
    """A name that is unknown here may be one of the lab's own targets."""
    return read_target(text, locate, trusted) if (spec := parse_target(text)).name in target_names() else spec


def _standing(lab: LabClient, run_id: int, is_needed: bool) -> Standing:
    deadline = time.monotonic() + _NEWS_SECONDS
    while (standing := lab.about(run_id, "standing")["standing"]) is None:
        if not is_needed and time.monotonic() > deadline:
            return Standing()
        time.sleep(0.2)
    return Standing.model_validate(standing)


class _Sender:
    """Puts uploads in the place of paths."""

    def __init__(self, lab: LabClient, folder: Path) -> None:
        self._lab, self._locate = lab, beside(folder)
        self._sent_as = cache(lambda text: self.target(_read_target(text, self._locate)))

    def suite(
        self, suite: Suite, whole: Plan, plan: Plan, rules: tuple[ToleranceRule, ...], targets: tuple[str, ...]
    ) -> Suite:
        self._lab.upload_all({path for job in plan.jobs for path in paths_of(job.case)})
        names = (job.name for job in whole.jobs if isinstance(job.case, ModelCase))
        wanted, entries = {job.name for job in plan.outline}, []
        for entry in suite.cases:
            changes: dict[str, object] = {}
            if isinstance(entry, ModelCase):
                changes["name"] = next(names)  # its upload may have a plainer name than its file
                if changes["name"] not in wanted:
                    continue
            changes |= {"targets": self.targets(entry.targets), "tolerances": (*rules, *entry.tolerances)}
            entries.append(located(entry, lambda path: self._lab.upload(self._locate(path))).model_copy(update=changes))
        return suite.model_copy(update={"cases": tuple(entries), "targets": targets})

    def targets(self, texts: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(map(self._sent_as, texts))

    def target(self, spec: TargetSpec) -> str:
        known = options_of(spec.name) if spec.name in target_names() else {}
        paths = [key for key in spec.options if key in known and known[key].is_path]
        uploads = {key: self._lab.upload(Path(spec.options[key])) for key in paths}
        return spelled(spec.text.partition(":")[0], {**spec.options, **uploads}) if uploads else spec.text

    def standing_as_typed(self, plan: Plan, standing: Standing) -> Standing:
        specs = {target.text: target for job in plan.outline for target in job.targets}
        typed = {self.target(spec): text for text, spec in specs.items()}

        def renamed(shown: Iterable[RegressionInRun]) -> tuple[RegressionInRun, ...]:
            return tuple(each.model_copy(update={"target": typed.get(each.target, each.target)}) for each in shown)

        lists = {"regressions": renamed(standing.regressions), "suspects": renamed(standing.suspects)}
        new_targets = tuple(typed.get(each, each) for each in standing.targets_without_history)
        return standing.model_copy(update={**lists, "targets_without_history": new_targets})

    def as_typed(self, plan: Plan, results: Iterable[Result]) -> Spool:
        spool, names = Spool(plan), {job.name for job in plan.outline}
        specs = {(spec.text, repr(spec.options)): spec for job in plan.outline for spec in job.targets}
        sent_as = {key: self.target(spec) for key, spec in specs.items()}
        for result in results:
            job = spool.job_of(result) if result.case in names else None
            for spec in job.targets if job else ():
                if job and sent_as[spec.text, repr(spec.options)] == result.target:
                    typed = Result.of(job, spec, result.verdict, result.message)
                    spool.add(result.model_copy(update=typed.model_dump(include=_AS_TYPED)))
        for job, _ in spool.missing():
            raise Unavailable(f'The lab gave no result for "{job.name}". Use the version of opverify that it has.')
        return spool
