"""Pinned runs, with which later runs of the same name are compared."""

from opverify.pipeline.history.baselines import Baseline, list_baselines, pin_baseline, unpin_baseline
from opverify.pipeline.store.roles import Role
from opverify.web.api.frame import ApiRoutes
from opverify.web.api.paging import Page, Paging
from opverify.web.context import current_lab, current_user

routes = ApiRoutes("baselines")


@routes.operation("GET", "/baselines", "list_baselines", Role.VIEWER)
def index(query: Paging) -> Page[Baseline]:
    """The pinned runs."""
    return query.cut(list_baselines(current_lab().store))


@routes.operation("PUT", "/baselines/<int:run_id>", "pin_baseline", Role.MEMBER)
def pin(run_id: int) -> Baseline:
    """Make a run the baseline for later runs of its name, in place of any other."""
    return pin_baseline(current_lab().store, run_id, current_user())


@routes.operation("DELETE", "/baselines/<int:run_id>", "unpin_baseline", Role.MEMBER)
def unpin(run_id: int) -> None:
    """Go back to comparing each run with the one before."""
    unpin_baseline(current_lab().store, run_id)
