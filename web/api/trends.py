"""A suite's targets over its runs."""

from opverify.pipeline.history.trends import TrendFilter, Trends, trends_of
from opverify.pipeline.store.roles import Role
from opverify.web.api.frame import ApiRoutes
from opverify.web.context import current_lab

routes = ApiRoutes("trends")


@routes.operation("GET", "/trends", "get_trends", Role.VIEWER)
def show(query: TrendFilter) -> Trends:
    """Pass rate, error and latency of each target over the runs of a suite.

    Cancelled runs, re-runs and runs with a fresh seed are left out. Runs that retention has thinned out still count in
    full.
    """
    return trends_of(current_lab().store, query)
