"""Regressions, and their triage."""

from typing import Annotated

from pydantic import Field

from opverify.pipeline.history import triage
from opverify.pipeline.history.causes import (
    ChangeGroup,
    Number,
    RegressionFilter,
    browse_regressions,
    regression_groups,
    regression_numbers,
)
from opverify.pipeline.history.changes import ChangeSide, Regression
from opverify.pipeline.history.regressions import find_regression, series_around
from opverify.pipeline.spec.base import Spec
from opverify.pipeline.spec.results import Record
from opverify.pipeline.spec.rules import ToleranceRule
from opverify.pipeline.store.roles import Role
from opverify.web.api.frame import api_routes, operation
from opverify.web.api.paging import Page, Paging
from opverify.web.context import current_lab, current_user

routes = api_routes("regressions")

Note = Annotated[str, Field(max_length=2000)]


class RegressionsQuery(Paging, RegressionFilter):
    pass


class RegressionDetail(Regression):
    series: list[ChangeSide]
    """The latest results of its case and target, the earliest first."""
    group_size: int
    """How many have the same kind, state, target, device and likely cause, itself among them."""


class Choice(Spec):
    ids: Annotated[tuple[Number, ...], Field(min_length=1, max_length=500)]
    group: bool = False
    """Also the others with the same likely cause."""


class RegressionAcknowledgement(Choice):
    reason: Note = ""


class RegressionLink(Choice):
    link: Note
    """Where the issue is tracked."""
    reason: Note = ""


class RegressionAcceptance(Choice):
    reason: Note
    rule: ToleranceRule | None = None
    """Limits, which are stored as a rule for the case and target of each."""


class TriageOutcome(Record):
    regression_ids: list[int]
    rule_ids: list[int] = []
    """Those that an acceptance has stored."""


@routes.get("/regressions")
@operation("list_regressions", Role.VIEWER)
def index(query: RegressionsQuery) -> Page[Regression]:
    """Regressions, the newest first. By default the open ones."""
    return regressions_page(query)


@routes.get("/regressions/groups")
@operation("list_regression_groups", Role.VIEWER)
def groups(query: RegressionsQuery) -> Page[ChangeGroup]:
    """Regressions grouped by their likely cause. The gravest kind comes first, and of that the largest group."""
    with current_lab().store.reading() as session:
        return query.cut(regression_groups(session, query))


@routes.get("/regressions/<int:regression_id>")
@operation("get_regression", Role.VIEWER)
def show(regression_id: int) -> RegressionDetail:
    """A regression, what was said about it, and its series."""
    return regression_in_full(regression_id)


@routes.post("/regressions/acknowledge")
@operation("acknowledge_regressions", Role.MEMBER)
def acknowledge(body: RegressionAcknowledgement) -> TriageOutcome:
    """Say that someone has seen to regressions. They stay open, and still fail runs."""
    return carry_out(body)


@routes.post("/regressions/known")
@operation("mark_regressions_known", Role.MEMBER)
def known(body: RegressionLink) -> TriageOutcome:
    """Mark regressions as a known issue. They stay open until they are fixed, but fail no run."""
    return carry_out(body)


@routes.post("/regressions/accept")
@operation("accept_regressions", Role.MEMBER)
def accept(body: RegressionAcceptance) -> TriageOutcome:
    """Close regressions as the new normal."""
    return carry_out(body)


def regressions_page(query: RegressionsQuery) -> Page[Regression]:
    with current_lab().store.reading() as session:
        found, total = browse_regressions(session, query, skip=query.skip, limit=query.per_page)
    return query.answer(found, total)


def regression_in_full(regression_id: int) -> RegressionDetail:
    with current_lab().store.reading() as session:
        found = find_regression(session, regression_id)
        series = series_around(session, found.before)
        group_size = len(regression_numbers(session, RegressionFilter(state="all", group=regression_id)))
    return RegressionDetail(**dict(found), series=series, group_size=group_size)


def carry_out(step: RegressionAcknowledgement | RegressionLink | RegressionAcceptance) -> TriageOutcome:
    store, rules = current_lab().store, []
    chosen = triage.chosen_regressions(store, step.ids, with_groups=step.group)
    signed = {"author": current_user(), "reason": step.reason}
    match step:
        case RegressionAcknowledgement():
            triage.acknowledge(store, chosen, **signed)
        case RegressionLink():
            triage.mark_known(store, chosen, step.link, **signed)
        case RegressionAcceptance():
            rules = list(triage.accept(store, chosen, step.rule, **signed).values())
    return TriageOutcome(regression_ids=[each.id for each in chosen], rule_ids=rules)
