import warnings
from pathlib import Path

import pytest

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.ops import standard
from opverify.pipeline.ops.builtin import builtin_suite
from opverify.pipeline.report.commands import command_for
from opverify.pipeline.run.plan import beside, plan_suite
from opverify.pipeline.spec.suites import Suite
from tests.support.verifying import job_of, prepare_here


def jobs_of(*entries):
    return plan_suite(Suite(cases=entries), locate=beside(Path()), default_targets=["mnn"]).jobs


def test_every_case_of_the_package_with_plain_ports_is_in_the_suite():
    swept = {job.case.example for job in jobs_of(*builtin_suite("onnx").cases)}
    with warnings.catch_warnings(action="ignore"):
        every = standard.node_cases.collect_testcases()
    assert swept == {each.name for each in every if standard._is_plain(each)}
    assert {"test_range_int32_type_negative_delta", "test_ai_onnx_ml_binarizer", "test_elu_expanded_ver18"} <= swept
    assert swept.isdisjoint({"test_sequence_insert_at_back", "test_cast_FLOAT_to_INT4"})


def test_an_op_of_the_standard_is_not_tensorflows_and_a_case_is_found_by_name_or_id():
    ours, *theirs = jobs_of({"sweep": "Abs", "cases": 1}, {"sweep": "ONNX::ab*"}, {"sweep": "onnx::Elu", "cases": 2})
    assert [(job.op, job.format) for job in (ours, *theirs)] == [
        ("Abs", "tensorflow"),
        ("onnx::Abs", "onnx"),
        *[("onnx::Elu", "onnx")] * 2,
    ]
    assert not any("expanded" in job.name for job in theirs)
    for wanted in (theirs[0].name, f"onnx::{theirs[0].case_id}"):
        assert list(jobs_of({"sweep": wanted})) == [theirs[0]]
    suite = builtin_suite("onnx")
    assert command_for(theirs[0].case, suite) == "opverify sweep --op onnx::Abs/test_abs"
    hasty = theirs[0].case.model_copy(update={"timeout": 5})
    assert '{"sweep": "onnx::Abs/test_abs", "timeout": 5' in command_for(hasty, suite)


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"sweep": "onnx::Softmx"}, 'Did you mean "Softmax"'),
        ({"sweep": "onnx::Abs/test_ab"}, 'Did you mean "onnx::Abs/test_abs"'),
        ({"sweep": "onnx::SequenceInsert"}, "plain tensors"),
        ({"op": "onnx::Abs"}, 'write sweep: "onnx::Abs"'),
    ],
)
def test_what_names_no_case_is_told_why(entry, cause):
    with pytest.raises(InvalidInput, match=cause):
        job_of(entry)


def test_a_case_has_its_own_inputs_and_its_outputs_are_held_against_the_reference(monkeypatch):
    case = {"sweep": "onnx::Mul/test_mul_example"}
    ((draw,),) = (variant.draws for variant in prepare_here(case).variants)
    assert (draw.inputs["x"].tolist(), draw.expected["z"].tolist()) == ([1, 2, 3], [4, 10, 18])
    example = standard._examples("Mul")["test_mul_example"]
    ((inputs, (product,)),) = example.data_sets
    monkeypatch.setattr(example, "data_sets", [(inputs, [product * 1.01])])
    with pytest.raises(InvalidInput, match="disagree with the reference"):
        prepare_here(case)


@pytest.mark.parametrize("name", ["Shape/test_shape_example", "CastLike/test_castlike_FLOAT_to_FLOAT16"])
def test_a_case_that_reads_only_shapes_or_has_an_empty_input_is_compared(verify_case, name):
    (result,) = verify_case({"sweep": f"onnx::{name}"}, "onnxruntime")
    assert (result.op, result.verdict) == (f"onnx::{name.partition('/')[0]}", "pass")
