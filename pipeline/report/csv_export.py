"""CSV for spreadsheets, in which users' text stays text."""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime

from opverify.pipeline.core.printable import printable
from opverify.pipeline.spec.extent import Extent
from opverify.pipeline.spec.results import Result
from opverify.pipeline.spec.verdicts import Verdict

_PLAIN_KEYS = ("case", "op", "target", "verdict", "message", "seed", "seconds")
RESULT_HEADINGS = (*_PLAIN_KEYS, "device", "versions", "median_ms", "first_wrong_step", "unit")

_STARTS_A_FORMULA = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")  # and their full-width forms


def result_cells(result: Result) -> list[object]:
    """Under RESULT_HEADINGS."""
    return [
        *(getattr(result, key) for key in _PLAIN_KEYS),
        result.environment.device,
        ", ".join(f"{package} {version}" for package, version in result.environment.versions.items()),
        result.timing and result.timing.median_ms,
        result.stream and result.stream.first_wrong,
        result.environment.unit,
    ]


def result_rows(results: Iterable[Result], extent: Extent) -> Iterator[list[object]]:
    """CSV has no other place than a row to say that results are missing."""
    counts: Counter[Verdict] = Counter()
    for result in results:
        counts[result.verdict] += 1
        yield result_cells(result)
    if shortfall := extent.shortfall(counts):
        said = {"case": "(the rest of the run)", "verdict": Verdict.SKIPPED, "message": shortfall}
        yield [said.get(heading) for heading in RESULT_HEADINGS]


def report_csv(results: Iterable[Result], extent: Extent) -> Iterator[str]:
    yield "\N{BYTE ORDER MARK}"  # without it, Excel reads a file as the local code page
    yield from csv_lines(RESULT_HEADINGS, result_rows(results, extent))


def csv_lines(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    # Quoted throughout, since some spreadsheets also split at semicolons and tabs.
    writer = csv.writer(_Echo(), quoting=csv.QUOTE_NONNUMERIC)
    yield writer.writerow(headings)
    yield from (writer.writerow(map(_cell, row)) for row in rows)


class _Echo:
    """A CSV writer returns what its file does."""

    def write(self, line: str) -> str:
        return line


def _cell(value: object) -> object:
    if isinstance(value, datetime):
        return value.isoformat(timespec="seconds")
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(_STARTS_A_FORMULA) else text
