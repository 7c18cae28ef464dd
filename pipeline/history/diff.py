"""Two runs side by side, whatever their order and whatever lies between them."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

from sqlalchemy import select
from sqlalchemy.orm import Session

from opverify.pipeline.history.changes import Change
from opverify.pipeline.history.differences import differences
from opverify.pipeline.history.flips import LEAST_SLOWDOWN, drift, failure, mended
from opverify.pipeline.history.kinds import Kind
from opverify.pipeline.history.series import TELLING, Point
from opverify.pipeline.spec.results import Result
from opverify.pipeline.store.baselines import existing_run
from opverify.pipeline.store.database import Store
from opverify.pipeline.store.regressions import sides_by_id
from opverify.pipeline.store.series import chunks, point_columns, results_by_id
from opverify.pipeline.store.tables import ResultRow

_SPREADS = 3  # two timings have no history, so the scatter within each stands in for noise


@dataclass(frozen=True)
class _Entry:
    case: str
    canonical_target: str
    point: Point


_Key: TypeAlias = Callable[[_Entry], object]
# The closest match first: another seed keeps the names, another pin the canonical target, a new name the series.
_MATCHES: tuple[_Key, ...] = (
    lambda entry: (entry.case, entry.point.target),
    lambda entry: (entry.case, entry.canonical_target),
    lambda entry: entry.point.series,
)


@dataclass(frozen=True)
class RunDiff:
    changes: list[Change]
    unchanged: int
    only_before: int
    only_after: int


def diff_runs(store: Store, before_id: int, after_id: int) -> RunDiff:
    with store.reading() as session:
        before, after = (_entries(session, run_id) for run_id in (before_id, after_id))
        pairs: list[tuple[Point, Point]] = []
        for key in _MATCHES:
            pairs += _take_matches(before, after, key)
        changes = list(_changes(session, [pair for pair in pairs if _may_differ(*pair)]))
    return RunDiff(changes, len(pairs) - len(changes), len(before), len(after))


def _entries(session: Session, run_id: int) -> list[_Entry]:
    query = select(ResultRow.case_name, ResultRow.canonical_target, *point_columns(ResultRow))
    rows = session.execute(query.where(ResultRow.run_id == existing_run(session, run_id).id).order_by("position"))
    return [_Entry(case, target, Point(*rest)) for case, target, *rest in rows]


def _take_matches(before: list[_Entry], after: list[_Entry], key: _Key) -> list[tuple[Point, Point]]:
    """Both lists keep what has no match."""
    waiting: dict[object, list[_Entry]] = defaultdict(list)
    for entry in before:
        waiting[key(entry)].append(entry)
    pairs, unmatched = [], []
    for entry in after:
        if candidates := waiting.get(key(entry)):
            pairs.append((candidates.pop(0).point, entry.point))
        else:
            unmatched.append(entry)
    before[:], after[:] = [entry for left in waiting.values() for entry in left], unmatched
    return pairs


def _may_differ(before: Point, after: Point) -> bool:
    slower = bool(before.median_ms and after.median_ms and after.median_ms > LEAST_SLOWDOWN * before.median_ms)
    return before.verdict is not after.verdict or slower or drift(after, [before]) is not None


def _changes(session: Session, pairs: list[tuple[Point, Point]]) -> Iterator[Change]:
    for some in chunks(pairs):
        ids = {point.id for pair in some for point in pair}
        results, sides = results_by_id(session, ids), sides_by_id(session, ids)
        for before, after in some:
            old, new = results[before.id], results[after.id]
            if before.verdict is not after.verdict:
                kind = _verdict_change(before, after)
            elif drift(after, [before]):
                kind = Kind.DRIFTED
            elif _slowed(old, new):
                kind = Kind.SLOWED
            else:
                continue
            yield Change(kind, sides[before.id], sides[after.id], differences(old, new))


def _verdict_change(before: Point, after: Point) -> Kind | None:
    if after.verdict in TELLING and (flip := failure(after, [before])):
        return flip.kind
    return Kind.FIXED if mended(after, [before]) else None


def _slowed(old: Result, new: Result) -> bool:
    place = {(each.environment.host, each.environment.device) for each in (old, new)}
    if not old.timing or not new.timing or len(place) > 1:
        return False
    return new.timing.median_ms - old.timing.median_ms > _SPREADS * max(old.timing.spread_ms, new.timing.spread_ms)
