"""Findings grouped by op, target and likely cause, so that hundreds of failing cases read as a few problems."""

from dataclasses import dataclass

from opverify.pipeline.spec.findings import group_key, urgency
from opverify.pipeline.spec.results import Result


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
