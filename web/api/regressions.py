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
from opverify.pipeline.store.database import Store
from opverify.pipeline.store.roles import Role
from opverify.web.api.frame import ApiRoutes
from opverify.web.api.paging import Page, Paging
from opverify.web.context import current_lab, current_user

routes = ApiRoutes("regressions")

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
    untriaged: bool = False
    """Of those others, only the ones of which nobody has said anything."""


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


@routes.operation("GET", "/regressions", "list_regressions", Role.VIEWER)
def index(query: RegressionsQuery) -> Page[Regression]:
    """Regressions, the newest first. By default the open ones."""
    with current_lab().store.reading() as session:
        found, total = browse_regressions(session, query, skip=query.skip, limit=query.per_page)
    return query.answer(found, total)


@routes.operation("GET", "/regressions/groups", "list_regression_groups", Role.VIEWER)
def groups(query: RegressionsQuery) -> Page[ChangeGroup]:
    """Regressions grouped by their likely cause. The gravest kind comes first, and of that the largest group."""
    with current_lab().store.reading() as session:
        return query.cut(regression_groups(session, query))


@routes.operation("GET", "/regressions/<int:regression_id>", "get_regression", Role.VIEWER)
def show(regression_id: int) -> RegressionDetail:
    """A regression, what was said about it, and its series."""
    with current_lab().store.reading() as session:
        found = find_regression(session, regression_id)
        series = series_around(session, found.before)
        group_size = len(regression_numbers(session, RegressionFilter(state="all", group=regression_id)))
    return RegressionDetail(**dict(found), series=series, group_size=group_size)


@routes.operation("POST", "/regressions/acknowledge", "acknowledge_regressions", Role.MEMBER)
def acknowledge(body: RegressionAcknowledgement) -> TriageOutcome:
    """Say that someone has seen to regressions. They stay open, and still fail runs."""
    chosen = _chosen(store := current_lab().store, body)
    triage.acknowledge(store, chosen, author=current_user(), reason=body.reason)
    return TriageOutcome(regression_ids=[each.id for each in chosen])


@routes.operation("POST", "/regressions/known", "mark_regressions_known", Role.MEMBER)
def known(body: RegressionLink) -> TriageOutcome:
    """Mark regressions as a known issue. They stay open until they are fixed, but fail no run."""
    chosen = _chosen(store := current_lab().store, body)
    triage.mark_known(store, chosen, body.link, author=current_user(), reason=body.reason)
    return TriageOutcome(regression_ids=[each.id for each in chosen])


@routes.operation("POST", "/regressions/accept", "accept_regressions", Role.MEMBER)
def accept(body: RegressionAcceptance) -> TriageOutcome:
    """Close regressions as the new normal."""
    chosen = _chosen(store := current_lab().store, body)
    rules = triage.accept(store, chosen, body.rule, author=current_user(), reason=body.reason)
    return TriageOutcome(regression_ids=[each.id for each in chosen], rule_ids=list(rules.values()))


def _chosen(store: Store, choice: Choice) -> list[Regression]:
    return triage.chosen_regressions(store, choice.ids, with_groups=choice.group, untriaged=choice.untriaged)
