import random
import subprocess
import sys
from collections import Counter
from dataclasses import replace

import pytest

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.ops import edges, identity, kinds, openings
from opverify.pipeline.ops.builtin import BUILTIN_SUITES, builtin_suite
from opverify.pipeline.ops.calls import call, frozen
from opverify.pipeline.ops.cases import cases_of
from opverify.pipeline.ops.catalogue import expand
from opverify.pipeline.ops.identity import case_id
from opverify.pipeline.ops.index import FAMILIES, OPS, RECORDS, find_op, kind_of
from opverify.pipeline.ops.op import Op
from opverify.pipeline.spec.data import DataSpec
from opverify.pipeline.spec.op_cases import OpCase, Sweep
from tests.support.verifying import job_of


def swept(glob, **keys):
    return list(expand(Sweep(sweep=glob, **keys)))


def one_off(**keys):
    [case] = expand(OpCase(**keys))
    return case


@pytest.fixture(scope="module")
def catalogue():
    return swept("*")


def test_every_case_has_a_name_and_an_id_of_its_own(catalogue):
    assert len({case.name for case in catalogue}) == len({case_id(case, 0) for case in catalogue}) == len(catalogue)


def test_no_op_has_two_records():
    names = [op.name for family in RECORDS.values() for op in family]
    assert len(set(names)) == len(names)


def test_an_op_without_cases_has_a_kind_and_is_in_no_list():
    assert kind_of("TopK") == kind_of("TopKV2") == kinds.TOP_K
    assert find_op("TopK") is None
    assert {case.op for case in swept("TopK*")} == {"TopKV2"}
    assert all(op.calls for family in FAMILIES.values() for op in family)


def test_a_kind_comes_from_the_name_then_from_a_glob_and_is_otherwise_to_round():
    assert kind_of("TensorListLength") == kinds.READS_SHAPE
    assert kind_of("TensorListStack") == kinds.MOVES
    assert kind_of("StatelessRandomUniformV2").random
    assert kind_of("SomebodysCustomOp") == kinds.ROUNDS


def test_at_least_a_hundred_ops_have_gradient_cases(catalogue):
    assert len({case.op for case in catalogue if case.gradient}) >= 100


def test_most_cases_are_ordinary(catalogue):
    assert sum(case.profile == "ordinary" for case in catalogue) > 0.7 * len(catalogue)


def test_only_special_cases_hold_nan_or_infinities(catalogue):
    for case in catalogue:
        text = case.model_dump_json(include={"data", "values"})
        assert ("NaN" in text or "Infinity" in text) == (case.profile == "special"), case.name


def test_a_case_survives_the_trip_to_a_worker(catalogue):
    for case in catalogue:
        assert case_id(OpCase.model_validate_json(case.model_dump_json()), 0) == case_id(case, 0), case.name


def test_the_first_five_cases_hold_one_of_each_kind():
    kinds = [(case.dtype == "float32", case.profile, case.gradient) for case in swept("Softplus", cases=5)]
    assert kinds == [
        (True, "ordinary", False),
        (False, "ordinary", False),
        (True, "boundary", False),
        (True, "special", False),
        (True, "ordinary", True),
    ]


def test_a_glob_picks_the_cases_with_open_sizes_which_come_last_in_their_op(catalogue):
    picked = swept("*/*-open-*")
    assert len(picked) > 300
    assert picked == [case for case in catalogue if "~" in case.model_dump_json(include={"input_shapes"})]
    is_open = [case in picked for case in swept("Conv2D")]
    assert is_open == sorted(is_open)


@pytest.mark.parametrize(
    ("opening", "shapes"),
    [
        (openings.ALL, {"x": ((1, 3), (1, 10), 1, (1, 8)), "y": ((1, 10), 1, (1, 8)), "z": (4,)}),
        (openings.BUT_CHANNELS.growing(), {"x": ((1, 3), (5, 15), 1, 4), "y": ((5, 15), 1, 4), "z": (4,)}),
        (openings.BATCH.in_("x"), {"x": ((1, 3), 5, 1, 4), "y": (5, 1, 4), "z": (4,)}),
    ],
)
def test_an_opening_gives_equal_sizes_one_range_and_keeps_constants_and_broadcast_ones(opening, shapes):
    op = Op("Any", "x y z", [call((1, 5, 1, 4), (5, 1, 4), frozen((4,)), typical=1)], open_sizes=[opening])
    assert cases_of(op)[-1].input_shapes == shapes


def test_every_op_has_ten_cases_or_more(catalogue):
    assert [op for op, count in Counter(case.op for case in catalogue).items() if count < 10] == []


def test_a_hundred_cases_are_all_that_an_op_has(catalogue):
    assert len(swept("*", cases=100)) == len(catalogue)


def test_names_and_ids_are_the_same_in_another_process_that_never_loads_tensorflow():
    script = """if True:
        import sys
        from opverify.pipeline.ops.catalogue import Sweep, expand
        from opverify.pipeline.ops.identity import case_id
        print([(case.name, case_id(case, 7)) for case in expand(Sweep(sweep="Conv*"))], "tensorflow" in sys.modules)
    """
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert printed.strip() == f"{[(case.name, case_id(case, 7)) for case in swept('Conv*')]} False"


def test_growing_an_op_keeps_the_names_of_its_cases():
    op = OPS["Sin"]
    calls = (call((11, 2)), *op.calls)
    grown = replace(op, calls=calls, dtypes=("float32", "bfloat16", *op.dtypes[1:]), edges=(edges.HALVES, *op.edges))
    assert {case.name for case in cases_of(op)} < {case.name for case in cases_of(grown)}


def identities(op):
    return {(case.name, case_id(case, 0)) for case in cases_of(op)}


def test_shuffling_a_record_changes_no_name_and_no_id():
    def shuffled(items):
        return chance.sample(list(items), len(items))

    chance = random.Random(0)
    for op in OPS.values():
        written = identities(op)
        for calls in (op.calls[::-1], shuffled(op.calls)):
            other = replace(op, calls=calls, edges=shuffled(op.edges), dtypes=(op.dtypes[0], *shuffled(op.dtypes[1:])))
            assert identities(other) == written, op.name


def test_the_first_case_is_of_the_first_typical_call_wherever_that_stands():
    assert cases_of(replace(OPS["Sin"], calls=OPS["Sin"].calls[::-1]))[0].input_shapes == {"x": (3, 37)}


@pytest.mark.parametrize("numbers", [(0, 0), (1, 1), (1, 3), (2, 0)])
def test_typical_calls_that_are_missing_or_misnumbered_are_refused(numbers):
    calls = [call((size,), typical=number) for size, number in enumerate(numbers, 5)]
    with pytest.raises(ValueError, match="typical calls of Sin"):
        cases_of(replace(OPS["Sin"], calls=calls))


def test_of_two_cases_with_one_name_neither_is_dropped_in_silence(monkeypatch):
    monkeypatch.setattr(identity, "_DIGITS_IN_NAME", 0)
    with pytest.raises(ValueError, match="Two different cases are named Sin/"):
        cases_of(OPS["Sin"])


def test_an_id_follows_the_content_and_the_seed_alone():
    case = one_off(op="Abs", input_shapes={"x": [3]})
    assert case_id(one_off(op="abs", input_shapes="x:3", name="mine", timeout=5), 0) == case_id(case, 0)
    others = [
        case_id(case, 1),
        case_id(one_off(op="Abs", input_shapes={"x": [4]}), 0),
        case_id(one_off(op="Abs", input_shapes={"x": [3]}, gradient=True), 0),
        case_id(one_off(op="Abs", input_shapes={"x": [3]}, data={"x": {"uniform": [0, 1]}}), 0),
    ]
    assert len({case_id(case, 0), *others}) == 5


def test_a_name_selects_exactly_its_case():
    for case in swept("Pow"):
        assert [each.name for each in swept(case.name)] == [case.name]


def test_an_id_selects_its_case_too():
    case = next(expand(Sweep(sweep="Abs")))
    assert job_of({"sweep": case_id(case, 3)}, seed=3).name == case.name


def test_globs_match_ops_and_cases_in_any_letter_case():
    assert {case.op for case in swept("resizeb*")} == {"ResizeBilinear", "ResizeBicubic", "ResizeBilinearGrad"}
    assert {(case.op, case.profile) for case in swept("EXP/*-Special-*")} == {("Exp", "special")}


@pytest.mark.parametrize(
    ("glob", "hint"), [("Conv2E", '"Conv2D"'), ("Sofmax*", '"Softmax"'), ("Pow/float32-x", "Pow/")]
)
def test_a_glob_that_matches_nothing_names_close_matches(glob, hint):
    with pytest.raises(InvalidInput, match=f"matches .*{hint}"):
        swept(glob)


def test_a_sweep_passes_its_settings_on():
    settings = {
        "targets": ["mnn"],
        "timeout": 7,
        "draws": 2,
        "tolerances": [{"atol": 1}],
        "known_issues": [{"reason": "r"}],
    }
    sweep = Sweep(sweep="Abs", cases=1, **settings)
    [case] = expand(sweep)
    assert [getattr(case, key) for key in settings] == [getattr(sweep, key) for key in settings]


def test_a_one_off_case_takes_the_domain_of_its_op_unless_it_has_data():
    case = one_off(op="pow", input_shapes={"x": [3], "y": [3]}, data={"y": {"integers": [1, 4]}})
    assert case.op == case.name == "Pow"
    assert case.data == {"x": DataSpec(log_uniform=(0.1, 10)), "y": DataSpec(integers=(1, 4))}
    assert one_off(op="Log", input_shapes={"x": [3]}, inputs="real.npz").data == {}


@pytest.mark.parametrize("name", BUILTIN_SUITES)
def test_built_in_suites_expand_to_distinct_cases(name):
    suite = builtin_suite(name.upper())
    names = [case.name for entry in suite.cases for case in expand(entry)]
    assert suite.name == name
    assert len(set(names)) == len(names) > 40


def test_another_name_is_no_built_in_suite():
    assert builtin_suite("smoke.yaml") is None


def test_layers_have_the_shapes_of_the_published_networks():
    names = {case.name for case in builtin_suite("layers").cases}
    assert {"Conv2D-224x224x3-k7-s2-to64", "Conv2D-7x7x320-k1-s1-to1280", "Conv2D-7x7x96-k1-s1-to576"} <= names
    assert {"DepthwiseConv2dNative-7x7x1024-k3-s1", "MatMul-2048-to1000", "Softmax-1000"} <= names
