"""How each target did in a run, beside the run before it."""

from dataclasses import dataclass

from sqlalchemy.orm import Session

from opverify.pipeline.spec.verdicts import SILENT, Verdict
from opverify.pipeline.store.history_tables import ScheduledRunRow
from opverify.pipeline.store.runs import Run
from opverify.pipeline.store.suites import runs_of_suite
from opverify.pipeline.store.tallies import Tally, findings_in, pass_rate, run_totals


@dataclass(frozen=True)
class RunScore:
    version: str | None
    verdicts: dict[Verdict, int]
    findings: int
    pass_rate: float | None  # of the passes and findings
    unchecked: int  # results that say nothing on the target


@dataclass(frozen=True)
class TargetScore:
    target: str
    device: str | None
    now: RunScore | None
    before: RunScore | None


def previous_run(session: Session, run: Run) -> int | None:
    """The latest earlier one of its name that is a part of the history, and of its schedule if it has one."""
    scheduled = session.get(ScheduledRunRow, run.id)
    earlier = runs_of_suite(
        session, run.name, 1, before=run.id, schedule_id=scheduled.schedule_id if scheduled else None
    )
    return next(iter(earlier), None)


def target_scores(session: Session, run_id: int, before_id: int | None) -> list[TargetScore]:
    """A target goes with its namesake, or else with another pin of itself. Those that only `before` has come last."""
    now = run_totals(session, run_id)
    spare = {each.target: each for each in (run_totals(session, before_id) if before_id else ())}
    namesakes = [spare.pop(each.target, None) for each in now]
    pairs = [(each, namesake or _take_a_pin(spare, each)) for each, namesake in zip(now, namesakes, strict=True)]
    return [
        *(TargetScore(each.target, each.device, _score(each), _score(old) if old else None) for each, old in pairs),
        *(TargetScore(old.target, old.device, None, _score(old)) for old in spare.values()),
    ]


def _take_a_pin(spare: dict[str, Tally], wanted: Tally) -> Tally | None:
    pins = [target for target, each in spare.items() if each.canonical_target == wanted.canonical_target]
    return spare.pop(pins[-1]) if pins else None


def _score(tally: Tally) -> RunScore:
    unchecked = sum(tally.verdicts.get(each, 0) for each in SILENT)
    return RunScore(tally.version, tally.verdicts, findings_in(tally.verdicts), pass_rate(tally.verdicts), unchecked)
