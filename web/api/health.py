"""What monitors ask."""

from typing import Literal

from flask import Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from opverify.pipeline.spec.results import Record
from opverify.pipeline.store.roles import Role
from opverify.pipeline.store.runs import list_runs
from opverify.web.access import ANYONE
from opverify.web.api.frame import ApiRoutes
from opverify.web.context import current_lab
from opverify.workers.server.metrics import LabCollector

routes = ApiRoutes("health", prefix="")


class Health(Record):
    status: Literal["ok"]


@routes.operation("GET", "/healthz", "get_health", ANYONE)
def health() -> Health:
    """Whether the server can take a run, which needs the database but not the broker."""
    list_runs(current_lab().store, limit=0)
    return Health(status="ok")


@routes.operation("GET", "/metrics", "get_metrics", Role.VIEWER, gives={"text/plain": str})
def metrics() -> Response:
    """Metrics for Prometheus."""
    lab = current_lab()
    collector = LabCollector(lab.store, lab.settings.home, lab.broker.is_up() if lab.broker else None)
    return Response(generate_latest(collector), content_type=CONTENT_TYPE_LATEST)
