"""The HTML report: one file that needs no network."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from opverify.pipeline.report import details
from opverify.pipeline.report.exit_status import uncompared_targets
from opverify.pipeline.report.groups import Groups
from opverify.pipeline.report.templating import templates
from opverify.pipeline.spec.extent import WHOLE, Extent
from opverify.pipeline.spec.faults import DistinctFaults, goes_by_its_faults, title_of
from opverify.pipeline.spec.findings import urgency
from opverify.pipeline.spec.results import Result
from opverify.pipeline.spec.timing import Timing
from opverify.pipeline.spec.verdicts import Verdict

# A browser slows down with the number of elements, so a large run gets fewer details. Its table stays whole.
_DETAILED_IN_SECTION = 300
_ROWS_IN_PAGE = 200
_MOST_TIMED = 1000
_MOST_LAYERS = 500  # once so many are there to choose from, further results show only their worst

_SECTIONS = {
    "findings": "Findings",
    "unchecked": "Invalid cases and errors",
    "once": "Wrong once, and not again",
    "fixed": "Known issues that now pass",
    "known": "Known issues",
    "uncompared": "Not compared",
    "passed": "Passed",
}


@dataclass(slots=True)
class _Cell:
    verdict: Verdict
    section: str
    message: str
    anchor: str | None = None  # of its details, if it has any
    has_every_layer: bool = True


@dataclass
class _Section:
    title: str
    total: int = 0
    shown: list[tuple[_Cell, Result]] = field(default_factory=list)

    def add(self, cell: _Cell, result: Result) -> None:
        self.total += 1
        self.shown.append((cell, result))
        if len(self.shown) > 2 * _DETAILED_IN_SECTION:
            self.keep_the_worst()

    def keep_the_worst(self, first: Sequence[tuple[_Cell, Result]] = ()) -> None:
        def rank(pair: tuple[_Cell, Result]) -> tuple[bool, int, str, str]:
            result = pair[1]
            return (
                not (result.diagnosis or result.fix_search or result.layers or result.fidelity),
                urgency(result),
                result.case,
                result.target,
            )

        placed = {id(cell) for cell, _ in first}
        self.shown = [*first, *sorted((pair for pair in self.shown if id(pair[0]) not in placed), key=rank)]
        del self.shown[_DETAILED_IN_SECTION:]


def report_html(results: Iterable[Result], name: str, extent: Extent = WHOLE) -> Iterator[str]:
    sections = {key: _Section(title) for key, title in _SECTIONS.items()}
    table: defaultdict[str, dict[str, _Cell]] = defaultdict(dict)
    by_target: defaultdict[str, Counter[Verdict]] = defaultdict(Counter)
    groups, faults, timed = Groups(), DistinctFaults(), list[tuple[str, str, Timing]]()
    for result in results:
        (faults if goes_by_its_faults(result) else groups).add(result)
        if result.timing and len(timed) < _MOST_TIMED:
            timed.append((result.case, result.target, result.timing))
        key = _section_of(result)
        cell = table[result.case][result.target] = _Cell(result.verdict, key, "" if key == "passed" else result.message)
        sections[key].add(cell, result)
        by_target[result.target][result.verdict] += 1
    examples = [(group, table[group.example.case][group.target]) for group in groups.in_order()]
    rows_of_faults = [
        (each, table[each.smallest.result.case][each.smallest.result.target]) for each in faults.in_order()
    ]
    first = [(cell, group.example) for group, cell in examples]
    sections["findings"].keep_the_worst(first + [(cell, each.smallest.result) for each, cell in rows_of_faults])
    layers = 0
    for key, section in sections.items():
        if key != "findings":
            section.keep_the_worst()
        for number, (cell, result) in enumerate(section.shown, 1):
            cell.anchor, cell.has_every_layer = f"{key}-{number}", layers < _MOST_LAYERS
            layers += len(result.fidelity.layers) if result.fidelity else 0
    counts: Counter[Verdict] = sum(by_target.values(), Counter())
    order = list(_SECTIONS)
    rows = sorted(table.items(), key=lambda row: (min(order.index(cell.section) for cell in row[1].values()), row[0]))
    template = templates().get_template("report.html", globals={"symbols": details.SIGNS})
    stream = template.stream(
        name=name,
        sections=sections,
        counts=counts,
        total=extent.total(counts),
        shortfall=extent.shortfall(counts),
        uncompared=uncompared_targets(
            ((target, each) for target in by_target for each in by_target[target]), by_target
        ),
        groups=examples if any(group.example.op for group, _ in examples) else [],
        faults=rows_of_faults,
        title_of=title_of,
        timed=timed,
        verdicts=[verdict for verdict in Verdict if counts[verdict]],
        by_target=dict(sorted(by_target.items())),
        cases=len(rows),
        pages=[rows[start : start + _ROWS_IN_PAGE] for start in range(0, len(rows), _ROWS_IN_PAGE)],
    )
    stream.enable_buffering(1000)
    return stream


def _section_of(result: Result) -> str:
    if result.verdict.is_finding:
        return "known" if details.is_known(result) else "findings"
    if result.verdict is Verdict.PASS:
        return "fixed" if details.now_passes(result) else "passed"
    if details.was_wrong_once(result):
        return "once"
    return "unchecked" if result.verdict in (Verdict.INVALID, Verdict.ERROR) else "uncompared"
