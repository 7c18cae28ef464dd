"""A runtime is blamed for its own faults, and not for how we feed it, read it or take its refusals."""

import ctypes
import subprocess

import numpy as np
import pytest
import tensorflow as tf

from opverify.pipeline.core.errors import TargetFailure, Unavailable, Unsupported
from opverify.pipeline.targets.blame import vendor_errors
from opverify.pipeline.targets.registry import RUNTIMES
from tests.support.verifying import write_graph

BRANCHES = {"then_branch": "multiply", "else_branch": "subtract"}
OPERANDS = {"input_0": [7], "input_1": [7]}
INTEGER_IF = {"op": "If", "input_shapes": {"cond": []} | OPERANDS, "dtypes": {"cond": "int32"}, "attrs": BRANCHES}
CASE = {
    "op": "Case",
    "input_shapes": {"branch_index": []} | OPERANDS,
    "attrs": {"branches": ["multiply", "subtract"]},
}
FED_AXIS = {"op": "ReverseV2", "input_shapes": {"tensor": [3, 4], "axis": [1]}, "data": {"axis": {"constant": [1]}}}
SCATTER = {"op": "TensorScatterAdd", "input_shapes": {"tensor": [5], "indices": [2, 1], "updates": [2]}}
CROP = {
    "op": "CropAndResize",
    "input_shapes": {"image": [1, 6, 6, 2], "boxes": [1, 4]},
    "values": {"box_ind": [0], "crop_size": [4, 4]},
}


@pytest.fixture
def result_of(verify_case):
    return lambda case, target: verify_case(case, target)[0]


@pytest.mark.parametrize(
    "case",
    [
        {"op": "LogicalNot", "input_shapes": {"x": [19]}},
        {"op": "LogicalAnd", "input_shapes": {"x": [37], "y": [37]}, "constants": ["y"]},
        {"op": "Any", "input_shapes": {"input": [19, 2]}, "values": {"axis": 1}},
        {"op": "Reshape", "input_shapes": {"tensor": [4, 6]}, "values": {"shape": [24]}, "dtype": "int8"},
    ],
    ids=lambda case: case["op"],
)
def test_mnn_is_fed_booleans_and_int8_as_it_takes_them(result_of, case):
    result = result_of(case, "mnn")
    assert result.verdict == "pass", result.message


def test_an_output_that_mnn_marks_as_channels_first_is_turned_back(result_of):
    shapes = {"input": [1, 4, 4, 4], "filter": [2, 2, 4]}  # either layout has the same shape
    attrs = {"strides": [1, 1, 1, 1], "rates": [1, 1, 1, 1], "padding": "SAME"}
    result = result_of({"op": "Dilation2D", "input_shapes": shapes, "constants": ["filter"], "attrs": attrs}, "mnn")
    assert result.verdict == "pass", result.message


def test_litert_gives_an_output_that_is_empty(result_of):
    result = result_of({"op": "Abs", "input_shapes": {"x": [2, 0, 3]}}, "litert")
    assert result.verdict == "inconclusive", result.message


def test_litert_gives_an_output_that_turns_out_empty(result_of):
    result = result_of(
        {"op": "Where", "input_shapes": {"condition": [5]}, "data": {"condition": {"constant": 0}}}, "litert"
    )
    assert result.verdict == "inconclusive", result.message


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b, c: dict(zip("xyz", tf.identity_n([a, b, c]), strict=True)),
        lambda a, b, c: dict(zip("xyz", tf.identity_n([a + b, a * b, a - c]), strict=True)),
        lambda a, b, c: dict.fromkeys("xyz", a),
    ],
    ids=["inputs through IdentityN", "results through IdentityN", "one input three times"],
)
def test_outputs_that_are_only_copies_are_paired(verify_case, tmp_path, function):
    model = write_graph(tmp_path / "copies.pb", function, **dict.fromkeys("abc", np.zeros((2, 3), np.float32)))
    for result in verify_case({"model": model, "outputs": ["x", "y", "z"]}, *RUNTIMES):
        assert result.verdict == "pass", (result.target, result.message)


@pytest.mark.parametrize(
    ("target", "case", "cause"),
    [
        ("openvino", {"op": "FFT", "input_shapes": {"input": [8]}}, "no complex tensors"),
        ("openvino", CROP | {"attrs": {"method": "nearest"}}, "Only CropAndResize with bilinear"),
        ("openvino", FED_AXIS, "cannot be folded"),
        ("openvino", {"op": "TopKV2", "input_shapes": {"input": [3, 5]}, "values": {"k": 0}}, "must be greater"),
        ("onnxruntime", CASE, "no translation of Case"),
        ("onnxruntime", INTEGER_IF, "must be a boolean"),
        ("onnxruntime", {"op": "Cast", "input_shapes": {"x": [5]}, "attrs": {"DstT": "complex64"}}, "complex64"),
        ("onnxruntime", SCATTER | {"dtype": "float16"}, "data type is not supported"),
        ("xla", INTEGER_IF, "must be a boolean"),
        ("xla", {"op": "Round", "input_shapes": {"x": [5]}, "dtype": "int32"}, "must be real-valued"),
    ],
)
def test_a_refusal_is_unsupported_and_names_its_cause(result_of, target, case, cause):
    result = result_of(case, target)
    assert result.verdict == "unsupported", result.message
    assert cause in result.message


def raising(error):
    def call():
        raise error

    return call


@pytest.mark.parametrize(
    ("call", "blamed"),
    [
        (lambda: sum([None]), TargetFailure),
        (lambda: sorted([None, 1]), TargetFailure),
        (lambda: {}["unsupported"], TargetFailure),
        (lambda: "".unsupported, TargetFailure),
        (lambda: sorted([], unsupported=1), TargetFailure),
        (lambda: np.isnan(np.array(["text"])), TargetFailure),
        (raising(TypeError("unsupported operand type(s) for +: 'int' and 'str'")), TargetFailure),
        (raising(RuntimeError("In a pass: TypeError: '<' not supported between instances of")), TargetFailure),
        (raising(TypeError("complex64 is not supported")), Unsupported),
        (raising(ValueError("unsupported padding")), Unsupported),
        (lambda: __import__("unsupported_kernels"), Unavailable),
        (lambda: ctypes.CDLL("libunsupported.so"), Unavailable),
        (lambda: subprocess.run("unsupported-assembler"), Unavailable),
        (raising(RuntimeError("UNIMPLEMENTED: DNN library is not found, so it is not supported")), Unavailable),
    ],
)
def test_a_vendors_error_is_blamed_by_its_kind_before_its_words(call, blamed):
    with pytest.raises(blamed), vendor_errors("The converter", "unsupported|not supported"):
        call()


def test_a_failure_inside_openvino_is_a_crash_that_begins_with_its_cause(result_of):
    values = {"sparse_indices": [0, 2, 5], "output_shape": [7], "default_value": 0}
    result = result_of({"op": "SparseToDense", "input_shapes": {"sparse_values": [3]}, "values": values}, "openvino")
    assert result.verdict == "crash"
    assert "Last dimension of indices" in result.message
    assert "failed at src/" not in result.message
    assert "failed at src/" in result.log
