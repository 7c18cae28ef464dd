"""A job: one case with everything decided, as a worker gets it."""

from typing import TypeAlias

from opverify.pipeline.spec.base import Spec
from opverify.pipeline.spec.cases import ModelCase
from opverify.pipeline.spec.op_cases import OpCase
from opverify.pipeline.spec.rules import KnownIssue, ToleranceRule
from opverify.pipeline.spec.targets import TargetSpec

Case: TypeAlias = ModelCase | OpCase


class Job(Spec):
    """It gives one result for each of its targets, in their order."""

    name: str
    """Unique in the run."""
    case_id: str
    """What the case is known by in the history."""
    case: Case
    targets: tuple[TargetSpec, ...]
    seed: int
    tolerances: tuple[ToleranceRule, ...] = ()
    known_issues: tuple[KnownIssue, ...] = ()
    trusted: bool = True
    """False for what came over the web, which may not run code."""

    @property
    def op(self) -> str | None:
        return self.case.op if isinstance(self.case, OpCase) else None
