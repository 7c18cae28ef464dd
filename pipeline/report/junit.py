"""The JUnit report: a test suite for each target, and a test for each case."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Literal, NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring
from xml.sax.saxutils import quoteattr

from opverify.pipeline.core.printable import printable
from opverify.pipeline.report import fixes
from opverify.pipeline.report.details import circumstances, figures, heading, is_known, log_tail, now_passes
from opverify.pipeline.report.exit_status import uncompared_targets
from opverify.pipeline.spec.extent import WHOLE, Extent
from opverify.pipeline.spec.results import Result
from opverify.pipeline.spec.verdicts import Verdict

MOST_BYTES = 29_000_000  # of its tests; GitLab reads no report of 30 MB

_FAILING = ("failure", "error")


class Outcome(NamedTuple):
    """Of a test that did not pass."""

    tag: Literal["failure", "error", "skipped"]
    message: str
    type: str | None = None


def outcome_of(result: Result) -> Outcome | None:
    message = f"{result.verdict}: {result.message}"
    if result.fails_the_run:
        return Outcome("failure", message, result.verdict.value)
    if result.verdict in (Verdict.INVALID, Verdict.ERROR):
        return Outcome("error", message, result.verdict.value)
    if is_known(result):
        return Outcome("skipped", f"known issue: {_known_issue(result)} ({message})")
    return None if result.verdict is Verdict.PASS else Outcome("skipped", message)


@dataclass
class _Test:
    """Totals stand before the tests, so those wait, as text."""

    target: str
    tag: str | None
    seconds: float
    brief: str
    full: str


def report_junit(
    results: Iterable[Result],
    name: str,
    decide: Callable[[Result], Outcome | None] = outcome_of,
    *,
    extent: Extent = WHOLE,
    named_targets: Collection[str] = (),
    doubts: Sequence[str] = (),
    only_what_fails: bool = False,
) -> Iterator[str]:
    tests: list[_Test] = []
    counts: Counter[Verdict] = Counter()
    seen: set[tuple[str, Verdict]] = set()
    for result in results:
        outcome = decide(result)
        if not only_what_fails or (outcome and outcome.tag in _FAILING):
            tests.append(_test_of(result, name, outcome))
        counts[result.verdict] += 1
        seen.add((result.target, result.verdict))
    kept = _within_the_limit(tests)
    if left_out := len(tests) - len(kept):
        told = Outcome("skipped", f"{left_out:,} tests are left out, since a CI server reads no larger file.")
        kept.append(_own_test(name, "every test is listed", told))
    # Skipped and absent tests look green to a CI server, so what the run failed to do is a test of its own.
    lacking = " ".join(filter(None, (extent.shortfall(counts) or _uncompared(seen, named_targets), *doubts)))
    if lacking or only_what_fails:  # some servers refuse a report without tests
        kept.append(
            _own_test(name, "the run is complete", Outcome("error", lacking, "incomplete") if lacking else None)
        )
    by_target: defaultdict[str, list[_Test]] = defaultdict(list)
    for test in kept:
        by_target[test.target].append(test)
    yield '<?xml version="1.0" encoding="UTF-8"?>\n'
    yield f"<testsuites {_totals(name, kept)}>\n"
    for target, own in by_target.items():
        yield f'<testsuite {_totals(target, own)} skipped="{sum(each.tag == "skipped" for each in own)}">\n'
        yield from (each.full for each in own)
        yield "</testsuite>\n"
    yield "</testsuites>\n"


def _within_the_limit(tests: Sequence[_Test]) -> list[_Test]:
    """Room goes to what fails, then to its details, then to the other tests, and last to theirs."""
    room, shown = MOST_BYTES, dict[int, str]()
    for fails, in_full in product((True, False), (False, True)):
        for place, test in enumerate(tests):
            if (test.tag in _FAILING) is fails and (place in shown) is in_full:
                text = test.full if in_full else test.brief
                if (more := len(text.encode()) - len(shown.get(place, "").encode())) <= room:
                    shown[place], room = text, room - more
    return [replace(tests[place], full=shown[place]) for place in sorted(shown)]


def _test_of(result: Result, name: str, outcome: Outcome | None) -> _Test:
    full = _as_text(test := _test_case(result, name, outcome))
    for child in list(test):
        child.text = None
        if child.tag.startswith("system"):
            test.remove(child)
    brief = _as_text(test) if outcome else full
    return _Test(result.target, outcome.tag if outcome else None, _seconds(result), brief, full)


def _own_test(suite: str, name: str, outcome: Outcome | None) -> _Test:
    test = Element("testcase", classname=f"{suite.replace('.', '_')}.opverify", name=name, time="0")
    if outcome:
        SubElement(test, outcome.tag, message=outcome.message, type=outcome.type or "").text = outcome.message
    return _Test("opverify", outcome.tag if outcome else None, 0, _as_text(test), _as_text(test))


def _as_text(test: Element) -> str:
    return printable(tostring(test, encoding="unicode")) + "\n"


def _uncompared(seen: Collection[tuple[str, Verdict]], named_targets: Collection[str]) -> str | None:
    targets = {target for target, _ in seen}
    if len(uncompared_targets(seen, targets)) == len(targets):
        return "Nothing was really compared."
    named = uncompared_targets(seen, named_targets)
    return f"Nothing was really compared on {', '.join(named)}." if named else None


def _totals(name: str, tests: Sequence[_Test]) -> str:
    outcomes = Counter(each.tag for each in tests)
    return (
        f'name={quoteattr(printable(name))} tests="{len(tests)}" failures="{outcomes["failure"]}" '
        f'errors="{outcomes["error"]}" time="{sum(each.seconds for each in tests):.3f}"'
    )


def _seconds(result: Result) -> float:
    return result.seconds if math.isfinite(result.seconds) else 0


def _test_case(result: Result, name: str, outcome: Outcome | None) -> Element:
    # CI servers read the dots of a class name as packages, and versions and paths are full of them.
    group = ".".join(part.replace(".", "_") for part in (name, result.target))
    test = Element("testcase", classname=group, name=result.case, time=f"{_seconds(result):.3f}")
    if outcome:
        element = SubElement(test, outcome.tag, message=outcome.message)
        element.text = "\n".join(_details(result))
        if outcome.type:
            element.set("type", outcome.type)
        if result.log:
            SubElement(test, "system-err").text = log_tail(result)
    elif now_passes(result):
        SubElement(test, "system-out").text = f"This known issue now passes: {_known_issue(result)}"
    return test


def _known_issue(result: Result) -> str:
    issue = result.known_issue
    return " ".join(filter(None, (issue.reason, issue.link))) if issue else ""


def _details(result: Result) -> Iterator[str]:
    yield f"{result.case} on {result.target}: {result.message}"
    yield from result.peculiarities
    for comparison in result.outputs:
        yield f"\n{heading(comparison)}: {comparison.verdict}, judged by {comparison.judged_by}"
        if comparison.verdict is not Verdict.PASS and comparison.message not in result.message:
            yield f"  {comparison.message}"
        if comparison.metrics and comparison.verdict is not Verdict.PASS:
            yield from (f"  {label}: {value}" for label, value in figures(comparison))
            yield from (f"  at {list(e.index)} expected {e.expected}, got {e.actual}" for e in comparison.metrics.worst)
    yield ""
    yield from (f"Note: {note}" for note in result.notes)
    yield from (f"{label}: {value}" for label, value in circumstances(result))
    if result.again:
        yield f"Again: {result.again}"
    yield from fixes.lines(result)
