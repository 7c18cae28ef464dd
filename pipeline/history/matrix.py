"""Ops and models by targets, for one run or as things stand."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Literal, TypeAlias

from opverify.pipeline.history.causes import Number, fixes_by_cell, regressions_by_cell
from opverify.pipeline.history.latest import latest_cells
from opverify.pipeline.spec.base import Spec
from opverify.pipeline.spec.verdicts import Verdict
from opverify.pipeline.store.database import Store
from opverify.pipeline.store.kinds import ChangeKind
from opverify.pipeline.store.processors import passing_elsewhere
from opverify.pipeline.store.runs import existing_run
from opverify.pipeline.store.tallies import Tally, added_up, findings_in, pass_rate, run_cells

_UNTRIED = {Verdict.INVALID, Verdict.ERROR, Verdict.SKIPPED}

_Parts: TypeAlias = list[Tally]  # of one cell, the earliest run first


class MatrixFilter(Spec):
    run: Number | None = None
    """Without it, a cell goes by the latest comparison of each of its cases."""
    only: Literal["findings", "differences", "processors", "changes"] | None = None
    """Only the rows with a finding, whose targets disagree, that have `only_here` findings, or `changes`."""
    search: str | None = None
    """A part of the name of an op or model, in any letter case."""
    target: str | None = None
    """Only the columns whose target has this in its spec, in any letter case."""


@dataclass(frozen=True)
class MatrixCell:
    run_id: int  # the latest that has one of its findings, or else the latest
    run_ids: list[int]  # all that its cases come from
    target: str  # as that run typed it
    version: str | None
    verdicts: dict[Verdict, int]
    passes: int
    findings: int
    known: int  # of the findings
    changes: dict[ChangeKind, int]  # that run's news; in the latest state, its fixes and all open regressions
    only_here: int  # the findings whose cases pass on another processor; counted for `only=processors` alone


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
        only_here = passing_elsewhere(session, wanted.run) if wanted.only == "processors" else Counter()

    def cell(parts: _Parts, device: str | None) -> MatrixCell:
        return _cell(
            parts, changes(parts, device), only_here[parts[-1].subject or "", parts[-1].canonical_target, device]
        )

    def changes(parts: _Parts, device: str | None) -> dict[ChangeKind, int]:
        last = parts[-1]
        found: dict[ChangeKind, int] = {}
        if devices := regressions.get((last.subject, last.target if wanted.run else last.canonical_target)):
            worse = (counts for where, counts in devices.items() if wanted.run or where in (None, device))
            found.update(sum(worse, Counter()))
        if fixed := fixes.get((last.run_id, last.subject, last.target)):
            found[ChangeKind.FIXED] = fixed
        return found

    tallies = [each for each in tallies if (wanted.target or "").casefold() in each.target.casefold()]
    columns = _by_column(tallies, of_one_run=wanted.run is not None)
    subjects = {subject: parts[-1].is_op for cells in columns.values() for subject, parts in cells.items()}
    part, rows = (wanted.search or "").casefold(), []
    for subject in sorted(subjects, key=str.casefold):
        if part in subject.casefold():
            found = ((column.get(subject), device) for (_, device), column in columns.items())
            cells = [cell(parts, device) if parts else None for parts, device in found]
            if _is_wanted(list(filter(None, cells)), wanted):
                rows.append(MatrixRow(subject, subjects[subject], cells))
    return Matrix([_column(*place, list(chain(*cells.values()))) for place, cells in columns.items()], rows)


def _by_column(tallies: Sequence[Tally], *, of_one_run: bool) -> dict[tuple[str, str | None], dict[str, _Parts]]:
    """Of tallies with the earliest run first. One that does not know its device joins the target's only one."""
    devices: dict[str, set[str | None]] = defaultdict(set)
    for tally in tallies:
        devices[tally.canonical_target] |= {tally.device} - {None}
    cells: dict[tuple[str, str | None, str], _Parts] = defaultdict(list)
    for tally in tallies:
        known = devices[tally.canonical_target]
        device = tally.device or (next(iter(known)) if len(known) == 1 else None)
        cells[tally.target if of_one_run else tally.canonical_target, device, tally.subject or ""].append(tally)
    columns: dict[tuple[str, str | None], dict[str, _Parts]] = defaultdict(dict)
    for (target, device, subject), parts in cells.items():
        if of_one_run or any(each.verdicts.keys() - _UNTRIED for each in parts):
            columns[target, device][subject] = parts
    return dict(sorted(columns.items(), key=lambda column: (column[0][0], column[0][1] or "")))


def _column(target: str, device: str | None, tallies: Sequence[Tally]) -> MatrixColumn:
    verdicts = added_up(each.verdicts for each in tallies)
    versions = dict.fromkeys(each.version for each in sorted(tallies, key=lambda each: -each.run_id))
    return MatrixColumn(target, device, list(filter(None, versions)), verdicts, pass_rate(verdicts))


def _cell(parts: _Parts, changes: dict[ChangeKind, int], only_here: int) -> MatrixCell:
    verdicts, known = added_up(each.verdicts for each in parts), sum(each.known for each in parts)
    shown = next((each for each in reversed(parts) if findings_in(each.verdicts)), parts[-1])
    version = next(filter(None, (each.version for each in (shown, *parts) if each.run_id == shown.run_id)), None)
    run_ids = list(dict.fromkeys(each.run_id for each in parts))
    passes, findings = verdicts.get(Verdict.PASS, 0), findings_in(verdicts)
    return MatrixCell(
        shown.run_id, run_ids, shown.target, version, verdicts, passes, findings, known, changes, only_here
    )


def _is_wanted(cells: Sequence[MatrixCell], wanted: MatrixFilter) -> bool:
    if wanted.only == "findings":
        return any(cell.findings for cell in cells)
    if wanted.only == "processors":
        return any(cell.only_here for cell in cells)
    if wanted.only == "differences":  # more passes alone only mean that a target was given more cases
        return len({(cell.findings, cell.verdicts.get(Verdict.UNSUPPORTED)) for cell in cells}) > 1
    return wanted.only is None or any(cell.changes for cell in cells)
