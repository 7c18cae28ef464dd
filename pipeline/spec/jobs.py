"""A job: one case with everything decided, as a worker gets it."""

from collections.abc import Callable, Sequence
from typing import Annotated, NamedTuple, Self, TypeAlias

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.core.lazy import Lazy
from opverify.pipeline.core.source_formats import TENSORFLOW
from opverify.pipeline.spec.base import Spec
from opverify.pipeline.spec.cases import ModelCase
from opverify.pipeline.spec.diagnoses import DiagnosisRequest
from opverify.pipeline.spec.function_cases import FunctionCase
from opverify.pipeline.spec.op_cases import OpCase, RandomCase, StandardCase
from opverify.pipeline.spec.packed import MayBeLazy, Packed
from opverify.pipeline.spec.rules import (
    KnownIssue,
    KnownRegression,
    Output,
    Scope,
    StoredRule,
    ToleranceRule,
    tolerance_for,
)
from opverify.pipeline.spec.targets import TargetSpec
from opverify.pipeline.spec.tolerance import Tolerance
from opverify.pipeline.spec.verdicts import Verdict

Case: TypeAlias = ModelCase | StandardCase | RandomCase | OpCase | FunctionCase


def runs_user_code(case: Case) -> bool:
    return bool(_user_code_in(case))


def _user_code_in(case: Case) -> str | None:
    """What a refusal calls it."""
    if isinstance(case, ModelCase) and case.runs_code:
        return f"A Keras model's own Python code ({'custom_layers' if case.custom_layers else 'trust_code'})"
    if isinstance(case, FunctionCase):
        return "A Python function"
    return "A library of custom ops" if case.op_libraries else None


def refuse_user_code(case: Case) -> None:
    if code := _user_code_in(case):
        is_keras = isinstance(case, ModelCase) and case.runs_code
        way_out = " For a lab, export the model with model.export('folder'), and give that." if is_keras else ""
        raise InvalidInput(
            f"{code} can be used only in a local run, on your own machine and without --server.{way_out}"
        )


class Job(Spec):
    """It gives one result for each of its targets, in their order."""

    name: str
    """Unique in the run."""
    case_id: str
    """What the case is known by in the history."""
    case: Case
    targets: tuple[TargetSpec, ...]
    seed: int
    tolerances: tuple[StoredRule | ToleranceRule, ...] = ()
    known_issues: tuple[KnownIssue, ...] = ()
    known_regressions: tuple[KnownRegression, ...] = ()
    timing: bool = False
    diagnosis: DiagnosisRequest | None = None
    trusted: bool = True
    """False for what came over the web, which may not run code."""
    command: str | None = None
    """A command line that runs the case again, but for its target and seed."""
    format: str = TENSORFLOW
    """Of its source. Only who has the case's files can tell it from those."""

    @property
    def op(self) -> str | None:
        return self.case.op if isinstance(self.case, OpCase) else None

    def tolerance_for(
        self, output: Output, target: TargetSpec | None, signature: str | None = None
    ) -> Tolerance | None:
        """With no target, only the rules that hold for every target count. `signature` is one of several."""
        return tolerance_for(output, self.rules_for(target), signature)

    def rules_for(self, target: TargetSpec | None) -> list[ToleranceRule]:
        return [rule for rule in self.tolerances if self._is_in(rule, target)]

    def known_issue_for(self, target: TargetSpec, verdict: Verdict) -> KnownIssue | None:
        """The issue that expects this finding or, for a pass, any finding."""
        if verdict is not Verdict.PASS and not verdict.is_finding:
            return None
        issues = (issue for issue in (*self.known_issues, *self.known_regressions) if self._is_in(issue, target))
        return next((issue for issue in issues if verdict is Verdict.PASS or issue.verdict in (None, verdict)), None)

    def _is_in(self, scope: Scope, target: TargetSpec | None) -> bool:
        names = (target.text, target.canonical, target.name) if target else ()
        return scope.covers(case=self.name, op=self.op, target_names=names)


class Planned(NamedTuple):
    """What one job does not share with the others of its suite."""

    name: str
    targets: tuple[TargetSpec, ...]
    case_id: str
    format: str
    case: Packed[Case]


class Plan(Spec):
    """What a run will do."""

    name: str
    jobs: Annotated[Sequence[Job], MayBeLazy]
    """Those of a suite are made from its `Planned` cases, each time that they are asked for."""
    named_targets: frozenset[str] = frozenset()
    """Those that the user asked for, as typed. Getting no comparison on one of them fails the run."""

    def with_each(self, change: Callable[[Job], Job]) -> Self:
        """`change` keeps a job's name and targets. It may be called later, again, and in any thread."""
        jobs = self.jobs.then(change) if isinstance(self.jobs, Lazy) else tuple(map(change, self.jobs))
        return self.model_copy(update={"jobs": jobs})

    def with_diagnosis(self, request: DiagnosisRequest | None) -> Self:
        return self.with_each(
            lambda job: job if job.diagnosis == request else job.model_copy(update={"diagnosis": request})
        )

    @property
    def outline(self) -> Sequence[Job | Planned]:
        """For the names and targets alone, which need no job to be made."""
        return self.jobs.sources if isinstance(self.jobs, Lazy) else self.jobs

    @property
    def total(self) -> int:
        return sum(len(job.targets) for job in self.outline)
