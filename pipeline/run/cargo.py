"""One case on one target, on its way through the stages. A lab sends it between hosts, and a bundle keeps it."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby

from opverify.pipeline.core.errors import InvalidInput, Unavailable
from opverify.pipeline.core.host import installed_versions
from opverify.pipeline.run.confirming import Course, after_converting, after_executing
from opverify.pipeline.run.executors import Executor
from opverify.pipeline.run.judgement import Outcome, judge_variant
from opverify.pipeline.run.prepared import Prepared, Variant
from opverify.pipeline.run.stages import Conversion, convert, declare, prepare, time_conversion
from opverify.pipeline.run.station import Station
from opverify.pipeline.run.summary import failed, summarise
from opverify.pipeline.run.target_files import target_files
from opverify.pipeline.sandbox.past import Past
from opverify.pipeline.spec.jobs import Job
from opverify.pipeline.spec.results import Environment, Result
from opverify.pipeline.spec.targets import TargetSpec
from opverify.pipeline.spec.timing import Timing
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

    @classmethod
    def of(cls, prepared: Prepared) -> "Cargo":
        return cls(prepared, (Course(),) * len(prepared.variants))

    @property
    def is_settled(self) -> bool:
        return all(course.is_settled for course in self.courses)

    @property
    def outcomes(self) -> list[Outcome]:
        return [course.outcome for course in self.courses if course.outcome]


def target_for(job: Job, spec: TargetSpec) -> Target:
    try:
        if not job.trusted:
            refuse_unless_allowed(spec)
        return build_target(spec)
    except InvalidInput as error:  # it was planned elsewhere, with another targets file
        raise Unavailable(str(error)) from None


def prepared_for_each(station: Station, job: Job) -> Iterator[tuple[TargetSpec, Cargo | Result]]:
    """Each of the job's targets, with its result if the case cannot be prepared for it."""
    declared = []
    for spec in job.targets:
        try:
            station.children.warm_up(target := target_for(job, spec))
            declared.append((spec, declare(station, target)))
        except Exception as error:  # noqa: BLE001  (no one target may end a run)
            yield spec, failed(job, spec, error, "prepare")
    for specs, needs in _sharing(declared):
        try:
            cargo = Cargo.of(prepare(station, job, needs))
        except Exception as error:  # noqa: BLE001  (nor one case)
            log = station.children.reference().log
            yield from [(spec, failed(job, spec, error, "prepare", log)) for spec in specs]
        else:
            yield from ((spec, cargo) for spec in specs)


def converted(station: Station, job: Job, spec: TargetSpec, cargo: Cargo) -> Cargo:
    start, target = time.perf_counter(), target_for(job, spec)
    cached = not job.timing  # a conversion that is timed must find its converter warm
    courses = tuple(
        after_converting(course, partial(convert, station, job, target, variant, cached=cached))
        for variant, course in zip(cargo.prepared.variants, cargo.courses, strict=True)
    )
    cargo = replace(cargo, courses=courses, seconds=cargo.seconds + time.perf_counter() - start)
    if job.timing and target.runs_here and courses[0].conversion and not courses[0].outcome:
        cargo = replace(cargo, convert_ms=time_conversion(station, job, target, cargo.prepared.variants[0]))
    return replace(cargo, converters=station.children.converter_versions(target), files=target_files(spec))


def executed(executor: Executor, job: Job, spec: TargetSpec, cargo: Cargo) -> Cargo:
    start, variants, first = time.perf_counter(), cargo.prepared.variants, cargo.courses[0]
    courses = tuple(
        after_executing(course, partial(execute_and_judge, executor, job, spec, variant))
        for variant, course in zip(variants, cargo.courses, strict=True)
    )
    cargo = replace(cargo, courses=courses, seconds=cargo.seconds + time.perf_counter() - start)
    was_compared = courses[0].outcome and courses[0].outcome.draws
    if cargo.convert_ms is None or not first.conversion or first.outcome or not was_compared:
        return cargo
    timed, _ = executor(replace(order_for(job, variants[0], first.conversion), timing="full"))
    if timed.failure:
        return replace(cargo, notes=(f"It could not be timed. {timed.failure.message}",))
    return replace(cargo, timing=timed.timing and replace(timed.timing, convert_ms=cargo.convert_ms))


def order_for(job: Job, variant: Variant, conversion: Conversion) -> Order:
    assert isinstance(conversion.answer, Artifact)
    return Order(conversion.answer, variant.inputs, job.case.timeout)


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
        host=runtime.host,
        files={**cargo.prepared.files, **cargo.files},
    )
    result = summarise(job, spec, cargo.prepared, cargo.outcomes, environment)
    repeated = None if result.repeated and not cargo.is_settled else result.repeated
    more = {"seconds": cargo.seconds, "timing": cargo.timing, "repeated": repeated}
    return result.model_copy(update=more).noted(*cargo.notes)


def _sharing(declared: Sequence[tuple[TargetSpec, Declaration]]) -> Iterator[tuple[list[TargetSpec], Declaration]]:
    """Neighbours share a prepared case, unless their files take other data."""
    for inputs, neighbours in groupby(declared, lambda pair: pair[1].inputs):
        specs, declarations = zip(*neighbours, strict=True)
        yield list(specs), Declaration(frozenset().union(*(each.precisions for each in declarations)), inputs)
