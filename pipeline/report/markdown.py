"""A summary for a pull request: what a change broke and mended."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from opverify.pipeline.core.printable import printable
from opverify.pipeline.history.standing import Standing
from opverify.pipeline.report.exit_status import ExitStatus
from opverify.pipeline.spec.extent import Extent
from opverify.pipeline.spec.results import Result
from opverify.pipeline.spec.verdicts import Verdict

# Four such tables stay under the 65,536 characters of a comment on GitHub.
_MOST_ROWS, _LONGEST_CELL, _MOST_TARGETS = 25, 160, 20
_HEADLINES = {
    ExitStatus.OK: "passed",
    ExitStatus.FINDING: "failed",
    ExitStatus.INVALID: "has invalid cases",
    ExitStatus.INCOMPLETE: "could not tell",
}

Row = tuple[str, str, str]  # a case, a target, and what there is to say


def report_markdown(
    results: Iterable[Result], name: str, extent: Extent, standing: Standing, status: ExitStatus, is_a_gate: bool
) -> Iterator[str]:
    """A gate lists no finding that was there before."""
    counts, others = Counter[tuple[str, Verdict]](), list[Row]()
    changed = {(each.case, each.target) for each in (*standing.regressions, *standing.suspects)}
    for result in results:
        counts[result.target, result.verdict] += 1
        stands_out = result.verdict in (Verdict.INVALID, Verdict.ERROR) or (result.fails_the_run and not is_a_gate)
        if stands_out and (result.case, result.target) not in changed:
            others.append((result.case, result.target, f"{result.verdict}: {result.message}"))
    yield f"## opverify: {_text(name)} {_HEADLINES[status]}\n\n"
    shortfall = extent.shortfall(Counter(verdict for _, verdict in counts.elements()))
    for doubt in filter(None, (shortfall, *(standing.doubts if is_a_gate and counts else ()))):
        yield f"> {_text(doubt, 1000)}\n\n"
    if standing.is_in_history:
        broke, mended = len(standing.regressions), len(standing.mended)
        yield f"Against the history, **{broke:,} broke** and **{mended:,} mended**.\n\n"
    for title, changes in (
        ("Broke", standing.regressions),
        ("Not confirmed", standing.suspects),
        ("Mended", standing.mended),
    ):
        yield from _section(title, [(each.case, each.target, each.detail) for each in changes])
    yield from _section("Not verified" if is_a_gate else "Other findings and errors", others)
    yield from _counts(counts) if counts else ()


def _section(title: str, rows: Sequence[Row]) -> Iterator[str]:
    if rows:
        yield f"### {title}\n\n| Case | Target | Detail |\n|---|---|---|\n"
        yield from (_row(map(_text, row)) for row in rows[:_MOST_ROWS])
        yield f"\nAnd {len(rows) - _MOST_ROWS:,} more.\n\n" if rows[_MOST_ROWS:] else "\n"


def _counts(counts: Counter[tuple[str, Verdict]]) -> Iterator[str]:
    verdicts = sorted({verdict for _, verdict in counts}, key=lambda each: (each is not Verdict.PASS, each.precedence))
    yield _row(["Target", *verdicts]) + f"|---|{'--:|' * len(verdicts)}\n"
    for target in [*dict.fromkeys(target for target, _ in counts)][:_MOST_TARGETS]:
        yield _row([_text(target), *(f"{counts[target, each]:,}" for each in verdicts)])


def _row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |\n"


def _text(typed: str, longest: int = _LONGEST_CELL) -> str:
    """As code, in which nothing is markup, a link or a mention. What would end that, or its cell, gets a look-alike."""
    line = " ".join(printable(typed).split()).replace("`", "'").replace("|", "\N{BROKEN BAR}") or " "
    return f"`{line[:longest]}{'…' * (len(line) > longest)}`"
