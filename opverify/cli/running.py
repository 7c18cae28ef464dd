"""What `check`, `run`, `sweep` and `explore` have in common: plan, verify with a progress bar, report, exit."""

import shlex
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from opverify.cli.flags import spelled_flags
from opverify.cli.head_start import head_start_for
from opverify.cli.progress import follow_diagnosis, follow_results
from opverify.cli.reporting import begin_reports, needs_history, report_and_exit
from opverify.cli.selection import chosen_targets, planned, seeded
from opverify.cli.signals import cancel_on_signals, hold_signals
from opverify.cli.targets_file import spelled_targets_file
from opverify.cli.writing import check_output_files
from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.core.settings import read_settings
from opverify.pipeline.diagnose.request import requested_diagnosis
from opverify.pipeline.run.spool import Spool
from opverify.pipeline.run.verify import Verifier
from opverify.pipeline.spec.diagnoses import DiagnosisRequest
from opverify.pipeline.spec.jobs import Job, Plan
from opverify.pipeline.spec.rules import LIMITS
from opverify.pipeline.spec.suites import Suite

if TYPE_CHECKING:
    from opverify.pipeline.history.standing import Standing


def verify_suite(
    suite: Suite,
    folder: Path,
    flags: Mapping[str, Any],
    command_for: Callable[[Job], str],
    select: Callable[[Plan], Plan] = lambda plan: plan,
) -> NoReturn:
    """`folder` is what the suite's paths are relative to, and `command_for` runs one of its jobs again."""
    check_output_files()
    report_and_exit(*carry_out(suite, folder, flags, lambda whole: with_commands(select(whole), command_for)), flags)


def carry_out(
    suite: Suite,
    folder: Path,
    flags: Mapping[str, Any],
    adjust: Callable[[Plan], Plan] = lambda plan: plan,
    cancels: bool = True,
) -> tuple[Plan, Spool, "Standing"]:
    """As `verified`, with the timing and the diagnosis that the flags ask for, and their reports begun."""
    suite = suite.model_copy(update={"timing": suite.timing or flags["timing"]})
    diagnosis = diagnosis_of(flags)

    def adjusted(whole: Plan) -> Plan:
        plan = adjust(whole).with_diagnosis(diagnosis)
        begin_reports(plan, flags)
        return plan

    return verified(suite, folder, flags, adjusted, cancels)


def verified(
    suite: Suite,
    folder: Path,
    flags: Mapping[str, Any],
    adjust: Callable[[Plan], Plan] = lambda plan: plan,
    cancels: bool = True,
) -> tuple[Plan, Spool, "Standing"]:
    with Runs(folder, flags, cancels) as runs:
        return runs.verified(suite, adjust)


class Runs(ExitStack):
    """One after another, in a lab or by the same warm children."""

    def __init__(self, folder: Path, flags: Mapping[str, Any], cancels: bool = True) -> None:
        """Unless it `cancels`, signals stay the caller's, and Ctrl-C is raised again once the run is closed."""
        super().__init__()
        self._folder, self._flags, self._cancels = folder, flags, cancels
        self._settings = read_settings()
        self._verifier: Verifier | None = None
        self.is_cancelled = False
        if cancels:  # a lab may be out of reach, so there a second Ctrl-C ends the wait for it
            cancel_on_signals(once=flags.get("server") is None, note=self._note_a_signal)

    def __exit__(self, *error: Any) -> bool | None:
        if self._cancels:
            hold_signals()
        return super().__exit__(*error)

    def _note_a_signal(self) -> None:
        self.is_cancelled = True  # a run that is complete swallows the KeyboardInterrupt, but no other may follow

    def verified(self, suite: Suite, adjust: Callable[[Plan], Plan]) -> tuple[Plan, Spool, "Standing"]:
        verify = self._here if self._flags.get("server") is None else self._by_a_lab
        return verify(seeded(suite, self._flags), adjust)

    def _by_a_lab(self, suite: Suite, adjust: Callable[[Plan], Plan]) -> tuple[Plan, Spool, "Standing"]:
        from opverify.cli.remote import verified_by_a_lab
        from opverify.pipeline.history.standing import Standing

        plan, results, standing = verified_by_a_lab(suite, self._folder, self._flags, adjust, self._settings)
        self.is_cancelled |= standing is None
        return plan, results, standing or Standing()

    def _here(self, suite: Suite, adjust: Callable[[Plan], Plan]) -> tuple[Plan, Spool, "Standing"]:
        for flag in ("device", "label", "priority"):
            if self._flags.get(flag) is not None:
                raise InvalidInput(f"--{flag} is for a lab's workers, so it needs --server URL.")
        if self._verifier is None:
            self._verifier = self.enter_context(Verifier(self._settings, zygotes=head_start_for(suite, self._folder)))
            self._verifier.warm_up(chosen_targets(self._flags))
        from opverify.pipeline.history.local_run import LocalRun
        from opverify.pipeline.history.standing import standing_of
        from opverify.pipeline.store.database import open_store
        from opverify.pipeline.store.rules import active_rules

        with open_store(self._settings) as store:
            plan = adjust(planned(suite, self._folder, self._flags, active_rules(store)))
            run = LocalRun(plan, store, self._verifier, needs_history=needs_history(self._flags))
            try:
                follow_results(run, plan.total)
                follow_diagnosis(run)
                return plan, run.finish(), standing_of(store, run.id)
            except KeyboardInterrupt:
                self.is_cancelled, results = True, run.finish(confirms=False)
                if not self._cancels:
                    raise
                return plan, results, standing_of(store, run.id)


def diagnosis_of(flags: Mapping[str, Any]) -> DiagnosisRequest | None:
    asked = ("diagnose", "layers", "diagnose_seconds", "reproducers", "fix", "fix_seconds")
    return requested_diagnosis(*(flags[key] for key in asked))


def with_commands(plan: Plan, command_for: Callable[[Job], str]) -> Plan:
    limits = f"{spelled_flags(LIMITS)} {spelled_targets_file()}".strip()
    return plan.with_each(lambda job: job.model_copy(update={"command": f"{command_for(job)} {limits}".strip()}))


def command(*words: object) -> str:
    return shlex.join(["opverify", *map(str, words)])
