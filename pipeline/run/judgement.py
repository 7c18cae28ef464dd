"""The judge stage: from a target's outputs on every draw to one verdict."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from opverify.pipeline.core.errors import Failure
from opverify.pipeline.core.tensors import Tensors
from opverify.pipeline.judge.expectation import Expectation
from opverify.pipeline.judge.judge import Judge
from opverify.pipeline.judge.metrics import spelled
from opverify.pipeline.judge.printed import as_printed
from opverify.pipeline.judge.standing import overall
from opverify.pipeline.run.prepared import Variant
from opverify.pipeline.spec.comparison import Comparison
from opverify.pipeline.spec.jobs import Job
from opverify.pipeline.spec.results import Stage
from opverify.pipeline.spec.targets import TargetSpec
from opverify.pipeline.spec.tolerance import Tolerance
from opverify.pipeline.spec.verdicts import Verdict
from opverify.pipeline.targets.halves import Execution

_MOST_INPUTS_SHOWN = 3
_FEW_NODES = 6


@dataclass(frozen=True)
class Outcome:
    """What happened to one variant on one target."""

    verdict: Verdict
    message: str
    stage: Stage
    log: str = ""
    draws: Sequence[Sequence[Comparison]] = ()  # for each draw, each output
    execution: Execution | None = None
    unrepeated: str = ""  # what to say if a finding did not come back in a fresh child
    failure: Failure | None = None

    @classmethod
    def of(cls, failure: Failure, stage: Stage, log: str = "") -> "Outcome":
        return cls(Verdict.of(failure.cause), failure.message, stage, log, failure=failure)


def judge_variant(job: Job, target: TargetSpec, variant: Variant, execution: Execution) -> Outcome:
    if execution.failure and not execution.outputs:
        return Outcome.of(execution.failure, "execute")
    if execution.precision not in variant.draws[0].expectations:
        message = f"It computed in {execution.precision}, for which no budget was measured. Declare that precision."
        return Outcome(Verdict.ERROR, message, "judge", execution=execution)
    try:
        draws = _judged_draws(job, target, variant, execution)
    except Exception as error:  # noqa: BLE001  (a target can return anything, and that must cost only its result)
        return Outcome(Verdict.ERROR, f"Its outputs could not be judged: {error!r}", "judge")
    verdict, message = overall(draws)
    if execution.failure and not verdict.is_finding:
        return Outcome.of(execution.failure, "execute")
    return Outcome(verdict, message, "judge", draws=draws, execution=execution)


def _judged_draws(job: Job, target: TargetSpec, variant: Variant, execution: Execution) -> list[list[Comparison]]:
    def rule_for(expectation: Expectation) -> Tolerance | None:
        return job.tolerance_for(expectation, target)

    judge = Judge(
        rule_for,
        only_these=not getattr(job.case, "outputs", ()),  # who picks some outputs may have recorded more
        draws_in_all=variant.graph.draws_in_all,
    )
    printed = {name: (digits,) for name, digits in execution.printed.items()}
    ran = variant.draws[: len(execution.outputs)] if execution.failure else variant.draws
    for draw, actual in zip(ran, execution.outputs, strict=True):
        judge.add(*as_printed(draw.expectations[execution.precision], actual, printed, rule_for))
    draws = []
    for draw, comparisons in zip(ran, judge.draws(), strict=True):
        shown = draw.inputs if variant.graph.nodes <= _FEW_NODES else {}
        draws.append([replace(each, draw=draw.label, message=_with_inputs(each, shown)) for each in comparisons])
    return draws


def _with_inputs(comparison: Comparison, inputs: Tensors) -> str:
    """For an element-wise graph, the inputs at the wrong place tell the whole story."""
    metrics = comparison.metrics
    if not comparison.verdict.is_finding or not metrics or not metrics.worst or len(inputs) > _MOST_INPUTS_SHOWN:
        return comparison.message
    if not inputs or any(values.shape != comparison.shape for values in inputs.values()):
        return comparison.message
    worst = metrics.worst[0]
    there = ", ".join(f"{name} = {spelled(values[worst.index])}" for name, values in inputs.items())
    return comparison.message.replace(f"got {worst.actual}", f"got {worst.actual} ({there})", 1)
