"""The home page's figures."""

from opverify.pipeline.store.roles import Role
from opverify.web.api.frame import ApiRoutes
from opverify.web.context import current_lab
from opverify.workers.server.overview import Overview, overview_of

routes = ApiRoutes("overview")


@routes.operation("GET", "/overview", "get_overview", Role.VIEWER)
def show() -> Overview:
    """New regressions, each suite's latest run against the one before, what is running, and the lab's health."""
    return overview_of(current_lab())
