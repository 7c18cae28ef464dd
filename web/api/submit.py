"""Submitting a suite."""

from flask import request

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.core.limits import SUITE_BYTES
from opverify.pipeline.ops.builtin import find_builtin_suite
from opverify.pipeline.spec.base import Spec
from opverify.pipeline.spec.cases import Targets
from opverify.pipeline.spec.reading import parse_suite
from opverify.pipeline.spec.results import Record
from opverify.pipeline.spec.suites import DEFAULT_SEED, Seed, Suite
from opverify.pipeline.store.roles import Role
from opverify.web.api.accepting import KeyHeader, StartedRun, accepted, idempotency_key
from opverify.web.api.frame import JSON, api_routes, operation
from opverify.web.context import current_lab, current_user
from opverify.web.run_options import PlacementOptions, RunOptions
from opverify.web.security import takes_up_to
from opverify.workers.client.remote_run import SuiteSelection
from opverify.workers.queue.planning import default_targets

routes = api_routes("submit")


class BuiltinSuiteOptions(Spec):
    targets: Targets = ()
    seed: Seed = DEFAULT_SEED
    timing: bool = False


class DefaultTargets(Record):
    targets: list[str]


@routes.post("/runs")
@takes_up_to(SUITE_BYTES)
@operation("submit_suite", Role.MEMBER, status=202, takes={JSON: Suite, "application/yaml": Suite}, headers=KeyHeader)
def suite(query: RunOptions) -> StartedRun:
    """Start a run of a suite.

    Its paths are those that uploads were given.
    """
    try:
        text = request.get_data().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InvalidInput("The body is not UTF-8 text. Send a suite as JSON; files go to /api/v1/uploads.") from None
    return _submitted(SuiteSelection(suite=parse_suite(text, "The body")), query)


@routes.post("/selections")
@takes_up_to(SUITE_BYTES)
@operation("submit_selection", Role.MEMBER, status=202, headers=KeyHeader)
def selection(query: RunOptions, body: SuiteSelection) -> StartedRun:
    """Start a run of some of a suite's cases."""
    return _submitted(body, query)


@routes.post("/suites/<name>/runs")
@operation("submit_builtin_suite", Role.MEMBER, status=202, headers=KeyHeader)
def built_in(name: str, query: RunOptions, body: BuiltinSuiteOptions) -> StartedRun:
    """Start a run of a built-in suite."""
    return _submitted(SuiteSelection(suite=find_builtin_suite(name).model_copy(update=dict(body))), query)


@routes.get("/default-targets")
@operation("get_default_targets", Role.VIEWER)
def defaults(query: PlacementOptions) -> DefaultTargets:
    """The targets that a suite gets if it names none."""
    return DefaultTargets(targets=default_targets(current_lab().store, query.placement))


def _submitted(chosen: SuiteSelection, asked: RunOptions) -> StartedRun:
    run_id = current_lab().submit(
        chosen.suite,
        current_user(),
        asked.urgency,
        asked.placement,
        asked.diagnosis,
        idempotency_key(),
        chosen.only,
        needs_history=asked.needs_history,
    )
    return accepted(run_id)
