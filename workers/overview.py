"""What someone wants to know first thing in the morning."""

import shutil
from collections import Counter
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import func, select

from opverify.pipeline.history.kinds import ChangeKind
from opverify.pipeline.history.scores import TargetScore, previous_run, target_scores
from opverify.pipeline.limits import GIB
from opverify.pipeline.store.causes import ChangeGroup, RegressionFilter, news_counts, regression_groups
from opverify.pipeline.store.database import Store
from opverify.pipeline.store.runs import Run, browse_runs, find_run
from opverify.pipeline.store.suites import runs_of_suite, suite_names
from opverify.pipeline.store.tables import BatchRow, RunState
from opverify.workers.batch_rows import UNFINISHED
from opverify.workers.lab import Lab
from opverify.workers.roster import WorkerState, list_workers
from opverify.workers.schedules import list_schedules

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
    suites: list[SuiteOverview]
    unfinished_runs: list[Run]  # the newest few
    unfinished_total: int
    recent_runs: list[Run]
    health: LabHealth


def overview_of(lab: Lab) -> Overview:
    with lab.store.reading() as session:
        groups = regression_groups(session, RegressionFilter(triage="none"))
        latest = [run_id for name in suite_names(session)[:_SUITES] for run_id in runs_of_suite(session, name, 1)]
    going, going_total = browse_runs(lab.store, (RunState.QUEUED, RunState.RUNNING), skip=0, limit=_RUNS)
    over, _ = browse_runs(lab.store, (RunState.FINISHED, RunState.CANCELLED), skip=0, limit=_RUNS)
    return Overview(
        untriaged=sum(each.cases for each in groups),
        groups=groups[:_GROUPS],
        suites=[_suite(lab.store, find_run(lab.store, run_id)) for run_id in latest],
        unfinished_runs=going,
        unfinished_total=going_total,
        recent_runs=over,
        health=_health(lab),
    )


def _suite(store: Store, run: Run) -> SuiteOverview:
    with store.reading() as session:
        before = previous_run(session, run)
        return SuiteOverview(run, before, target_scores(session, run.id, before), news_counts(session, run.id))


def _health(lab: Lab) -> LabHealth:
    workers, schedules = list_workers(lab.store), list_schedules(lab.store)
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
    problems += [f'Schedule "{each.schedule.name}": {each.note}' for each in schedules if each.note]
    if free < _LITTLE_DISK:
        problems.append("The server's disk is nearly full. Free space with: opverify prune")
    due, name = min(((each.next_due, each.schedule.name) for each in schedules if each.next_due), default=(None, None))
    counts = {state: states[state] for state in WorkerState if states[state]}
    return LabHealth(problems, counts, sum(pending.values()), broker_is_up, free, name, due)
