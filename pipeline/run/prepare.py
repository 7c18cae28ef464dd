"""The prepare stage, inside a sandbox child: from a case to a frozen graph, inputs, references and budgets."""

import itertools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.core.frozen import FrozenGraph
from opverify.pipeline.core.host import installed_versions
from opverify.pipeline.core.precision import Precision
from opverify.pipeline.core.tensors import Tensors, numpy_dtype
from opverify.pipeline.data.feeds import Feed, feed_for, real_samples
from opverify.pipeline.data.golden import check_golden, read_golden
from opverify.pipeline.data.mnn_folder import find_outputs, read_manifest
from opverify.pipeline.data.samples import Sample
from opverify.pipeline.frontends.base import Graph, Trial
from opverify.pipeline.frontends.inputs.trials import Size, Trials
from opverify.pipeline.frontends.inputs.unfed import UnfedInputs
from opverify.pipeline.frontends.registry import format_of
from opverify.pipeline.frontends.user_code import call_numpy
from opverify.pipeline.judge.expectation import Expectation
from opverify.pipeline.run.prepared import Draw, Prepared, Variant
from opverify.pipeline.spec.cases import ModelCase
from opverify.pipeline.spec.function_cases import FunctionCase
from opverify.pipeline.spec.jobs import Case, Job
from opverify.pipeline.spec.op_cases import OpCase
from opverify.pipeline.targets.base import FileInputs
from opverify.pipeline.targets.binding import input_bounds


def prepare_case(job: Job, precisions: Collection[Precision], file_inputs: FileInputs | None = None) -> Prepared:
    case = with_test_folder(job.case)
    graph, feeds = open_case(case)
    ports = graph.ports
    with graph.reference() as reference:
        samples = real_samples(case, feeds, ports.unused)
        bounds = input_bounds(file_inputs or {}, graph.signature, ports.inputs, ports.unused)
        trials = Trials(reference, feeds, ports.composites, job.seed, job.name, bounds, plain=isinstance(case, OpCase))
        oracle = reference.oracle([feed.port.node for feed in feeds if feed.constant])
        sizes = trials.given(samples) if samples else trials.generated(case.draws)
        stateful = graph.stateful_outputs([trial.inputs for size in sizes for trial in size.trials])
        blind_by_nature = isinstance(case, OpCase) and case.input_blind
        unfed = UnfedInputs(case, graph, reference, feeds, job.seed) if file_inputs else None
        variants = []
        for size, places in zip(sizes, _places(sizes), strict=True):
            frozen = replace(
                _frozen(_at_size(case, graph, size), feeds, size),
                draws=places,
                draws_in_all=sum(len(each.trials) for each in sizes),
                stateful=bool(stateful),
                unfed=unfed.at(size, samples) if unfed else (),
            )
            by_precision = {
                precision: oracle.of(size.trials, precision, None if blind_by_nature else trials.other_outputs(size))
                for precision in precisions
            }
            variants.append(Variant(frozen, _draws(frozen, size, by_precision, stateful)))
        _check_expected(job, case, sizes, variants, trials.nearby_outputs)
    notes = dict.fromkeys((*graph.notes, *trials.notes, *oracle.notes))
    return Prepared(tuple(variants), tuple(notes), installed_versions([format_of(case).name]))


def _check_expected(
    job: Job,
    case: Case,
    sizes: Sequence[Size],
    variants: Sequence[Variant],
    nearby: Callable[[Trial], Iterable[Tensors]],
) -> None:
    """Hold what the user expects against the reference's outputs."""
    golden = read_golden(case.expected, [variant.graph for variant in variants]) if case.expected else []
    for index, (size, variant) in enumerate(zip(sizes, variants, strict=True)):
        for place, (trial, draw) in enumerate(zip(size.trials, variant.draws, strict=True)):
            given = {str(case.expected): golden[index][place]} if golden else {}
            if isinstance(case, FunctionCase) and case.numpy:
                given[case.numpy.name] = Sample(trial.label, call_numpy(case.numpy, trial.inputs))
            for source, sample in given.items():
                check_golden(job, source, sample, draw.expectations["float32"], partial(nearby, trial))


def with_test_folder(case: Case) -> Case:
    """An MNN test folder also says which shapes and outputs it is for, and may hold their values."""
    if not isinstance(case, ModelCase) or not case.inputs or not (manifest := read_manifest(case.inputs)):
        return case
    implied = {"input_shapes": manifest.input_shapes | case.input_shapes, "outputs": case.outputs or manifest.outputs}
    expected = case.expected or (case.inputs if not case.outputs and find_outputs(manifest) else None)
    return case.model_copy(update={**implied, "expected": expected})


def open_case(case: Case) -> tuple[Graph, list[Feed]]:
    graph = format_of(case).front_end().open(case)
    for port in graph.ports.inputs:
        try:
            numpy_dtype(port.dtype)
        except TypeError:
            raise InvalidInput(
                f'Input "{port.name}" is of dtype {port.dtype}, which cannot be fed. '
                "Name a later tensor as the input, with --input-shape NODE:SIZES"
            ) from None
    feeds = [feed_for(port, case, graph.ports.names) for port in graph.ports.inputs]
    graph.set_shapes(feed.port_as_given for feed in feeds)
    return graph, feeds


def _places(sizes: Sequence[Size]) -> list[tuple[int, ...]]:
    """Samples keep the order in which they were given, whatever their shapes."""
    count = itertools.count()
    return [tuple(size.sample_indices or (next(count) for _ in size.trials)) for size in sizes]


def _at_size(case: Case, graph: Graph, size: Size) -> Graph:
    shapes = {name: values.shape for name, values in size.trials[0].inputs.items()}
    if not graph.follows_sizes or all(port.shape == shapes[port.name] for port in graph.ports.inputs):
        return graph
    return open_case(case.model_copy(update={"input_shapes": shapes}))[0]


def _frozen(graph: Graph, feeds: Sequence[Feed], size: Size) -> FrozenGraph:
    constants = [feed.port.name for feed in feeds if feed.constant]
    first = size.trials[0].inputs
    for name in constants:
        if any(trial.inputs[name].tobytes() != first[name].tobytes() for trial in size.trials):
            raise InvalidInput(f'Input "{name}" is to be a constant, but its samples differ.')
    return graph.freeze(size.trials, constants)


def _draws(
    graph: FrozenGraph,
    size: Size,
    expectations: Mapping[Precision, Sequence[tuple[Expectation, ...]]],
    vacuous: Mapping[str, str],
) -> tuple[Draw, ...]:
    """`vacuous` has the outputs with which agreeing proves too little, and why."""

    def marked(outputs: tuple[Expectation, ...]) -> tuple[Expectation, ...]:
        return tuple(
            replace(each, vacuous=vacuous[each.name], constant=False) if each.name in vacuous else each
            for each in outputs
        )

    return tuple(
        Draw(
            trial.label,
            {port.name: trial.inputs[port.name] for port in graph.inputs},
            {precision: marked(each[index]) for precision, each in expectations.items()},
        )
        for index, trial in enumerate(size.trials)
    )
