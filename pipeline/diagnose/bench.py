"""Build slices and run them on the target, through the same stages as any case, until the time is up."""

import time
from collections.abc import Collection
from dataclasses import dataclass

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.core.frozen import FrozenGraph
from opverify.pipeline.core.precision import Precision
from opverify.pipeline.core.tensors import Tensors
from opverify.pipeline.diagnose.slices import Recipe, Survey
from opverify.pipeline.run.judgement import Outcome
from opverify.pipeline.run.prepared import Draw, Variant
from opverify.pipeline.run.stages import Stages
from opverify.pipeline.spec.jobs import Job
from opverify.pipeline.spec.targets import TargetSpec
from opverify.pipeline.spec.verdicts import Verdict
from opverify.pipeline.targets.base import Target

_LEAST_TIMEOUT = 5


class OutOfTime(Exception):
    pass


@dataclass(frozen=True)
class Run:
    recipe: Recipe
    variant: Variant | None  # None if TensorFlow rejects the slice
    outcome: Outcome


class Bench:
    def __init__(self, stages: Stages, job: Job, spec: TargetSpec, target: Target, seconds: float) -> None:
        self.stages, self.job, self.spec, self.target = stages, job, spec, target
        self._precisions = stages.declaration(target).precisions
        self._started, self._seconds = time.monotonic(), seconds
        self.conversions = 0

    @property
    def seconds_used(self) -> float:
        return time.monotonic() - self._started

    def survey(self, variant: Variant, draw: Draw) -> Survey:
        return self.stages.with_tensorflow(_survey, variant.graph, draw.inputs, timeout=self.job.case.timeout)

    def count_weights(self, graph: FrozenGraph) -> int:
        return self.stages.with_tensorflow(_count_weights, graph, timeout=self.job.case.timeout)

    def build(self, recipe: Recipe) -> Variant:
        return self.stages.with_tensorflow(_build, recipe, self._precisions, timeout=self.job.case.timeout)

    def is_valid(self, recipe: Recipe) -> bool:
        """Whether TensorFlow runs it. Raises OutOfTime."""
        self._seconds_left()
        try:
            self.stages.with_tensorflow(_build, recipe, set[Precision](), timeout=self.job.case.timeout)
        except InvalidInput:
            return False
        return True

    def run(self, recipe: Recipe) -> Run:
        """Raises OutOfTime."""
        left = self._seconds_left()
        try:
            variant = self.build(recipe)
        except InvalidInput as error:
            return Run(recipe, None, Outcome(Verdict.INVALID, str(error), "prepare"))
        timeout = min(self.job.case.timeout, max(left, _LEAST_TIMEOUT))
        job = self.job.model_copy(update={"case": self.job.case.model_copy(update={"timeout": timeout})})
        self.conversions += 1
        outcome = self.stages.attempt(job, self.spec, self.target, variant)
        if outcome.verdict is Verdict.TIMEOUT and timeout < self.job.case.timeout:
            raise OutOfTime  # that deadline was ours, not the case's
        return Run(recipe, variant, outcome)

    def confirmed(self, variant: Variant) -> Outcome:
        """In a fresh process, as a reproducer will be. It runs even when the time is up."""
        outcome = self.stages.confirmed(self.job, self.spec, self.target, variant)
        self.conversions += 3 if outcome.unrepeated else 2 if outcome.verdict.is_finding else 1
        return outcome

    def _seconds_left(self) -> float:
        if (left := self._seconds - self.seconds_used) <= 0:
            raise OutOfTime
        return left


# These load TensorFlow, so they import it only once they are in the child.


def _survey(graph: FrozenGraph, inputs: Tensors) -> Survey:
    from opverify.pipeline.diagnose import building

    return building.survey(graph, inputs)


def _build(recipe: Recipe, precisions: Collection[Precision]) -> Variant:
    from opverify.pipeline.diagnose import building

    return building.build(recipe, precisions)


def _count_weights(graph: FrozenGraph) -> int:
    from opverify.pipeline.diagnose import building

    return building.count_weights(graph)
