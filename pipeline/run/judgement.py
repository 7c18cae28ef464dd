"""The judge stage: from a target's outputs on every draw to one verdict."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from opverify.pipeline.core.errors import Failure
from opverify.pipeline.core.frozen import FrozenGraph
from opverify.pipeline.core.tensors import Tensors
from opverify.pipeline.judge.costs import Meter, Sums, figures_for, is_a_batch, limited
from opverify.pipeline.judge.expectation import Expectation
from opverify.pipeline.judge.judge import Judge
from opverify.pipeline.judge.metrics import spelled
from opverify.pipeline.judge.printed import as_printed
from opverify.pipeline.judge.standing import overall
from opverify.pipeline.judge.steps import Choices, Widths
from opverify.pipeline.run.prepared import Draw, Variant
from opverify.pipeline.spec.comparison import Comparison
from opverify.pipeline.spec.jobs import Job
from opverify.pipeline.spec.results import Stage
from opverify.pipeline.spec.rules import loss_limits_for
from opverify.pipeline.spec.shapes import format_shapes
from opverify.pipeline.spec.targets import TargetSpec
from opverify.pipeline.spec.tolerance import Tolerance
from opverify.pipeline.spec.verdicts import Verdict
from opverify.pipeline.targets.halves import Execution

_MOST_INPUTS_SHOWN = 3
_FEW_NODES = 6
_KEEPS_STATE = ". It is right on {} only the first time, so it keeps state that the source does not have"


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
    sums: tuple[tuple[str, Sums], ...] = ()  # for the cost of each output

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
        draws, sums = _judged_draws(job, target, variant, execution, variant.draws, execution.outputs)
        verdict, message = overall(draws) if any(draws) else (Verdict.INCONCLUSIVE, "It gave nothing to compare.")
        if again := _wrong_again(job, target, variant, execution, draws[0]):
            verdict, message = overall(draws := [*draws, again])
            message += _KEEPS_STATE.format(variant.draws[0].label)
    except Exception as error:  # noqa: BLE001  (a target can return anything, and that must cost only its result)
        return Outcome(Verdict.ERROR, f"Its outputs could not be judged: {error!r}", "judge")
    if not (failure := execution.failure):
        return Outcome(verdict, message, "judge", draws=draws, execution=execution, sums=sums)
    # A wrong value that was carried on may be what the runtime then failed on.
    if verdict.is_finding and (variant.draws[0].step or not Verdict.of(failure.cause).is_finding):
        return Outcome(verdict, message, "judge", draws=draws, execution=execution, sums=sums)
    call = _name_of_call(variant, len(execution.outputs))
    failure = replace(failure, message=f"{failure.message.rstrip('.')}. That was in {call}.")
    return replace(Outcome.of(failure, "execute"), draws=draws)


def _name_of_call(variant: Variant, place: int) -> str:
    if place == len(variant.draws):
        return f"{variant.draws[0].label} again"
    draw = variant.draws[place]
    shown = [port.name for port in variant.graphs[draw.entry].inputs if not port.is_state]
    size = f" at {format_shapes({name: draw.inputs[name].shape for name in shown})}"
    return draw.label.removesuffix(size) + size * (len(variant.sizes) > 1)


def _wrong_again(
    job: Job, target: TargetSpec, variant: Variant, execution: Execution, first: Sequence[Comparison]
) -> list[Comparison]:
    """The comparisons of the first call's repeat, if that is wrong and the first was not."""
    if execution.again is None or any(each.verdict.is_finding for each in first):
        return []
    draw = replace(variant.draws[0], label=f"{variant.draws[0].label} again", step=0)
    (again,), _ = _judged_draws(job, target, variant, execution, [draw], [execution.again])
    return again if any(each.verdict.is_finding for each in again) else []


def _judged_draws(
    job: Job,
    target: TargetSpec,
    variant: Variant,
    execution: Execution,
    draws: Iterable[Draw],
    outputs: Iterable[Tensors],
) -> tuple[list[list[Comparison]], tuple[tuple[str, Sums], ...]]:
    def rule_in(graph: FrozenGraph) -> Callable[[Expectation], Tolerance | None]:
        return partial(job.tolerance_for, target=target, signature=graph.signature if graph.one_of_several else None)

    only_these = not getattr(job.case, "outputs", ())  # who picks some outputs may have recorded more
    in_all = variant.graph.draws_in_all
    judges = {
        each.signature: Judge(rule_in(each), only_these=only_these, draws_in_all=in_all) for each in variant.graphs
    }
    printed = {name: (digits,) for name, digits in execution.printed.items()}
    calls, widths, choices, rules = [], Widths(), Choices(), job.rules_for(target)
    meters: dict[str, Meter] = defaultdict(Meter)
    for draw, actual in zip(draws, outputs, strict=not execution.failure):
        graph = variant.graphs[draw.entry]
        inside = {port.name for port in graph.outputs if port.is_state} - actual.keys()  # a file keeps them to itself
        expectations = [each for each in draw.expectations[execution.precision] if each.name not in inside]
        answers = draw.answers or {}
        limits = partial(loss_limits_for, rules=rules, signature=graph.signature if graph.one_of_several else None)
        expectations = [limited(each, answers.get(each.name), limits(each)) for each in expectations]
        for each, values in judges[graph.signature].add(*as_printed(expectations, actual, printed, rule_in(graph))):
            has_a_cost = execution.precision != "float32" or answers or each.limits
            if has_a_cost and figures_for(each, answer := answers.get(each.name)) and not _is_state(each.name, graph):
                meter = meters[f"{graph.signature}/{each.name}" if variant.one_of_several else each.name]
                meter.add(each, values, answer, draw.step, is_a_batch(values, draw.inputs))
        widths.add(draw.step, expectations)
        choices.add(draw.step, draw.carried, draw.carry, draw.expectations[execution.precision], actual)
        calls.append((graph, draw.label, draw.step))
    judged, rows = {name: iter(judge.draws()) for name, judge in judges.items()}, []
    for place, (graph, label, step) in enumerate(calls):
        row = [widths.minding(replace(each, draw=label, step=step or None)) for each in next(judged[graph.signature])]
        if graph.nodes <= _FEW_NODES and any(each.verdict.is_finding for each in row):
            row = [_with_inputs(each, variant.draws[place].inputs) for each in row]
        row = [each for each in row if _counts(each, graph)]
        rows.append(
            [replace(each, output=f"{graph.signature}/{each.output}") for each in row]
            if variant.one_of_several
            else row
        )
    return list(choices.minding(rows)), tuple((name, meter.sums()) for name, meter in meters.items())


def _is_state(output: str, graph: FrozenGraph) -> bool:
    return any(port.is_state and port.name == output for port in graph.outputs)


def _counts(comparison: Comparison, graph: FrozenGraph) -> bool:
    """No application sees the state. It only tells in which step a fault begins."""
    is_state = _is_state(comparison.output, graph)
    return not is_state or (comparison.verdict is Verdict.MISMATCH and not comparison.quantised)


def _with_inputs(comparison: Comparison, inputs: Tensors) -> Comparison:
    """For an element-wise graph, the inputs at the wrong place tell the whole story."""
    metrics = comparison.metrics
    if not comparison.verdict.is_finding or not metrics or not metrics.worst or len(inputs) > _MOST_INPUTS_SHOWN:
        return comparison
    if not inputs or any(values.shape != comparison.shape for values in inputs.values()):
        return comparison
    worst = tuple(
        replace(each, inputs=", ".join(f"{name} = {spelled(values[each.index])}" for name, values in inputs.items()))
        for each in metrics.worst
    )
    got = f"got {worst[0].actual}"
    message = comparison.message.replace(got, f"{got} ({worst[0].inputs})", 1)
    return replace(comparison, message=message, metrics=replace(metrics, worst=worst))
