import numpy as np
import pytest

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.frontends.tensorflow.op_cases.graph import build_op_model
from tests.support.op_cases import draws_of, one_off


def run(**keys):
    [(inputs, outputs)] = draws_of(one_off(**keys))
    return inputs, outputs


def test_arguments_are_fed_under_their_own_names():
    data = {"x": {"integers": [-7, -4]}, "y": {"integers": [1, 4]}}
    inputs, outputs = run(op="Pow", input_shapes={"x": [7, 2], "y": [7, 2]}, dtype="float32", data=data)
    np.testing.assert_array_equal(outputs["z"], inputs["x"] ** inputs["y"])


def test_an_op_outside_the_catalogue_runs_in_any_letter_case():
    inputs, outputs = run(op="softsigngrad", input_shapes={"gradients": [5], "features": [5]})
    np.testing.assert_allclose(outputs["backprops"], inputs["gradients"] / (1 + abs(inputs["features"])) ** 2, 1e-6)


def test_list_arguments_and_outputs_are_numbered():
    inputs, outputs = run(op="ConcatV2", input_shapes={"values_0": [2], "values_1": [3]}, values={"axis": 0})
    np.testing.assert_array_equal(outputs["output"], [*inputs["values_0"], *inputs["values_1"]])
    inputs, outputs = run(op="Split", input_shapes={"value": [4]}, values={"axis": 0}, attrs={"num_split": 2})
    np.testing.assert_array_equal([outputs["output_0"], outputs["output_1"]], inputs["value"].reshape(2, 2))


@pytest.mark.parametrize(
    ("keys", "dtypes"),
    [
        (
            {"op": "GatherV2", "input_shapes": "params:5,9;indices:40", "values": {"axis": 1}, "dtype": "int8"},
            "int8 int32",
        ),
        ({"op": "Gather", "input_shapes": "params:5;indices:40", "dtypes": {"indices": "int64"}}, "float32 int64"),
        ({"op": "GatherNd", "input_shapes": "params:5,3,1;indices:40,2"}, "float32 int32"),
        ({"op": "SelectV2", "input_shapes": "condition:3;t:3;e:3", "dtype": "int64"}, "bool int64 int64"),
        ({"op": "BitwiseAnd", "input_shapes": "x:3;y:3"}, "int32 int32"),
        ({"op": "LogicalNot", "input_shapes": "x:3"}, "bool"),
        ({"op": "Sub", "input_shapes": "x:3;y:3", "dtypes": {"y": "float16"}}, "float16 float16"),
        ({"op": "IRFFT", "input_shapes": "input:5", "values": {"fft_length": [8]}}, "complex64"),
    ],
)
def test_dtypes_and_valid_indices_follow_from_the_op(keys, dtypes):
    inputs, _ = run(**keys)
    assert " ".join(values.dtype.name for values in inputs.values()) == dtypes


def test_a_value_is_a_constant_that_fills_its_shape():
    inputs, outputs = run(op="Mul", input_shapes={"x": [], "y": [2, 3]}, values={"y": 2})
    assert list(inputs) == ["x"]
    np.testing.assert_array_equal(outputs["z"], np.full((2, 3), 2 * inputs["x"]))


def test_outputs_that_tensorflow_leaves_undefined_are_left_out_unless_asked_for():
    assert list(run(op="Svd", input_shapes={"input": [3, 3]})[1]) == ["s"]
    assert list(run(op="Svd", input_shapes={"input": [3, 3]}, outputs=["v", "u"])[1]) == ["v", "u"]


def test_the_gradient_of_expand_dims_is_the_upstream_gradient():
    inputs, outputs = run(op="ExpandDims", input_shapes={"input": [8, 16]}, values={"axis": 1}, gradient=True)
    assert inputs["upstream"].shape == (8, 1, 16)
    np.testing.assert_array_equal(outputs["grad_input"], inputs["upstream"][:, 0])


def test_there_is_a_gradient_for_each_float_argument_that_is_fed():
    keys = {"op": "MatMul", "input_shapes": {"a": [2, 3], "b": [3, 4]}, "gradient": True}
    inputs, outputs = run(**keys)
    np.testing.assert_allclose(outputs["grad_a"], inputs["upstream"] @ inputs["b"].T, atol=1e-6)
    np.testing.assert_allclose(outputs["grad_b"], inputs["a"].T @ inputs["upstream"], atol=1e-6)
    assert list(run(**keys, constants=["b"])[1]) == ["grad_a"]


def test_a_loop_runs_the_functions_that_it_names():
    keys = {
        "values": {"input_0": 1, "input_1": 8, "input_2": 3},
        "attrs": {"cond": "below_limit", "body": "accumulate"},
    }
    inputs, outputs = run(op="StatelessWhile", input_shapes={"input_3": [4]}, dtype="int32", **keys)
    np.testing.assert_array_equal(outputs["output_3"], inputs["input_3"] + 1 + 4 + 7)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"op": "Sofmax"}, 'no op "Sofmax".*"Softmax"'),
        ({"op": "Softmax", "input_shapes": "logit:3"}, 'no argument "logit".*"logits"'),
        ({"op": "Softmax"}, 'needs the argument "logits"'),
        ({"op": "LeakyRelu", "input_shapes": "features:3", "attrs": {"alfa": 1}}, 'no attribute "alfa".*"alpha"'),
        ({"op": "LeakyRelu", "input_shapes": "features:3", "values": {"alpha": 1}}, "under attrs"),
        ({"op": "ExpandDims", "input_shapes": "input:3", "attrs": {"axis": 1}}, "under values, not attrs"),
        ({"op": "Cast", "input_shapes": "x:3"}, 'needs the attribute "DstT"'),
        ({"op": "Cast", "input_shapes": "x:3", "attrs": {"DstT": "int33"}}, '"int33" is not a dtype'),
        ({"op": "AddN", "input_shapes": "inputs:3"}, "inputs_0, inputs_1"),
        ({"op": "AddN", "input_shapes": "inputs_0:3;inputs_2:3"}, "with no gap"),
        ({"op": "Sin", "input_shapes": "x:3", "dtype": "int32"}, "cannot be int32. Choose from: float32"),
        ({"op": "LogicalNot", "input_shapes": "x:3", "dtype": "float32"}, "takes bool, not float32"),
        ({"op": "AddV2", "input_shapes": "x:3;y:4"}, "TensorFlow rejects .* 3 and 4"),
        ({"op": "ExpandDims", "input_shapes": "input:3", "values": {"axis": 0.5}}, "int32, which cannot hold 0.5"),
        ({"op": "Abs", "input_shapes": "x:100000,100000", "values": {"x": 1}}, "past the limit"),
        ({"op": "Unpack", "input_shapes": "value:3", "attrs": {"num": 10**9}}, "limit"),
        ({"op": "Unique", "input_shapes": "x:3", "outputs": ["index"]}, 'no output "index".*"idx"'),
        ({"op": "Floor", "input_shapes": "x:3", "gradient": True}, "no gradient for Floor"),
        ({"op": "Less", "input_shapes": "x:3;y:3", "gradient": True}, "no float output"),
        ({"op": "Abs", "input_shapes": "x:-1", "gradient": True}, "fixed shape"),
        ({"op": "ReadVariableOp", "input_shapes": "resource:"}, "no runtime can be fed"),
        ({"op": "NoOp"}, "no outputs"),
        (
            {"op": "PartitionedCall", "input_shapes": "args_0:3", "attrs": {"f": "print"}},
            'cannot call the function "print"',
        ),
    ],
)
def test_a_wrong_case_is_told_the_cause(keys, message):
    with pytest.raises(InvalidInput, match=message):
        build_op_model(one_off(**keys))
