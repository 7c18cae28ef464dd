"""Ops and models by targets, for one run or as things stand."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from opverify.pipeline.history.kinds import ChangeKind
from opverify.pipeline.spec.base import Spec
from opverify.pipeline.spec.verdicts import Verdict
from opverify.pipeline.store.causes import Number, fixes_by_cell, regressions_by_cell
from opverify.pipeline.store.database import Store
from opverify.pipeline.store.runs import existing_run
from opverify.pipeline.store.tallies import Tally, added_up, findings_in, latest_cells, pass_rate, run_cells


class MatrixFilter(Spec):
    run: Number | None = None
    """Without it, each cell comes from the latest run that has tried at least half as many of its cases as before."""
    only: Literal["findings", "differences", "changes"] | None = None
    """Only the rows that have a finding, on which the targets disagree, or that have `changes`."""
    search: str | None = None
    """A part of the name of an op or model, in any letter case."""


@dataclass(frozen=True)
class MatrixCell:
    run_id: int
    target: str  # as that run typed it
    version: str | None
    verdicts: dict[Verdict, int]
    passes: int
    findings: int
    known: int  # of the findings
    changes: dict[ChangeKind, int]  # that run's news; in the latest state, its fixes and all open regressions


@dataclass(frozen=True)
class MatrixRow:
    subject: str
    is_op: bool
    cells: list[MatrixCell | None]  # one for each column


@dataclass(frozen=True)
class MatrixColumn:
    target: str
    device: str | None
    versions: list[str]  # that of the latest run first
    verdicts: dict[Verdict, int]  # of all rows, whatever the filters
    pass_rate: float | None


@dataclass(frozen=True)
class Matrix:
    columns: list[MatrixColumn]
    rows: list[MatrixRow]


def matrix_of(store: Store, wanted: MatrixFilter) -> Matrix:
    with store.reading() as session:
        tallies = run_cells(session, existing_run(session, wanted.run).id) if wanted.run else latest_cells(session)
        fixes = fixes_by_cell(session, {each.run_id for each in tallies})
        regressions = regressions_by_cell(session, wanted.run)

    def changes(tally: Tally) -> dict[ChangeKind, int]:
        target = tally.target if wanted.run else tally.canonical_target
        found: dict[ChangeKind, int] = {}
        if devices := regressions.get((tally.subject, target)):
            worse = (counts for device, counts in devices.items() if wanted.run or device in (None, tally.device))
            found.update(sum(worse, Counter()))
        if fixed := fixes.get((tally.run_id, tally.subject, tally.target)):
            found[ChangeKind.FIXED] = fixed
        return found

    columns = _by_column(tallies, as_typed=wanted.run is not None)
    part, rows = (wanted.search or "").casefold(), []
    for subject, is_op in sorted({t.subject or "": t.is_op for t in tallies}.items(), key=lambda s: s[0].casefold()):
        if part in subject.casefold():
            found = (column.get(subject) for column in columns.values())
            cells = [_cell(each, changes(each)) if each else None for each in found]
            if _is_wanted([cell for cell in cells if cell], wanted):
                rows.append(MatrixRow(subject, is_op, cells))
    return Matrix([_column(*place, list(cells.values())) for place, cells in columns.items()], rows)


def _by_column(tallies: Sequence[Tally], *, as_typed: bool) -> dict[tuple[str, str | None], dict[str | None, Tally]]:
    """Of tallies with the earliest run first. One that does not know its device joins the target's only one."""
    devices: dict[str, set[str | None]] = defaultdict(set)
    for tally in tallies:
        devices[tally.canonical_target] |= {tally.device} - {None}
    columns: dict[tuple[str, str | None], dict[str | None, Tally]] = defaultdict(dict)
    for tally in tallies:
        known = devices[tally.canonical_target]
        device = tally.device or (next(iter(known)) if len(known) == 1 else None)
        columns[tally.target if as_typed else tally.canonical_target, device][tally.subject] = tally
    return dict(sorted(columns.items(), key=lambda column: (column[0][0], column[0][1] or "")))


def _column(target: str, device: str | None, tallies: Sequence[Tally]) -> MatrixColumn:
    verdicts = added_up(each.verdicts for each in tallies)
    versions = dict.fromkeys(each.version for each in sorted(tallies, key=lambda each: -each.run_id))
    return MatrixColumn(target, device, list(filter(None, versions)), verdicts, pass_rate(verdicts))


def _cell(tally: Tally, changes: dict[ChangeKind, int]) -> MatrixCell:
    passes, findings = tally.verdicts.get(Verdict.PASS, 0), findings_in(tally.verdicts)
    return MatrixCell(tally.run_id, tally.target, tally.version, tally.verdicts, passes, findings, tally.known, changes)


def _is_wanted(cells: Sequence[MatrixCell], wanted: MatrixFilter) -> bool:
    if wanted.only == "findings":
        return any(cell.findings for cell in cells)
    if wanted.only == "differences":  # more passes alone only mean that a target was given more cases
        return len({(cell.findings, cell.verdicts.get(Verdict.UNSUPPORTED)) for cell in cells}) > 1
    return wanted.only is None or any(cell.changes for cell in cells)
