"""The faults that a lab knows: their cases, their releases, and what people have said of them."""

from collections.abc import Sequence
from datetime import datetime
from typing import Annotated

from pydantic import Field
from sqlalchemy import ColumnElement, func, select
from sqlalchemy.orm import Session

from opverify.pipeline.core.documents import from_document
from opverify.pipeline.core.errors import InvalidInput, NotFound, about
from opverify.pipeline.history.triage import web_address
from opverify.pipeline.run.plan import model_case_id
from opverify.pipeline.spec.base import Spec
from opverify.pipeline.spec.diagnoses import Fault, FaultState
from opverify.pipeline.spec.faults import sightings_in
from opverify.pipeline.spec.fixes import Fix
from opverify.pipeline.spec.results import Record, Result
from opverify.pipeline.spec.verdicts import FINDINGS, Verdict
from opverify.pipeline.store.columns import LARGEST_ID, contains
from opverify.pipeline.store.database import Store, database_time
from opverify.pipeline.store.faults import IS_MENDED
from opverify.pipeline.store.history_tables import FaultReleaseRow, FaultRow, FaultSightingRow, FaultTriageRow
from opverify.pipeline.store.series_columns import series_of
from opverify.pipeline.store.tables import ResultRow

NIGHTLY = "nightly"
_MOST_CASES = 50


class FaultFilter(Spec):
    search: Annotated[str, Field(max_length=200)] | None = None
    """A part of its title, such as an op."""
    target: Annotated[str, Field(max_length=500)] | None = None
    """In its canonical spelling."""
    state: FaultState | None = None
    run: Annotated[int, Field(ge=1, le=LARGEST_ID)] | None = None
    """Only those that this run shows."""
    several_ops: bool = False
    """Only those that no single op shows."""

    @property
    def conditions(self) -> list[ColumnElement[bool]]:
        shown = select(FaultSightingRow.fault_id).filter_by(run_id=self.run)
        return [
            *([contains(self.search, FaultRow.title)] if self.search else []),
            *([FaultRow.canonical_target == self.target] if self.target else []),
            *([FaultRow.state == self.state] if self.state else []),
            *([FaultRow.id.in_(shown)] if self.run else []),
            *([FaultRow.op_count > 1] if self.several_ops else []),
        ]


class FaultSummary(Record):
    id: int
    key: str
    """As in the JSON report."""
    target: str
    title: str
    op_count: int
    state: FaultState
    link: str | None
    """Where it has been reported."""
    has_a_fix: bool
    findings: int
    first_run_id: int
    last_run_id: int


class FaultCase(Record):
    result_id: int
    run_id: int
    case: str
    verdict: Verdict
    version: str | None


class FaultRelease(Record):
    version: str | None
    device: str | None
    has_it: bool
    """False where its smallest case has passed in the nightly suite, and nothing has shown it."""


class FaultTriage(Record):
    state: FaultState
    author: str
    reason: str
    link: str | None
    created_at: datetime


class SmallestCase(FaultCase):
    fault: Fault
    again: str | None
    """A command that runs the case which it was reduced from."""


class KnownFix(FaultCase):
    fix: Fix


class FaultDetail(FaultSummary):
    smallest: SmallestCase | None
    """Null if a later search of each of its cases has ended elsewhere."""
    cases: list[FaultCase]
    """The latest that show it."""
    releases: list[FaultRelease]
    mended: KnownFix | None
    triage: list[FaultTriage]


def nightly_name(fault_id: int) -> str:
    """Of its smallest case in the nightly suite."""
    return f"fault {fault_id}"


def browse_faults(
    session: Session, *which: ColumnElement[bool], skip: int = 0, limit: int | None = None
) -> tuple[list[FaultSummary], int]:
    """One page with the newest first, and how many there are."""
    counted = select(func.sum(FaultReleaseRow.findings)).where(FaultReleaseRow.fault_id == FaultRow.id)
    last_seen = select(func.max(FaultSightingRow.run_id)).where(FaultSightingRow.fault_id == FaultRow.id)
    figures = (each.correlate(FaultRow).scalar_subquery() for each in (counted, last_seen))
    query = select(FaultRow, IS_MENDED, *figures).where(*which).order_by(FaultRow.id.desc()).offset(skip).limit(limit)
    found = [
        FaultSummary(
            **{key: getattr(row, key) for key in ("id", "key", "title", "op_count", "state", "link", "first_run_id")},
            target=row.canonical_target,
            has_a_fix=has_a_fix,
            findings=findings,
            last_run_id=last_run_id,
        )
        for row, has_a_fix, findings, last_run_id in session.execute(query)
    ]
    return found, session.execute(select(func.count(FaultRow.id)).where(*which)).scalar_one()


def fault_targets(session: Session) -> list[str]:
    return sorted(session.scalars(select(FaultRow.canonical_target).distinct()))


def find_fault(session: Session, fault_id: int) -> FaultDetail:
    (summary,), _ = browse_faults(session, FaultRow.id == _existing(session, fault_id).id)
    shown = select(ResultRow).join(FaultSightingRow).where(FaultSightingRow.fault_id == fault_id)
    latest = session.scalars(shown.order_by(FaultSightingRow.result_id.desc()).limit(_MOST_CASES))
    mended = session.scalar(shown.where(FaultSightingRow.has_a_fix).order_by(FaultSightingRow.rank).limit(1))
    steps = session.scalars(select(FaultTriageRow).filter_by(fault_id=fault_id).order_by(FaultTriageRow.id))
    return FaultDetail(
        **dict(summary),
        smallest=smallest_case(session, summary),
        cases=list(map(_case, latest)),
        releases=_releases(session, summary),
        mended=mended and KnownFix(**dict(_case(mended)), fix=from_document(Result, mended.document).fix),
        triage=[FaultTriage.model_validate(step, from_attributes=True) for step in steps],
    )


def smallest_case(session: Session, fault: FaultSummary) -> SmallestCase | None:
    shown = select(ResultRow).join(FaultSightingRow).where(FaultSightingRow.fault_id == fault.id)
    for row in session.scalars(shown.order_by(FaultSightingRow.rank, FaultSightingRow.result_id).limit(_MOST_CASES)):
        result = from_document(Result, row.document)
        if own := [each for each in sightings_in(result) if each.key == fault.key]:
            return SmallestCase(
                **dict(_case(row)), fault=min(own, key=lambda each: each.rank).fault, again=result.again
            )
    return None


def triage_faults(
    store: Store, numbers: Sequence[int], state: FaultState, *, author: str, reason: str = "", link: str = ""
) -> None:
    if not author.strip():
        raise InvalidInput("Triage needs an author, for those who meet the fault later.")
    with about("reason"):
        if state is FaultState.DISMISSED and not reason.strip():
            raise InvalidInput("Give the reason why it is no fault, for those who meet it later.")
    with about("link"):
        if state is FaultState.REPORTED and not link.strip():
            raise InvalidInput("Give the link to where it has been reported.")
    said = {"state": state, "link": web_address(link) if link.strip() else None}
    with store.writing() as session:
        signed = {"author": author.strip(), "reason": reason.strip(), "created_at": database_time(session)}
        for row in [_existing(session, number) for number in sorted(set(numbers))]:
            session.add(step := FaultTriageRow(fault_id=row.id, **said, **signed))
            row.state, row.link = step.state, step.link


def _existing(session: Session, fault_id: int) -> FaultRow:
    if 0 < fault_id <= LARGEST_ID and (row := session.get(FaultRow, fault_id)):
        return row
    raise NotFound(f"There is no fault {fault_id}. See: opverify faults")


def _case(row: ResultRow) -> FaultCase:
    return FaultCase(
        result_id=row.id, run_id=row.run_id, case=row.case_name, verdict=row.verdict, version=row.runtime_version
    )


def _releases(session: Session, fault: FaultSummary) -> list[FaultRelease]:
    """In the order in which they were first tried."""
    sighted = select(FaultReleaseRow.first_result, FaultReleaseRow.version, FaultReleaseRow.device)
    tried = [(*row, True) for row in session.execute(sighted.filter_by(fault_id=fault.id))]
    nightly = ResultRow.series == series_of(model_case_id(NIGHTLY, nightly_name(fault.id)), fault.target)
    columns = (ResultRow.runtime_version, ResultRow.device, ResultRow.verdict)
    query = select(func.min(ResultRow.id), *columns).where(nightly, ResultRow.verdict.in_((Verdict.PASS, *FINDINGS)))
    tried += [(*row[:3], row.verdict.is_finding) for row in session.execute(query.group_by(*columns))]
    has_it: dict[tuple[str | None, str | None], bool] = {}
    for _, version, device, is_finding in sorted(tried, key=lambda each: each[0]):
        has_it[version, device] = has_it.get((version, device), False) or is_finding
    return [FaultRelease(version=version, device=device, has_it=has) for (version, device), has in has_it.items()]
