"""One result: what it found, its history, its diagnosis and its fix."""

from opverify.pipeline.spec.base import Spec
from opverify.pipeline.spec.diagnoses import DEFAULT_SECONDS
from opverify.pipeline.store.one_result import PastResult, RecordedResult, find_result, history_of
from opverify.pipeline.store.roles import Role
from opverify.web.api.frame import ApiRoutes, set_location
from opverify.web.api.paging import Page, Paging
from opverify.web.context import current_lab, current_user
from opverify.web.run_options import Seconds
from opverify.workers.queue.diagnoses import (
    ResultDiagnosis,
    ResultFix,
    ask_for_diagnosis,
    cancel_diagnosis,
    diagnosis_of,
    fix_of,
)

routes = ApiRoutes("results")


class NewDiagnosis(Spec):
    seconds: Seconds = DEFAULT_SECONDS
    """The time budget; the layer table has as much again."""


class NewFix(Spec):
    seconds: Seconds = DEFAULT_SECONDS
    """The time budget of the search. A diagnosis that the result lacks comes first, and has its own."""


@routes.operation("GET", "/results/<int:result_id>", "get_result", Role.VIEWER)
def show(result_id: int) -> RecordedResult:
    """One result, as in the JSON report, with its run and its regressions."""
    return find_result(current_lab().store, result_id)


@routes.operation("GET", "/results/<int:result_id>/history", "list_result_history", Role.VIEWER)
def history(result_id: int, query: Paging) -> Page[PastResult]:
    """The results of the same case, target and class of device, the latest first."""
    return query.answer(*history_of(current_lab().store, result_id, query.skip, query.per_page))


@routes.operation("GET", "/results/<int:result_id>/diagnosis", "get_diagnosis", Role.VIEWER)
def diagnosis(result_id: int) -> ResultDiagnosis:
    """A result's culprits, reproducers and layers, and how far a request for them has come."""
    return diagnosis_of(current_lab().store, result_id)


@routes.operation("POST", "/results/<int:result_id>/diagnosis", "diagnose_result", Role.MEMBER, status=202)
def diagnose(result_id: int, body: NewDiagnosis) -> ResultDiagnosis:
    """Have a worker diagnose a result.

    The result gains what is found. Its verdict, its run and the history stay as they are.
    """
    ask_for_diagnosis(current_lab().store, result_id, current_user(), body.seconds)
    current_lab().wake()
    set_location("api_results.diagnosis", result_id=result_id)
    return diagnosis_of(current_lab().store, result_id)


@routes.operation("POST", "/results/<int:result_id>/diagnosis/cancel", "cancel_diagnosis", Role.MEMBER)
def stop_diagnosing(result_id: int) -> ResultDiagnosis:
    """Cancel a result's diagnosis, if one is under way."""
    cancel_diagnosis(current_lab().store, result_id, current_user())
    return diagnosis(result_id)


@routes.operation("GET", "/results/<int:result_id>/fix", "get_fix", Role.VIEWER)
def fix(result_id: int) -> ResultFix:
    """A result's fix or what was tried, and how far a request for one has come."""
    return fix_of(current_lab().store, result_id)


@routes.operation("POST", "/results/<int:result_id>/fix", "fix_result", Role.MEMBER, status=202)
def find_fix(result_id: int, body: NewFix) -> ResultFix:
    """Have a worker search for a converted file that is right.

    The result gains what is found. Its verdict, its run and the history stay as they are.
    """
    ask_for_diagnosis(current_lab().store, result_id, current_user(), body.seconds, fix=True)
    current_lab().wake()
    set_location("api_results.fix", result_id=result_id)
    return fix_of(current_lab().store, result_id)


@routes.operation("POST", "/results/<int:result_id>/fix/cancel", "cancel_fix", Role.MEMBER)
def stop_fixing(result_id: int) -> ResultFix:
    """Cancel the search for a result's fix, if one is under way."""
    cancel_diagnosis(current_lab().store, result_id, current_user(), fix=True)
    return fix(result_id)
