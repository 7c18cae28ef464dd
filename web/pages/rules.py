"""Tolerance rules."""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import TypeVar

from flask import Blueprint, flash, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from opverify.pipeline.core.errors import InvalidInput, about, suggest
from opverify.pipeline.spec.rules import LIMITS, SELECTORS
from opverify.pipeline.store.roles import Role
from opverify.pipeline.targets.registry import target_names
from opverify.web.access import needs
from opverify.web.api import rules as api
from opverify.web.reading import read_form, read_query

routes = Blueprint("rules", __name__, url_prefix="/rules")

Rule = TypeVar("Rule", bound=api.NewRule)


@routes.get("")
@needs(Role.VIEWER)
def index() -> ResponseReturnValue:
    query = read_query(api.RuleQuery)
    return render_template("rules/index.html", page=api.index(query), query=query)


@routes.get("/new")
@needs(Role.MEMBER)
def new() -> ResponseReturnValue:
    """The query fills the form, so that a link can propose a rule."""
    return render_template("rules/new.html", form=request.args)


@routes.post("/new")
@needs(Role.MEMBER)
def add() -> ResponseReturnValue:
    try:
        rule = api.add(_for_a_known_target(read_form(api.NewRule)))
    except InvalidInput as problem:
        return render_template("rules/new.html", form=request.form, problem=problem), 400
    return _done(rule, "is added, and applies to runs that start from now on")


@routes.get("/<int:rule_id>")
@needs(Role.VIEWER)
def show(rule_id: int) -> ResponseReturnValue:
    return _page(rule_id)


@routes.post("/<int:rule_id>")
@needs(Role.MEMBER)
def change(rule_id: int) -> ResponseReturnValue:
    try:
        rule = api.change(rule_id, _for_a_known_target(read_form(api.RuleChange)))
    except InvalidInput as problem:
        return _page(rule_id, request.form, problem), 400
    return _done(rule, "is changed for runs that start from now on")


@routes.post("/<int:rule_id>/retire")
@needs(Role.MEMBER)
def retire(rule_id: int) -> ResponseReturnValue:
    try:
        rule = api.retire(rule_id, read_form(api.RuleRetirement))
    except InvalidInput as problem:
        return _page(rule_id, problem=problem, why_retired=request.form.get("reason", "")), 400
    return _done(rule, "is retired")


@about("target")
def _for_a_known_target(rule: Rule) -> Rule:
    name = re.split("[:@]", rule.target or "*")[0].casefold()
    if not any(fnmatchcase(each.casefold(), name) for each in target_names()):
        raise InvalidInput(
            f'This lab has no target "{name}", so the rule could never apply. {suggest(name, target_names())}'
        )
    return rule


def _page(
    rule_id: int,
    form: Mapping[str, object] | None = None,
    problem: InvalidInput | None = None,
    why_retired: str | None = None,
) -> str:
    revisions = api.revisions_of(rule_id)
    form = form or revisions[0].model_dump(include={*SELECTORS, *LIMITS})
    return render_template("rules/show.html", revisions=revisions, form=form, problem=problem, why_retired=why_retired)


def _done(rule: api.StoredRule, news: str) -> ResponseReturnValue:
    flash(f"Rule {rule.id} {news}.")
    return redirect(url_for(".show", rule_id=rule.id), 303)
