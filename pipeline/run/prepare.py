"""The prepare stage, inside a sandbox child: from a case to a frozen graph, inputs, references and budgets."""

import itertools
import tempfile
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.core.frozen import FrozenGraph
from opverify.pipeline.core.host import installed_versions
from opverify.pipeline.core.precision import Precision
from opverify.pipeline.core.tensors import Tensors, numpy_dtype
from opverify.pipeline.data.feeds import Feed, feed_for, real_samples
from opverify.pipeline.data.golden import check_golden, read_golden
from opverify.pipeline.data.mnn_folder import find_outputs, read_manifest
from opverify.pipeline.data.samples import Sample
from opverify.pipeline.frontends.inputs.trials import Size, Trial, Trials
from opverify.pipeline.frontends.inputs.unfed import UnfedInputs
from opverify.pipeline.frontends.tensorflow.graphs.cut import Subgraph, cut, set_shape
from opverify.pipeline.frontends.tensorflow.graphs.freeze import freeze
from opverify.pipeline.frontends.tensorflow.graphs.model import Model
from opverify.pipeline.frontends.tensorflow.graphs.safety import refuse_side_effects
from opverify.pipeline.frontends.tensorflow.graphs.updates import stateful_outputs
from opverify.pipeline.frontends.tensorflow.loaders.load import load_model
from opverify.pipeline.frontends.tensorflow.loaders.undeclared_composites import with_undeclared_composites
from opverify.pipeline.frontends.tensorflow.op_cases.graph import build_op_model
from opverify.pipeline.frontends.tensorflow.oracle.expectations import Expectations
from opverify.pipeline.frontends.tensorflow.reference import Reference
from opverify.pipeline.frontends.tensorflow.user_code import call_numpy, load_op_libraries, trace_function
from opverify.pipeline.judge.expectation import Expectation
from opverify.pipeline.run.prepared import Draw, Prepared, Variant
from opverify.pipeline.spec.cases import ModelCase
from opverify.pipeline.spec.function_cases import FunctionCase
from opverify.pipeline.spec.jobs import Case, Job
from opverify.pipeline.spec.op_cases import OpCase
from opverify.pipeline.targets.base import FileInputs
from opverify.pipeline.targets.binding import input_bounds


def prepare(job: Job, precisions: Collection[Precision], file_inputs: FileInputs | None = None) -> Prepared:
    case = with_test_folder(job.case)
    model, subgraph, feeds = open_case(case)
    refuse_side_effects(subgraph.graph_def)
    samples = real_samples(case, feeds, subgraph.unused)
    with Reference(subgraph) as reference:
        bounds = input_bounds(file_inputs or {}, model.signature, subgraph.inputs, subgraph.unused)
        trials = Trials(reference, feeds, job.seed, job.name, bounds, plain=isinstance(case, OpCase))
        expectations = Expectations(reference, [feed.port.node for feed in feeds if feed.constant])
        sizes = trials.given(samples) if samples else trials.generated(case.draws)
        fed = [trial.inputs for size in sizes for trial in size.trials]
        stateful = stateful_outputs(model.updates, subgraph.graph_def, subgraph.inputs, subgraph.outputs, fed)
        blind_by_nature = isinstance(case, OpCase) and case.input_blind
        unfed = UnfedInputs(case, model, reference, feeds, job.seed) if file_inputs else None
        variants = []
        for size, places in zip(sizes, _places(sizes), strict=True):
            graph = replace(
                _frozen(_at_size(case, model, subgraph, feeds, size), feeds, size),
                draws=places,
                draws_in_all=sum(len(each.trials) for each in sizes),
                op_libraries=tuple(map(str, case.op_libraries)),
                signature=model.signature,
                stateful=bool(stateful),
                unfed=unfed.at(size, samples) if unfed else (),
            )
            by_precision = {
                precision: expectations.of(
                    size.trials, precision, None if blind_by_nature else trials.other_outputs(size)
                )
                for precision in precisions
            }
            variants.append(Variant(graph, _draws(graph, size, by_precision, stateful)))
        _check_expected(job, case, sizes, variants, trials.nearby_outputs)
    notes = dict.fromkeys((*model.notes, *subgraph.notes, *trials.notes, *expectations.notes))
    return Prepared(tuple(variants), tuple(notes), installed_versions(["tensorflow"]))


def _check_expected(
    job: Job,
    case: Case,
    sizes: Sequence[Size],
    variants: Sequence[Variant],
    nearby: Callable[[Trial], Iterable[Tensors]],
) -> None:
    """Hold what the user expects against TensorFlow's outputs."""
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


def open_case(case: Case) -> tuple[Model, Subgraph, list[Feed]]:
    load_op_libraries(case.op_libraries)
    named = [*case.input_shapes, *case.values, *case.data, *case.constants]
    if isinstance(case, FunctionCase):
        model = with_undeclared_composites(trace_function(case))
        subgraph = cut(model, named, ())
    elif isinstance(case, ModelCase):
        model = with_undeclared_composites(load_model(case, Path(tempfile.mkdtemp(dir=Path.cwd()))))
        # Keras has been traced at the shape given for a whole sparse or ragged input.
        wholes = {each.name for each in model.composites if model.traced} & case.input_shapes.keys()
        subgraph = cut(model, [name for name in named if name not in wholes], case.outputs)
    else:
        model = with_undeclared_composites(build_op_model(case))  # it has already taken the case's values and outputs
        shaped = [name for name in case.input_shapes if name in model.inputs]
        subgraph = cut(model, [name for name in (*shaped, *case.data, *case.constants) if name not in case.values], ())
    for port in subgraph.inputs:
        try:
            numpy_dtype(port.dtype)
        except TypeError:
            raise InvalidInput(
                f'Input "{port.name}" is of dtype {port.dtype}, which cannot be fed. '
                "Name a later tensor as the input, with --input-shape NODE:SIZES"
            ) from None
    feeds = [feed_for(port, case, subgraph.port_names) for port in subgraph.inputs]
    for placeholder, feed in zip(subgraph.graph_def.node, feeds, strict=False):
        set_shape(placeholder, feed.port_as_given.shape)
    return model, subgraph, feeds


def _places(sizes: Sequence[Size]) -> list[tuple[int, ...]]:
    """Samples keep the order in which they were given, whatever their shapes."""
    count = itertools.count()
    return [tuple(size.sample_indices or (next(count) for _ in size.trials)) for size in sizes]


def _at_size(case: Case, model: Model, subgraph: Subgraph, feeds: Sequence[Feed], size: Size) -> Subgraph:
    """A loop that was traced with open sizes is not what converters get from Keras, so trace it again."""
    shapes = {name: values.shape for name, values in size.trials[0].inputs.items()}
    has_loop = any(node.op.endswith("While") for node in subgraph.graph_def.node)
    is_fixed = all(feed.port.shape == shapes[feed.port.name] for feed in feeds)
    if not model.traced or not has_loop or is_fixed or subgraph.composites:
        return subgraph
    return open_case(case.model_copy(update={"input_shapes": shapes}))[1]


def _frozen(subgraph: Subgraph, feeds: Sequence[Feed], size: Size) -> FrozenGraph:
    constants = [feed.port.name for feed in feeds if feed.constant]
    first = size.trials[0].inputs
    for name in constants:
        if any(trial.inputs[name].tobytes() != first[name].tobytes() for trial in size.trials):
            raise InvalidInput(f'Input "{name}" is to be a constant, but its samples differ.')
    return freeze(subgraph, first, constants, [trial.outputs for trial in size.trials])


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
