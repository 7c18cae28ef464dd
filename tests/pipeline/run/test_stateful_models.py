"""Only the first call of a model that keeps state is compared, so such a model is no pass."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from numpy.testing import assert_allclose
from tensorflow.python.ops import control_flow_util
from tensorflow.python.training import moving_averages

from opverify.pipeline.core.errors import InvalidInput
from tests.support.verifying import prepare_here, write_arrays

v1 = tf.compat.v1
START = np.float32([1, 2, 3])


def saved(folder, compute, *specs):
    module = tf.Module()
    module.state, module.steps = tf.Variable(START, name="state"), tf.Variable(0, name="steps")
    specs = [tf.TensorSpec([3], name="x"), *specs]
    module.call = tf.function(lambda *inputs: compute(module, *inputs), input_signature=specs, autograph=False)
    tf.saved_model.save(module, str(folder), module.call)
    return folder


def checkpoint(folder, build, use_resource):
    with tf.Graph().as_default(), v1.Session() as session:
        build(v1.placeholder(tf.float32, [3], "x"), v1.Variable(START, name="state", use_resource=use_resource))
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, str(folder / "model"))
    return folder


def stateful(case):
    """The outputs that cannot pass, and the first draw."""
    variant = prepare_here(case).variants[0]
    names = [each.name for each in variant.draws[0].expectations["float32"] if "state" in (each.vacuous or "")]
    assert variant.graph.stateful == bool(names)
    return names, variant.draws[0]


def three_times(step, start):
    return tf.while_loop(lambda index, _: index < 3, lambda index, value: (index + 1, step(value)), (0, start))[1]


def then(_, result):
    return result


def in_a_branch(condition, write):
    return tf.cond(condition, lambda: then(write(), 1), lambda: 0)


WRITES = {
    "at once": lambda m, y: m.state.assign(y),
    "in a function": lambda m, y: tf.function(lambda: m.state.assign_sub(y), autograph=False)(),
    "in part": lambda m, y: m.state.scatter_nd_update([[1]], y[:1]),
    "to a slice": lambda m, y: m.state[:2].assign(y[1:]),
    "in a branch": lambda m, y: in_a_branch(y[0] > 0, lambda: m.state.assign(y)),
    "in a loop": lambda m, y: three_times(lambda value: then(m.state.assign_add(value), value), y),
    "in a branch in a loop": lambda m, y: three_times(lambda n: in_a_branch(n > 0, lambda: m.state.assign(y)), 1),
}


@pytest.mark.parametrize("how", WRITES)
def test_only_the_outputs_that_read_the_state_cannot_pass(tmp_path, how):
    def compute(m, x):
        y = x + m.state
        WRITES[how](m, y)
        return {"y": y, "plain": -x}

    names, draw = stateful({"model": saved(tmp_path, compute)})
    assert names == ["y"]
    assert_allclose(draw.expected["y"], draw.inputs["x"] + START)
    assert stateful({"model": tmp_path, "outputs": "plain"})[0] == []


def test_a_counter_that_no_output_reads_is_no_obstacle_even_in_the_loop_that_computes_it(tmp_path):
    def compute(m, x):
        m.steps.assign_add(1)
        return {"y": three_times(lambda value: then(m.steps.assign(m.steps + 1), value * m.state), x)}

    names, draw = stateful({"model": saved(tmp_path, compute)})
    assert names == []
    assert_allclose(draw.expected["y"], draw.inputs["x"] * START**3, rtol=1e-6)


def test_a_read_after_a_write_gets_the_new_value(tmp_path):
    def compute(m, x):
        before = m.state + 0
        m.state.assign_add(x)
        between = m.state * 1
        m.state.assign(between * 2)
        return {"before": before, "between": between, "after": m.state - x}

    names, draw = stateful({"model": saved(tmp_path, compute)})
    assert names == ["after", "before", "between"]
    module = tf.saved_model.load(str(tmp_path))
    for name, values in module.call(draw.inputs["x"]).items():
        assert_allclose(draw.expected[name], values)


def test_a_variable_that_each_call_overwrites_first_is_no_state(tmp_path):
    names, draw = stateful({"model": saved(tmp_path, lambda m, x: then(m.state.assign(x), {"y": m.state * 2}))})
    assert names == []
    assert_allclose(draw.expected["y"], draw.inputs["x"] * 2)


@pytest.mark.parametrize(
    "compute",
    [
        lambda m, x: then(WRITES["in part"](m, x), m.state + x),
        lambda m, x: then(WRITES["in a loop"](m, x), m.state + x),
        lambda m, x: three_times(lambda value: m.state.assign_add(value) * 2, x),
        lambda m, x: tf.cond(x[0] > 0, lambda: m.state.assign_add(x) * 2, lambda: x),
    ],
)
def test_a_first_call_that_cannot_be_computed_is_refused(tmp_path, compute):
    with pytest.raises(InvalidInput, match='updates "state" in a loop, in a branch or in part'):
        prepare_here({"model": saved(tmp_path, compute)})


def test_an_update_that_only_training_makes_is_no_obstacle(tmp_path):
    def compute(m, x, training):
        return {"y": tf.cond(training, lambda: then(m.state.assign(x), x), lambda: x - m.state)}

    model = saved(tmp_path, compute, tf.TensorSpec([], tf.bool, "training"))
    assert stateful({"model": model})[0] == []
    assert stateful({"model": model, "values": {"training": True}})[0] == ["y"]


@pytest.mark.parametrize("use_resource", [False, True])
class TestCheckpoints:
    @pytest.mark.parametrize("waits", [True, False])
    def test_state_counts_whether_or_not_the_output_waits_for_its_update(self, tmp_path, use_resource, waits):
        def build(x, state):
            total = x + state
            with tf.control_dependencies([v1.assign(state, total)][:waits]):
                tf.negative(total, "y")

        names, draw = stateful({"model": checkpoint(tmp_path, build, use_resource), "outputs": "y"})
        assert names == ["y"]
        assert_allclose(draw.expected["y"], -(draw.inputs["x"] + START))

    def test_training_and_loading_are_no_state(self, tmp_path, use_resource):
        def build(x, state):
            loss = tf.reduce_sum(tf.multiply(x, state, "y"))
            v1.train.AdamOptimizer().minimize(loss, v1.train.get_or_create_global_step())
            v1.assign(state, v1.placeholder(tf.float32, [3]))
            with tf.control_dependencies([moving_averages.assign_moving_average(state, x, 0.9, zero_debias=False)]):
                tf.identity(loss, "loss_after_updates")

        assert stateful({"model": checkpoint(tmp_path, build, use_resource), "outputs": "y"})[0] == []

    def test_a_switch_that_is_off_by_default_leaves_an_update_out(self, tmp_path, use_resource, monkeypatch):
        monkeypatch.setattr(control_flow_util, "ENABLE_CONTROL_FLOW_V2", False)

        def build(x, state):
            def learn():
                with tf.control_dependencies([v1.assign_add(state, x)]):
                    return tf.identity(x)

            tf.identity(tf.cond(v1.placeholder_with_default(False, (), "learns"), learn, lambda: x - state), "y")

        case = {"model": checkpoint(tmp_path, build, use_resource), "outputs": "y"}
        assert stateful(case)[0] == []
        assert stateful(case | {"values": {"learns": True}})[0] == ["y"]


@pytest.mark.parametrize("suffix", [".h5", ".keras"])
@pytest.mark.parametrize("library", [keras, tf_keras])
def test_a_stateful_layer_of_keras_cannot_pass(tmp_path, library, suffix):
    frames, layers = library.Input((3, 2), batch_size=1, name="x"), library.layers
    outputs = [layers.LSTM(2, stateful=True, name="y")(frames), layers.GRU(2, name="plain")(frames)]
    library.Model(frames, outputs).save(path := tmp_path / f"model{suffix}")
    assert stateful({"model": path})[0] == ["y"]


def test_agreement_is_inconclusive_and_a_wrong_first_call_is_a_finding(tmp_path, verify_case):
    model = saved(tmp_path / "model", lambda m, x: {"y": m.state.assign_add(x) + 0})
    right, wrong = (write_arrays(tmp_path / f"{times}.npz", y=START * times) for times in (2, 3))
    case = {"model": model, "inputs": write_arrays(tmp_path / "x.npz", x=START)}
    results = verify_case(case, "litert", f"recorded:outputs={right}", f"recorded:outputs={wrong}")
    assert [result.verdict for result in results] == ["inconclusive", "inconclusive", "mismatch"]
    assert 'the state in "state"' in results[0].message


def test_a_python_function_that_keeps_state_is_refused(tmp_path):
    (tmp_path / "layers.py").write_text(
        "import tensorflow as tf\n"
        "total = tf.Variable([1.0, 2.0], name='total')\n"
        "def step(x): return total.assign_add(x) * 2\n"
    )
    with pytest.raises(InvalidInput, match="AssignAddVariableOp"):
        prepare_here({"function": f"{tmp_path}/layers.py:step", "input_shapes": {"x": [2]}})
