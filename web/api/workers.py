"""Workers and devices."""

from datetime import datetime

from opverify.pipeline.spec.base import Spec
from opverify.pipeline.spec.results import Record
from opverify.pipeline.store.roles import Role
from opverify.web.api.frame import ApiRoutes
from opverify.web.api.paging import Page, Paging
from opverify.web.context import current_lab
from opverify.workers.queue.roster import WorkerState, list_workers, set_drained

routes = ApiRoutes("workers")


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


class WorkerName(Spec):
    name: str


def all_workers() -> list[Worker]:
    return [Worker.model_validate(member.as_json()) for member in list_workers(current_lab().store)]


@routes.operation("GET", "/workers", "list_workers", Role.VIEWER)
def index(query: Paging) -> Page[Worker]:
    """The workers and devices that are there, and those that went silent within a day."""
    return query.cut(all_workers())


@routes.operation("POST", "/workers/drain", "drain_worker", Role.ADMIN)
def drain(body: WorkerName) -> None:
    """Let a worker finish its batches, and give it no more, even after a restart."""
    set_drained(current_lab().store, body.name, True)


@routes.operation("POST", "/workers/resume", "resume_worker", Role.ADMIN)
def resume(body: WorkerName) -> None:
    """Give work to a drained worker again."""
    set_drained(current_lab().store, body.name, False)
    current_lab().wake()
