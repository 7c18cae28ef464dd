"""Loading regressions for the tracker, and storing what it makes of them."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import astuple
from datetime import datetime
from functools import lru_cache

from sqlalchemy import ColumnElement, exists, func, insert, or_, select
from sqlalchemy.orm import Session

from opverify.pipeline.history.differences import Difference, DifferenceAspect, differences
from opverify.pipeline.history.flips import Flip
from opverify.pipeline.history.peers import points_by_id, results_by_id
from opverify.pipeline.history.series import Point
from opverify.pipeline.history.tracking import Fix, Sighting, Tracked
from opverify.pipeline.store.database import database_time
from opverify.pipeline.store.history_tables import FixRow, RegressionRow, SightingRow, TriageRow
from opverify.pipeline.store.kinds import RegressionState, TriageAction
from opverify.pipeline.store.rules import revision_behind
from opverify.pipeline.store.tables import ResultRow

_HISTORY_LOCK = int.from_bytes(b"history")
_IS_TRIAGED = or_(
    exists().where(TriageRow.regression_id == RegressionRow.id),
    exists().where(ResultRow.id == RegressionRow.first_bad_id, ResultRow.known_issue),
)


def lock_history(session: Session) -> None:
    """One transaction at a time moves regressions. On SQLite every writer has that already."""
    if session.get_bind().dialect.name == "postgresql":
        session.execute(select(func.pg_advisory_xact_lock(_HISTORY_LOCK)))


class TrackedRegressions:
    """Some regressions, inside a transaction that has locked the history."""

    def __init__(self, session: Session, which: ColumnElement[bool]) -> None:
        self._session = session
        rows = session.scalars(select(RegressionRow).where(which).order_by(RegressionRow.id)).all()
        points = points_by_id(session, {each for row in rows for each in (row.last_good_id, row.first_bad_id)})
        triaged = set(session.scalars(select(RegressionRow.id).where(which, _IS_TRIAGED)))
        self.by_series: dict[str, list[Tracked]] = defaultdict(list)
        self.by_id: dict[int, Tracked] = {}
        self._rows: dict[Tracked, RegressionRow] = {}
        for row in rows:
            flip = Flip(row.kind, points[row.last_good_id], points[row.first_bad_id], row.usual, row.bound)
            tracked = self.by_id[row.id] = Tracked(flip, row.state, row.was_flaky, row.id in triaged)
            self.by_series[row.series].append(tracked)
            self._rows[tracked] = row

    def save(self, run_id: int, events: Sequence[Sighting | Fix] = ()) -> None:
        session, now = self._session, database_time(self._session)
        new = [each for of_series in self.by_series.values() for each in of_series if each not in self._rows]
        for tracked, found in zip(new, self._differences((each.flip.good, each.flip.bad) for each in new), strict=True):
            flip = tracked.flip
            ends = {"last_good_id": flip.good.id, "first_bad_id": flip.bad.id, "usual": flip.usual, "bound": flip.bound}
            self._rows[tracked] = RegressionRow(series=flip.bad.series, **ends, differences=found, opened_at=now)
        for tracked, row in self._rows.items():
            row.kind, row.state, row.was_flaky = tracked.flip.kind, tracked.state, tracked.was_flaky
            if tracked.closed_by:
                row.closed_by_id, row.closed_at = tracked.closed_by.id, now
        session.add_all(self._rows.values())
        session.flush()
        self._accept_by_stored_rules(now)
        if sightings := [
            {"regression_id": self._rows[each.regression].id, "result_id": each.point.id, "news": each.news}
            for each in events
            if isinstance(each, Sighting)
        ]:
            session.connection().execute(insert(SightingRow).values(run_id=run_id), sightings)
        if fixes := [(each.bad, each.good) for each in events if isinstance(each, Fix)]:
            rows = [
                {"last_bad_id": bad.id, "first_good_id": good.id, "differences": found}
                for (bad, good), found in zip(fixes, self._differences(fixes), strict=True)
            ]
            session.connection().execute(insert(FixRow).values(run_id=run_id), rows)

    def _accept_by_stored_rules(self, now: datetime) -> None:
        """Someone has signed such a rule for the whole lab. One in a suite or a flag speaks only for its own run."""
        excused = {each: each.excused_in.id for each in self._rows if each.excused_in and each.state.is_live}
        results = results_by_id(self._session, set(excused.values()))
        for tracked, result_id in excused.items():
            rules = [revision_behind(self._session, output) for output in results[result_id].outputs if output.rule]
            if rules and all(rules) and (rule := rules[0]):
                row = self._rows[tracked]
                tracked.state = row.state = RegressionState.ACCEPTED
                row.closed_at = now
                signed = {"author": rule.author, "reason": rule.reason, "rule_id": rule.rule_id, "created_at": now}
                self._session.add(TriageRow(regression_id=row.id, action=TriageAction.ACCEPTED, **signed))

    def _differences(self, pairs: Iterable[tuple[Point, Point]]) -> list[str]:
        ids = [(before.id, after.id) for before, after in pairs]
        results = results_by_id(self._session, {each for pair in ids for each in pair})
        return [json.dumps(list(map(astuple, differences(results[before], results[after])))) for before, after in ids]


@lru_cache(maxsize=4096)  # most changes of a run have the same
def stored_differences(document: str) -> tuple[Difference, ...]:
    return tuple(Difference(DifferenceAspect(aspect), *rest) for aspect, *rest in json.loads(document))
