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


def group_findings(results: Iterable[Result]) -> list[Group]:
    """What fails on ordinary data comes first, and of that the gravest."""
    grouped: dict[tuple[str, str, str], list[Result]] = {}
    for result in results:
        if result.verdict.is_finding:
            grouped.setdefault((result.op or result.case, result.target, likely_cause(result)), []).append(result)
    groups = [Group(*key, tuple(sorted(members, key=urgency))) for key, members in grouped.items()]
    return sorted(groups, key=lambda group: (urgency(group.example), group.subject, group.target))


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


def urgency(result: Result) -> tuple[int, int]:
    return _PROFILES.index(result.profile), result.verdict.precedence
