"""Stored tolerance rules."""

from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from opverify.pipeline.spec.base import Spec
from opverify.pipeline.spec.rules import ToleranceRule
from opverify.pipeline.store.roles import Role
from opverify.pipeline.store.rules import Revision, add_rule, change_rule, list_rules, retire_rule, rule_history
from opverify.web.api.frame import ApiRoutes, set_location
from opverify.web.api.paging import Page, Paging
from opverify.web.context import current_lab, current_user

routes = ApiRoutes("rules")

Reason = Annotated[str, Field(min_length=1, max_length=2000, description="Why; results and the history show it.")]


class StoredRule(ToleranceRule):
    """One revision of a rule."""

    id: int
    revision: int
    retired: bool
    author: str
    created_at: datetime

    @classmethod
    def of(cls, stored: Revision) -> Self:
        signed = {"retired": stored.retired, "author": stored.author, "created_at": stored.created_at}
        return cls.model_validate({**dict(stored.rule), "id": stored.rule_id, "revision": stored.number, **signed})


class NewRule(ToleranceRule):
    """It needs at least one limit. Each selector is a glob; one left out matches all."""

    reason: Reason
    origin: SkipJsonSchema[Literal[""]] = ""


class RuleChange(NewRule):
    seen_revision: Annotated[int | None, Field(exclude=True)] = None
    """The change is refused if the rule has a later one."""


class RuleRetirement(Spec):
    reason: Reason


class RuleQuery(Paging):
    all: bool = False
    """Retired rules too."""


def revisions_of(rule_id: int) -> list[StoredRule]:
    return [StoredRule.of(each) for each in reversed(rule_history(current_lab().store, rule_id))]


@routes.operation("GET", "/rules", "list_rules", Role.VIEWER)
def index(query: RuleQuery) -> Page[StoredRule]:
    """The rules that are in force, each in its latest revision."""
    return query.cut([StoredRule.of(each) for each in list_rules(current_lab().store, retired_too=query.all)])


@routes.operation("POST", "/rules", "add_rule", Role.MEMBER, status=201)
def add(body: NewRule) -> StoredRule:
    """Add a rule. It replaces the error budget where it matches, in later runs."""
    added = StoredRule.of(add_rule(current_lab().store, body, author=current_user(), reason=body.reason))
    set_location("api_rules.show", rule_id=added.id)
    return added


@routes.operation("GET", "/rules/<int:rule_id>", "get_rule", Role.VIEWER)
def show(rule_id: int) -> StoredRule:
    """A rule's latest revision."""
    return revisions_of(rule_id)[0]


@routes.operation("PUT", "/rules/<int:rule_id>", "change_rule", Role.MEMBER)
def change(rule_id: int, body: RuleChange) -> StoredRule:
    """Replace a rule with a new revision. What is left out is taken away."""
    changed = change_rule(
        current_lab().store, rule_id, lambda _: body, author=current_user(), reason=body.reason, seen=body.seen_revision
    )
    return StoredRule.of(changed)


@routes.operation("POST", "/rules/<int:rule_id>/retire", "retire_rule", Role.MEMBER)
def retire(rule_id: int, body: RuleRetirement) -> StoredRule:
    """Stop applying a rule. Its history stays."""
    return StoredRule.of(retire_rule(current_lab().store, rule_id, author=current_user(), reason=body.reason))


@routes.operation("GET", "/rules/<int:rule_id>/revisions", "list_rule_revisions", Role.VIEWER)
def revisions(rule_id: int, query: Paging) -> Page[StoredRule]:
    """Every revision of a rule, the newest first."""
    return query.cut(revisions_of(rule_id))
