"""Graphs are valid by construction, and the next ones follow from what the last ones gave."""

from collections import Counter

import numpy as np
import pytest

from opverify.pipeline.core.documents import from_document, to_document
from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.ops.graphs.knowledge import Knowledge
from opverify.pipeline.ops.graphs.rounds import round_size
from opverify.pipeline.ops.graphs.steering import Steering
from opverify.pipeline.spec.diagnoses import Diagnosis, Fault
from tests.support.history import a_result
from tests.support.verifying import job_of, prepare_here


def variant_of(case, **suite):
    return prepare_here(case, **suite).variants[-1]


def nodes_of(variant):
    import tensorflow as tf

    return tf.compat.v1.GraphDef.FromString(variant.graph.data).node


def ops_of(variant):
    return [node.op for node in nodes_of(variant) if node.op not in ("Placeholder", "Const", "Identity")]


def test_graphs_have_2_to_30_ops_and_give_finite_values_on_data_that_they_were_not_made_with():
    graphs = [each.model_dump(exclude_defaults=True) for each in Steering(Knowledge.empty(), 5, 0).graphs(12, [])]
    with_a_loop = {"graph": ["AvgPool", "Exp", "Recurrence", "Slice"], "number": 172034}
    with_a_huge_filter = {"graph": ["Tile", "Conv2D"], "number": 777868}
    for graph in (*graphs, with_a_loop, with_a_huge_filter, {"graph": ["LayerNorm", "Gelu", "Attention", "Tanh"] * 7}):
        variant = variant_of(graph, seed=77)
        assert 2 <= len(ops_of(variant)) <= 30, graph
        assert all(np.isfinite(each).all() for draw in variant.draws for each in draw.expected.values()), graph


def test_a_kernel_that_would_abort_on_a_vector_is_given_none(verify_case):
    (result,) = verify_case({"graph": ["LSTMBlockCell", "Tile", "LayerNorm"], "number": 629001}, "xla")
    assert result.stage != "prepare"


def test_an_op_whose_result_would_take_gigabytes_is_not_tried(verify_case):
    start = ["Tile:int32", "Log", "Tile", "StridedSlice:int32", "MaxPoolV2", "LayerNorm", "HardSwish", "Abs"]
    graph = [*start, "TransposedConvBias", "Less", "Exp", "BroadcastTo", "Square", "BatchMatMulV2"]
    (result,) = verify_case({"graph": graph, "number": 582699}, "xla")
    assert result.stage != "prepare"


@pytest.mark.parametrize("op", ["Log", "Asin", "Acosh", "RealDiv", "FloorMod:int32", "Pow"])
def test_an_op_with_a_domain_gets_data_inside_it_from_one_that_gives_any(op):
    for number in range(2):
        variant = variant_of({"graph": ["Neg", op], "number": number, "draws": 10})
        assert op.partition(":")[0] in ops_of(variant)
        assert all(np.isfinite(each).all() for draw in variant.draws for each in draw.expected.values())


def test_a_convolution_reads_the_op_before_it_and_is_read_by_the_next():
    chained = 0
    for number in range(6):
        variant = variant_of({"graph": ["Tanh", "Conv2D", "FusedBatchNormV3"], "number": number, "draws": 1})
        chained += len(variant.graph.outputs) == 1 and {"Tanh", "Conv2D", "FusedBatchNormV3"} <= set(ops_of(variant))
    assert chained >= 3


def test_a_graph_follows_from_its_ops_and_number_and_its_data_from_the_seed():
    case = {"graph": ["Mul", "Sum", "AddV2"], "number": 3}
    first, again, reseeded = variant_of(case), variant_of(case), variant_of(case, seed=1)
    assert first.graph.data == again.graph.data == reseeded.graph.data != variant_of(case | {"number": 4}).graph.data
    assert not np.array_equal(*(next(iter(each.draws[0].inputs.values())) for each in (first, reseeded)))
    assert job_of(case).name == job_of(case | {"timeout": 5}).name != job_of(case | {"number": 4}).name


@pytest.mark.parametrize(
    ("text", "hint"), [("Relux", "Relu"), ("Softmax:int32", "Softmax"), ("While", ""), ("AvgPoolGrad", "")]
)
def test_an_op_that_cannot_be_chained_is_refused_when_the_suite_is_planned(text, hint):
    with pytest.raises(InvalidInput, match=f'"{text}" is no op that a random graph can hold.*{hint}'):
        job_of({"graph": ["Relu", text]})


def explored(verdict_of, rounds=8, targets=("mnn",)):
    """The graphs of the last round, with what each target was given."""
    knowledge = Knowledge.empty()
    for done in range(rounds):
        graphs = list(Steering(knowledge, 0, done).graphs(60, targets))
        for graph in graphs:
            for target in graph.targets:
                knowledge.add(graph.graph, verdict_of(graph.graph, target))
        knowledge = from_document(Knowledge, to_document(knowledge))  # as between the rounds of a schedule
    return graphs


def uses(graphs, moves):
    return sum(Counter(move for graph in graphs for move in graph.graph)[move] for move in moves)


SOME = ("Relu", "Tanh", "Conv2D", "Sum", "Pad", "MatMul", "Mul", "Exp", "Slice", "Cast")


def test_steering_leaves_what_a_target_declines_to_the_others():
    def verdict_of(graph, target):
        return a_result("unsupported" if target == "mnn" and set(SOME) & set(graph) else "pass", target=target)

    graphs = explored(verdict_of, targets=("mnn", "xla"))
    on_mnn, on_xla = ([graph for graph in graphs if target in graph.targets] for target in ("mnn", "xla"))
    assert uses(on_mnn, SOME) * 4 < uses(on_xla, SOME)


def test_steering_turns_away_from_known_faults():
    def verdict_of(graph, target):
        faults = [Fault(nodes=("n",), ops=(op,), verdict="mismatch", message="") for op in SOME if op in graph]
        return a_result("mismatch" if faults else "pass", diagnosis=Diagnosis(faults=faults))

    assert uses(explored(verdict_of), SOME) * 4 < uses(explored(lambda *_: a_result("pass")), SOME)


def test_the_same_seed_gives_the_same_graphs_and_another_seed_others():
    first, again, other = (list(Steering(Knowledge.empty(), seed, 0).graphs(5, ["mnn"])) for seed in (1, 1, 2))
    assert first == again != other


def test_rounds_end_at_the_number_of_graphs_or_the_time():
    done, sizes = 0, []
    while size := round_size(done, 1e6, 1000, None):
        sizes.append(size)
        done += size
    assert (done, sizes[0], max(sizes)) == (1000, 12, 250)
    assert round_size(100, 90, None, 100) == 11
    assert round_size(100, 99, None, 100) == round_size(100, 120, 1000, 100) == 0
