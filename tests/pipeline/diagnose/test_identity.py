"""Findings that reduce to the same are one fault, and two faults of one op stay apart."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from opverify.pipeline.spec.faults import DistinctFaults, title_of
from tests.support.verifying import write_graph


def rows_of(*results):
    faults = DistinctFaults()
    for result in results:
        faults.add(result)
    return {title_of(each.smallest.identity): len(each.cases) for each in faults.in_order()}


def test_a_fault_is_known_by_the_attributes_and_dtypes_that_it_needs(diagnosed):
    shapes = {"a": [5, 3], "b": [5, 4]}
    product = {"op": "MatMul", "input_shapes": shapes, "attrs": {"transpose_a": True}, "constants": "b"}
    of_integers = {"op": "MatMul", "dtype": "int32", "input_shapes": {"a": [3, 5], "b": [4, 5]}}
    results = [
        diagnosed(product | {"name": "transposed"}, "mnn"),
        diagnosed(of_integers | {"name": "integers", "attrs": {"transpose_b": True}}, "mnn"),
        diagnosed(of_integers | {"name": "plain integers", "input_shapes": {"a": [3, 5], "b": [5, 4]}}, "mnn"),
    ]
    assert rows_of(*results) == {"MatMul with int32: wrong values": 2, "MatMul with transpose_a: wrong values": 1}


def test_a_model_an_op_case_and_a_random_graph_show_one_fault(diagnosed, tmp_path):
    import tensorflow as tf

    model = write_graph(
        tmp_path / "m.pb", lambda x: tf.abs(tf.raw_ops.FloorDiv(x=-x, y=4)) + 1, x=np.zeros(30, "int32")
    )
    of_the_op = {"op": "FloorDiv", "dtype": "int32", "input_shapes": {"x": [9, 7], "y": [7]}}
    cases = (model, of_the_op, {"graph": ["Neg:int32", "FloorDiv:int32", "Abs:int32"], "number": 1})
    results = [diagnosed(case, "onnxruntime") for case in cases]
    assert rows_of(*results) == {"FloorDiv with int32: wrong values": 3}


def test_ops_that_fail_only_together_are_one_fault(diagnosed, tmp_path):
    import tensorflow as tf

    model = write_graph(tmp_path / "m.pb", lambda x: tf.abs(tf.tanh(tf.sin(-x, "a"), "b")), x=(4, 6))
    assert rows_of(diagnosed(model, "planted:fused=a+b")) == {"Sin + Tanh: wrong values": 1}


def test_an_onnx_node_is_known_by_its_attributes(diagnosed):
    result = diagnosed({"sweep": "onnx::AveragePool/test_averagepool_2d_dilations"}, "mnn")
    identity = result.diagnosis.faults[0].identity
    assert set(identity.attributes) & {"dilations", "ceil_mode", "kernel_shape"} == {"dilations"}
    assert identity.signal is None  # without its strides MNN divides by zero, which is another fault


def test_ops_of_a_kind_that_share_a_fault_are_one_row_which_names_them(diagnosed):
    shapes = {"x": [4, 1, 9], "y": [5, 1]}
    results = [diagnosed({"op": op, "input_shapes": shapes}, "mnn") for op in ("Greater", "Less", "LessEqual")]
    faults = DistinctFaults()
    for result in results:
        faults.add(result)
    (fault,) = faults.in_order()
    assert (title_of(fault.smallest.identity), fault.other_ops) == ("Less: wrong values", ["Greater", "LessEqual"])
    assert fault.smallest.result.op == "Less"


def test_a_fault_of_a_dtype_is_one_row_whatever_the_op(diagnosed):
    large = {"dtype": "int64", "data": {"x": {"integers": [2**40, 2**41]}}}
    ops = [{"op": "Abs", "input_shapes": {"x": [9]}}, {"op": "Sub", "input_shapes": {"x": [9], "y": [9]}}]
    results = [diagnosed(each | large, "openvino") for each in ops]
    assert rows_of(*results) == {"Neg with int64, large values: wrong values": 2}


def test_two_faults_of_one_op_differ_by_the_values_that_they_need(diagnosed):
    data = {"tiny": {"log_uniform": [1e-12, 1e-9]}, "NaN": {"special": [float("nan")]}}
    cases = [{"op": "Tanh", "name": name, "input_shapes": {"x": [37]}, "data": {"x": data[name]}} for name in data]
    rows = rows_of(*(diagnosed(case, "mnn") for case in cases))
    assert rows == {"Tanh with NaN: wrong values": 1, "Tanh with tiny values: wrong values": 1}


def test_a_fault_of_a_pass_is_one_row_beside_any_ops_and_a_model_keeps_its_own_in_the_reproducer(diagnosed, tmp_path):
    import tensorflow as tf

    ways = {
        "pooled": lambda x: tf.tile(tf.sigmoid(tf.nn.avg_pool2d(x, 2, 1, "SAME")), [1, 2, 1, 1]),
        "transposed": lambda x: tf.tile(tf.transpose(x, [0, 2, 3, 1]), [1, 2, 1, 1]),
    }
    models = [write_graph(tmp_path / f"{name}.pb", way, x=(1, 3, 4, 5)) for name, way in ways.items()]
    results = [diagnosed(model, "openvino") for model in models]
    assert rows_of(*results) == {"Tile + Transpose: wrong shape or set of outputs": 2}
    assert b"AvgPool" in Path(results[0].reproducers[0], "model.pb").read_bytes()


def test_the_reproducer_of_a_random_op_goes_by_its_distribution(diagnosed):
    case = {"op": "RandomUniform", "values": {"shape": [200, 100]}, "attrs": {"dtype": "float32"}}
    assert diagnosed(case, "xla").verdict == "pass"
    result = diagnosed(case, "planted:wrong=RandomUniform")
    assert "another distribution" in result.message
    folder = Path(result.reproducers[0])
    script = """if True:
        import numpy as np, reproduce
        ((name, expected),) = reproduce.read("expected.npz").items()
        other = np.random.default_rng(0).random(expected.shape)
        print([bool(reproduce.difference(name, expected, each)) for each in (other, other * 1.1, np.sort(other))])
    """
    told = subprocess.run([sys.executable, "-c", script], cwd=folder, capture_output=True, text=True, check=True)
    assert told.stdout.strip() == "[False, True, True]"


def test_a_transposition_that_a_fault_does_not_need_is_no_condition_of_it(diagnosed):
    case = {"op": "BatchMatMulV2", "dtype": "int32", "input_shapes": {"x": [2, 9, 5], "y": [2, 9, 4]}}
    assert rows_of(diagnosed(case | {"attrs": {"adj_x": True}}, "mnn")) == {"BatchMatMulV2 with int32: wrong values": 1}


def test_an_op_that_is_wrong_at_two_widths_for_two_reasons_has_a_row_for_each(diagnosed):
    def divided(dtype, least):
        data = {"x": {"integers": [least, 2 * least - 1]}, "y": {"choice": [1]}}
        case = {"op": "TruncateDiv", "name": dtype, "dtype": dtype, "input_shapes": {"x": [9], "y": [9]}, "data": data}
        return diagnosed(case, "openvino")

    assert rows_of(divided("int32", 2**29), divided("int64", 2**40)) == {
        "TruncateDiv with int32, large values: wrong values": 1,
        "Neg with int64, large values: wrong values": 1,
    }


def test_a_reproducer_fills_new_memory_as_the_run_did_so_that_it_cannot_pass_by_luck(diagnosed):
    result = diagnosed({"op": "FloorDiv", "dtype": "int32", "input_shapes": {"x": [9], "y": [9]}}, "onnxruntime")
    script = """if True:
        import numpy as np, reproduce
        reproduce.load = lambda: lambda _: np.empty(20_000, np.float32)
        print(set(reproduce.run({}).round().tolist()))
    """
    told = subprocess.run([sys.executable, "-c", script], cwd=result.reproducers[0], capture_output=True, text=True)
    assert told.stdout.strip() == "{-24.0}", told.stderr


def test_a_read_of_a_small_unwritten_buffer_gives_the_script_what_it_gave_the_run(diagnosed):
    result = diagnosed({"graph": ["Softmax", "RmsNorm", "Square"], "number": 893280}, "mnn")
    folder = Path(result.reproducers[0])
    assert subprocess.run([sys.executable, "reproduce.py"], cwd=folder, capture_output=True).returncode == 1
    (folder / "actual.npz").replace(folder / "expected.npz")
    assert subprocess.run([sys.executable, "reproduce.py"], cwd=folder, capture_output=True).returncode == 0


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (
            (["Softmax", "RmsNorm", "Square"], 893280),
            (["BroadcastTo", "Elu", "Minimum", "Gather:int32", "RmsNorm", "ConcatV2"], 558494),
        ),
        (
            (["IdentityN:int32", "Log", "Reshape", "ArgMax"], 997203),
            (["Mean", "BroadcastTo", "IdentityN", "BroadcastTo:int32", "DepthwiseConv2dNative", "LeakyRelu"], 141697),
        ),
    ],
    ids=["keep_dims", "a dtype that is only passed on"],
)
def test_what_only_makes_several_ops_fit_together_is_no_condition_of_their_fault(diagnosed, one, other):
    results = [diagnosed({"graph": graph, "number": number}, "mnn") for graph, number in (one, other)]
    assert list(rows_of(*results).values()) == [2]


def test_a_wrong_fusion_is_one_row_whether_the_converter_then_fails_or_writes_it(diagnosed, tmp_path):
    import tensorflow as tf

    def with_a_bias_that_adds_rows(x):
        return tf.add(tf.matmul(x, [[0.7]]), [[2.0], [2.0]])

    def with_a_bias_that_adds_an_axis(x):
        return {"product": (product := tf.matmul(x, [[0.7]])), "y": tf.add(product, [[[2.0]]])}

    ways = (with_a_bias_that_adds_rows, with_a_bias_that_adds_an_axis)
    models = [write_graph(tmp_path / f"{way.__name__}.pb", way, x=(1, 1)) for way in ways]
    results = [diagnosed(model, "litert") for model in models]
    assert ([each.verdict for each in results], list(rows_of(*results).values())) == (["crash", "mismatch"], [2])


@pytest.mark.parametrize(
    ("case", "title"),
    [
        ("RandomUniform/int32-ordinary-aab560e3", "RandomUniform: fails to run"),
        ("FloorMod/int32-boundary-4c2e2cb9", "FloorMod with int32: wrong values"),
        ("AddN/int32-boundary-3bb4fa61", "AddN with int32: wrong values"),
        ("LRN/float32-boundary-9e15f11a", "LRN: wrong values"),
        ("Concat/float32-boundary-573c13c2", "Concat: fails to run"),
        ("If/float16-ordinary-84c8f989", "AddV2 with float16: dies of SIGSEGV"),
        ("OneHot/float16-ordinary-895cdecf", "AddV2 with float16: dies of SIGSEGV"),
    ],
    ids=[
        "a graph without inputs",
        "large values, which meet another fault as floats",
        "large values, of which only the sign matters",
        "an attribute that only tiny values need",
        "an empty input",
        "a constant in a function",
        "a constant of an op that takes other inputs",
    ],
)
def test_what_a_case_has_by_chance_is_no_condition_of_its_fault(diagnosed, case, title):
    assert rows_of(diagnosed({"sweep": case}, "mnn")) == {title: 1}
