"""Schedules. They go by number, since a name may hold what a path cannot."""

from datetime import datetime
from typing import Annotated, Self

from pydantic import Discriminator, Field, Tag

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.core.limits import SUITE_BYTES
from opverify.pipeline.spec.base import Spec
from opverify.pipeline.spec.results import Record
from opverify.pipeline.spec.suites import Suite
from opverify.pipeline.store.roles import Role
from opverify.web.api.frame import ApiRoutes, set_location
from opverify.web.api.paging import Page, Paging
from opverify.web.context import current_lab, current_user
from opverify.web.security import takes_up_to
from opverify.workers.periodic.scheduler import add_schedule, run_now
from opverify.workers.periodic.schedules import (
    LONGEST_EXPLORATION,
    USUAL_EXPLORATION,
    Schedule,
    StoredSchedule,
    find_schedule,
    list_schedules,
    pause_schedule,
    remove_schedule,
    resume_schedule,
)
from opverify.workers.periodic.watch import schedule_problems
from opverify.workers.protocol.routing import Name, Placement

routes = ApiRoutes("schedules")

_TIMES_SHOWN = 5

NameOrSuite = Annotated[
    Annotated[str, Tag("built-in")] | Annotated[Suite, Tag("own")],
    Discriminator(lambda given: "built-in" if isinstance(given, str) else "own"),
]


class _Settings(Spec):
    name: Name
    cron: str = Field(examples=["30 2 * * 1-5"])
    """Minute, hour, day, month and weekday, or a shorthand such as @daily."""
    time_zone: str = "UTC"
    targets: tuple[str, ...] = ()
    """They replace the suite's. NAME@latest follows a runtime's releases."""
    device: Name | None = None
    """Execute on this device worker, or on `any`."""
    label: Name | None = None
    """Execute on a worker with this label."""
    timing: bool = False
    """Also time the cases, so that slowdowns are seen."""
    fresh_seed: bool = False
    """Follow each run with one that has a new seed."""
    seconds: Annotated[float, Field(gt=0, le=LONGEST_EXPLORATION)] = USUAL_EXPLORATION
    """How long the suite `explore` goes on."""


class ScheduleSummary(_Settings):
    id: int
    suite: str
    """Its name."""
    is_builtin: bool
    author: str
    paused: bool
    next_times: list[datetime]
    """Empty while it is paused."""
    last_run_id: int | None
    note: str | None
    """Why its latest slot has no run."""
    problems: list[str]
    """That, a slot that is overdue, and what its latest run did not compare."""

    @classmethod
    def of(cls, stored: StoredSchedule) -> Self:
        schedule, times = stored.schedule, [stored.next_due] if stored.next_due else []
        while 0 < len(times) < _TIMES_SHOWN:
            times.append(schedule.slot_after(times[-1]))
        return cls(
            **schedule.model_dump(exclude={"suite", "placement"}),
            **schedule.placement.model_dump(include={"device", "label"}),
            id=stored.id,
            suite=stored.suite_name or schedule.name,
            is_builtin=isinstance(schedule.suite, str),
            author=stored.author,
            paused=not times,
            next_times=times,
            last_run_id=stored.last_run_id,
            note=stored.note,
            problems=schedule_problems(current_lab().store, stored),
        )


class NewSchedule(_Settings):
    suite: NameOrSuite | None = Field(default=None, examples=["smoke"])
    """A built-in suite's name, `explore`, or a suite whose paths are uploads.

    Only a change may leave it out, to keep it.
    """

    def save(self, earlier: StoredSchedule | None = None, seen: str | None = None) -> ScheduleSummary:
        if earlier and earlier.schedule.name != self.name:
            raise InvalidInput(f'A schedule keeps its name, here "{earlier.schedule.name}". Add a new one instead.')
        if (suite := earlier.schedule.suite if earlier and self.suite is None else self.suite) is None:
            raise InvalidInput("A schedule needs a suite: a built-in one's name, or one of your own.")
        same = self.model_dump(exclude={"suite", "device", "label"})
        schedule = Schedule(**same, suite=suite, placement=Placement(device=self.device, label=self.label))
        store = current_lab().store
        add_schedule(store, schedule, current_user(), replace=earlier is not None, seen=seen)
        return ScheduleSummary.of(find_schedule(store, schedule.name))


class StartedRuns(Record):
    run_ids: list[int]
    """The run with the suite's seed, and perhaps one with a fresh seed."""


def stored(schedule_id: int) -> StoredSchedule:
    return find_schedule(current_lab().store, schedule_id)


@routes.operation("GET", "/schedules", "list_schedules", Role.VIEWER)
def index(query: Paging) -> Page[ScheduleSummary]:
    """The schedules, the oldest first."""
    page = query.cut(list_schedules(current_lab().store))
    return query.answer([ScheduleSummary.of(each) for each in page.items], page.total)


@routes.operation("POST", "/schedules", "add_schedule", Role.MEMBER, status=201)
@takes_up_to(SUITE_BYTES)
def add(body: NewSchedule) -> ScheduleSummary:
    """Add a schedule.

    Its suite is checked now, as a submitted one is, and again at each slot.
    """
    added = body.save()
    set_location("api_schedules.show", schedule_id=added.id)
    return added


@routes.operation("GET", "/schedules/<int:schedule_id>", "get_schedule", Role.VIEWER)
def show(schedule_id: int) -> ScheduleSummary:
    """A schedule and its next times."""
    return ScheduleSummary.of(stored(schedule_id))


@routes.operation("PUT", "/schedules/<int:schedule_id>", "change_schedule", Role.MEMBER)
@takes_up_to(SUITE_BYTES)
def change(schedule_id: int, body: NewSchedule) -> ScheduleSummary:
    """Replace a schedule. It keeps its name and its runs, and stays paused if it was."""
    return body.save(stored(schedule_id))


@routes.operation("DELETE", "/schedules/<int:schedule_id>", "remove_schedule", Role.MEMBER)
def remove(schedule_id: int) -> None:
    """Remove a schedule. Its runs stay."""
    remove_schedule(current_lab().store, stored(schedule_id).schedule.name)


@routes.operation("POST", "/schedules/<int:schedule_id>/pause", "pause_schedule", Role.MEMBER)
def pause(schedule_id: int) -> ScheduleSummary:
    """Start no more runs of a schedule. One that is going carries on."""
    pause_schedule(current_lab().store, stored(schedule_id).schedule.name)
    return show(schedule_id)


@routes.operation("POST", "/schedules/<int:schedule_id>/resume", "resume_schedule", Role.MEMBER)
def resume(schedule_id: int) -> ScheduleSummary:
    """Go on with a paused schedule, from its next slot."""
    resume_schedule(current_lab().store, stored(schedule_id).schedule.name)
    return show(schedule_id)


@routes.operation("POST", "/schedules/<int:schedule_id>/run", "run_schedule", Role.MEMBER, status=202)
def run(schedule_id: int) -> StartedRuns:
    """Queue a schedule's run now, also while it is paused."""
    runs = run_now(current_lab().store, stored(schedule_id).schedule.name, current_user())
    current_lab().wake()
    return StartedRuns(run_ids=runs)
