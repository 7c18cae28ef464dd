"""A run's results and groups of findings, filtered and a page at a time. No document is opened."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import BigInteger, ColumnElement, Select, case, cast, func, select
from sqlalchemy.orm import Session

from opverify.pipeline.spec.base import Spec
from opverify.pipeline.spec.verdicts import FINDINGS, Verdict
from opverify.pipeline.store.columns import contains
from opverify.pipeline.store.history_tables import SightingRow
from opverify.pipeline.store.runs import Run
from opverify.pipeline.store.tables import ResultRow
from opverify.pipeline.store.tallies import SUBJECT

# What needs attention comes first, and a pass last.
_READING_ORDER = sorted(Verdict, key=lambda verdict: (verdict is Verdict.PASS, verdict.precedence))
_IDS = 1 << 48  # an urgency times this, plus an id, sorts by both


class ResultFilter(Spec):
    subject: str | None = None
    """An op, or a model's case, by its whole name."""
    target: str | None = None
    """As the run typed it."""
    verdict: Verdict | None = None
    cause: str | None = None
    """That of a group of findings."""
    search: str | None = None
    """A part of the case's name or of the message, in any letter case."""

    @property
    def conditions(self) -> list[ColumnElement[bool]]:
        exact: tuple[tuple[Any, str | None], ...] = (
            (SUBJECT, self.subject),
            (ResultRow.target, self.target),
            (ResultRow.verdict, self.verdict),
            (ResultRow.cause, self.cause),
        )
        found = [contains(self.search, ResultRow.case_name, ResultRow.message)] if self.search else []
        return [*(column == value for column, value in exact if value is not None), *found]


@dataclass(frozen=True)
class ResultSummary:
    """A result in brief."""

    id: int
    case: str
    op: str | None
    target: str
    verdict: Verdict
    known_issue: bool
    message: str
    units: float | None  # the worst error over the outputs, in budget units
    median_ms: float | None
    regression_id: int | None  # one that it shows


@dataclass(frozen=True)
class FindingGroup:
    """Findings of one op or model on one target, with one likely cause. Known issues are left out."""

    subject: str
    target: str
    cause: str
    results: int
    example: ResultSummary  # that on the most ordinary data


_LINE: Select[*tuple[Any, ...]] = select(
    *(ResultRow.id, ResultRow.case_name, ResultRow.op, ResultRow.target, ResultRow.verdict, ResultRow.known_issue),
    *(ResultRow.message, ResultRow.units, ResultRow.median_ms),
    select(func.min(SightingRow.regression_id)).where(SightingRow.result_id == ResultRow.id).scalar_subquery(),
)


def browse_results(
    session: Session, run: Run, wanted: ResultFilter, *, skip: int, limit: int
) -> tuple[list[ResultSummary], int]:
    """One page with findings first, and how many there are."""
    which = (ResultRow.run_id == run.id, *wanted.conditions)
    if wanted.subject or wanted.cause or wanted.search:  # few match, and no index knows which: look only once
        order = case(*((ResultRow.verdict == verdict, place) for place, verdict in enumerate(_READING_ORDER)))
        found = session.scalars(select(ResultRow.id).where(*which).order_by(order, ResultRow.position)).all()
        return _lines(session, list(found[skip : skip + limit])), len(found)
    counts, ids = run.verdicts, list[int]()
    if wanted.conditions or run.pruned:
        counted = select(ResultRow.verdict, func.count()).where(*which).group_by(ResultRow.verdict)
        counts = dict(session.execute(counted).all())
    for verdict in filter(counts.get, _READING_ORDER):  # each is in order in an index, so nothing is sorted
        if skip < counts[verdict] and len(ids) < limit:
            query = select(ResultRow.id).where(*which, ResultRow.verdict == verdict).order_by(ResultRow.position)
            ids += session.scalars(query.offset(skip).limit(limit - len(ids)))
        skip = max(skip - counts[verdict], 0)
    return _lines(session, ids), sum(counts.values())


def finding_groups(
    session: Session, run_id: int, wanted: ResultFilter, *, skip: int, limit: int
) -> tuple[list[FindingGroup], int]:
    """One page in the order of the reports, and how many there are."""
    keys = (SUBJECT, ResultRow.target, ResultRow.cause)
    most_urgent = func.min(cast(ResultRow.urgency, BigInteger) * _IDS + ResultRow.id)
    query = select(*keys, func.count(), most_urgent).group_by(*keys).where(ResultRow.run_id == run_id)
    rows = session.execute(query.where(ResultRow.verdict.in_(FINDINGS), ~ResultRow.known_issue, *wanted.conditions))
    groups: list[tuple[Any, ...]] = sorted((rank // _IDS, *key, count, rank % _IDS) for *key, count, rank in rows)
    shown = groups[skip : skip + limit]
    examples = _lines(session, [group[-1] for group in shown])
    return [
        FindingGroup(subject, target, cause, count, example)
        for (_, subject, target, cause, count, _), example in zip(shown, examples, strict=True)
    ], len(groups)


def _lines(session: Session, ids: list[int]) -> list[ResultSummary]:
    found = {row.id: ResultSummary(*row) for row in session.execute(_LINE.where(ResultRow.id.in_(ids)))}
    return [found[each] for each in ids if each in found]  # retention may be at work
