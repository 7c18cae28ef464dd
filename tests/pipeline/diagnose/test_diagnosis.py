"""Diagnosis of real graphs, through the sandbox: planted faults first, then real runtimes' own."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from opverify.pipeline.spec.verdicts import Verdict
from tests.support.verifying import write_arrays, write_graph

SHAPE = (2, 9, 7, 8)


def blocks(x, scope, count=3):
    rng = np.random.default_rng(count)
    for number in range(count):
        with tf.name_scope(f"{scope}{number}"):
            branch = tf.nn.conv2d(x, rng.normal(size=(1, 1, 8, 8)).astype("float32") / 4, 1, "SAME", name="conv")
            x = tf.add(x * 0.9, tf.tanh(branch, "tanh") * 0.3, "sum")
    return x


def buried(folder, layer=lambda x: x):
    def network(x):
        x = blocks(x, "a")
        with tf.name_scope("middle"):
            x = layer(x)
        return blocks(x, "b")

    return write_graph(folder / "network.pb", network, x=SHAPE)


def faults(result):
    return [fault.nodes for fault in result.diagnosis.faults]


def nodes_in(folder):
    return tf.compat.v1.GraphDef.FromString(Path(folder, "model.pb").read_bytes()).node


def test_adjacent_and_distant_faults_each_get_a_small_reproducer(diagnosed, tmp_path, home):
    steps = []
    result = diagnosed(buried(tmp_path), "planted:wrong=a1/conv+a1/tanh+b2/sum", steps.append)
    assert faults(result) == [("a1/conv",), ("a1/tanh",), ("b2/sum",)]
    assert result.culprits == ("a1/conv", "a1/tanh", "b2/sum")
    assert [fault.holds_weights for fault in result.diagnosis.faults] == [False, False, False]  # one number is left
    for folder in map(Path, result.reproducers):
        assert folder.parent == home / "reproducers"
        assert len(nodes_in(folder)) <= 3
        assert {values.size for values in np.load(folder / "inputs.npz").values()} == {1}
        assert "its `run()` is empty" in (folder / "README.md").read_text()
    assert any("suspects" in step.doing for step in steps)
    assert all(0 <= step.done <= 1 for step in steps)


def test_a_fusion_is_one_fault_and_a_cut_s_own_doing_is_none(diagnosed, tmp_path):
    result = diagnosed(buried(tmp_path), "planted:fused=b0/conv+b0/tanh,exposed=a1/sum+a2/conv+a0/sum")
    assert faults(result) == [("b0/conv", "b0/tanh")]


def test_a_fault_in_arithmetic_on_constants_is_pinned_to_its_own_node(diagnosed, tmp_path):
    def normalise(x):
        scale = tf.math.rsqrt(tf.constant(np.arange(1, 9, dtype="float32")) + 1e-3, "rsqrt") * 2.0
        return x * scale + (1.0 - scale)

    assert faults(diagnosed(buried(tmp_path, normalise), "planted:wrong=middle/rsqrt")) == [("middle/rsqrt",)]


def test_a_computed_shape_is_not_fed_as_an_input(diagnosed, tmp_path):
    def there_and_back(x):
        return tf.reshape(tf.sin(tf.reshape(x, [-1, 8]), "sin"), tf.shape(x, name="shape", out_type=tf.int64), "back")

    model = buried(tmp_path, lambda x: there_and_back(tf.compat.v1.placeholder_with_default(x, None)))
    assert faults(diagnosed(model, "planted:wrong=middle/back,unfed=middle/shape")) == [("middle/back",)]


def scan(x):
    return tf.scan(lambda state, row: tf.tanh(state * 0.5 + row, "inner"), x, name="scan")


def test_a_loop_with_its_tensor_lists_is_one_layer(diagnosed, tmp_path):
    result = diagnosed(buried(tmp_path, scan), "planted:wrong=b0/conv", layers=True)
    assert faults(result) == [("b0/conv",)]
    assert [layer.op for layer in result.layers if layer.node.startswith("middle/scan/while")] == ["StatelessWhile"]
    assert not any(layer.op.startswith("TensorList") for layer in result.layers)


def test_tensorflow_1_loops_and_branches_are_never_cut_open(diagnosed, tmp_path):
    def old_style(x):
        x = tf.cond(tf.reduce_sum(x * x) > 0, lambda: tf.sin(x, "taken"), lambda: x - 1.0, name="choice")
        return tf.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, tf.tanh(y, "inner")), (0, x), name="loop")[1]

    tf.compat.v1.disable_control_flow_v2()
    try:
        model = buried(tmp_path, old_style)
    finally:
        tf.compat.v1.enable_control_flow_v2()
    result = diagnosed(model, "planted:wrong=middle/choice/taken+middle/loop/inner")
    assert faults(result) == [("middle/choice/Merge",), ("middle/loop/LoopCond",)]


def test_a_crash_is_localised_and_has_no_actual_values(diagnosed, tmp_path):
    result = diagnosed(buried(tmp_path), "planted:crash=b1/tanh,wrong=a0/conv")
    assert [(each.nodes, each.verdict) for each in result.diagnosis.faults] == [
        (("a0/conv",), Verdict.MISMATCH),
        (("b1/tanh",), Verdict.CRASH),
    ]
    assert [Path(folder, "actual.npz").exists() for folder in result.reproducers] == [True, False]


def test_a_hang_is_localised(diagnosed, tmp_path):
    model = write_graph(tmp_path / "m.pb", lambda x: tf.cos(tf.sin(x, "sin")), x=(3,))
    diagnosed(model, "planted")  # so that the deadline below is not spent on starting up
    result = diagnosed({"model": model, "draws": 1, "timeout": 1}, "planted:hang=sin")
    assert [(each.nodes, each.verdict) for each in result.diagnosis.faults] == [(("sin",), Verdict.TIMEOUT)]


def test_every_declined_op_is_listed_but_not_one_that_only_a_cut_upsets(diagnosed, tmp_path):
    model = buried(tmp_path, lambda x: tf.sin(x, "sin"))
    tanhs = "+".join(f"{scope}{number}/tanh" for scope in "ab" for number in range(3))
    result = diagnosed(model, f"planted:declined={tanhs}+middle/sin,unfed=a1/sum")
    assert [(each.ops, each.alike) for each in result.diagnosis.declined] == [(("Tanh",), 5), (("Sin",), 0)]
    assert (result.verdict, result.reproducers) == (Verdict.UNSUPPORTED, ())


def test_the_layer_table_tells_the_source_of_an_error_from_its_heirs(diagnosed, tmp_path):
    result = diagnosed(buried(tmp_path), "planted:wrong=b0/tanh", faults=False, layers=True)
    layers = {layer.node: layer for layer in result.layers}
    assert [node for node, layer in layers.items() if layer.alone.verdict is not Verdict.PASS] == ["b0/tanh"]
    assert [layers[node].accumulated.verdict for node in ("b0/conv", "b2/sum")] == [Verdict.PASS, Verdict.MISMATCH]
    assert all(layer.ms > 0 and layer.shape == SHAPE for layer in result.layers)
    assert result.diagnosis is None


def test_when_the_time_is_up_the_suspects_so_far_are_given(diagnosed, tmp_path, monkeypatch):
    from opverify.pipeline.diagnose.bench import Bench

    monkeypatch.setattr(Bench, "seconds_used", property(lambda bench: 200 * bench.conversions))
    result = diagnosed(buried(tmp_path), "planted:wrong=a0/tanh", seconds=600)
    (fault,) = result.diagnosis.faults
    assert "a0/tanh" in fault.nodes
    assert 1 < len(fault.nodes) < 15
    assert "time ran out" in fault.doubt
    assert (result.diagnosis.complete, len(result.reproducers)) == (False, 1)


def test_a_case_s_name_stays_inside_the_folder(diagnosed, tmp_path):
    case = {"model": write_graph(tmp_path / "m.pb", lambda x: tf.sin(x, "sin"), x=(3,)), "name": "../../up `x`"}
    (folder,) = diagnosed(case, "planted:wrong=sin", folder=tmp_path / "out").reproducers
    assert Path(folder).resolve().parent == tmp_path / "out"


def test_recorded_outputs_cannot_be_diagnosed_and_say_why(diagnosed, tmp_path):
    x = np.arange(3, dtype="float32")
    case = {"model": write_graph(tmp_path / "m.pb", tf.sin, x=x), "inputs": write_arrays(tmp_path / "in.npz", x=x)}
    result = diagnosed(case, f"recorded:outputs={write_arrays(tmp_path / 'out.npz', y=x)}")
    assert (result.verdict, result.diagnosis) == (Verdict.MISMATCH, None)
    assert "computed elsewhere" in result.notes[-1]


def lrn(x):
    return tf.raw_ops.LRN(input=x, depth_radius=1, bias=2.0, alpha=0.5, beta=0.75, name="lrn")


def whole_tensor_norm(x):
    return tf.reshape(tf.math.l2_normalize(tf.reshape(x, [-1, 8]), name="norm"), SHAPE) * 30.0


def floor_division(x):
    return tf.cast(tf.raw_ops.FloorDiv(x=tf.cast(x * 4.0, tf.int32), y=3, name="divide"), tf.float32)


def counting_loop(x):
    start = tf.cast(tf.reduce_max(x) > 1e9, tf.int32)
    return x + tf.cast(tf.while_loop(lambda i: i < 5, lambda i: (i + 7,), (start * 0,), name="loop")[0], tf.float32)


def script_status(folder):
    done = subprocess.run([sys.executable, "-I", Path(folder, "reproduce.py")], capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("target", "layer", "ops"),
    [
        ("mnn:threads=2", lrn, ("LRN",)),
        ("openvino", lrn, ("LRN",)),
        ("litert:kernels=builtin", whole_tensor_norm, ("Square", "Sum", "Maximum", "Rsqrt", "Mul")),
        ("onnxruntime:optimize=none", floor_division, ("FloorDiv",)),
    ],
)
def test_a_runtime_s_own_bug_is_named_and_its_script_shows_it(diagnosed, tmp_path, target, layer, ops):
    (fault,) = diagnosed(buried(tmp_path, layer), target).diagnosis.faults
    assert fault.ops == ops
    assert all(node.startswith("middle/") for node in fault.nodes)
    assert "opverify" not in Path(fault.reproducer, "reproduce.py").read_text()
    status, output = script_status(fault.reproducer)
    assert status == 1
    assert "values differ" in output
    if target.startswith(("mnn", "openvino")):  # the others take seconds to start
        shutil.copy(Path(fault.reproducer, "actual.npz"), Path(fault.reproducer, "expected.npz"))
        assert script_status(fault.reproducer)[0] == 0


def test_the_script_for_xla_shows_its_lost_nan(diagnosed, tmp_path):
    x = np.array([[1, np.nan, 3], [4, 5, 6]], "float32")
    model = write_graph(tmp_path / "m.pb", lambda x: tf.reduce_max(-x, 1, name="max") * 2.0, x=x)
    result = diagnosed({"model": model, "inputs": write_arrays(tmp_path / "in.npz", x=x)}, "xla")
    assert result.culprits == ("max",)
    status, output = script_status(*result.reproducers)
    assert status == 1
    assert "expected nan" in output


def test_the_script_for_a_crash_outlives_it(diagnosed):
    case = {"op": "AddV2", "input_shapes": {"x": [8], "y": [8]}, "dtype": "uint8"}
    result = diagnosed(case, "mnn")
    assert result.verdict is Verdict.CRASH
    status, output = script_status(*result.reproducers)
    assert status == 1
    assert "It ended with status" in output


def test_a_loss_of_precision_keeps_the_weights_that_it_needs_and_says_so(diagnosed, tmp_path):
    weights = np.random.default_rng(1).normal(size=(3, 3, 12, 12)).astype("float32") / 8

    def network(x):
        return tf.tanh(tf.nn.conv2d(tf.nn.relu(x), weights, 1, "SAME", name="winograd") * 0.5)

    model = write_graph(tmp_path / "m.pb", network, x=(1, 24, 24, 12))
    (fault,) = diagnosed(model, "planted:wrong=winograd").diagnosis.faults
    assert not fault.holds_weights
    (fault,) = diagnosed(model, "mnn").diagnosis.faults
    assert (fault.nodes, fault.verdict, fault.holds_weights) == (("winograd",), Verdict.IMPRECISE, True)
    assert "weights from the model that was verified.**" in Path(fault.reproducer, "README.md").read_text()
    assert script_status(fault.reproducer)[0] == 1


@pytest.mark.parametrize("tensors", ["npz", "bin"])
def test_a_command_target_s_script_runs_its_command(diagnosed, tmp_path, monkeypatch, tensors):
    echo = {"npz": "np.savez(b, y=np.load(a)['x'])", "bin": "np.fromfile(a, 'float32').tofile(b)"}[tensors]
    files = ["{inputs}", "{outputs}"] if tensors == "npz" else ["{input}", "{output}"]
    run = [sys.executable, "-c", f"import sys, numpy as np; a, b = sys.argv[1:]; {echo}", *files]
    (tmp_path / "targets.toml").write_text(f'[targets.echo]\ntensors = "{tensors}"\nrun = {json.dumps(run)}\n')
    monkeypatch.setenv("OPVERIFY_TARGETS_FILE", str(tmp_path / "targets.toml"))
    result = diagnosed(write_graph(tmp_path / "m.pb", lambda x: tf.sin(x, "sin"), x=(5,)), "echo")
    assert result.culprits == ("sin",)
    (folder,) = map(Path, result.reproducers)
    assert script_status(folder)[0] == 1
    shutil.copy(folder / "actual.npz", folder / "expected.npz")
    assert script_status(folder)[0] == 0
