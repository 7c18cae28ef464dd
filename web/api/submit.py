"""Submitting a suite."""

from flask import request

from opverify.pipeline.errors import InvalidInput
from opverify.pipeline.limits import SUITE_BYTES
from opverify.pipeline.spec.reading import parse_suite
from opverify.pipeline.spec.results import Record
from opverify.pipeline.spec.suites import Suite
from opverify.pipeline.store.roles import Role
from opverify.web.api.accepting import KEY_HEADER, Accepted, accepted, idempotency_key
from opverify.web.api.frame import JSON, api_routes, operation
from opverify.web.context import current_lab, current_user
from opverify.web.run_options import RunOptions
from opverify.web.security import takes_up_to
from opverify.workers.client import Selection

routes = api_routes("submit")


class DefaultTargets(Record):
    targets: list[str]


@routes.post("/runs")
@takes_up_to(SUITE_BYTES)
@operation(Role.MEMBER, status=202, takes={JSON: Suite, "application/yaml": Suite}, headers=KEY_HEADER)
def suite(query: RunOptions) -> Accepted:
    """Start a run of a suite.

    Its paths are those that uploads were given.
    """
    try:
        text = request.get_data().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InvalidInput("The body is not UTF-8 text. Send a suite as JSON; files go to /api/v1/uploads.") from None
    return _submitted(Selection(suite=parse_suite(text, "The body")), query)


@routes.post("/selections")
@takes_up_to(SUITE_BYTES)
@operation(Role.MEMBER, status=202, headers=KEY_HEADER)
def selection(query: RunOptions, body: Selection) -> Accepted:
    """Start a run of some of a suite's cases."""
    return _submitted(body, query)


@routes.get("/default-targets")
@operation(Role.VIEWER)
def default_targets(query: RunOptions) -> DefaultTargets:
    """The targets that a suite gets if it names none."""
    return DefaultTargets(targets=current_lab().default_targets(query.placement))


def _submitted(chosen: Selection, asked: RunOptions) -> Accepted:
    how = (asked.urgency, asked.placement, asked.diagnosis, idempotency_key(), chosen.only)
    return accepted(current_lab().submit(chosen.suite, current_user(), *how))
