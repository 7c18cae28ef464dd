"""Splitting a run into batches, and queueing them."""

import hashlib
import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from sqlalchemy import select
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

from opverify.pipeline.core.documents import to_document
from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.frontends.registry import FORMATS
from opverify.pipeline.run.plan import relocated
from opverify.pipeline.spec.cases import ModelCase
from opverify.pipeline.spec.jobs import Job, Plan
from opverify.pipeline.spec.pairs import pairs_of
from opverify.pipeline.store.database import Store
from opverify.pipeline.store.references import Upload
from opverify.pipeline.store.run_files import add_run_files
from opverify.pipeline.store.runs import add_run, end_run
from opverify.pipeline.store.tables import RunRow, RunState
from opverify.workers.protocol.routing import ANYWHERE, Need, Placement, Priority, Step, wanted_as
from opverify.workers.queue.batch_rows import new_batch

RESULTS_PER_BATCH = 100  # some ten seconds of work, where the cases are ops
MOST_INTERACTIVE_RESULTS = 1000
_BYTES_PER_RESULT = 10_000  # a model counts as one more small case for each so many bytes of its files
_LEAST_BATCHES = 32  # of a run's models, so that a few slow ones still spread over a lab


class KeyReused(InvalidInput):
    pass


@dataclass(frozen=True)
class IdempotencyKey:
    """A submission that repeats a key gets the run of the first."""

    key: str
    request: str  # all that was asked for, which a repetition must not change

    def digests(self, submitted_by: str) -> tuple[str, str]:
        return _digest(submitted_by, self.key), _digest(self.request)


def submit_run(
    store: Store,
    plan: Plan,
    submitted_by: str,
    priority: Priority | None = None,
    placement: Placement = ANYWHERE,
    key: IdempotencyKey | None = None,
    *,
    needs_history: bool = False,
) -> int:
    """Once this returns the run is safe: the coordinator sends its batches whenever the broker is there."""
    if priority is None:
        priority = Priority.BACKGROUND if plan.total > MOST_INTERACTIVE_RESULTS else Priority.INTERACTIVE
    queued = NewRun(store, plan, submitted_by, priority, placement)
    try:
        with store.writing() as session:
            run = queued.add_to(session)
            run.needs_history = needs_history
            if key:
                run.submission_key, run.submission_digest = key.digests(submitted_by)
            session.flush()  # a repeated key is no new run, and must not be refused as one
            store.quotas.admit_results(session, submitted_by, run.total)
            return run.id
    except IntegrityError:
        if key and (earlier := run_with_key(store, submitted_by, key)):
            return earlier
        raise


def run_with_key(store: Store, submitted_by: str, key: IdempotencyKey) -> int | None:
    key_digest, request_digest = key.digests(submitted_by)
    with store.reading() as session:
        run = session.scalar(select(RunRow).where(RunRow.submission_key == key_digest))
        if run and run.submission_digest != request_digest:
            raise KeyReused(f"This Idempotency-Key belongs to run {run.id}, which asked for something else.")
        return run.id if run else None


class NewRun:
    """Made before the transaction that adds it, since a large plan takes seconds to write out."""

    def __init__(self, store: Store, plan: Plan, submitted_by: str, priority: Priority, placement: Placement) -> None:
        self._plan, self._submitted_by, self._placement = plan, submitted_by, placement
        every = tuple(plan.jobs)
        positions = {pair: position for position, pair in enumerate(pairs_of(every))}
        by_format: list[Sequence[Job]] = [[job for job in every if job.format == each] for each in FORMATS]
        step, groups = (Step.VERIFY, by_format) if placement == ANYWHERE else (Step.CONVERT, by_target(every))
        self._batches = [
            new_batch(Need.of(step, jobs, placement), priority, jobs, positions)
            for group in groups
            for jobs in split(group, partial(_bytes_of, store))
        ]
        self._uploads = uploads_of(every)

    def add_to(self, session: Session) -> RunRow:
        run = add_run(session, self._plan, RunState.QUEUED, self._submitted_by)
        run.placement = to_document(self._placement)
        for batch in self._batches:
            batch.run_id = run.id
        session.add_all(self._batches)
        add_run_files(session, run.id, self._uploads, keep=True)
        if not self._batches:
            end_run(session, run, RunState.FINISHED)
        return run


def split(jobs: Sequence[Job], bytes_of: Callable[[Job], int]) -> Iterator[list[Job]]:
    """A job stays whole, so that its targets share one reference run."""
    models = sum(isinstance(job.case, ModelCase) for job in jobs)
    batch: list[Job] = []
    filled = 0
    for job in jobs:
        weight = len(job.targets)
        if isinstance(job.case, ModelCase):
            least = RESULTS_PER_BATCH // math.ceil(models / _LEAST_BATCHES)
            weight = max(least, weight * (1 + bytes_of(job) // _BYTES_PER_RESULT))
        if batch and filled + weight > RESULTS_PER_BATCH:
            yield batch
            batch, filled = [], 0
        batch.append(job)
        filled += weight
    if batch:
        yield batch


def by_target(jobs: Iterable[Job]) -> list[Sequence[Job]]:
    """For targets that may be served in different places: jobs of one target each, in groups with one need."""
    groups: defaultdict[tuple[str, str], list[Job]] = defaultdict(list)
    for job in jobs:
        for target in job.targets:
            groups[job.format, wanted_as(target)].append(job.model_copy(update={"targets": (target,)}))
    return list(groups.values())


def _bytes_of(store: Store, job: Job) -> int:
    """A file that is gone is the worker's to report."""
    return sum(store.artifacts.size_of(digest) or 0 for digest in uploads_of([job]))


def uploads_of(jobs: Iterable[Job]) -> set[str]:
    digests = set()

    def note(path: Path) -> Path:
        if str(path).startswith("upload:"):
            digests.add(Upload.parse(path).digest)
        return path

    for job in jobs:
        relocated(job, note)
    return digests


def _digest(*texts: str) -> str:
    return hashlib.sha256(json.dumps(texts).encode()).hexdigest()
