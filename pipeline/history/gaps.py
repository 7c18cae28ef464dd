"""Why a run that shows no regression is still no all-clear."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from opverify.pipeline.core.errors import some_of
from opverify.pipeline.history.gap_counts import commonest_message, lost_targets
from opverify.pipeline.spec.verdicts import Verdict
from opverify.pipeline.store.history_tables import RegressionRow, ReviewRow, ScheduledRunRow, SightingRow
from opverify.pipeline.store.kinds import RegressionState
from opverify.pipeline.store.runs import extent_of
from opverify.pipeline.store.tables import RunRow, RunState
from opverify.pipeline.store.tallies import Tally, findings_in, run_totals, verdicts_of

_UNDONE = (Verdict.ERROR, Verdict.SKIPPED)


def gaps_of(session: Session, run_id: int) -> list[str]:
    """A sentence for each, the gravest first."""
    run, counts = session.get_one(RunRow, run_id), Counter(verdicts_of(session, [run_id])[run_id])
    extent = extent_of(run)
    if extent.is_going:
        return [extent.shortfall(counts) or ""]
    if extent.was_cancelled:
        return ["Could not finish: it was cancelled, so it opens and closes nothing."]
    gaps = []
    for what, verdicts in (("Could not finish", _UNDONE), ("An invalid case in", (Verdict.INVALID,))):
        if count := sum(counts[each] for each in verdicts):
            why = commonest_message(session, run_id, verdicts)
            gaps.append(f"{what} {count:,} of {run.total:,} results{f': {why}' if why else ''}".rstrip(".") + ".")
    return [*gaps, *_thinly_compared(run_totals(session, run_id)), *_against_the_history(session, run_id)]


def told_gaps(session: Session, run_ids: Iterable[int]) -> list[str]:
    """A line for each run that has any, for where several runs are spoken of."""
    found = {run_id: gaps_of(session, run_id) for run_id in run_ids}
    return [f"Run {run_id} has gaps. {' '.join(gaps)}" for run_id, gaps in found.items() if gaps]


def may_hide_a_regression(session: Session, run_id: int) -> bool:
    """Of a reviewed run's gaps. Not so if someone only tried a model that is no good, or that a target declines."""
    review = session.get_one(ReviewRow, run_id)
    if session.get(ScheduledRunRow, run_id) or not review.counts or review.no_longer_compared:
        return True
    return bool(_count_suspects(session, run_id)) or could_not_finish(session, run_id)


def could_not_finish(session: Session, run_id: int) -> bool:
    was_cancelled = session.get_one(RunRow, run_id).state is RunState.CANCELLED
    return was_cancelled or not verdicts_of(session, [run_id])[run_id].keys().isdisjoint(_UNDONE)


def left_out_of(session: Session, run_id: int) -> int:
    """How many results of the run before it the run lacks. Unless a schedule started it, that may be meant."""
    return session.scalar(select(ReviewRow.left_out).filter_by(run_id=run_id)) or 0


def no_longer_compared(count: int) -> str:
    return f"Results that were compared before, and not in this run: {count:,}."


def left_out(count: int) -> str:
    return f"Results of the run before whose case or target this run lacks: {count:,}."


def _thinly_compared(totals: Sequence[Tally]) -> Iterator[str]:
    compared = {each.target: each.verdicts.get(Verdict.PASS, 0) + findings_in(each.verdicts) for each in totals}
    if not any(compared.values()):
        yield "Nothing was compared."
    elif none := [target for target, count in compared.items() if not count]:
        yield f"Nothing was compared on {some_of(none)}."
    if few := [t.target for t in totals if 0 < compared[t.target] < t.verdicts.get(Verdict.INCONCLUSIVE, 0)]:
        yield f"More results are inconclusive than were compared on {some_of(few)}."


def _against_the_history(session: Session, run_id: int) -> Iterator[str]:
    if (review := session.get(ReviewRow, run_id)) is None:
        return
    if review.no_longer_compared:
        yield no_longer_compared(review.no_longer_compared)
    if review.left_out and session.get(ScheduledRunRow, run_id):
        yield left_out(review.left_out)
    if lost := lost_targets(session, run_id):
        yield f"Its schedule no longer runs {some_of(lost)}. Start a worker for that, or save the schedule again."
    if review.settled and (count := _count_suspects(session, run_id)):
        yield f"Suspected regressions that no re-run has confirmed or cleared: {count:,}."


def _count_suspects(session: Session, run_id: int) -> int:
    sighted = select(func.count()).join_from(SightingRow, RegressionRow).where(SightingRow.run_id == run_id)
    return session.scalar(sighted.where(RegressionRow.state == RegressionState.SUSPECTED)) or 0
