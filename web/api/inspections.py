"""Looking into an uploaded model."""

from opverify.pipeline.spec.cases import ModelCase
from opverify.pipeline.store.roles import Role
from opverify.web.api.frame import ApiRoutes, set_location
from opverify.web.context import current_lab, current_user
from opverify.workers.queue.inspections import ModelInspection, ask_for_inspection, find_inspection

routes = ApiRoutes("inspections")


@routes.operation("POST", "/inspections", "inspect_model", Role.MEMBER, status=202)
def ask(body: ModelCase) -> ModelInspection:
    """Have a worker list a model's inputs, outputs and ops, and the hints that it needs.

    The body is a model case, with the path of an upload. For a day, the same body gets the same inspection.
    """
    inspection = ask_for_inspection(current_lab().store, body, current_user())
    current_lab().wake()
    set_location("api_inspections.show", inspection_id=inspection.id)
    return inspection


@routes.operation("GET", "/inspections/<int:inspection_id>", "get_inspection", Role.VIEWER)
def show(inspection_id: int) -> ModelInspection:
    """An inspection. Once it has finished, it has either `model` or `problem`."""
    return find_inspection(current_lab().store, inspection_id)
