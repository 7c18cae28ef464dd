"""Starting the runs of schedules that are due."""

import logging
import secrets
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from sqlalchemy import select
from sqlalchemy.orm import Session

from opverify.pipeline.core.documents import from_document
from opverify.pipeline.core.errors import InvalidInput, OpverifyError, about, suggest
from opverify.pipeline.history.cron import known_time_zone
from opverify.pipeline.history.digest import one_line
from opverify.pipeline.history.releases import with_latest_looked_up
from opverify.pipeline.spec.jobs import Plan
from opverify.pipeline.spec.op_cases import OpCase
from opverify.pipeline.spec.suites import Suite
from opverify.pipeline.spec.targets import parse_target
from opverify.pipeline.store.database import Store, database_time
from opverify.pipeline.store.deliveries import Digest, queue_digest
from opverify.pipeline.store.history_tables import ScheduledRunRow, ScheduleRow
from opverify.pipeline.store.tables import RunRow
from opverify.pipeline.targets.registry import canonical_spec
from opverify.workers.periodic.nightly import with_smallest_cases
from opverify.workers.periodic.schedules import Schedule, locked_schedule, save_schedule
from opverify.workers.protocol.routing import Priority
from opverify.workers.queue.batches import NewRun
from opverify.workers.queue.planning import plan_for_the_lab

if TYPE_CHECKING:
    from opverify.workers.periodic.explorations import Exploration

log = logging.getLogger(__name__)

_FRESH_SEEDS = 1 << 31


def add_schedule(
    store: Store, schedule: Schedule, author: str, *, replace: bool = False, seen: str | None = None
) -> int:
    """It is planned once, so that its mistakes show now and not at night. Returns how many results a slot gives."""
    suite = schedule.suite
    if isinstance(suite, Suite) and not suite.name:  # the history of its models is kept under that name
        suite = suite.model_copy(update={"name": schedule.name})
    schedule = schedule.model_copy(update={"suite": suite, "time_zone": known_time_zone(schedule.time_zone)})
    schedule.slot_after(datetime.now(UTC))  # before the slow part
    with about("targets"):
        for target in schedule.targets:
            canonical_spec(parse_target(target))
    if isinstance(suite, Suite):
        from opverify.pipeline.ops.names import refuse_unknown_op  # it loads the catalogue

        with about("suite_text"):
            for op in dict.fromkeys(case.op for case in suite.cases if type(case) is OpCase and not case.op_libraries):
                refuse_unknown_op(op)
    total = sum(plan.total for plan in _planned(store, schedule, author)[0])
    save_schedule(store, schedule, author, replace=replace, seen=seen)
    return total


def start_due_schedules(store: Store, now: datetime | None = None) -> None:
    """However many slots have passed, a schedule starts once. `now` is by default the database's time."""
    with store.reading() as session:
        now = now or database_time(session)
        due = session.scalars(select(ScheduleRow).where(ScheduleRow.next_due <= now).order_by(ScheduleRow.id)).all()
        exploring = session.scalars(select(ScheduleRow.id).where(ScheduleRow.round_id.is_not(None))).all()
    for schedule_id in exploring:
        from opverify.workers.periodic.explorations import continue_exploration

        continue_exploration(store, schedule_id, now)
    for row in due:
        _take_slot(store, row, now)


def run_now(store: Store, name: str, author: str) -> list[int]:
    """Also while it is paused. Its slots stay as they are."""
    with store.writing() as session:
        schedule = from_document(Schedule, locked_schedule(session, name).document)
    slot = _Slot(store, schedule, f"{author}, by schedule {name}")
    with store.writing() as session:
        row = locked_schedule(session, name)
        if going := _run_under_way(session, row):
            raise InvalidInput(f'Run {going} of "{name}" is still going. Wait for it, or: opverify cancel {going}')
        return slot.start(session, row)


def plans_of(store: Store, schedule: Schedule) -> list[Plan]:
    """For one slot: the run with the fixed seed, and perhaps one with a fresh seed."""
    suite = _suite(store, schedule)
    suites = [suite]
    if schedule.fresh_seed:
        seed = (suite.seed + 1 + secrets.randbelow(_FRESH_SEEDS - 1)) % _FRESH_SEEDS
        suites.append(suite.model_copy(update={"seed": seed, "timing": False}))
    fixed, *fresh = (plan_for_the_lab(store, each, schedule.placement) for each in suites)
    return [fixed, *(each.model_copy(update={"name": f"{each.name} with seed {each.jobs[0].seed}"}) for each in fresh)]


def _take_slot(store: Store, seen: ScheduleRow, now: datetime) -> None:
    """The slot is taken and its runs are added in one transaction, so it is neither lost nor doubled."""
    schedule = from_document(Schedule, seen.document)
    slot, problem = None, None
    try:
        slot = _Slot(store, schedule, f"schedule {schedule.name}")
    except OpverifyError as error:
        problem = str(error)
    with store.writing() as session:
        row = session.get(ScheduleRow, seen.id, with_for_update=True)
        if row is None or (row.next_due, row.document) != (seen.next_due, seen.document):
            return
        row.next_due = schedule.slot_after(now)
        if going := _run_under_way(session, row):
            problem = f"Run {going} is still going, so slots are left out until it is over."
        if slot and problem is None:
            log.info("The schedule %s has started.", schedule.name, extra={"run": slot.start(session, row)[0]})
            return
        log.warning("The schedule %s has not started. %s", schedule.name, problem)
        if not (going and row.note == problem):  # a long run is told of once, not at each slot
            title = f"opverify schedule {schedule.name}: could not start"
            queue_digest(session, Digest(title, (one_line(str(problem)),)), None)
        row.note = problem


class _Slot:
    """The runs that start together. They are planned before the transaction that adds them."""

    def __init__(self, store: Store, schedule: Schedule, submitted_by: str) -> None:
        plans, self._exploration = _planned(store, schedule, submitted_by)
        self._runs = [NewRun(store, plan, submitted_by, Priority.BACKGROUND, schedule.placement) for plan in plans]

    def start(self, session: Session, row: ScheduleRow) -> list[int]:
        fixed, *fresh = (run.add_to(session).id for run in self._runs)
        if self._exploration:
            self._exploration.add_round(session, row, fixed)
        else:
            session.add(ScheduledRunRow(run_id=fixed, schedule_id=row.id))
        session.add_all(ScheduledRunRow(run_id=run_id, schedule_id=row.id, twin_id=fixed) for run_id in fresh)
        row.note = None
        return [fixed, *fresh]


def _planned(store: Store, schedule: Schedule, submitted_by: str) -> tuple[list[Plan], "Exploration | None"]:
    if not schedule.explores:
        return plans_of(store, schedule), None
    from opverify.workers.periodic.explorations import begin_exploration  # it loads the catalogue

    exploration, plan = begin_exploration(store, schedule, submitted_by)
    return [plan], exploration


def _run_under_way(session: Session, row: ScheduleRow) -> int | None:
    its_runs = select(RunRow.id).join(ScheduledRunRow, ScheduledRunRow.run_id == RunRow.id)
    going = its_runs.where(ScheduledRunRow.schedule_id == row.id, RunRow.finished_at.is_(None))
    return session.scalar(going.order_by(RunRow.id).limit(1)) or row.round_id


def _suite(store: Store, schedule: Schedule) -> Suite:
    # A server without schedules need not load the catalogue.
    from opverify.pipeline.ops.builtin import BUILTIN_SUITES, builtin_suite

    suite = builtin_suite(schedule.suite) if isinstance(schedule.suite, str) else schedule.suite
    if suite is None:
        others = suggest(str(schedule.suite), BUILTIN_SUITES)
        raise InvalidInput(f'This version of opverify has no built-in suite "{schedule.suite}". {others}')
    if isinstance(schedule.suite, str):
        suite = with_smallest_cases(store, suite)
    chosen = {"targets": schedule.targets or suite.targets, "timing": schedule.timing or suite.timing}
    return with_latest_looked_up(suite.model_copy(update=chosen))
