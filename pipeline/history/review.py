"""Comparing a run that has ended with the history, and taking in the re-run of its suspects."""

from collections.abc import Collection, Iterable

from sqlalchemy import Select, delete, select
from sqlalchemy.orm import Session, aliased

from opverify.pipeline.history.baselines import baseline_for
from opverify.pipeline.history.gap_counts import (
    count_findings_without_history,
    count_left_out,
    count_no_longer_compared,
    targets_without_history,
)
from opverify.pipeline.history.peers import (
    chunks,
    infer_devices,
    peers_of,
    point_columns,
    points_that_may_have_moved,
    with_device,
)
from opverify.pipeline.history.series import Point, comparable
from opverify.pipeline.history.tracked import TrackedRegressions, lock_history
from opverify.pipeline.history.tracking import Fix, Sighting, Tracker, settle
from opverify.pipeline.spec.jobs import Job, Plan
from opverify.pipeline.spec.pairs import Pair, jobs_for
from opverify.pipeline.spec.verdicts import TELLING
from opverify.pipeline.store.database import Store
from opverify.pipeline.store.history_tables import RegressionRow, ReviewRow, SightingRow
from opverify.pipeline.store.kinds import ChangeKind, RegressionState
from opverify.pipeline.store.tables import ResultRow, RunRow, RunState


def review_run(store: Store, run_id: int) -> None:
    """Open and close regressions by a run that is over. A second call does nothing."""
    with store.writing() as session:
        lock_history(session)
        run = session.get_one(RunRow, run_id)
        if session.get(ReviewRow, run_id):
            return
        review = ReviewRow(run_id=run_id, counts=run.state is RunState.FINISHED, settled=False)
        if review.counts:
            _compare(session, run)
            review.no_longer_compared = count_no_longer_compared(session, run)
            review.left_out = count_left_out(session, run)
            run.needs_history = run.needs_history and _lacks_a_history(session, run_id)
        session.add(review)


def require_history(store: Store, run_id: int) -> None:
    """As if a run that has been reviewed had been started with `needs_history`."""
    with store.writing() as session:
        session.get_one(RunRow, run_id).needs_history = _lacks_a_history(session, run_id)


def suspects(store: Store, run_id: int) -> dict[Pair, str | None]:
    """The cases and targets that need a re-run, as the run names them, each with its device."""
    query = _suspected(run_id).join(ResultRow, ResultRow.id == SightingRow.result_id)
    with store.reading() as session:
        rows = session.execute(query.with_only_columns(ResultRow.case_name, ResultRow.target, ResultRow.device))
        return {(case, target): device for case, target, device in rows}


def rerun_plan(run_id: int, jobs: Iterable[Job], pairs: Collection[Pair]) -> Plan:
    again = (job.model_copy(update={"diagnosis": None}) for job in jobs_for(jobs, pairs))
    return Plan(name=f"re-run to confirm run {run_id}", jobs=tuple(again))


def note_rerun(session: Session, run_id: int, rerun_id: int) -> None:
    """The re-run is evidence about the run, and no part of any series."""
    session.add(ReviewRow(run_id=rerun_id, counts=False, settled=True))
    session.get_one(ReviewRow, run_id).rerun_id = rerun_id


def take_in_rerun(session: Session, run_id: int, rerun_id: int) -> None:
    """A suspect on which the re-run says nothing stays one, and the next result of its series decides."""
    first, again = aliased(ResultRow), aliased(ResultRow)
    query = (
        _suspected(run_id)
        .add_columns(*point_columns(again))
        .join_from(SightingRow, first, first.id == SightingRow.result_id)
        .join_from(first, again, (again.run_id == rerun_id) & (again.pair == first.pair))
        .where(again.verdict.in_(TELLING))
    )
    for rows in chunks(session.execute(query).all()):
        regressions = TrackedRegressions(session, RegressionRow.id.in_([row[0].regression_id for row in rows]))
        noise = []
        for sighting, *columns in rows:
            regression, point = regressions.by_id[sighting.regression_id], Point(*columns)
            shows = regression.flip.shows_in(point) if comparable(point, regression.flip.bad) else None
            if shows is None or regression.state is not RegressionState.SUSPECTED:
                continue
            if not shows and regression.flip.kind is ChangeKind.SLOWED:  # kept as flaky, it would hide a real slowdown
                noise.append(sighting.regression_id)
            else:
                sighting.news = settle(regression, agrees=shows and point.repeated is not False)
        regressions.save(run_id)
        session.execute(delete(RegressionRow).where(RegressionRow.id.in_(noise)))


def _compare(session: Session, run: RunRow) -> None:
    infer_devices(session, run.id)
    baseline_id = baseline_for(session, run)
    for points in chunks(points_that_may_have_moved(session, run.id, baseline_id)):
        peers = peers_of(session, points)
        pinned = peers_of(session, points, baseline_id) if baseline_id else {}
        regressions = TrackedRegressions(session, RegressionRow.series.in_({point.series for point in points}))
        events: list[Sighting | Fix] = []
        for point in points:
            # In a lab the re-run is a run of its own, so that one worker's bad minute confirms nothing.
            tracker = Tracker(regressions.by_series[point.series], trust_repeats=run.process is not None)
            others = peers[point.id]
            events += tracker.add(with_device(session, point, others), others, pinned.get(point.id, ()))
        regressions.save(run.id, events)


def _lacks_a_history(session: Session, run_id: int) -> bool:
    return bool(targets_without_history(session, run_id) or count_findings_without_history(session, run_id))


def _suspected(run_id: int) -> Select[SightingRow]:
    return (
        select(SightingRow)
        .join_from(SightingRow, RegressionRow)
        .where(SightingRow.run_id == run_id, RegressionRow.state == RegressionState.SUSPECTED)
    )
