"""The last steps for a run: its suspects are confirmed or not, its tallies are kept, and its digest is queued."""

from collections.abc import Callable, Iterable, Sequence

from opverify.pipeline.history.digest import digest_of
from opverify.pipeline.history.latest import take_into_latest
from opverify.pipeline.history.review import note_rerun, rerun_plan, review_run, suspects, take_in_rerun
from opverify.pipeline.history.tracked import lock_history
from opverify.pipeline.spec.jobs import Job
from opverify.pipeline.spec.results import Result
from opverify.pipeline.store.database import Store
from opverify.pipeline.store.deliveries import has_destinations, queue_digest
from opverify.pipeline.store.history_tables import ReviewRow
from opverify.pipeline.store.runs import finish_run, record_results, start_run
from opverify.pipeline.store.suites import has_a_fresh_seed
from opverify.pipeline.store.tables import RunRow
from opverify.pipeline.store.tallies import write_tallies


def conclude_here(
    store: Store, run_id: int, jobs: Sequence[Job], verify: Callable[[Sequence[Job]], Iterable[Result]] | None
) -> None:
    """For a run that this process has carried out and ended. Without `verify`, no suspect is run again."""
    review_run(store, run_id)
    try:
        if verify and (pairs := suspects(store, run_id)):
            plan = rerun_plan(run_id, jobs, pairs)
            rerun_id, results = start_run(store, plan), []
            with store.writing() as session:
                note_rerun(session, run_id, rerun_id)
            try:
                results = list(verify(plan.jobs))
                record_results(store, rerun_id, results)
            finally:
                finish_run(store, rerun_id, cancelled=len(results) < plan.total)
    except KeyboardInterrupt:
        pass  # the run itself is complete, and still gets its reports
    conclude(store, run_id)


def conclude(store: Store, run_id: int) -> None:
    """Once the run is reviewed, and any re-run is over. A second call does nothing."""
    with store.writing() as session:
        lock_history(session)
        review = session.get_one(ReviewRow, run_id)
        if review.settled:
            return
        if review.rerun_id:
            take_in_rerun(session, run_id, review.rerun_id)
            write_tallies(session, review.rerun_id)
        review.settled = True
        write_tallies(session, run_id)
        if review.counts and not has_a_fresh_seed(session, run_id):  # its cases never come again
            take_into_latest(session, run_id)
        if has_destinations(session) and (digest := digest_of(session, session.get_one(RunRow, run_id))):
            queue_digest(session, digest, run_id)
