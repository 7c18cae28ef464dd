"""Schedules."""

import json
from collections.abc import Mapping
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

import yaml
from flask import Blueprint, flash, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from opverify.pipeline.core.documents import to_document
from opverify.pipeline.core.errors import InvalidInput, about
from opverify.pipeline.core.limits import SUITE_BYTES
from opverify.pipeline.ops.builtin import BUILTIN_SUITES
from opverify.pipeline.ops.graphs.rounds import EXPLORE
from opverify.pipeline.spec.reading import parse_suite
from opverify.pipeline.spec.suites import Suite
from opverify.pipeline.store.roles import Role
from opverify.web.access import needs
from opverify.web.api import schedules as api
from opverify.web.api.paging import Paging
from opverify.web.context import current_lab
from opverify.web.reading import read_form, read_query
from opverify.web.security import takes_up_to
from opverify.workers.periodic.schedules import (
    USUAL_EXPLORATION,
    StoredSchedule,
    pause_schedule,
    remove_schedule,
    resume_schedule,
)

routes = Blueprint("schedules", __name__, url_prefix="/schedules")

_SUITES = BUILTIN_SUITES | {EXPLORE: "Random graphs for a given time, with a new seed in each slot"}
_LONGEST_SUITE_SHOWN = 100_000  # characters; a longer one makes the page slow


@routes.get("")
@needs(Role.VIEWER)
def index() -> ResponseReturnValue:
    return render_template("schedules/index.html", page=api.index(read_query(Paging)))


@routes.get("/new")
@needs(Role.MEMBER)
def new() -> ResponseReturnValue:
    return _page(None, {"suite": "nightly", "cron": "0 2 * * *", "seconds": USUAL_EXPLORATION})


@routes.post("/new")
@needs(Role.MEMBER)
@takes_up_to(SUITE_BYTES)
def add() -> ResponseReturnValue:
    return _save(None)


@routes.get("/<int:schedule_id>")
@needs(Role.VIEWER)
def show(schedule_id: int) -> ResponseReturnValue:
    earlier = api.stored(schedule_id)
    return _page(earlier, _as_typed(earlier))


@routes.post("/<int:schedule_id>")
@needs(Role.MEMBER)
@takes_up_to(SUITE_BYTES)
def change(schedule_id: int) -> ResponseReturnValue:
    return _save(api.stored(schedule_id))


@routes.post("/<int:schedule_id>/<any(pause, resume, remove):action>")
@needs(Role.MEMBER)
def control(schedule_id: int, action: str) -> ResponseReturnValue:
    name = api.stored(schedule_id).schedule.name
    {"pause": pause_schedule, "resume": resume_schedule, "remove": remove_schedule}[action](current_lab().store, name)
    flash(f'"{name}" is {action}d.')
    return redirect(url_for(".index"), 303)


@routes.post("/<int:schedule_id>/run")
@needs(Role.MEMBER)
def run(schedule_id: int) -> ResponseReturnValue:
    earlier = api.stored(schedule_id)
    try:
        return redirect(url_for("runs.show", run_id=api.run(schedule_id).run_ids[0]), 303)
    except InvalidInput as problem:
        return _page(earlier, _as_typed(earlier), problem), 400


def _save(earlier: StoredSchedule | None) -> ResponseReturnValue:
    targets = request.form.get("targets", "").splitlines()
    try:
        saved = read_form(api.NewSchedule, suite=_suite(), targets=[text.strip() for text in targets if text.strip()])
        schedule = saved.save(earlier, request.form.get("seen_version"))
    except InvalidInput as problem:
        return _page(earlier, request.form, problem), 400
    flash(f'"{schedule.name}" is saved.')
    return redirect(url_for(".show", schedule_id=schedule.id), 303)


@about("suite_text")
def _suite() -> Suite | str | None:
    text = request.form.get("suite_text", "")
    return request.form.get("suite") or (parse_suite(text, "The suite") if text.strip() else None)


def _as_typed(earlier: StoredSchedule) -> dict[str, object]:
    state, suite = api.ScheduleSummary.of(earlier), earlier.schedule.suite
    form = state.model_dump() | {"targets": "\n".join(state.targets), "seconds": f"{state.seconds:g}"}
    if isinstance(suite, str):
        return form | {"suite": suite.casefold()}
    document = to_document(suite)
    if len(document) > _LONGEST_SUITE_SHOWN:
        return form | {"suite": ""}
    text = yaml.safe_dump(json.loads(document), sort_keys=False, allow_unicode=True, default_flow_style=None)
    return form | {"suite": "", "suite_text": text}


def _page(earlier: StoredSchedule | None, form: Mapping[str, object], problem: InvalidInput | None = None) -> str:
    choices = {"suites": _SUITES, "zones": _zones(), "form": form, "problem": problem}
    if earlier is None:
        return render_template("schedules/new.html", **choices)
    schedule = api.ScheduleSummary.of(earlier)
    own = {"schedule": schedule, "zone": ZoneInfo(schedule.time_zone), "version": earlier.schedule.version}
    return render_template("schedules/show.html", **own, **choices)


@cache
def _zones() -> list[str]:
    return sorted(available_timezones())
