"""The catalogue is data, and TensorFlow has the last word on all of it."""

import fnmatch
import inspect

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework import op_def_registry

from opverify.pipeline.core.tensors import is_inexact
from opverify.pipeline.frontends.tensorflow.op_cases.graph import build_op_model
from opverify.pipeline.frontends.tensorflow.op_cases.patterns import PATTERNS
from opverify.pipeline.frontends.tensorflow.op_cases.signature import signature_of
from opverify.pipeline.ops.cases import cases_of
from opverify.pipeline.ops.grid import takes_a_list
from opverify.pipeline.ops.index import FAMILIES, OPS, PATTERN_FAMILY, RECORDS
from opverify.pipeline.ops.layers import layer_cases
from tests.support.op_cases import draws_of, outputs_for

RAW_OPS = [name for name in OPS if name not in PATTERNS]
# Hints to an executor, and dtypes that follow from the operands; neither changes a result.
HINTS = {
    *("use_cudnn_on_gpu", "grad_a", "grad_b", "grad_x", "grad_y", "parallel_iterations", "output_shapes", "message"),
    *("config", "config_proto", "executor_type", "sparse_gradient", "validate_indices"),
}
WITHOUT_A_REFERENCE = {
    ("TopKV2", "sorted"),  # the order is then open
    # TensorFlow's CPU kernels refuse these.
    *((f"Quantized{name}", "Toutput") for name in ("Add", "Mul", "MatMul")),
    *(("QuantizedMatMul", "Tactivation"), ("QuantizedConv2D", "out_type"), ("QuantizedConv2D", "dilations")),
    *((name, "dilations") for name in OPS if name.startswith(("Depthwise", "Conv3D", "Conv2DBackprop"))),
}


def same(first, second):
    return all(first[name].tobytes() == second[name].tobytes() for name in first)


@pytest.mark.parametrize("family", FAMILIES)
def test_every_case_runs_and_ordinary_ones_give_finite_outputs_that_follow_the_data(family):
    for case in (case for op in FAMILIES[family] for case in cases_of(op)):
        first, *others = (outputs for _, outputs in draws_of(case, 3))
        floats = [values for draw in (first, *others) for values in draw.values() if is_inexact(values.dtype)]
        if case.profile == "ordinary":
            assert all(np.isfinite(values).all() for values in floats), case.name
        if any(values.size for values in floats):
            assert not all(np.isnan(values).all() for values in floats), case.name
            assert case.input_blind or not all(same(first, other) for other in others), case.name


def test_no_signed_integer_overflows():
    """The same call in float64 has room for any result, so it shows one that wrapped."""
    arithmetic = ["Abs", "Neg", "Square", "AddV2", "Add", "Sub", "Mul", "SquaredDifference", "Pow", "AddN", "BiasAdd"]
    arithmetic += ["Sum", "Prod", "Cumsum", "Cumprod", "MatMul", "BatchMatMulV2", "Einsum", "Cross", "ScatterNd"]
    arithmetic += ["TensorScatterAdd", "TensorScatterSub", "SegmentSum", "UnsortedSegmentSum", "UnsortedSegmentProd"]
    for case in (case for name in arithmetic for case in cases_of(OPS[name]) if case.dtype.startswith("int")):
        for inputs, outputs in draws_of(case, 2):
            exact = outputs_for(case.model_copy(update={"dtype": "float64"}), inputs)
            for name, values in outputs.items():
                assert np.abs(values - exact[name]).max() < np.iinfo(values.dtype).max / 2, case.name


def test_ops_and_their_arguments_are_named_as_in_raw_ops():
    assert len(RAW_OPS) >= 400
    assert all(hasattr(tf.raw_ops, name) for name in RAW_OPS)
    for op in OPS.values():
        assert op.arguments.split() == [argument.name for argument in signature_of(op.name).arguments], op.name


def test_every_record_without_cases_is_of_an_op_that_tensorflow_has():
    for op in (op for family in RECORDS.values() for op in family if not op.calls):
        assert fnmatch.filter(dir(tf.raw_ops), op.name), op.name


def test_every_pattern_has_cases_and_hides_no_raw_op():
    assert {op.name for op in FAMILIES[PATTERN_FAMILY]} == set(PATTERNS)
    assert not [name for name in PATTERNS if hasattr(tf.raw_ops, name)]


def test_every_attribute_is_tried_with_a_value_other_than_its_default():
    untried = []
    for op in OPS.values():
        signature = signature_of(op.name)
        defaults = {name: each.default for name, each in inspect.signature(signature.function).parameters.items()}
        for name in signature.attributes.keys() - HINTS:
            given = [call.attrs[name] for call in op.calls if name in call.attrs]
            if signature.attributes[name].required or (op.name, name) in WITHOUT_A_REFERENCE:
                continue
            if not any(value != defaults[name] for value in given):
                untried.append(f"{op.name}.{name}")
    assert not untried


def test_list_attributes_are_known_without_tensorflow():
    for op in OPS.values():
        for name, value in (item for call in op.calls for item in call.attrs.items()):
            assert takes_a_list(op.name, name) or not isinstance(value, list), (op.name, name)
    elsewhere = (
        "TPU",
        "Xla",
        "SparseCore",
        "Debug",
        "Copy",
        "Parse",
        "TensorArray",
        "BatchFunction",
        "Dataset",
        "PyFunc",
    )
    for op in dir(tf.raw_ops):
        definition = op_def_registry.get(op)
        if definition is None or definition.is_stateful or op == "Batch" or any(word in op for word in elsewhere):
            continue
        arguments = (*definition.input_arg, *definition.output_arg)
        if any(each.is_ref or each.type in (tf.resource, tf.variant) for each in arguments):
            continue
        for name, attribute in signature_of(op).attributes.items():
            holds_a_list = attribute.type.startswith("list") or attribute.type in ("shape", "tensor")
            assert takes_a_list(op, name) == holds_a_list, (op, name)


def test_every_layer_builds():
    for case in layer_cases():
        assert build_op_model(case).outputs, case.name
