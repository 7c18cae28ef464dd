"""Diagnosed findings join their faults as they are recorded, and name them when they are read."""

import hashlib
from collections.abc import Iterable, Sequence

from sqlalchemy import delete, exists, select, update
from sqlalchemy.orm import Session

from opverify.pipeline.spec.diagnoses import FaultNote, FaultState
from opverify.pipeline.spec.faults import sightings_in, title_of
from opverify.pipeline.spec.results import Result
from opverify.pipeline.store.database import insert_new
from opverify.pipeline.store.history_tables import FaultReleaseRow, FaultRow, FaultSightingRow
from opverify.pipeline.store.tables import ResultRow

IS_MENDED = exists().where(FaultSightingRow.fault_id == FaultRow.id, FaultSightingRow.has_a_fix).correlate(FaultRow)


def note_faults(session: Session, run_id: int, placed: Iterable[tuple[int, Result]]) -> None:
    """Of results that have been recorded at these positions."""
    seen = [(position, sighting) for position, result in placed for sighting in sightings_in(result)]
    # In one order, so that two transactions never wait for each other's new faults.
    for position, sighting in sorted(seen, key=lambda pair: (pair[1].key, _release_of(pair[1].result), -pair[1].rank)):
        result, identity = sighting.result, sighting.identity
        if not (fault_id := session.scalar(known := select(FaultRow.id).filter_by(key=sighting.key))):
            facts = {
                "canonical_target": result.canonical_target,
                "title": title_of(identity),
                "op_count": len(identity.ops),
            }
            new = {"key": sighting.key, "first_run_id": run_id, "state": FaultState.NEW, **facts}
            session.connection().execute(insert_new(session, FaultRow), [new])
            fault_id = session.scalar(known)
        result_id = session.scalar(select(ResultRow.id).filter_by(run_id=run_id, position=position))
        pair = {"fault_id": fault_id, "result_id": result_id}
        if not session.connection().execute(delete(FaultSightingRow).filter_by(**pair)).rowcount:
            _count(session, fault_id, result_id, result)
        row = {**pair, "run_id": run_id, "rank": sighting.rank, "has_a_fix": result.fix is not None}
        session.connection().execute(insert_new(session, FaultSightingRow), [row])


def _count(session: Session, fault_id: int | None, result_id: int | None, result: Result) -> None:
    own = {"fault_id": fault_id, "digest": _release_of(result)}
    facts = {"version": result.runtime_version, "device": result.environment.device, "first_result": result_id}
    session.connection().execute(insert_new(session, FaultReleaseRow), [{**own, **facts, "findings": 0}])
    session.connection().execute(update(FaultReleaseRow).filter_by(**own).values(findings=FaultReleaseRow.findings + 1))


def _release_of(result: Result) -> str:
    release = ascii((result.runtime_version, result.environment.device))
    return hashlib.blake2b(release.encode(), digest_size=16).hexdigest()


def with_faults(session: Session, run_id: int, results: Sequence[Result]) -> list[Result]:
    """The results of one run, with `faults` set."""
    keys = [list(dict.fromkeys(each.key for each in sightings_in(result))) for result in results]
    if not any(keys):
        return list(results)
    query = select(FaultRow, IS_MENDED).where(FaultRow.key.in_({key for own in keys for key in own}))
    notes = {
        row.key: FaultNote(
            id=row.id,
            title=row.title,
            was_known=row.first_run_id < run_id,
            state=row.state,
            link=row.link,
            has_a_fix=fixed,
        )
        for row, fixed in session.execute(query)
    }
    return [
        result.model_copy(update={"faults": tuple(notes[key] for key in own if key in notes)}) if own else result
        for result, own in zip(results, keys, strict=True)
    ]
