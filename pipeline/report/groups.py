"""Findings grouped by op, target and likely cause, so that hundreds of failing cases read as a few problems."""

import re
from dataclasses import dataclass
from typing import get_args

from opverify.pipeline.spec.op_cases import Profile
from opverify.pipeline.spec.results import Result
from opverify.pipeline.spec.verdicts import Verdict

_PROFILES = (None, *get_args(Profile))


@dataclass
class Group:
    subject: str  # the op, or the model's case
    target: str
    cause: str
    example: Result  # the one on the most ordinary data
    cases: list[str]


class Groups:
    """Of the findings that are not known issues."""

    def __init__(self) -> None:
        self._groups: dict[tuple[str, str, str], Group] = {}

    def add(self, result: Result) -> None:
        if result.fails_the_run:
            group = self._groups.setdefault(key := group_key(result), Group(*key, result, []))
            group.example = min(group.example, result, key=urgency)
            group.cases.append(result.case)

    def in_order(self) -> list[Group]:
        """What fails on ordinary data comes first, and of that the gravest."""
        return sorted(self._groups.values(), key=lambda group: (urgency(group.example), group.subject, group.target))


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


def group_key(result: Result) -> tuple[str, str, str]:
    return result.op or result.case, result.target, likely_cause(result)
