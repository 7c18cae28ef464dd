"""The HTML report: one file that needs no network."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup

from opverify.pipeline.report import details
from opverify.pipeline.spec.results import Result
from opverify.pipeline.spec.verdicts import Verdict

# A browser slows down with the number of elements, so a large run gets fewer details. Its table stays whole.
_DETAILED_IN_SECTION = 300
_ROWS_IN_PAGE = 200

_SECTIONS = {
    "findings": "Findings",
    "unchecked": "Invalid cases and errors",
    "fixed": "Known issues that now pass",
    "known": "Known issues",
    "uncompared": "Not compared",
    "passed": "Passed",
}
_SYMBOLS = {
    **dict.fromkeys((Verdict.CRASH, Verdict.TIMEOUT, Verdict.MISMATCH), "✕"),
    **dict.fromkeys((Verdict.INVALID, Verdict.ERROR), "!"),
    **dict.fromkeys((Verdict.SKIPPED, Verdict.UNSUPPORTED), "\N{EN DASH}"),
    Verdict.IMPRECISE: "≈",
    Verdict.INCONCLUSIVE: "?",
    Verdict.PASS: "✓",
}


@dataclass(slots=True)
class _Cell:
    verdict: Verdict
    section: str
    message: str
    anchor: str | None = None  # of its details, if it has any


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

    def keep_the_worst(self) -> None:
        self.shown.sort(key=lambda pair: (pair[1].verdict.precedence, pair[1].case, pair[1].target))
        del self.shown[_DETAILED_IN_SECTION:]


def report_html(results: Iterable[Result], name: str) -> Iterator[str]:
    sections = {key: _Section(title) for key, title in _SECTIONS.items()}
    table: defaultdict[str, dict[str, _Cell]] = defaultdict(dict)
    by_target: defaultdict[str, Counter[Verdict]] = defaultdict(Counter)
    for result in results:
        key = _section_of(result)
        cell = table[result.case][result.target] = _Cell(result.verdict, key, "" if key == "passed" else result.message)
        sections[key].add(cell, result)
        by_target[result.target][result.verdict] += 1
    for key, section in sections.items():
        section.keep_the_worst()
        for number, (cell, _) in enumerate(section.shown, 1):
            cell.anchor = f"{key}-{number}"
    counts: Counter[Verdict] = sum(by_target.values(), Counter())
    order = list(_SECTIONS)
    rows = sorted(table.items(), key=lambda row: (min(order.index(cell.section) for cell in row[1].values()), row[0]))
    stream = _template().stream(
        name=name,
        sections=sections,
        counts=counts,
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
    return "unchecked" if result.verdict in (Verdict.INVALID, Verdict.ERROR) else "uncompared"


def _shown(value: object) -> object:
    return details.printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


@cache
def _template() -> Template:
    environment = Environment(
        loader=PackageLoader("opverify.pipeline.report"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["thousands"] = "{:,}".format
    environment.tests["web_address"] = re.compile(r"https?://\S+", re.IGNORECASE).fullmatch
    return environment.get_template("report.html", globals={"details": details, "symbols": _SYMBOLS})
