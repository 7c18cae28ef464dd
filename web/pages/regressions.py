"""The list of regressions, one regression, and their triage."""

from typing import Literal

from flask import Blueprint, flash, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.history.causes import regression_counts, regression_groups
from opverify.pipeline.history.changes import ChangeSide
from opverify.pipeline.history.latest import latest_targets
from opverify.pipeline.history.triage import chosen_numbers, chosen_regressions
from opverify.pipeline.spec.reading import validated
from opverify.pipeline.spec.rules import LIMITS, ToleranceRule
from opverify.pipeline.store.costs import worst_figures
from opverify.pipeline.store.kinds import ChangeKind
from opverify.pipeline.store.roles import Role
from opverify.web.access import needs
from opverify.web.api import regressions as api
from opverify.web.charts import Reading, chart_of, cost_charts
from opverify.web.context import current_lab
from opverify.web.formatting import counted, result_url
from opverify.web.reading import read_form, read_query
from opverify.workers.periodic.watch import watch_over

routes = Blueprint("regressions", __name__)

_KINDS = [(kind, kind.label) for kind in ChangeKind if kind not in (ChangeKind.FLAKY, ChangeKind.FIXED)]
_DONE = {"acknowledge": "acknowledged", "known": "marked as a known issue", "accept": "accepted"}
_MOST_LISTED = 20


class _TriageForm(api.Choice):
    action: Literal["acknowledge", "known", "accept"]
    reason: api.Note = ""
    link: api.Note = ""

    def carry_out(self) -> api.TriageOutcome:
        chosen = self.model_dump(include=set(api.Choice.model_fields))
        if self.action == "acknowledge":
            return api.acknowledge(api.RegressionAcknowledgement(**chosen, reason=self.reason))
        if self.action == "known":
            return api.known(api.RegressionLink(**chosen, reason=self.reason, link=self.link))
        given = {key: text for key in (*LIMITS, "output") if (text := request.form.get(key, "").strip())}
        rule = validated(ToleranceRule, given, "The rule") if given else None
        return api.accept(api.RegressionAcceptance(**chosen, reason=self.reason, rule=rule))


@routes.get("/regressions")
@needs(Role.VIEWER)
def index() -> ResponseReturnValue:
    query = read_query(api.RegressionsQuery)
    with current_lab().store.reading() as session:
        groups = regression_groups(session, query) if query.page == 1 else []
        parts = {"groups": groups, "counts": regression_counts(session), "targets": latest_targets(session)}
    parts["blind_spots"] = watch_over(current_lab().store).blind_spots
    return render_template("regressions/index.html", query=query, found=api.index(query), kinds=_KINDS, **parts)


@routes.get("/regressions/<int:regression_id>")
@needs(Role.VIEWER)
def show(regression_id: int) -> ResponseReturnValue:
    regression = api.show(regression_id)
    errors = [_reading(each, each.units) for each in regression.series]
    charts = [chart_of("Error", errors, scale="log", unit="units")]
    charts += cost_charts(errors, [worst_figures([each.costs]) for each in regression.series])
    if timed := [_reading(each, each.median_ms) for each in regression.series if each.median_ms]:
        charts.append(chart_of("Latency", timed, unit="ms"))
    return render_template("regressions/show.html", regression=regression, charts=charts)


@routes.get("/regressions/triage")
@needs(Role.MEMBER)
def triage_form() -> ResponseReturnValue:
    if "ids" not in request.args:
        flash("Tick the regressions that you want to triage.")
        return redirect(url_for("regressions.index"))
    return _triage_page(read_query(api.Choice))


@routes.post("/regressions/triage")
@needs(Role.MEMBER)
def triage() -> ResponseReturnValue:
    try:
        form = read_form(_TriageForm)
        done = form.carry_out()
    except InvalidInput as problem:
        return _triage_page(read_form(api.Choice), problem), 400
    rules = f" Stored {counted(len(done.rule_ids), 'tolerance rule')}." if done.rule_ids else ""
    if len(done.regression_ids) == 1:
        flash(f"Regression {done.regression_ids[0]} is {_DONE[form.action]}.{rules}")
        return redirect(url_for("regressions.show", regression_id=done.regression_ids[0]), 303)
    flash(f"{len(done.regression_ids):,} regressions are {_DONE[form.action]}.{rules}")
    return redirect(url_for("regressions.index"), 303)


def _triage_page(choice: api.Choice, problem: InvalidInput | None = None) -> str:
    numbers = chosen_numbers(
        store := current_lab().store, choice.ids, with_groups=choice.group, untriaged=choice.untriaged
    )
    listed = {"listed": chosen_regressions(store, numbers[:_MOST_LISTED]), "total": len(numbers)}
    return render_template("regressions/triage.html", choice=choice, problem=problem, **listed)


def _reading(side: ChangeSide, value: float | None) -> Reading:
    return Reading(side.run_id, side.recorded_at, value, side.version, side.verdict, result_url(side.result_id))
