"""Workers and devices."""

from datetime import datetime
from typing import Self

from opverify.pipeline.spec.base import Spec
from opverify.pipeline.spec.results import Record
from opverify.pipeline.store.roles import Role
from opverify.web.api.frame import api_routes, operation
from opverify.web.api.paging import Page, Paging
from opverify.web.context import current_lab
from opverify.workers.queue.roster import Member, WorkerState, list_workers, set_drained

routes = api_routes("workers")


class Worker(Record):
    name: str
    host: str
    is_device: bool
    device_class: str | None
    labels: list[str]
    targets: list[str]
    versions: dict[str, str]
    slots: int
    state: WorkerState
    sickness: str | None
    """Why it is quarantined."""
    seen_at: datetime
    batches: int
    """How many it holds."""

    @classmethod
    def of(cls, member: Member) -> Self:
        return cls.model_validate(member.as_json())


class WorkerName(Spec):
    name: str


def all_workers() -> list[Worker]:
    return [Worker.of(member) for member in list_workers(current_lab().store)]


@routes.get("/workers")
@operation("list_workers", Role.VIEWER)
def index(query: Paging) -> Page[Worker]:
    """The workers and devices that are there, and those that went silent within a day."""
    return query.cut(all_workers())


@routes.post("/workers/drain")
@operation("drain_worker", Role.ADMIN)
def drain(body: WorkerName) -> None:
    """Let a worker finish its batches, and give it no more, even after a restart."""
    set_drained(current_lab().store, body.name, True)


@routes.post("/workers/resume")
@operation("resume_worker", Role.ADMIN)
def resume(body: WorkerName) -> None:
    """Give work to a drained worker again."""
    set_drained(current_lab().store, body.name, False)
    current_lab().wake()
