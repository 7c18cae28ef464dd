"""The stages that call the reference or a converter, or else find their answer in the cache."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from opverify.pipeline.core.causes import Cause
from opverify.pipeline.core.errors import Failure, OpverifyError
from opverify.pipeline.core.frozen import FrozenGraph
from opverify.pipeline.core.sources import hash_sources
from opverify.pipeline.core.tensors import Tensors
from opverify.pipeline.run.cache_keys import conversion_key, prepared_key
from opverify.pipeline.run.children import LONG_SECONDS
from opverify.pipeline.run.executors import Call
from opverify.pipeline.run.plan import paths_of
from opverify.pipeline.run.prepared import Prepared, Variant
from opverify.pipeline.run.station import Station
from opverify.pipeline.sandbox.past import FRESH, Past
from opverify.pipeline.spec.jobs import Job, refuse_user_code
from opverify.pipeline.spec.shapes import format_shapes
from opverify.pipeline.targets import halves
from opverify.pipeline.targets.base import Artifact, Declaration, Target

FLOAT32 = Declaration(frozenset(["float32"]))


@dataclass(frozen=True)
class Conversion:
    answer: Artifact | Failure
    log: str = ""


def declare(station: Station, job: Job, target: Target) -> Declaration:
    """A device may not honour a narrower precision, so float32 is always among them."""
    try:
        if target.is_supplied:  # a user's file is read only in a child
            converter = station.children.converter(target, job.format)
            declared = converter.call(halves.declare, target, timeout=LONG_SECONDS)
            if declared.precisions:  # its rounding will be held against the source's
                station.children.warm_up_the_reference(job.format)
        else:
            declared = target.declaration()
    except OpverifyError:  # converting or loading it will say what is wrong
        declared = Declaration(frozenset([target.declared_precision]))
    precisions = declared.precisions | FLOAT32.precisions
    return replace(declared, precisions=precisions, calling=target.calling, calibrates_apart=target.calibrates_apart)


def prepare(station: Station, job: Job, needs: Declaration = FLOAT32) -> Prepared:
    """Raises OpverifyError."""
    if not job.trusted:  # whatever the server let through
        refuse_user_code(job.case)
    paths = paths_of(job.case)
    sources = hash_sources(paths, data_sets=set(paths) - {getattr(job.case, "model", None)})
    key = prepared_key(job, sources, needs)
    if key is None or not (prepared := station.cache.get(key, Prepared)):
        from opverify.pipeline.run.prepare import prepare_case  # a device host lacks what reads users' data

        ask = station.children.ask_reference
        asked = needs.precisions, needs.inputs, needs.calling, needs.calibrates_apart
        prepared = ask(job.format, prepare_case, job, *asked, timeout=job.case.timeout)
        if key is not None:
            station.cache.put(key, prepared)
    return replace(prepared, files=sources)


def convert(
    station: Station, job: Job, target: Target, variant: Variant, past: Past | None = None, cached: bool = False
) -> tuple[Conversion, Past]:
    """`past` is as for an executor."""
    artifacts: list[Artifact] = []
    log, before, is_a_plugin = "", FRESH, not target.__module__.startswith("opverify.")
    for entry, graph in enumerate(variant.graphs):
        samples = variant.samples(entry)[: None if target.calibrates or is_a_plugin else 1]  # they are copied for it
        if target.rewritten:
            from opverify.pipeline.run.rewritten import in_the_place_of  # a device host lacks the front ends

            try:
                asked = graph, target.rewritten, variant.inputs(entry)[0]
                graph = station.children.ask_reference(job.format, in_the_place_of, *asked, timeout=job.case.timeout)
            except OpverifyError as error:
                return Conversion(error.failure), FRESH
        conversion, earlier = _convert(station, job, target.native, graph, samples, past, cached)
        if isinstance(artifact := conversion.answer, Failure):
            return replace(conversion, answer=_naming(variant, graph, artifact)), earlier
        artifacts.append(replace(artifact, files=artifacts[0].files) if artifacts and artifact.supplied else artifact)
        log, before = log + conversion.log, before if entry else earlier
    return Conversion(replace(artifacts[0], others=tuple(artifacts[1:])), log), before


def _naming(variant: Variant, graph: FrozenGraph, failure: Failure) -> Failure:
    if not variant.others:
        return failure
    shapes = format_shapes({port.name: port.shape or () for port in graph.inputs if not port.is_state})
    which = f'the signature "{graph.signature}"' if variant.one_of_several else f"the graph at {shapes}"
    return replace(failure, message=f"{failure.message.rstrip('.')}. That was {which}.")


def _convert(
    station: Station,
    job: Job,
    target: Target,
    graph: FrozenGraph,
    samples: Sequence[Tensors],
    past: Past | None,
    cached: bool,
) -> tuple[Conversion, Past]:
    if graph.data and target.hands_on(graph.format):
        hollow, before = _convert(station, job, target, replace(graph, data=b"", weights=b""), samples, past, False)
        if isinstance(hollow.answer, Failure):
            return hollow, before
        return replace(hollow, answer=replace(hollow.answer, files=graph.files)), before
    key = conversion_key(target, graph, samples) if cached else None
    conversion, before = station.cache.get(key, Conversion) if key and past is None else None, FRESH
    if conversion is None:
        converter = partial(station.children.converter, target, graph.format)
        call = Call(converter, "converter", job.case.timeout, past, target.keeps_its_process)
        answer, log, before = call(halves.convert, target, graph, samples)
        conversion = Conversion(answer, log)
        if key and past is not None:
            station.cache.drop(key)  # it may be what was tainted
        elif key and (isinstance(answer, Artifact) or answer.cause is Cause.DECLINED):
            station.cache.put(key, conversion)
    if isinstance(conversion.answer, Artifact) and target.compiler_packages:
        call = Call(lambda: station.children.compiler(target), "compiler", job.case.timeout, past and FRESH)
        answer, log, _ = call(halves.compile_artifact, target, conversion.answer)
        return Conversion(answer, conversion.log + log), FRESH  # a compiler is a program, and starts anew
    return conversion, before


def time_conversion(station: Station, job: Job, target: Target, variant: Variant) -> float:
    """In milliseconds. The converter must be warm."""
    with station.machine.alone():
        start = time.perf_counter()
        convert(station, job, target, variant)
        return (time.perf_counter() - start) * 1000
