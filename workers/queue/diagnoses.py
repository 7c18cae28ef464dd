"""Diagnosing or fixing a recorded result on request. The result gains what is found, and no run is added."""

import json
from pathlib import Path

from sqlalchemy import select
from sqlalchemy.orm import Session, undefer

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.diagnose.selection import can_be_fixed, still_to_ask
from opverify.pipeline.ops.builtin import builtin_entry
from opverify.pipeline.run.plan import plan_suite
from opverify.pipeline.spec.diagnoses import DEFAULT_SECONDS, Diagnosis, DiagnosisRequest, Layer
from opverify.pipeline.spec.fixes import Fix, FixSearch
from opverify.pipeline.spec.jobs import Job
from opverify.pipeline.spec.pairs import jobs_for
from opverify.pipeline.spec.results import Record, Result
from opverify.pipeline.spec.suites import Suite
from opverify.pipeline.spec.verdicts import Verdict
from opverify.pipeline.store.database import Store
from opverify.pipeline.store.one_result import result_row
from opverify.pipeline.store.results import result_at
from opverify.pipeline.store.series_columns import rules_of
from opverify.pipeline.store.tables import BatchRow, ErrandRow, ResultRow, RunRow
from opverify.workers.protocol.routing import ANYWHERE, Need, Placement, Priority, Step, read_need
from opverify.workers.queue.batch_rows import UNFINISHED, all_jobs, new_batch, read_places
from opverify.workers.queue.errands import Errand, Work, add_errand, described, latest_errand, under_way
from opverify.workers.queue.locked_batch import where_it_ran
from opverify.workers.queue.locked_errand import lock_batch

_NOTHING_TO_FIND = "There is nothing more that a diagnosis of this result could find."
_NOTHING_TO_FIX = "A fix is sought for a finding or an unsupported case that has none yet, and this is no such result."
_ELSEWHERE = "Its outputs were computed elsewhere, so no slice of the graph can be run."


class Asking(Record):
    """Whether more can be had of a result, and how far that has come."""

    errand: Errand | None
    """The latest request for it, for a day after that has ended."""
    in_its_run: Work | None
    """While the result's own run, which asked for it, is at it."""
    can_ask: bool
    obstacle: str | None
    """Why the lab cannot do it, though there is more to find."""
    command: str | None
    """It does the same on a machine that has the case's files."""

    @property
    def under_way(self) -> Work | None:
        return self.errand if self.errand and not self.errand.state.is_over else self.in_its_run


class ResultDiagnosis(Asking):
    """What is known of where a result goes wrong, and whether more can be had."""

    diagnosis: Diagnosis | None
    layers: tuple[Layer, ...]


class ResultFix(Asking):
    """A converted file that is right, or what was tried in vain, and whether a search can be had."""

    fix: Fix | None
    """Its `folder` is the path of a zip file, and its other paths are within that."""
    fix_search: FixSearch | None


def diagnosis_of(store: Store, result_id: int) -> ResultDiagnosis:
    result, asking = _asking(store, result_id, fix=False)
    return ResultDiagnosis(diagnosis=result.diagnosis, layers=result.layers, **dict(asking))


def fix_of(store: Store, result_id: int) -> ResultFix:
    result, asking = _asking(store, result_id, fix=True)
    return ResultFix(fix=result.fix, fix_search=result.fix_search, **dict(asking))


def _asking(store: Store, result_id: int, fix: bool) -> tuple[Result, Asking]:
    with store.reading() as session:
        row = result_row(session, result_id)
        # The work first: once it is over, the result that is read after it has what it found.
        errand = described(session, asked) if (asked := _errand_for(session, row, fix)) else None
        in_its_run = under_way(session, batch) if (batch := _batch_in_its_run(session, row, fix)) else None
        result = result_at(session, row.run_id, row.position)
        request = _request(result, fix)
        obstacle = _obstacle(session, row, result) if request else None
    return result, Asking(
        errand=errand,
        in_its_run=in_its_run,
        can_ask=bool(request) and not obstacle and (errand is None or errand.state.is_over),
        obstacle=obstacle,
        command=_command(result, request) if request and obstacle != _ELSEWHERE else None,
    )


def ask_for_diagnosis(
    store: Store, result_id: int, asked_by: str, seconds: float = DEFAULT_SECONDS, *, fix: bool = False
) -> None:
    """With `fix`, for a fix, whose search gets the `seconds`. While one is under way, asking again changes nothing."""
    with store.reading() as session:
        row = result_row(session, result_id)
        result = result_at(session, row.run_id, row.position)
        if (request := _request(result, fix)) is None:
            raise InvalidInput(_NOTHING_TO_FIX if fix else _NOTHING_TO_FIND)
        if obstacle := _obstacle(session, row, result):
            raise InvalidInput(obstacle)
        job, place = _as_it_ran(session, row, result) or (_from_the_catalogue(result), ANYWHERE)
    request = request.model_copy(update={"fix_seconds" if fix else "seconds": seconds})
    job = job.model_copy(update={"diagnosis": request})
    need = Need.of(Step.DIAGNOSE, [job], place)
    batch = new_batch(need, Priority.INTERACTIVE, [job], {(job.name, job.targets[0].text): row.position})
    with store.writing() as session:
        session.get_one(ResultRow, result_id, with_for_update={"key_share": True})  # two who ask at once get one
        if (earlier := _errand_for(session, row, fix)) is None or earlier.finished_at:
            add_errand(session, batch, asked_by, result_id=result_id, seeks_fix=fix)


def cancel_diagnosis(store: Store, result_id: int, cancelled_by: str, *, fix: bool = False) -> None:
    """Whether it was asked for later or by the result's run. Its worker stops at the next heartbeat."""
    with store.writing() as session:
        row = result_row(session, result_id)
        errand = _errand_for(session, row, fix)
        asked = session.scalar(select(BatchRow).filter_by(errand_id=errand.id, parent_id=None)) if errand else None
        for batch in filter(None, (_batch_in_its_run(session, row, fix), asked)):
            if locked := lock_batch(session, batch.id, UNFINISHED):
                locked.give_up(Verdict.SKIPPED, f"It was cancelled by {cancelled_by}.")


def _request(result: Result, fix: bool) -> DiagnosisRequest | None:
    if not fix:
        return still_to_ask(result)
    return DiagnosisRequest(fix=True) if can_be_fixed(result) and not result.fix else None


def _command(result: Result, request: DiagnosisRequest) -> str | None:
    flags = ["--fix fixes"] if request.fix else ["--diagnose"] * request.faults + ["--layers"] * request.layers
    return " ".join([result.again, *flags]) if result.again else None


def _errand_for(session: Session, row: ResultRow, fix: bool) -> ErrandRow | None:
    of_its_kind = ErrandRow.seeks_fix.is_(True) if fix else ErrandRow.seeks_fix.is_not(True)
    return latest_errand(session, (ErrandRow.result_id == row.id) & of_its_kind)


def _batch_in_its_run(session: Session, row: ResultRow, fix: bool) -> BatchRow | None:
    holding = select(BatchRow).where(BatchRow.run_id == row.run_id, UNFINISHED, BatchRow.jobs.contains(row.case_id))
    for batch in session.scalars(holding):
        if read_need(batch.need).step is Step.DIAGNOSE and row.position in read_places(batch).values():
            request = all_jobs(batch)[0].diagnosis
            return batch if request and request.fix == fix else None
    return None


def _obstacle(session: Session, row: ResultRow, result: Result) -> str | None:
    if result.canonical_target.partition(":")[0] == "recorded":
        return _ELSEWHERE
    if session.scalar(select(BatchRow.id).filter_by(run_id=row.run_id).limit(1)):
        return None
    try:
        _from_the_catalogue(result)
    except InvalidInput as error:
        by_a_command = session.get_one(RunRow, row.run_id).submitted_by is None
        return f"{'This run was made on the command line' if by_a_command else 'This run has been pruned'}. {error}"
    return None


def _as_it_ran(session: Session, row: ResultRow, result: Result) -> tuple[Job, Placement] | None:
    """The latest batch that has it, since one that was split up keeps its jobs."""
    holding = select(BatchRow).where(BatchRow.run_id == row.run_id, BatchRow.jobs.contains(result.case_id))
    for batch in session.scalars(holding.options(undefer(BatchRow.jobs)).order_by(BatchRow.id.desc())):
        for job in jobs_for(all_jobs(batch), {(result.case, result.target)}):
            need = read_need(batch.need)
            return job, need.placement if need.step is Step.DIAGNOSE else where_it_ran(session, batch)
    return None


def _from_the_catalogue(result: Result) -> Job:
    """Its id is a hash of all that the case is, so a match proves that the server has the very same one."""
    lacking = InvalidInput("The server does not have its case.")
    if result.op is None or (entry := builtin_entry(result.case)) is None:
        raise lacking
    if rules_of(result):
        raise InvalidInput("The server does not know which tolerance rule it had.")
    asked = {key: json.loads(text) for key, text in result.setup.items() if key in ("draws", "timeout")}
    suite = Suite(targets=(result.target,), seed=result.seed, cases=(entry.model_copy(update=asked),))
    job = plan_suite(suite, locate=_no_file, default_targets=(), trusted=False).jobs[0]
    if job.case_id != result.case_id:
        raise lacking
    return job


def _no_file(path: Path) -> Path:
    raise InvalidInput(f"The server does not have the target's file {path.name}.")
