"""Regressions and fixes as the database can filter, count and group them, so that only a page of them is read whole."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, Any, Literal

from pydantic import Field
from sqlalchemy import ColumnElement, Select, exists, func, literal, null, or_, select
from sqlalchemy.orm import Session, aliased

from opverify.pipeline.history.changes import GRAVITY, Regression
from opverify.pipeline.history.differences import likely_cause
from opverify.pipeline.history.regressions import find_regression, read_regressions
from opverify.pipeline.history.tracked import stored_differences
from opverify.pipeline.spec.base import Spec
from opverify.pipeline.store.columns import LARGEST_ID, contains
from opverify.pipeline.store.history_tables import FixRow, RegressionRow, SightingRow, TriageRow
from opverify.pipeline.store.kinds import ChangeKind, RegressionState, TriageAction
from opverify.pipeline.store.tables import ResultRow
from opverify.pipeline.store.tallies import SUBJECT

Number = Annotated[int, Field(ge=1, le=LARGEST_ID)]
_ByCell = dict[tuple[str | None, str], dict[str | None, Counter[ChangeKind]]]

_MOST_SUBJECTS = 6
_BEFORE = aliased(ResultRow)
# Nearly every result knows its device, so the other side is seldom looked up.
_DEVICE = func.coalesce(
    ResultRow.device, select(_BEFORE.device).where(_BEFORE.id == RegressionRow.last_good_id).scalar_subquery()
)


class RegressionFilter(Spec):
    state: RegressionState | Literal["all"] = RegressionState.OPEN
    triage: Literal["none", "acknowledged", "known"] | None = None
    kind: ChangeKind | None = None
    target: str | None = None
    """Without a version."""
    search: str | None = None
    """A part of the case's name or of the message, in any letter case."""
    run: Number | None = None
    """Only those that were news in this run."""
    group: Number | None = None
    """Only those with the same kind, state, target, device and likely cause as this regression."""


@dataclass(frozen=True)
class ChangeGroup:
    """Changes of one kind on one target and device, with one likely cause."""

    kind: ChangeKind
    state: RegressionState | None  # None for fixes
    target: str
    device: str | None
    cause: str
    cases: int
    subjects: list[str]  # a few of its ops or models, that with the most cases first
    more_subjects: int
    regression_id: int | None  # the first of them
    run_id: int  # that of the earliest changed result
    before_run_id: int | None  # for fixes: the latest run that had one of the findings


def browse_regressions(
    session: Session, wanted: RegressionFilter, *, skip: int, limit: int
) -> tuple[list[Regression], int]:
    """One page with the newest first, and how many there are."""
    matching = _matching(session, wanted, RegressionRow.id)
    ids = session.scalars(matching.order_by(RegressionRow.id.desc()).offset(skip).limit(limit)).all()
    total = session.execute(select(func.count()).select_from(matching.subquery())).scalar_one()
    return read_regressions(session, RegressionRow.id.in_(ids))[::-1], total


def regression_numbers(session: Session, wanted: RegressionFilter) -> list[int]:
    """The newest first."""
    return list(session.scalars(_matching(session, wanted, RegressionRow.id).order_by(RegressionRow.id.desc())))


def regression_groups(session: Session, wanted: RegressionFilter) -> list[ChangeGroup]:
    """The gravest kind first, and of that the largest group."""
    keys = (RegressionRow.kind, RegressionRow.state, ResultRow.canonical_target, _DEVICE, RegressionRow.differences)
    each = _matching(session, wanted, *keys, SUBJECT, RegressionRow.id, ResultRow.run_id, null()).subquery()
    return _groups(session, list(each.c))


def fix_groups(session: Session, run_id: int) -> list[ChangeGroup]:
    keys = (literal(ChangeKind.FIXED.value), null(), ResultRow.canonical_target, ResultRow.device, FixRow.differences)
    each = (
        select(*keys, SUBJECT, null(), FixRow.run_id, _BEFORE.run_id)
        .join_from(FixRow, ResultRow, ResultRow.id == FixRow.first_good_id)
        .join(_BEFORE, _BEFORE.id == FixRow.last_bad_id)
        .where(FixRow.run_id == run_id)
    )
    return _groups(session, list(each.subquery().c))


def regression_counts(session: Session) -> dict[RegressionState, int]:
    counted = session.execute(select(RegressionRow.state, func.count()).group_by(RegressionRow.state))
    return dict.fromkeys(RegressionState, 0) | dict(counted.all())


def news_counts(session: Session, run_id: int) -> dict[ChangeKind, int]:
    told = select(SightingRow.news, func.count()).where(SightingRow.run_id == run_id).group_by(SightingRow.news)
    counts = dict(session.execute(told).all())
    counts[ChangeKind.FIXED] = session.execute(select(func.count()).where(FixRow.run_id == run_id)).scalar_one()
    return {kind: counts[kind] for kind in ChangeKind if counts.get(kind)}


def regressions_by_cell(session: Session, run_id: int | None) -> _ByCell:
    """By op or model and target, and then by device: a run's news, or else the open ones with canonical targets."""
    each: Select[*tuple[Any, ...]]
    if run_id:
        each = select(SUBJECT, ResultRow.target, ResultRow.device, SightingRow.news).join_from(SightingRow, ResultRow)
        each = each.where(SightingRow.run_id == run_id, SightingRow.news.is_not(None))
    else:
        each = _matching(session, RegressionFilter(), SUBJECT, ResultRow.canonical_target, _DEVICE, RegressionRow.kind)
    keys = each.subquery().c
    cells: _ByCell = defaultdict(lambda: defaultdict(Counter))
    rows: Iterable[Any] = session.execute(select(*keys, func.count()).group_by(*keys))
    for subject, target, device, kind, count in sorted(rows, key=lambda row: GRAVITY[row[3]]):
        cells[subject, target][device][kind] = count
    return dict(cells)


def fixes_by_cell(session: Session, run_ids: Collection[int]) -> dict[tuple[int, str | None, str], int]:
    """By run, op or model, and target."""
    cell = (FixRow.run_id, SUBJECT, ResultRow.target)
    fixed = select(*cell, func.count()).join_from(FixRow, ResultRow, ResultRow.id == FixRow.first_good_id)
    rows = session.execute(fixed.where(FixRow.run_id.in_(run_ids)).group_by(*cell))
    return {(run_id, subject, target): count for run_id, subject, target, count in rows}


def _matching(session: Session, wanted: RegressionFilter, *columns: Any) -> Select[*tuple[Any, ...]]:
    query = select(*columns).join_from(RegressionRow, ResultRow, ResultRow.id == RegressionRow.first_bad_id)
    return query.where(*_conditions(session, wanted))


def _conditions(session: Session, wanted: RegressionFilter) -> Iterable[ColumnElement[bool]]:
    if wanted.state != "all":
        yield RegressionRow.state == wanted.state
    if wanted.triage:
        said = exists().where(TriageRow.regression_id == RegressionRow.id)
        known = or_(said.where(TriageRow.action == TriageAction.KNOWN), ResultRow.known_issue)
        by_triage = {"none": (~said, ~ResultRow.known_issue), "acknowledged": (said, ~known), "known": (known,)}
        yield from by_triage[wanted.triage]
    if wanted.kind:
        yield RegressionRow.kind == wanted.kind
    if wanted.target:
        yield ResultRow.canonical_target == wanted.target
    if wanted.search:
        yield contains(wanted.search, ResultRow.case_name, ResultRow.message)
    if wanted.run:
        told = select(SightingRow.regression_id).where(SightingRow.run_id == wanted.run, SightingRow.news.is_not(None))
        yield RegressionRow.id.in_(told)
    if wanted.group:
        yield from _in_group_of(session, find_regression(session, wanted.group))


def _in_group_of(session: Session, regression: Regression) -> Iterable[ColumnElement[bool]]:
    """For a query that joins regressions with their first bad results."""
    alike = (RegressionRow.kind == regression.kind, RegressionRow.state == regression.state)
    documents = session.scalars(select(RegressionRow.differences).where(*alike).distinct())
    yield from alike
    yield RegressionRow.differences.in_([each for each in documents if _cause(each) == regression.cause])
    yield ResultRow.canonical_target == regression.after.canonical_target
    yield _DEVICE.is_not_distinct_from(regression.device)


def _groups(session: Session, columns: list[Any]) -> list[ChangeGroup]:
    *keys, regression, run_id, before_run_id = columns
    counted = select(*keys, func.count(), func.min(regression), func.min(run_id), func.max(before_run_id))
    members = defaultdict(list)
    for kind, state, target, device, differences, *row in session.execute(counted.group_by(*keys)):
        members[ChangeKind(kind), state, target, device, _cause(differences)].append(row)
    groups = []
    for key, rows in members.items():
        subjects, counts, regressions, runs, before_runs = zip(*sorted(rows, key=lambda r: (-r[1], r[0])), strict=True)
        names = list(dict.fromkeys(subjects))
        first, before = min(filter(None, regressions), default=None), max(filter(None, before_runs), default=None)
        more = max(len(names) - _MOST_SUBJECTS, 0)
        groups.append(ChangeGroup(*key, sum(counts), names[:_MOST_SUBJECTS], more, first, min(runs), before))
    return sorted(groups, key=lambda each: (GRAVITY[each.kind], -each.cases, each.target, each.cause))


@lru_cache(maxsize=4096)
def _cause(differences: str) -> str:
    return likely_cause(stored_differences(differences))
