"""Writing and reading the results of a run."""

from collections.abc import Iterator, Sequence

from sqlalchemy import select, tuple_, update
from sqlalchemy.orm import Session

from opverify.pipeline.core.documents import from_document, to_document
from opverify.pipeline.spec.findings import likely_cause, urgency
from opverify.pipeline.spec.results import Result
from opverify.pipeline.store.database import Store, database_time, insert_new
from opverify.pipeline.store.faults import note_faults, with_faults
from opverify.pipeline.store.pair_digests import pair_digest
from opverify.pipeline.store.processors import with_other_processors
from opverify.pipeline.store.series_columns import largest_finite, series_columns
from opverify.pipeline.store.tables import DEVICE_CHARACTERS, ResultRow
from opverify.pipeline.store.units import with_other_units

_READ_AT_ONCE = 200
OF_LAYERS = ("fidelity", "layers")  # most of the size of a result that has them


def add_results(session: Session, run_id: int, placed: Sequence[tuple[int, Result]]) -> int:
    """Insert results at their positions in the report, each case and target once. Returns how many were new."""
    if not placed:
        return 0
    shared = {"run_id": run_id, "recorded_at": database_time(session)}
    rows = [{**shared, "position": position, **_columns(result)} for position, result in placed]
    added = session.connection().execute(insert_new(session, ResultRow).returning(ResultRow.position), rows)
    positions = added.scalars().all()
    note_faults(session, run_id, (pair for pair in placed if pair[1].diagnosis and pair[0] in positions))
    return len(positions)


def result_at(session: Session, run_id: int, position: int) -> Result:
    query = select(ResultRow.document).where(ResultRow.run_id == run_id, ResultRow.position == position)
    return from_document(Result, session.execute(query).scalar_one())


def replace_result(session: Session, run_id: int, position: int, result: Result) -> None:
    """With the same result, to which something has been added."""
    there = update(ResultRow).where(ResultRow.run_id == run_id, ResultRow.position == position)
    session.connection().execute(there.values(document=to_document(result)))
    note_faults(session, run_id, [(position, result)])


def in_context(session: Session, run_id: int, results: Sequence[Result]) -> list[Result]:
    """With what other results say of these, which may change after they are recorded."""
    return with_faults(session, run_id, with_other_units(session, with_other_processors(session, run_id, results)))


def read_results(store: Store, run_id: int, *, with_layers: bool = True) -> Iterator[Result]:
    """All of them in the report's order, a few at a time, so that a slow reader holds no transaction open."""
    place = (ResultRow.position, ResultRow.id)
    query = select(*place, ResultRow.document).where(ResultRow.run_id == run_id).order_by(*place).limit(_READ_AT_ONCE)
    after = (-1, 0)
    while True:
        with store.reading() as session:
            rows = session.execute(query.where(tuple_(*place) > after)).all()
            results = [from_document(Result, row.document, () if with_layers else OF_LAYERS) for row in rows]
            results = in_context(session, run_id, results)
        yield from results
        if len(rows) < _READ_AT_ONCE:
            return
        after = (rows[-1].position, rows[-1].id)


def _columns(result: Result) -> dict[str, object]:
    return {
        "pair": pair_digest(result.case, result.canonical_target, result.target),
        "case_name": result.case,
        "case_id": result.case_id,
        "op": result.op,
        "target": result.target,
        "canonical_target": result.canonical_target,
        "device": result.environment.device and result.environment.device[:DEVICE_CHARACTERS],
        "unit": result.environment.unit,
        "runtime_version": result.runtime_version,
        "verdict": result.verdict,
        "known_issue": result.known_issue is not None,
        "message": result.message,
        "cause": likely_cause(result) if result.verdict.is_finding else None,
        "urgency": urgency(result) if result.verdict.is_finding else None,
        "seconds": largest_finite([result.seconds]),
        **series_columns(result),
        "document": to_document(result),
    }
