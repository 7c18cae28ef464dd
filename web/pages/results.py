"""The page of one result."""

from collections.abc import Sequence

from flask import Blueprint, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from opverify.pipeline.ops.builtin import catalogue_case
from opverify.pipeline.report import fixes
from opverify.pipeline.report.templating import templates
from opverify.pipeline.report.wording import in_one_sentence
from opverify.pipeline.spec.hints import value_text
from opverify.pipeline.spec.op_cases import OpCase
from opverify.pipeline.spec.verdicts import WRONG_VALUES
from opverify.pipeline.store.one_result import PastResult, RecordedResult, find_result, history_around
from opverify.pipeline.store.roles import Role
from opverify.web.access import needs
from opverify.web.charts import Chart, Reading, chart_of, cost_charts
from opverify.web.context import current_lab, current_user
from opverify.web.submitting.inputs import rows_of
from opverify.workers.queue.diagnoses import ask_for_diagnosis, cancel_diagnosis, diagnosis_of, fix_of

routes = Blueprint("results", __name__)

_RUNS_DRAWN = 60


@routes.get("/results/<int:result_id>")
@needs(Role.VIEWER)
def show(result_id: int) -> ResponseReturnValue:
    store = current_lab().store
    # In this order each is no older than the state of the work that may add to it.
    mended, found = fix_of(store, result_id), diagnosis_of(store, result_id)
    result, history = find_result(store, result_id), history_around(store, result_id, _RUNS_DRAWN)
    case = catalogue_case(result.case) if result.op else None
    return render_template(
        "results/show.html",
        result=result,
        sentence=in_one_sentence(result),
        asked=_asked(result, case),
        is_of_the_catalogue=case is not None,
        found=found,
        mended=mended,
        history=history,
        charts=_charts(result, history),
        drawn=templates().get_template("charts.html").module,
        narrow=templates().get_template("fidelity.html").module,
        mending=templates().get_template("fix.html").module,
        fixes=fixes,
        chosen_layer=request.args.get("layer", 0, int) - 1,
        rule_url=_rule_url(result),
    )


@routes.post("/results/<int:result_id>/diagnose")
@routes.post("/results/<int:result_id>/fix", defaults={"fix": True}, endpoint="fix")
@needs(Role.MEMBER)
def diagnose(result_id: int, fix: bool = False) -> ResponseReturnValue:
    ask_for_diagnosis(current_lab().store, result_id, current_user(), fix=fix)
    current_lab().wake()
    return redirect(url_for(".show", result_id=result_id, _anchor="fix" if fix else None), 303)


@routes.post("/results/<int:result_id>/diagnose/cancel")
@routes.post("/results/<int:result_id>/fix/cancel", defaults={"fix": True}, endpoint="cancel_fix")
@needs(Role.MEMBER)
def cancel(result_id: int, fix: bool = False) -> ResponseReturnValue:
    cancel_diagnosis(current_lab().store, result_id, current_user(), fix=fix)
    return redirect(url_for(".show", result_id=result_id, _anchor="fix" if fix else None), 303)


def _asked(result: RecordedResult, case: OpCase | None) -> list[tuple[str, str]]:
    """A catalogue case's name is only a hash, so its page spells it out."""
    facts = {key.replace("_", " ").capitalize(): text for key, text in result.setup.items()}
    if case:
        facts |= {name: value_text(value) for name, value in case.attrs.items()}
        for row in rows_of(case, ()):
            shape = row.shape and f"[{row.shape.strip('[]')}]"
            parts = (row.dtype, shape, row.value, row.data, row.constant and "constant")
            facts[row.name] = " ".join(filter(None, parts))
    return list(facts.items())


def _rule_url(result: RecordedResult) -> str | None:
    """For this finding's scope. How much to accept is for the rule's author to say."""
    wrong = next((each for each in result.outputs if each.verdict.is_finding and each.metrics), None)
    if not wrong or result.verdict not in WRONG_VALUES:
        return None
    target = result.canonical_target.partition(":")[0] if "upload:" in result.target else result.canonical_target
    if result.op:
        return url_for("rules.new", target=target, op=result.op, dtype=wrong.dtype)
    return url_for("rules.new", target=target, case=result.case, output=wrong.output)


def _charts(result: RecordedResult, history: Sequence[PastResult]) -> list[Chart]:
    def readings(figure: str) -> list[Reading]:
        return [
            Reading(
                each.run_id,
                each.recorded_at,
                getattr(each, figure),
                each.version,
                each.verdict,
                url_for(".show", result_id=each.id),
            )
            for each in history
        ]

    limit = next((each.metrics.limit for each in result.outputs if each.metrics and each.metrics.limit), None)
    if any(each.units is not None for each in history):
        charts = [chart_of("Worst error", readings("units"), scale="log", unit="units", limit=limit)]
    else:
        is_measured = any(each.largest_error is not None for each in history)
        charts = [chart_of("Largest error" if is_measured else "Verdict", readings("largest_error"))]
    charts += cost_charts(readings("units"), [each.costs for each in history])
    if any(each.median_ms for each in history):
        charts.append(chart_of("Time of one run", readings("median_ms"), unit="ms"))
    return charts
