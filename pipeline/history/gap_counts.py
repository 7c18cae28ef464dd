"""What a run did not compare, and what it had no history for."""

from collections.abc import Collection, Iterator, Sequence
from datetime import timedelta

from sqlalchemy import ColumnElement, exists, func, select
from sqlalchemy.orm import Session, aliased

from opverify.pipeline.history.peers import chunks, is_peer, peers_of, point_columns
from opverify.pipeline.history.series import Point, before
from opverify.pipeline.spec.verdicts import FINDINGS, SILENT, TELLING, Verdict
from opverify.pipeline.store.history_tables import ReviewRow, ScheduledRunRow, ScheduleRow
from opverify.pipeline.store.suites import COMES_AGAIN, has_a_fresh_seed, runs_of_suite
from opverify.pipeline.store.tables import ResultRow, RunRow
from opverify.pipeline.store.tallies import targets_in, targets_of

# After that, a case is like one that was always inconclusive. Nobody can mend or triage it, so it must lapse.
INCONCLUSIVE_IS_NEWS = timedelta(days=7)

_REMEMBERED_RUNS = 365  # of a schedule; every page that warns of gaps reads them


def count_no_longer_compared(session: Session, run: RunRow) -> int:
    """The run's results that say nothing on a target, in series whose latest word was a comparison."""
    now, other, later = ResultRow, aliased(ResultRow), aliased(ResultRow)
    latest = select(other.verdict).where(is_peer(now, other), other.run_id < run.id).order_by(other.run_id.desc())
    last_run = latest.with_only_columns(other.run_id).limit(1).correlate(now).scalar_subquery()
    has_lapsed = exists().where(
        later.series == now.series,
        later.setup == now.setup,
        later.run_id > last_run,
        later.verdict == now.verdict,
        later.recorded_at < run.created_at - INCONCLUSIVE_IS_NEWS,
    )
    was_compared = latest.limit(1).scalar_subquery() != Verdict.UNSUPPORTED
    silent = (now.run_id == run.id, now.verdict.in_(SILENT), (now.verdict != Verdict.INCONCLUSIVE) | ~has_lapsed)
    return session.scalar(select(func.count(now.id)).where(*silent, was_compared)) or 0


def count_left_out(session: Session, run: RunRow) -> int:
    """The results of the run before it, of its schedule or else of its name, whose series it lacks."""
    if (earlier_id := _run_before(session, run)) is None:
        return 0
    ours, theirs = (select(ResultRow.series).filter_by(run_id=each).where(COMES_AGAIN) for each in (run.id, earlier_id))
    return session.scalar(select(func.count()).select_from(theirs.except_(ours).subquery())) or 0


def lost_targets(session: Session, run_id: int) -> list[str]:
    """Those that the run lacks, and that its schedule has run since it was last saved."""
    if (scheduled := session.get(ScheduledRunRow, run_id)) is None or scheduled.twin_id:
        return []
    saved_after = session.get_one(ScheduleRow, scheduled.schedule_id).saved_after_run or 0
    earlier = select(ScheduledRunRow.run_id).filter_by(schedule_id=scheduled.schedule_id)
    earlier = earlier.where(ScheduledRunRow.run_id > saved_after, ScheduledRunRow.run_id < run_id)
    earlier = earlier.order_by(ScheduledRunRow.run_id.desc()).limit(_REMEMBERED_RUNS)
    return sorted(targets_in(session, earlier) - set(targets_of(session, run_id).values()))


def commonest_message(session: Session, run_id: int, verdicts: Collection[Verdict]) -> str | None:
    """None if those results have been pruned."""
    messages = select(ResultRow.message).where(ResultRow.run_id == run_id, ResultRow.verdict.in_(verdicts))
    return session.scalar(messages.group_by(ResultRow.message).order_by(func.count().desc(), "message").limit(1))


def targets_without_history(session: Session, run_id: int) -> list[str]:
    """Those on which no case of the run has an earlier result."""
    telling = (ResultRow.run_id == run_id, ResultRow.verdict.in_(TELLING))
    targets = sorted(session.scalars(select(ResultRow.target).where(*telling).distinct()))
    return [each for each in targets if not any(_have_a_history(session, *telling, ResultRow.target == each))]


def count_findings_without_history(session: Session, run_id: int) -> int:
    """Nothing says whether these were always there."""
    findings = (ResultRow.run_id == run_id, ResultRow.verdict.in_(FINDINGS), ~ResultRow.known_issue)
    return sum(not has_one for has_one in _have_a_history(session, *findings))


def _have_a_history(session: Session, *which: ColumnElement[bool]) -> Iterator[bool]:
    """A run that was refused for lack of a history is none, or running a job twice would get it through."""
    points = [Point._make(row) for row in session.execute(select(*point_columns(ResultRow)).where(*which))]
    refused: Sequence[int] = session.scalars(select(RunRow.id).filter_by(needs_history=True)).all()
    for some in chunks(points):
        peers = peers_of(session, some, but_runs=refused)
        yield from (bool(before(point, peers[point.id])) for point in some)


def _run_before(session: Session, run: RunRow) -> int | None:
    if has_a_fresh_seed(session, run.id):
        return None
    if (scheduled := session.get(ScheduledRunRow, run.id)) is None:
        return next(iter(runs_of_suite(session, run.name, 1, before=run.id)), None)
    alike = (ScheduledRunRow.schedule_id == scheduled.schedule_id, ScheduledRunRow.twin_id.is_(None))
    query = select(func.max(ScheduledRunRow.run_id)).join(ReviewRow, ReviewRow.run_id == ScheduledRunRow.run_id)
    return session.scalar(query.where(*alike, ReviewRow.counts, ScheduledRunRow.run_id < run.id))
