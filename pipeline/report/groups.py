"""Findings grouped by op, target and likely cause, so that hundreds of failing cases read as a few problems."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import get_args

from opverify.pipeline.spec.op_cases import Profile
from opverify.pipeline.spec.results import Result
from opverify.pipeline.spec.verdicts import Verdict

_PROFILES = (None, *get_args(Profile))


@dataclass(frozen=True)
class Group:
    subject: str  # the op, or the model's case
    target: str
    cause: str
    results: tuple[Result, ...]  # those on the most ordinary data first

    @property
    def example(self) -> Result:
        return self.results[0]


@dataclass
class Tally:
    """A group that keeps only its example, for reports that are streamed."""

    subject: str
    target: str
    cause: str
    example: Result
    cases: list[str]


class Tallies:
    def __init__(self) -> None:
        self._tallies: dict[tuple[str, str, str], Tally] = {}

    def add(self, result: Result) -> None:
        """Known issues are left out, as at the terminal."""
        if result.fails_the_run:
            tally = self._tallies.setdefault(key := _key(result), Tally(*key, result, []))
            tally.example = min(tally.example, result, key=urgency)
            tally.cases.append(result.case)

    def in_order(self) -> list[Tally]:
        return sorted(self._tallies.values(), key=_order)


def group_findings(results: Iterable[Result]) -> list[Group]:
    """What fails on ordinary data comes first, and of that the gravest."""
    grouped: dict[tuple[str, str, str], list[Result]] = {}
    for result in results:
        if result.verdict.is_finding:
            grouped.setdefault(_key(result), []).append(result)
    groups = [Group(*key, tuple(sorted(members, key=urgency))) for key, members in grouped.items()]
    return sorted(groups, key=_order)


def likely_cause(result: Result) -> str:
    if result.verdict is Verdict.TIMEOUT:
        return "does not finish"
    wrong = next((output for output in result.outputs if output.verdict is result.verdict), None)
    if wrong is None:
        if signal := re.search(r"\bSIG[A-Z]+\b", result.message):
            return f"dies of {signal[0]}"
        return "fails to convert" if result.stage == "convert" else "fails to run"
    if wrong.metrics is None:
        return "wrong shape or set of outputs"
    if not wrong.metrics.wrong_finite and wrong.metrics.wrong_special:
        return "misplaced NaN or infinity"
    if result.verdict is Verdict.IMPRECISE:
        return "loses precision"
    return "wrong integers" if "int" in wrong.dtype else "wrong values"


def urgency(result: Result) -> int:
    """The lower, the sooner it should be read."""
    return _PROFILES.index(result.profile) * len(Verdict) + result.verdict.precedence


def _key(result: Result) -> tuple[str, str, str]:
    return result.op or result.case, result.target, likely_cause(result)


def _order(group: Group | Tally) -> tuple[int, str, str]:
    return urgency(group.example), group.subject, group.target
