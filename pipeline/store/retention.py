"""Dropping what is old and that nothing needs."""

import time
from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import ColumnElement, delete, exists, func, or_, select, update
from sqlalchemy.orm import aliased

from opverify.pipeline.spec.verdicts import FINDINGS, TELLING, Verdict
from opverify.pipeline.store.artifacts import DIGEST
from opverify.pipeline.store.database import Store, database_time
from opverify.pipeline.store.folders import prune_folders
from opverify.pipeline.store.history_tables import BaselineRow, ReviewRow, ScheduleRow
from opverify.pipeline.store.run_files import HAS_A_FIX
from opverify.pipeline.store.suites import COMES_AGAIN
from opverify.pipeline.store.tables import (
    Base,
    BatchRow,
    ErrandRow,
    ResultRow,
    RunFileRow,
    RunRow,
    UploadRow,
    WorkerRow,
)

_SETTLING_SECONDS = 600  # a file is stored before the row that names it
_SILENT_WORKERS_KEPT = timedelta(days=7)
_ERRANDS_KEPT = timedelta(days=1)


@dataclass(frozen=True)
class Dropped:
    results: int
    files: int
    folders: int  # of bundles and reproducers
    size: int


def prune(store: Store, keep_days: float | None) -> Dropped:
    """With None, only what passed between the workers of runs that are over. Several may prune at once."""
    with store.writing() as session:
        now = database_time(session)
        session.execute(delete(ErrandRow).where(ErrandRow.finished_at < now - _ERRANDS_KEPT))
        being_diagnosed = select(ResultRow.run_id).join(ErrandRow).where(ErrandRow.finished_at.is_(None))
        over = select(RunRow.id).where(RunRow.finished_at.is_not(None), RunRow.id.not_in(being_diagnosed))
        session.execute(delete(RunFileRow).where(~RunFileRow.kept, RunFileRow.run_id.in_(over)))
        session.execute(delete(WorkerRow).where(WorkerRow.seen_at < now - _SILENT_WORKERS_KEPT))
    results, folders = 0, []
    if keep_days is not None:
        before = now - timedelta(days=keep_days)
        results = sum(_thin_out(store, run_id) for run_id in _old_runs(store, before))
        _forget_uploads(store, before)
        folders = prune_folders(store, keep_days)
    files = _remove_unnamed_files(store)
    return Dropped(results, len(files), len(folders), sum(files) + sum(folders))


def _old_runs(store: Store, before: datetime) -> list[int]:
    """But for those that the history has still to review, confirm and count."""
    awaits_a_review = RunRow.process.is_(None) & ~exists().where(ReviewRow.run_id == RunRow.id)
    is_unsettled = exists().where(~ReviewRow.settled, RunRow.id.in_((ReviewRow.run_id, ReviewRow.rerun_id)))
    is_pinned = exists().where(BaselineRow.run_id == RunRow.id)
    old = select(RunRow.id).where(RunRow.finished_at < before, ~awaits_a_review, ~is_unsettled, ~is_pinned)
    with store.reading() as session:
        return list(session.scalars(old))


def _thin_out(store: Store, run_id: int) -> int:
    """The run itself stays, with the count of what is gone."""
    of_run = ResultRow.run_id == run_id
    stays = ResultRow.verdict.in_(FINDINGS) | ((ResultRow.verdict == Verdict.UNSUPPORTED) & HAS_A_FIX)
    with store.writing() as session:
        unneeded = delete(ResultRow).where(of_run, ~stays, _superseded() | ~COMES_AGAIN, ~_mentioned())
        if count := session.connection().execute(unneeded).rowcount:
            session.execute(update(RunRow).filter_by(id=run_id).values(pruned=func.coalesce(RunRow.pruned, 0) + count))
        session.execute(delete(BatchRow).filter_by(run_id=run_id))
        # A finding needs its model, its reproducers and its fix, and a regression the model that still passed.
        needs_files = exists().where(of_run, or_(stays, _mentioned()))
        if not session.scalar(select(needs_files)):
            session.execute(delete(RunFileRow).filter_by(run_id=run_id))
    return count


def _superseded() -> ColumnElement[bool]:
    """The latest of a series stays however old it is, since the next result will be compared with it."""
    later = aliased(ResultRow)
    same = (getattr(later, key).is_not_distinct_from(getattr(ResultRow, key)) for key in ("setup", "device", "target"))
    has_a_successor = exists().where(
        later.series == ResultRow.series,
        later.run_id > ResultRow.run_id,
        later.verdict.in_(TELLING),
        later.run_id.in_(select(ReviewRow.run_id).where(ReviewRow.counts)),
        *same,
    )
    return or_(ResultRow.verdict.not_in(TELLING), has_a_successor)


def _mentioned() -> ColumnElement[bool]:
    """By any table, so that one which is added later is safe too."""
    keys = (key for table in Base.metadata.sorted_tables for key in table.foreign_keys)
    naming = (key.parent for key in keys if key.column.table is ResultRow.__table__)
    return or_(*(exists().where(column == ResultRow.id).correlate(ResultRow) for column in naming))


def _forget_uploads(store: Store, before: datetime) -> None:
    with store.writing() as session:
        scheduled = {
            digest for text in session.scalars(select(ScheduleRow.document)) for digest in DIGEST.findall(text)
        }
        unused = (UploadRow.digest.not_in(select(RunFileRow.digest)), UploadRow.digest.not_in(scheduled))
        session.execute(delete(UploadRow).where(UploadRow.uploaded_at < before, *unused))


def named_files(store: Store) -> set[str]:
    with store.reading() as session:
        return set(session.scalars(select(RunFileRow.digest).union(select(UploadRow.digest))))


def _remove_unnamed_files(store: Store) -> list[int]:
    settled, named, sizes = time.time() - _SETTLING_SECONDS, named_files(store), []
    for file in store.artifacts.listing():
        if file.digest not in named and file.written < settled:
            store.artifacts.remove(file.digest)
            sizes.append(file.size)
    store.artifacts.remove_partial_files(settled)
    return sizes
