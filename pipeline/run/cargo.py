"""One case on one target, on its way through the stages. A lab sends it between hosts, and a bundle keeps it."""

import shlex
import time
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import partial

from opverify.pipeline.core.causes import Cause
from opverify.pipeline.core.errors import InvalidInput, Unavailable
from opverify.pipeline.core.host import installed_versions
from opverify.pipeline.core.precision import Precision
from opverify.pipeline.run.confirming import Course, after_converting, after_executing
from opverify.pipeline.run.costing import with_costs, with_layer_costs, with_simulations
from opverify.pipeline.run.executors import Executor
from opverify.pipeline.run.inspecting import LayerInspection, examine, inspect
from opverify.pipeline.run.judgement import Outcome, judge_variant
from opverify.pipeline.run.layer_verdicts import with_layers_judged
from opverify.pipeline.run.leftovers import with_leftovers
from opverify.pipeline.run.prepared import Prepared, Variant
from opverify.pipeline.run.stages import Conversion, convert, declare, prepare, time_conversion
from opverify.pipeline.run.station import Station
from opverify.pipeline.run.summary import summarise
from opverify.pipeline.run.target_files import target_files
from opverify.pipeline.sandbox.past import Past
from opverify.pipeline.spec.jobs import Job
from opverify.pipeline.spec.results import Environment, Result
from opverify.pipeline.spec.shapes import format_shapes
from opverify.pipeline.spec.targets import TargetSpec
from opverify.pipeline.spec.timing import Timing
from opverify.pipeline.spec.verdicts import Verdict
from opverify.pipeline.targets.base import Artifact, Declaration, Target
from opverify.pipeline.targets.halves import Order, Runtime
from opverify.pipeline.targets.registry import build_target, refuse_unless_allowed


@dataclass(frozen=True)
class Cargo:
    prepared: Prepared
    courses: tuple[Course, ...]  # one for each variant
    converters: Mapping[str, str] = field(default_factory=dict)  # their versions
    files: Mapping[str, str] = field(default_factory=dict)  # the hashes of the target's
    seconds: float = 0
    convert_ms: float | None = None  # if it is to be timed
    timing: Timing | None = None
    notes: tuple[str, ...] = ()
    refused_open: str = ""  # what the target said of the graph at open sizes, if it now has fixed ones
    random_ops: tuple[str, ...] = ()  # of a file that the user converted
    # By variant, of those that ran narrow.
    inspections: Mapping[int, tuple[LayerInspection, ...]] = field(default_factory=dict)
    runtime: Runtime | None = None  # of the device that it last came from

    @classmethod
    def of(cls, prepared: Prepared) -> "Cargo":
        return cls(prepared, (Course(),) * len(prepared.variants))

    @property
    def is_settled(self) -> bool:
        return all(course.is_settled for course in self.courses) and not self.needs_fixed_sizes

    @property
    def needs_fixed_sizes(self) -> bool:
        """Whether the case is to be prepared anew, since its target took it at none of its open sizes."""
        causes = [each.failure and each.failure.cause for each in self.outcomes]
        has_finding = any(each.verdict.is_finding for each in self.outcomes)
        return Cause.DECLINED_OPEN in causes and len(causes) == len(self.courses) and not has_finding

    @property
    def outcomes(self) -> list[Outcome]:
        return [course.outcome for course in self.courses if course.outcome]

    @property
    def all_inspections(self) -> list[LayerInspection]:
        return [each for own in self.inspections.values() for each in own]


def target_for(job: Job, spec: TargetSpec) -> Target:
    try:
        if not job.trusted:
            refuse_unless_allowed(spec)
        target = build_target(spec)
    except InvalidInput as error:  # it was planned elsewhere, with another targets file
        raise Unavailable(str(error)) from None
    if not target.accepts(job.format):
        raise target.refusal_of(job.format)
    return target


def with_budgets_for(station: Station, job: Job, target: Target, cargo: Cargo, precisions: Set[Precision]) -> Cargo:
    """The same calls, if a target turns out to compute in a precision for which they have no budget."""
    if precisions <= (measured := cargo.prepared.precisions):
        return cargo
    needs = replace(declare(station, job, target), precisions=measured | precisions)
    return replace(
        cargo, prepared=prepare(station, job, replace(needs, calling="fixed") if cargo.refused_open else needs)
    )


def converted(station: Station, job: Job, spec: TargetSpec, cargo: Cargo) -> Cargo:
    """It gives no cargo that needs fixed sizes, but converts that at them."""
    start, target = time.perf_counter(), target_for(job, spec)
    if cargo.needs_fixed_sizes:
        refusal = next(each.message for each in cargo.outcomes if each.verdict is Verdict.UNSUPPORTED)
        cargo = at_fixed_sizes(station, job, target, cargo, refusal)
    cached = not job.timing  # a conversion that is timed must find its converter warm
    courses = tuple(
        after_converting(course, partial(convert, station, job, target, variant, cached=cached))
        for variant, course in zip(cargo.prepared.variants, cargo.courses, strict=True)
    )
    cargo = _with_courses(cargo, courses, target, start)
    if cargo.needs_fixed_sizes:
        return converted(station, job, spec, cargo)
    artifacts = (course.conversion.answer for course in courses if course.conversion)
    if any(isinstance(each, Artifact) and each.contents.left_in_float for each in artifacts):
        cargo = with_budgets_for(station, job, target, cargo, {"float32"})
    if job.timing and target.runs_here and courses[0].conversion and not courses[0].outcome:
        cargo = replace(cargo, convert_ms=time_conversion(station, job, target, cargo.prepared.variants[0]))
    if courses[0].conversion and isinstance(artifact := courses[0].conversion.answer, Artifact):
        cargo = replace(cargo, random_ops=artifact.contents.random_ops)
    converters = station.children.converter_versions(target, job.format)
    return replace(cargo, converters=converters, files=target_files(spec))


def executed(executor: Executor, job: Job, spec: TargetSpec, cargo: Cargo) -> Cargo:
    start, variants, first = time.perf_counter(), cargo.prepared.variants, cargo.courses[0]
    courses = tuple(
        after_executing(course, partial(execute_and_judge, executor, job, spec, variant))
        for variant, course in zip(variants, cargo.courses, strict=True)
    )
    inspections, target = dict(cargo.inspections), target_for(job, spec)
    for place, (before, after) in enumerate(zip(cargo.courses, courses, strict=True)):
        if before.conversion and place not in inspections and after.outcome and has_layers_to_judge(job, after.outcome):
            artifact = order_for(job, variants[place], before.conversion).artifact
            inspections[place] = inspect(executor, job, target, variants[place], artifact, after.outcome)
    cargo = _with_courses(replace(cargo, inspections=inspections), courses, target, start)
    was_compared = courses[0].outcome and courses[0].outcome.draws
    if cargo.convert_ms is None or not first.conversion or first.outcome or not was_compared:
        return cargo
    timed, _ = executor(replace(order_for(job, variants[0], first.conversion), timing="full"))
    if timed.failure:
        return replace(cargo, notes=(f"It could not be timed. {timed.failure.message}",))
    return replace(cargo, timing=timed.timing and replace(timed.timing, convert_ms=cargo.convert_ms))


def has_layers_to_judge(job: Job, outcome: Outcome | None) -> bool:
    """An op case is one layer, which its outputs show."""
    return not job.op and bool(outcome and outcome.execution and outcome.execution.precision != "float32")


def examined(station: Station, job: Job, cargo: Cargo) -> Cargo:
    """With the inner tensors that were read judged."""
    start, inspections = time.perf_counter(), {}
    for place, own in cargo.inspections.items():
        outcome, variant = cargo.courses[place].outcome, cargo.prepared.variants[place]
        if outcome and outcome.execution:
            inspections[place] = tuple(examine(station, job, variant, each, outcome) for each in own)
    return replace(cargo, inspections=inspections, seconds=cargo.seconds + time.perf_counter() - start)


def _with_courses(cargo: Cargo, courses: Sequence[Course], target: Target, start: float) -> Cargo:
    """A refusal of open sizes is marked as one, unless a file was supplied, which cannot be converted otherwise."""

    def marked(variant: Variant, course: Course) -> Course:
        outcome, is_open = course.outcome, any(graph.has_open_sizes for graph in variant.graphs)
        if not (is_open and outcome and outcome.failure) or target.is_supplied or outcome.draws:
            return course
        cause = Cause.DECLINED_OPEN if outcome.failure.cause is Cause.DECLINED else outcome.failure.cause
        return replace(course, outcome=replace(outcome, failure=replace(outcome.failure, cause=cause)))

    courses = tuple(map(marked, cargo.prepared.variants, courses))
    return replace(cargo, courses=courses, seconds=cargo.seconds + time.perf_counter() - start)


def at_fixed_sizes(station: Station, job: Job, target: Target, cargo: Cargo, refusal: str) -> Cargo:
    needs = Declaration(cargo.prepared.precisions, calling="fixed", calibrates_apart=target.calibrates_apart)
    prepared = _declined_start(station, job, target, needs) or prepare(station, job, needs)
    return replace(Cargo.of(prepared), seconds=cargo.seconds, refused_open=refusal)


def _declined_start(station: Station, job: Job, target: Target, needs: Declaration) -> Prepared | None:
    """The first step alone, if the target declines even that. A cache that grows needs a graph for every step."""
    if not job.case.carry or job.case.inputs:
        return None
    start = job.case.model_copy(update={"steps": 1, "draws": 1, "expected": None, "labels": None})
    prepared = prepare(station, job.model_copy(update={"case": start}), needs)
    answer = convert(station, job, target, prepared.variants[0], cached=True)[0].answer
    return prepared if not isinstance(answer, Artifact) and answer.cause is Cause.DECLINED else None


def order_for(job: Job, variant: Variant, conversion: Conversion) -> Order:
    assert isinstance(conversion.answer, Artifact)
    return Order(conversion.answer, variant.calls, job.case.timeout, again=not job.op or variant.graph.has_open_sizes)


def execute_and_judge(
    executor: Executor, job: Job, spec: TargetSpec, variant: Variant, conversion: Conversion, past: Past | None = None
) -> tuple[Outcome, Past]:
    execution, before = executor(order_for(job, variant, conversion), past)
    return replace(judge_variant(job, spec, variant, execution), log=conversion.log + execution.log), before


def result_of(job: Job, spec: TargetSpec, cargo: Cargo, runtime: Runtime) -> Result:
    """Every size must have an outcome. The runtime's versions come first."""
    converters = {
        package if runtime.versions.get(package, version) == version else f"{package} (converter)": version
        for package, version in cargo.converters.items()
    }
    own, ours = {**runtime.versions, **converters}, installed_versions(["opverify"])
    environment = Environment(
        versions={**(runtime.versions or ours), **own, **cargo.prepared.versions, **own, **ours},
        device=runtime.device,
        unit=runtime.unit,
        host=runtime.host,
        files={**cargo.prepared.files, **cargo.files},
    )
    result = summarise(job, spec, cargo.prepared, cargo.outcomes, environment)
    result = with_costs(result, job, spec, cargo.outcomes)
    result = with_leftovers(result, cargo.prepared, spec, cargo.random_ops)
    result = with_layers_judged(result, cargo.all_inspections)
    result = with_simulations(result, job, spec, cargo.outcomes, cargo.all_inspections)
    result = with_layer_costs(result, job, spec, cargo.all_inspections)
    repeated = None if result.repeated and not cargo.is_settled else result.repeated
    more = {
        "seconds": cargo.seconds,
        "timing": cargo.timing,
        "repeated": repeated,
        "known_issue": job.known_issue_for(spec, result.verdict),
        "refused_open": cargo.refused_open or None,
    }
    return result.model_copy(update=more).noted(*cargo.notes, *_on_sizes(cargo, result, spec))


def _on_sizes(cargo: Cargo, result: Result, spec: TargetSpec) -> Iterator[str]:
    if cargo.refused_open and result.verdict is Verdict.UNSUPPORTED:  # so the sizes were not the cause
        return
    if cargo.prepared.fixes_sizes:
        conversions = sum(len(variant.graphs) for variant in cargo.prepared.variants)
        how = "at the one size that was tried" if conversions == 1 else f"{conversions} times, once for each size"
        yield f"The target needs fixed sizes, and the model's are open. It was converted {how}."
    if cargo.refused_open:
        yield f"With its sizes open, it is unsupported: {cargo.refused_open}"
    is_open = any(variant.graph.has_open_sizes for variant in cargo.prepared.variants)
    if is_open and "model" not in spec.options and (result.verdict.is_finding or result.verdict is Verdict.UNSUPPORTED):
        flag = shlex.quote(format_shapes(result.sizes[0]))
        yield f"It was converted once, with its sizes open. To try a fixed size instead: --input-shape {flag}"
