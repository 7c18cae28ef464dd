"""What can be done to a run of the lab once it is queued."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import func, select
from sqlalchemy.orm import undefer

from opverify.pipeline.core.documents import from_document
from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.diagnose.progress import Step
from opverify.pipeline.history.known import with_known_issues
from opverify.pipeline.spec.jobs import Job, Plan
from opverify.pipeline.spec.rules import StoredRule
from opverify.pipeline.spec.verdicts import Verdict
from opverify.pipeline.store.database import Store
from opverify.pipeline.store.results import read_results
from opverify.pipeline.store.rules import active_rules
from opverify.pipeline.store.runs import Run, find_run, lock_run
from opverify.pipeline.store.tables import BatchRow, BatchState, RunRow
from opverify.workers.protocol.routing import Placement, Priority
from opverify.workers.queue.batch_rows import UNFINISHED, all_jobs, read_progress, whole_jobs
from opverify.workers.queue.batches import IdempotencyKey, submit_run
from opverify.workers.queue.locked_batch import LockedBatch


@dataclass(frozen=True)
class WaitingWork:
    """Work that nobody serves."""

    reason: str
    results: int
    expires_at: datetime


def waits_of(store: Store, run_id: int, wait_seconds: float) -> list[WaitingWork]:
    query = (
        select(BatchRow.problem, func.sum(BatchRow.remaining), func.min(BatchRow.unserved_since))
        .where(BatchRow.run_id == run_id, BatchRow.state == BatchState.QUEUED, BatchRow.problem.is_not(None))
        .group_by(BatchRow.problem)
        .order_by(BatchRow.problem)
    )
    with store.reading() as session:
        rows = session.execute(query).all()
    wait = timedelta(seconds=wait_seconds)
    return [WaitingWork(problem, results, since + wait) for problem, results, since in rows if problem and since]


def searches_of(store: Store, run_id: int) -> list[Step]:
    """How far those diagnoses and fixes have come that workers are at."""
    leased = select(BatchRow).filter_by(run_id=run_id, state=BatchState.LEASED).where(BatchRow.progress.is_not(None))
    with store.reading() as session:
        return [step for batch in session.scalars(leased.order_by(BatchRow.id)) if (step := read_progress(batch))]


def cancel_run(store: Store, run_id: int, cancelled_by: str) -> None:
    """What is left becomes `skipped`. Its workers find their leases gone at their next heartbeat, and stop."""
    _lab_run(store, run_id)
    unfinished = select(BatchRow).where(BatchRow.run_id == run_id, UNFINISHED).order_by(BatchRow.id)
    with store.writing() as session:  # first, so that no worker goes on to lock batches for their diagnoses
        if (run := lock_run(session, run_id)).state.is_over:
            return
        run.cancelled_by = cancelled_by
    while True:
        with store.writing() as session:
            session.execute(unfinished.with_for_update())  # while this waits, a batch may be split up or make slices
            if not (rows := session.scalars(unfinished.with_for_update()).all()):
                return
            for row in rows:
                LockedBatch(session, run_id, row).give_up(Verdict.SKIPPED, "The run was cancelled.")


def retry_run(store: Store, run_id: int, submitted_by: str, key: IdempotencyKey | None = None) -> int:
    """A new run of the cases and targets that gave `error`, in the same place. The old run stays as it is."""
    run = _lab_run(store, run_id)
    if not run.state.is_over:
        raise InvalidInput(f"Run {run_id} is still going. Retry it when it is over.")
    failed = [(result.case, result.target) for result in read_results(store, run_id) if result.verdict is Verdict.ERROR]
    if not failed:
        raise InvalidInput(f"Run {run_id} has no `error` results, so there is nothing to retry.")
    batches, placement = _as_submitted(store, run_id)
    found = {(job.name, each.text): (job, each) for batch in batches for job in all_jobs(batch) for each in job.targets}
    jobs: dict[str, Job] = {}
    for job, target in map(found.__getitem__, failed):
        earlier = jobs[job.name].targets if job.name in jobs else ()
        jobs[job.name] = job.model_copy(update={"targets": (*earlier, target)})
    priority = Priority(max(batch.priority for batch in batches))
    return submit_run(store, Plan(name=run.name, jobs=tuple(jobs.values())), submitted_by, priority, placement, key)


def repeat_run(store: Store, run_id: int, submitted_by: str, key: IdempotencyKey | None = None) -> int:
    """A new run of the same cases and targets, in the same place, under today's stored rules and known regressions."""
    run = _lab_run(store, run_id)
    batches, placement = _as_submitted(store, run_id)
    stored = active_rules(store)
    jobs = []
    for job in whole_jobs(batches):
        own = (rule for rule in job.tolerances if not isinstance(rule, StoredRule))
        jobs.append(job.model_copy(update={"tolerances": (*own, *stored)}))
    plan = with_known_issues(store, Plan(name=run.name, jobs=tuple(jobs)))
    return submit_run(store, plan, submitted_by, Priority(max(batch.priority for batch in batches)), placement, key)


def _as_submitted(store: Store, run_id: int) -> tuple[Sequence[BatchRow], Placement]:
    query = select(BatchRow).filter_by(run_id=run_id, parent_id=None).options(undefer(BatchRow.jobs))
    with store.reading() as session:
        if not (batches := session.scalars(query.order_by(BatchRow.id)).all()):
            raise InvalidInput(f"Run {run_id} has been pruned, and its cases with it. Submit its suite again.")
        return batches, from_document(Placement, session.get_one(RunRow, run_id).placement or "{}")


def _lab_run(store: Store, run_id: int) -> Run:
    run = find_run(store, run_id)
    if run.submitted_by is None:
        raise InvalidInput(f"Run {run_id} is not the lab's: a command carried it out itself.")
    return run
