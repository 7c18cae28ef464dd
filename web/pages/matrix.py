"""Ops and models by targets."""

from typing import NamedTuple
from urllib.parse import quote

from flask import Blueprint, g, render_template
from flask.typing import ResponseReturnValue

from opverify.pipeline.history.gaps import gaps_of
from opverify.pipeline.history.matrix import MatrixCell
from opverify.pipeline.report.details import SIGNS
from opverify.pipeline.spec.verdicts import Verdict
from opverify.pipeline.store.roles import Role
from opverify.web.access import needs
from opverify.web.api import matrix as api
from opverify.web.context import current_lab, run_or_404
from opverify.web.reading import read_query
from opverify.web.run_choices import run_choices
from opverify.workers.periodic.watch import watch_over

routes = Blueprint("matrix", __name__)

_OURS = (Verdict.INVALID, Verdict.ERROR, Verdict.SKIPPED)
_BESIDE = (*_OURS, Verdict.UNSUPPORTED, Verdict.INCONCLUSIVE)


class CellLook(NamedTuple):
    tone: str
    text: str
    aside: str
    title: str
    target: str  # as a value in a query


@routes.get("/matrix")
@needs(Role.VIEWER)
def show() -> ResponseReturnValue:
    query = read_query(api.MatrixQuery)
    run = run_or_404(query.run) if query.run else None
    parts = {"matrix": api.show(query), "runs": run_choices(run), "gaps": _gaps(query.run)}
    return render_template("matrix/show.html", query=query, run=run, **parts)


def _gaps(run_id: int | None) -> list[str]:
    """The latest state keeps old passes through a night that compared nothing."""
    if run_id is None:
        return watch_over(current_lab().store).blind_spots
    with current_lab().store.reading() as session:
        return gaps_of(session, run_id)


@routes.app_template_filter()
def cell_look(cell: MatrixCell) -> CellLook:
    looks: dict[object, CellLook] = g.setdefault("cell_looks", {})  # of thousands of cells, most are alike
    key = (cell.run_id, len(cell.run_ids), cell.target, cell.known, *cell.verdicts.items(), None, *cell.changes.items())
    return looks.get(key) or looks.setdefault(key, _look(cell))


def _look(cell: MatrixCell) -> CellLook:
    gravest, compared = next(iter(cell.verdicts)), cell.passes + cell.findings
    counts = [f"{count:,} {verdict}" for verdict, count in cell.verdicts.items()]
    changes = [f"{count:,} {kind.label}" for kind, count in cell.changes.items()]
    origin = f"Run {cell.run_id}, version {cell.version}" if cell.version else f"Run {cell.run_id}"
    if len(cell.run_ids) > 1:
        origin += f", and {len(cell.run_ids) - 1:,} more"
    title = f"{origin}: {', '.join(counts + changes)}"
    target = quote(cell.target, safe="@")
    if not compared:
        return CellLook("ours" if gravest in _OURS else "neutral", f"{SIGNS[gravest]} {gravest}", "", title, target)
    tone = "good" if not cell.findings else "doubtful" if cell.passes > cell.findings else "bad"
    others = [f"{SIGNS[each]}{count:,}" for each, count in cell.verdicts.items() if each in _BESIDE]
    aside = " ".join(others + [f"{cell.known:,} known"] * bool(cell.known))
    sign = SIGNS[gravest if cell.findings else Verdict.PASS]
    return CellLook(tone, f"{sign} {cell.passes:,} / {compared:,}", aside, title, target)
