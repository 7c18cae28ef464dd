"""What someone wants to know first thing in the morning."""

import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from opverify.pipeline.core.limits import GIB
from opverify.pipeline.history.causes import ChangeGroup, RegressionFilter, news_counts, regression_groups
from opverify.pipeline.history.gaps import gaps_of, left_out_of, may_hide_a_regression
from opverify.pipeline.history.scores import TargetScore, previous_run, target_scores
from opverify.pipeline.store.database import Store
from opverify.pipeline.store.kinds import ChangeKind, RegressionState
from opverify.pipeline.store.runs import Run, browse_runs, extent_of, find_run
from opverify.pipeline.store.suites import runs_of_suite, suite_names
from opverify.pipeline.store.tables import BatchRow, RunRow, RunState
from opverify.workers.periodic.schedules import StoredSchedule, list_schedules
from opverify.workers.periodic.watch import Watch, watch_over
from opverify.workers.queue.batch_rows import UNFINISHED
from opverify.workers.queue.roster import WorkerState, list_workers
from opverify.workers.server.lab import Lab

_SUITES = 3
_RUNS = 6
_GROUPS = 8
_LITTLE_DISK = 2 * GIB


@dataclass(frozen=True)
class SuiteOverview:
    """The latest run of a suite, against the one before."""

    run: Run
    previous_run_id: int | None
    targets: list[TargetScore]
    news: dict[ChangeKind, int]
    gaps: list[str]  # why no news is no all-clear: what it did not compare, and later runs that gave nothing
    left_out: int  # results of the run before whose case or target it lacks


@dataclass(frozen=True)
class LabHealth:
    problems: list[str]  # none in a lab that is well
    workers: dict[WorkerState, int]
    pending: int  # results that are still to come
    broker_is_up: bool | None  # None in a lab without one
    disk_free_bytes: int
    next_schedule: str | None
    next_due: datetime | None


@dataclass(frozen=True)
class Overview:
    untriaged: int  # open regressions that nobody has seen to
    groups: list[ChangeGroup]  # the gravest few of their causes
    flaky: int  # regressions that come and go, and that nobody has seen to
    has_gaps: bool  # a schedule or a suite below has not compared all it should, so there may be more
    suites: list[SuiteOverview]
    unfinished_runs: list[Run]  # the newest few
    unfinished_total: int
    recent_runs: list[Run]
    health: LabHealth


def overview_of(lab: Lab) -> Overview:
    with lab.store.reading() as session:
        groups = regression_groups(session, RegressionFilter(triage="none"))
        flaky = regression_groups(session, RegressionFilter(state=RegressionState.FLAKY, triage="none"))
        latest = [run_id for name in suite_names(session)[:_SUITES] for run_id in runs_of_suite(session, name, 1)]
    going, going_total = browse_runs(lab.store, (RunState.QUEUED, RunState.RUNNING), skip=0, limit=_RUNS)
    over, _ = browse_runs(lab.store, (RunState.FINISHED, RunState.CANCELLED), skip=0, limit=_RUNS)
    schedules, watch = list_schedules(lab.store), watch_over(lab.store)
    suites = [_suite(lab.store, find_run(lab.store, run_id), schedules, watch) for run_id in latest]
    return Overview(
        untriaged=sum(each.cases for each in groups),
        groups=groups[:_GROUPS],
        flaky=sum(each.cases for each in flaky),
        has_gaps=bool(watch.blind_spots)
        or any(_may_hide_a_regression(lab.store, each) for each in suites if each.gaps),
        suites=suites,
        unfinished_runs=going,
        unfinished_total=going_total,
        recent_runs=over,
        health=_health(lab, schedules, watch),
    )


def _suite(store: Store, run: Run, schedules: Sequence[StoredSchedule], watch: Watch) -> SuiteOverview:
    with store.reading() as session:
        before, gaps = previous_run(session, run), [*gaps_of(session, run.id), *_overtaken(session, run)]
        its_schedules = (each.schedule.name for each in schedules if each.suite_name == run.name)
        if not gaps:
            gaps = [f'Schedule "{name}": {each}' for name in its_schedules for each in watch.schedules.get(name, ())]
        scores, news = target_scores(session, run.id, before), news_counts(session, run.id)
        return SuiteOverview(run, before, scores, news, gaps, left_out_of(session, run.id))


def _may_hide_a_regression(store: Store, suite: SuiteOverview) -> bool:
    with store.reading() as session:
        return may_hide_a_regression(session, suite.run.id) or any(_overtaken(session, suite.run))


def _overtaken(session: Session, run: Run) -> Iterator[str]:
    """Later runs of its name that are over, and would stand here if the history had taken them in."""
    later = select(RunRow).where(RunRow.name == run.name, RunRow.id > run.id).order_by(RunRow.id.desc())
    for row in session.scalars(later.limit(_RUNS)):
        if (extent := extent_of(row)).was_cancelled:
            yield f"The later run {row.id} was cancelled."
        elif not extent.is_going:
            yield f"The later run {row.id} has not been compared with the history yet."


def _health(lab: Lab, schedules: Sequence[StoredSchedule], watch: Watch) -> LabHealth:
    workers = list_workers(lab.store)
    states, free = Counter(each.state for each in workers), shutil.disk_usage(lab.settings.home).free
    broker_is_up = lab.broker.is_up() if lab.broker else None
    with lab.store.reading() as session:
        query = select(BatchRow.problem, func.sum(BatchRow.remaining)).where(UNFINISHED).group_by(BatchRow.problem)
        pending = dict(session.execute(query.order_by(BatchRow.problem)).all())
    problems = []
    if broker_is_up is False:
        problems.append("The broker does not answer, so no work reaches the workers.")
    if not states[WorkerState.READY]:
        problems.append("No worker is ready. Start one with: opverify worker")
    for each in workers:
        if each.state in (WorkerState.QUARANTINED, WorkerState.SILENT):
            ending = f": {each.sickness}" if each.sickness else "."
            problems.append(f'Worker "{each.profile.name}" is {each.state}{ending}')
    problems += [f"{count:,} waiting. {problem}" for problem, count in pending.items() if problem]
    problems += watch.problems
    if free < _LITTLE_DISK:
        problems.append("The server's disk is nearly full. Free space with: opverify prune")
    due, name = min(((each.next_due, each.schedule.name) for each in schedules if each.next_due), default=(None, None))
    counts = {state: states[state] for state in WorkerState if states[state]}
    return LabHealth(problems, counts, sum(pending.values()), broker_is_up, free, name, due)
