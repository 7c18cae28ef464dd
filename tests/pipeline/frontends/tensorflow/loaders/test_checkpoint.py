import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_array_equal

from opverify.pipeline.frontends.tensorflow.graphs.safety import refuse_side_effects
from tests.support.loading import load, refusal, run
from tests.support.verifying import write_graph

v1 = tf.compat.v1
X = np.array([[1.0, -2.0]], np.float32)


def train(folder, steps=(9, 10), **saver_options):
    """Checkpoints of a whole training graph, in which "w" holds the step's number."""
    with tf.Graph().as_default() as graph, v1.Session() as session:
        x, labels = (v1.placeholder(tf.float32, [None, 2], name=name) for name in ("x", "labels"))
        w = v1.Variable(1.0, name="w", use_resource=False)
        logits = tf.multiply(x, w, name="logits")
        tf.nn.relu(logits, name="prediction")
        loss = tf.reduce_sum(tf.square(logits - labels), name="loss")
        v1.summary.scalar("error", loss)
        v1.train.AdamOptimizer().minimize(loss)
        saver = v1.train.Saver({"renamed": w}, **saver_options)
        session.run(v1.global_variables_initializer())
        for step in steps:
            session.run(w.assign(step))
            saver.save(session, str(folder / "model.ckpt"), step)
        tf.io.write_graph(graph, str(folder), "graph.pbtxt")
    return folder


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return train(tmp_path_factory.mktemp("training"))


def factor_of(model):
    return run(model.graph_def, "logits:0", {"x:0": X})[0, 0]


@pytest.mark.parametrize("suffix", ["", ".meta", ".index", ".data-00000-of-00001"])
def test_any_of_its_files_or_its_prefix_names_a_checkpoint(folder, suffix):
    assert factor_of(load(folder / f"model.ckpt-9{suffix}")) == 9


@pytest.mark.parametrize("name", ["", "checkpoint"])
def test_a_training_folder_gives_its_latest_checkpoint(folder, name):
    model = load(folder / name)
    assert factor_of(model) == 10
    assert model.notes == ("Took model.ckpt-10.meta, the latest of 2 checkpoints.",)


def test_the_state_file_says_which_is_latest_and_otherwise_the_step_does(tmp_path):
    train(tmp_path, steps=(10, 9))
    moved = tmp_path.rename(tmp_path.with_name(f"{tmp_path.name}-moved"))
    assert factor_of(load(moved)) == 9
    (moved / "checkpoint").unlink()
    assert factor_of(load(moved)) == 10


def test_a_state_file_in_another_encoding_is_refused_and_not_passed_over(tmp_path):
    train(tmp_path, steps=(10, 9))
    state = tmp_path / "checkpoint"
    state.write_text(state.read_text(), encoding="utf-16")
    assert 'checkpoint" is not UTF-8 text' in refusal(tmp_path)


def test_the_format_before_index_files_loads(tmp_path):
    train(tmp_path, steps=[4], write_version=v1.train.SaverDef.V1)
    assert factor_of(load(tmp_path / "model.ckpt-4")) == 4


def test_what_learns_saves_and_logs_is_left_out(folder):
    graph_def = load(folder).graph_def
    refuse_side_effects(graph_def)
    used = {name for node in graph_def.node for name in node.input}
    assert {node.name for node in graph_def.node} - used == {"prediction", "loss"}


def test_a_named_output_is_kept_even_among_the_gradients(folder):
    name = "gradients/logits_grad/Mul_1"
    graph_def = load(folder, outputs=[name]).graph_def
    assert_array_equal(run(graph_def, f"{name}:0", {"x:0": X, "labels:0": 0 * X}), 20 * X**2)


@pytest.mark.parametrize(("lost", "cause"), [("*.meta", "holds only weights"), ("*.data-*", "variables are missing")])
def test_half_a_checkpoint_is_explained(tmp_path, lost, cause):
    train(tmp_path, steps=[1])
    next(tmp_path.glob(lost)).unlink()
    assert cause in refusal(tmp_path / "model.ckpt-1.index")


def test_a_variable_read_within_a_v1_loop_is_frozen(tmp_path):
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default(), v1.Session() as session:
            x, table = v1.placeholder(tf.float32, [1, 2], name="x"), v1.Variable([1.0, 2.0, 4.0], use_resource=True)
            halve = tf.function(lambda y: y * 0.5)
            loop = tf.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, halve(y) + tf.gather(table, i)), (0, x))
            tf.identity(loop[1], name="y")
            session.run(v1.global_variables_initializer())
            expected = session.run("y:0", {x: X})
            prefix = v1.train.Saver().save(session, str(tmp_path / "loop"))
    finally:
        v1.enable_control_flow_v2()
    graph_def = load(prefix).graph_def
    refuse_side_effects(graph_def)
    assert_array_equal(run(graph_def, "y:0", {"x:0": X}), expected)


def test_the_state_file_names_a_checkpoint_even_beside_a_frozen_graph(tmp_path):
    train(tmp_path)
    write_graph(tmp_path / "frozen.pb", lambda x: {"logits": x * 0}, x=X)
    assert factor_of(load(tmp_path / "checkpoint")) == 10
