"""Where digests go, and whether they arrived. The operator sets destinations, since the server calls them."""

from datetime import datetime
from typing import Literal

from opverify.pipeline.spec.results import Record
from opverify.pipeline.store.deliveries import list_deliveries, list_destinations
from opverify.pipeline.store.roles import Role
from opverify.web.api.frame import ApiRoutes
from opverify.web.api.paging import Page, Paging
from opverify.web.context import current_lab

routes = ApiRoutes("digests")

_LATEST = 500


class DigestDestination(Record):
    name: str
    url: str
    """Only the service and the host."""


class DigestDelivery(Record):
    id: int
    destination: str
    run_id: int | None
    title: str
    state: Literal["waiting", "retrying", "delivered", "failed"]
    attempts: int
    problem: str | None
    created_at: datetime


def all_destinations() -> list[DigestDestination]:
    return [DigestDestination(name=each.name, url=each.shown) for each in list_destinations(current_lab().store)]


@routes.operation("GET", "/digests/destinations", "list_digest_destinations", Role.ADMIN)
def destinations(query: Paging) -> Page[DigestDestination]:
    """The destinations, without their secrets."""
    return query.cut(all_destinations())


@routes.operation("GET", "/digests/deliveries", "list_digest_deliveries", Role.ADMIN)
def deliveries(query: Paging) -> Page[DigestDelivery]:
    """The latest 500 deliveries, the newest first."""
    found = list_deliveries(current_lab().store, _LATEST)
    return query.cut([DigestDelivery.model_validate(each, from_attributes=True) for each in found])
