"""Whether one unit disagrees with the others of its class, as a hot or failing board does.

It is worked out when a result is read, since another unit's may come later.
"""

from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from opverify.pipeline.spec.results import Result
from opverify.pipeline.spec.verdicts import FINDINGS, Verdict
from opverify.pipeline.store.series_columns import series_columns
from opverify.pipeline.store.tables import ResultRow

_LATEST = 100  # results of one case, among which each unit's last is sought


def with_other_units(session: Session, results: Sequence[Result]) -> list[Result]:
    return [
        each.model_copy(update={"other_units": _passing_units(session, each)})
        if each.environment.unit and each.verdict.is_finding
        else each
        for each in results
    ]


def _passing_units(session: Session, finding: Result) -> tuple[str, ...]:
    """None at all, unless the last result of every other unit is a pass."""
    columns = series_columns(finding)
    alike = {key: columns[key] for key in ("series", "setup", "model")}
    query = select(ResultRow.unit, ResultRow.verdict).filter_by(
        **alike, device=finding.environment.device, runtime_version=finding.runtime_version
    )
    query = query.where(ResultRow.unit != finding.environment.unit, ResultRow.verdict.in_((Verdict.PASS, *FINDINGS)))
    last = dict(reversed(session.execute(query.order_by(ResultRow.run_id.desc()).limit(_LATEST)).all()))
    return tuple(sorted(map(str, last))) if set(last.values()) == {Verdict.PASS} else ()
