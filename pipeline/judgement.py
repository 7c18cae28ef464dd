"""The judge stage: from a target's outputs on every draw to one verdict."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from opverify.pipeline.judge.comparison import Comparison
from opverify.pipeline.judge.judge import compare_all
from opverify.pipeline.judge.metrics import spelled
from opverify.pipeline.prepared import Draw, Variant
from opverify.pipeline.spec.jobs import Job
from opverify.pipeline.spec.results import Stage
from opverify.pipeline.spec.targets import TargetSpec
from opverify.pipeline.spec.verdicts import Verdict, deciding
from opverify.pipeline.targets.halves import Execution
from opverify.pipeline.tensors import Tensors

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


def judge_variant(job: Job, target: TargetSpec, variant: Variant, execution: Execution) -> Outcome:
    if execution.precision not in variant.draws[0].expectations:
        message = f"It computed in {execution.precision}, for which no budget was measured. Declare that precision."
        return Outcome(Verdict.ERROR, message, "judge", execution=execution)
    draws = [
        _judge_draw(job, target, draw, execution, actual, variant.graph.nodes <= _FEW_NODES)
        for draw, actual in zip(variant.draws, execution.outputs, strict=True)
    ]
    return Outcome(*overall(draws), "judge", draws=draws, execution=execution)


def overall(draws: Sequence[Sequence[Comparison]]) -> tuple[Verdict, str]:
    """The verdict that decides, and its message."""
    worst = worst_of([comparison for draw in draws for comparison in draw])
    message = f"{worst.output}: {worst.message}"
    if worst.verdict.is_finding and len(draws) > 1:
        failed = sum(verdict.is_finding * count for verdict, count in draw_verdicts(draws).items())
        message += f", in {worst.draw} ({failed} of {len(draws)} fail)"
    return worst.verdict, message


def worst_of(comparisons: Sequence[Comparison]) -> Comparison:
    """The one whose verdict decides, and among those the furthest off."""

    def rank(comparison: Comparison) -> tuple[float, ...]:
        metrics = comparison.metrics
        figures = (metrics.wrong_special, metrics.units or 0, metrics.max_absolute or 0) if metrics else ()
        return comparison.verdict.precedence, *(-figure for figure in figures)

    return min(comparisons, key=rank)


def draw_verdicts(draws: Sequence[Sequence[Comparison]]) -> Counter[Verdict]:
    return Counter(deciding(comparison.verdict for comparison in draw) for draw in draws)


def _judge_draw(
    job: Job, target: TargetSpec, draw: Draw, execution: Execution, actual: Tensors, is_small: bool
) -> list[Comparison]:
    comparisons = compare_all(
        draw.expectations[execution.precision],
        actual,
        lambda expectation: job.tolerance_for(expectation, target),
        only_these=not getattr(job.case, "outputs", ()),  # who picks some outputs may have recorded more
    )
    shown = draw.inputs if is_small else {}
    return [replace(each, draw=draw.label, message=_with_inputs(each, shown)) for each in comparisons]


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
