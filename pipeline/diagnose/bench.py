"""Build slices and run them on the target, through the same stages as any case, until the time is up."""

import time
from dataclasses import dataclass, replace
from functools import partial

from opverify.pipeline.core.errors import Failure, InvalidInput
from opverify.pipeline.core.frozen import FrozenGraph
from opverify.pipeline.core.precision import Precision
from opverify.pipeline.diagnose import building
from opverify.pipeline.diagnose.slices import Recipe, Survey
from opverify.pipeline.run.cargo import execute_and_judge, order_for
from opverify.pipeline.run.confirming import settled
from opverify.pipeline.run.executors import Executor
from opverify.pipeline.run.judgement import Outcome
from opverify.pipeline.run.prepared import Draw, Variant
from opverify.pipeline.run.stages import Conversion, convert, declare
from opverify.pipeline.run.station import Station
from opverify.pipeline.sandbox.past import Past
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
    def __init__(
        self, station: Station, executor: Executor, job: Job, spec: TargetSpec, target: Target, seconds: float
    ) -> None:
        self._station, self._executor = station, executor
        self.job, self.spec, self.target = job, spec, target
        self._precisions = declare(station, target).precisions
        self._started, self._seconds = time.monotonic(), seconds
        self.conversions = 0

    @property
    def seconds_used(self) -> float:
        return time.monotonic() - self._started

    def survey(self, variant: Variant, draw: Draw) -> Survey:
        return self._station.children.ask_reference(
            building.survey, variant.graph, draw.inputs, timeout=self.job.case.timeout
        )

    def count_weights(self, graph: FrozenGraph) -> int:
        return self._station.children.ask_reference(building.count_weights, graph, timeout=self.job.case.timeout)

    def build(self, recipe: Recipe) -> Variant:
        return self._station.children.ask_reference(
            building.build, recipe, self._precisions, timeout=self.job.case.timeout
        )

    def is_valid(self, recipe: Recipe) -> bool:
        """Whether TensorFlow runs it. Raises OutOfTime."""
        self._seconds_left()
        try:
            self._station.children.ask_reference(
                building.build, recipe, set[Precision](), timeout=self.job.case.timeout
            )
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
        conversion, _ = self._convert(job, variant, None)
        if isinstance(conversion.answer, Failure):
            outcome = Outcome.of(conversion.answer, "convert", conversion.log)
        else:
            outcome, _ = execute_and_judge(self._executor, job, self.spec, variant, conversion)
        if outcome.verdict is Verdict.TIMEOUT and timeout < self.job.case.timeout:
            raise OutOfTime  # that deadline was ours, not the case's
        return Run(recipe, variant, outcome)

    def confirmed(self, variant: Variant) -> Outcome:
        """In a fresh process, as a reproducer will be. It runs even when the time is up."""
        execute = partial(execute_and_judge, self._executor, self.job, self.spec, variant)
        return settled(partial(self._convert, self.job, variant), execute)

    def milliseconds(self, variant: Variant) -> float | None:
        """Of a warm run."""
        conversion, _ = convert(self._station, self.job, self.target, variant)
        if isinstance(conversion.answer, Failure):
            return None
        execution, _ = self._executor(replace(order_for(self.job, variant, conversion), timing="brief"))
        return execution.timing.median_ms if execution.timing else None

    def _convert(self, job: Job, variant: Variant, past: Past | None) -> tuple[Conversion, Past]:
        self.conversions += 1
        return convert(self._station, job, self.target, variant, past)

    def _seconds_left(self) -> float:
        if (left := self._seconds - self.seconds_used) <= 0:
            raise OutOfTime
        return left
