"""What the terminal tells of a run, gathered in one pass, so that its results need not fit into memory."""

from collections import Counter
from collections.abc import Iterable

from opverify.pipeline.report.details import is_known, now_passes, was_wrong_once
from opverify.pipeline.report.groups import Groups
from opverify.pipeline.spec.faults import DistinctFaults, goes_by_its_faults
from opverify.pipeline.spec.results import Result
from opverify.pipeline.spec.timing import Timing
from opverify.pipeline.spec.verdicts import Verdict

_MOST_ROWS = 40


def is_a_problem(result: Result) -> bool:
    return result.verdict in (Verdict.INVALID, Verdict.ERROR) or was_wrong_once(result)


class Overview:
    def __init__(self, results: Iterable[Result]) -> None:
        self.counts: Counter[tuple[str, Verdict]] = Counter()  # by target
        self.known = 0
        self.rows: list[Result] | None = []  # None where there are too many to list
        self.declined: list[Result] = []  # the first few models; a sweep declines too many ops to list
        self.groups = Groups()
        self.faults = DistinctFaults()  # of op cases and random graphs
        self.diagnosed: list[Result] = []
        self.now_passing: list[Result] = []
        self.timed: list[tuple[str, str, Timing]] = []  # with the case and the target
        self.problems: dict[tuple[Verdict, str], dict[str, None]] = {}  # who has each problem
        for result in results:
            self._add(result)

    def _add(self, result: Result) -> None:
        self.counts[result.target, result.verdict] += 1
        self.known += is_known(result)
        self.rows = [*self.rows, result] if self.rows is not None and len(self.rows) < _MOST_ROWS else None
        (self.faults if goes_by_its_faults(result) else self.groups).add(result)
        if result.verdict is Verdict.UNSUPPORTED and not result.op and len(self.declined) < _MOST_ROWS:
            self.declined.append(result)
        if result.diagnosis or result.layers or result.fix_search:
            self.diagnosed.append(result)
        if now_passes(result):
            self.now_passing.append(result)
        if result.timing:
            self.timed.append((result.case, result.target, result.timing))
        if is_a_problem(result):
            name = result.case if result.stage == "prepare" else f"{result.case} on {result.target}"
            self.problems.setdefault((result.verdict, result.message), {})[name] = None
