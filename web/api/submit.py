"""Submitting a suite."""

from typing import Literal

from flask import request

from opverify.pipeline.core.errors import InvalidInput, suggest
from opverify.pipeline.core.limits import SUITE_BYTES
from opverify.pipeline.ops.builtin import find_builtin_suite
from opverify.pipeline.spec.base import Spec
from opverify.pipeline.spec.cases import Targets
from opverify.pipeline.spec.jobs import Plan
from opverify.pipeline.spec.reading import parse_suite
from opverify.pipeline.spec.results import Record
from opverify.pipeline.spec.suites import DEFAULT_SEED, Seed, Suite
from opverify.pipeline.store.roles import Role
from opverify.web.api.frame import JSON, ApiRoutes
from opverify.web.api.runs import KeyHeader, StartedRun, accepted, idempotency_key
from opverify.web.context import current_lab, current_user
from opverify.web.run_options import PlacementOptions, RunOptions
from opverify.web.security import takes_up_to
from opverify.workers.client.remote_run import SuiteSelection
from opverify.workers.periodic.nightly import with_smallest_cases
from opverify.workers.queue.batches import run_with_key, submit_run
from opverify.workers.queue.planning import default_targets, plan_for_the_lab

routes = ApiRoutes("submit")


class BuiltinSuiteOptions(Spec):
    targets: Targets = ()
    seed: Seed = DEFAULT_SEED
    timing: bool = False


class DefaultTargetsQuery(PlacementOptions):
    format: Literal["tensorflow", "onnx"] = "tensorflow"
    """Of the case's source."""


class DefaultTargets(Record):
    targets: list[str]


@routes.operation(
    "POST",
    "/runs",
    "submit_suite",
    Role.MEMBER,
    status=202,
    takes={JSON: Suite, "application/yaml": Suite},
    headers=KeyHeader,
)
@takes_up_to(SUITE_BYTES)
def suite(query: RunOptions) -> StartedRun:
    """Start a run of a suite.

    Its paths are those that uploads were given.
    """
    try:
        text = request.get_data().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InvalidInput("The body is not UTF-8 text. Send a suite as JSON; files go to /api/v1/uploads.") from None
    return selection(query, SuiteSelection(suite=parse_suite(text, "The body")))


@routes.operation("POST", "/selections", "submit_selection", Role.MEMBER, status=202, headers=KeyHeader)
@takes_up_to(SUITE_BYTES)
def selection(query: RunOptions, body: SuiteSelection) -> StartedRun:
    """Start a run of some of a suite's cases."""
    store, user, key = current_lab().store, current_user(), idempotency_key()
    if key and (earlier := run_with_key(store, user, key)):
        return accepted(earlier)
    plan = plan_for_the_lab(store, body.suite, query.placement)
    if body.only is not None:
        plan = _selected(plan, set(body.only))
    plan = plan.with_diagnosis(query.diagnosis)
    run_id = submit_run(store, plan, user, query.urgency, query.placement, key, needs_history=query.needs_history)
    return accepted(run_id)


@routes.operation("POST", "/suites/<name>/runs", "submit_builtin_suite", Role.MEMBER, status=202, headers=KeyHeader)
def built_in(name: str, query: RunOptions, body: BuiltinSuiteOptions) -> StartedRun:
    """Start a run of a built-in suite."""
    suite = with_smallest_cases(current_lab().store, find_builtin_suite(name))
    return selection(query, SuiteSelection(suite=suite.model_copy(update=dict(body))))


@routes.operation("GET", "/default-targets", "get_default_targets", Role.VIEWER)
def defaults(query: DefaultTargetsQuery) -> DefaultTargets:
    """The targets that a suite gets if it names none."""
    return DefaultTargets(targets=default_targets(current_lab().store, query.placement, query.format))


def _selected(plan: Plan, names: set[str]) -> Plan:
    known = [job.name for job in plan.outline]
    for name in names.difference(known):
        raise InvalidInput(f'The suite has no case "{name}" on this server. {suggest(name, known)}')
    return plan.model_copy(update={"jobs": tuple(job for job in plan.jobs if job.name in names)})
