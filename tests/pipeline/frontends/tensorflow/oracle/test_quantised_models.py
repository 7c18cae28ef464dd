"""What the graph tells about a quantised output, on files that LiteRT really quantises."""

import numpy as np
import pytest
import tensorflow as tf

from opverify.pipeline.judge.judge import compare
from tests.support.verifying import normal, prepare_here, write_arrays, write_graph


def head(x, width, seed=0):
    return x @ (normal(16, width, seed=seed) / 4)


def boxes(x):
    return tf.sigmoid(head(x, 4, seed=1)) * 640


def best_boxes(x):
    scores, corners = head(x, 40), tf.reshape(head(x, 160, seed=1), [-1, 40, 4])
    return tf.gather(corners, tf.math.top_k(scores, 2).indices, batch_dims=1)


MODELS = {
    "box, score and class": (
        lambda x: tf.concat([boxes(x), tf.sigmoid(head(x, 1)), tf.sigmoid(head(x, 1, seed=2)) * 13], 1),
        "imprecise",
    ),
    "thresholded scores": (lambda x: tf.concat([boxes(x), tf.nn.relu(tf.sigmoid(head(x, 5)) - 0.5)], 1), "imprecise"),
    "channels first": (
        lambda x: tf.reshape(tf.transpose(tf.concat([boxes(x), tf.sigmoid(head(x, 3))], 1)), [1, 7, 8, 8]),
        "imprecise",
    ),
    "units of four sizes": (lambda x: x @ (normal(16, 4) * np.float32([1, 8, 64, 512])), "imprecise"),
    "boxes between 0 and 1": (lambda x: tf.concat([tf.sigmoid(head(x, 4)), tf.sigmoid(head(x, 3, seed=1))], 1), "pass"),
    "a large offset": (lambda x: head(x, 1) * 10 + 100, "pass"),
    "boxes by their scores": (best_boxes, "pass"),
    "the five best of many": (lambda x: tf.math.top_k(tf.nn.softmax(head(x, 100) * 6), 5).indices, "inconclusive"),
    "nothing detected": (lambda x: tf.sigmoid(head(x, 1) / 4 - 12), "inconclusive"),
}


@pytest.mark.parametrize("kind", MODELS)
def test_the_verdict_on_a_quantised_file(verify_case, tmp_path, kind):
    function, verdict = MODELS[kind]
    model = write_graph(tmp_path / "model.pb", function, x=(64, 16))
    (result,) = verify_case({"name": "model", "model": model, "outputs": "y"}, "litert:precision=int8")
    assert result.verdict == verdict, result.message


@pytest.mark.parametrize("shape", [(64, 6), (1, 64, 6)])
@pytest.mark.parametrize("scale", [1, 1e-4])
def test_one_loud_row_ruins_the_rest_behind_a_relu_and_at_any_scale(verify_case, tmp_path, shape, scale):
    x = normal(64, 16)
    x[0] *= 2000
    model = write_graph(tmp_path / "model.pb", lambda x: tf.reshape(tf.nn.relu(head(x, 6) * scale), shape), x=x)
    case = {"name": "model", "model": model, "inputs": write_arrays(tmp_path / "x.npz", x=x)}
    assert verify_case(case, "litert:precision=int8")[0].verdict == "imprecise"


def test_a_file_that_always_answers_the_mean_does_not_pass(subject):
    price = subject(lambda x: head(x, 1) * 5 + 50, "int8", x=normal(64, 16))
    assert price.verdict(price.expected * 0 + 50) == "imprecise"


def test_one_number_that_happens_to_be_near_zero_is_not_blamed(subject):
    near_zero = subject(lambda x: x[:, :1] * 1.1, "int8", x=np.float32([[0.001, 1, -2, 1.5]]))
    assert (near_zero.verdict([[0.01]]), near_zero.verdict([[1.0]])) == ("inconclusive", "mismatch")


def test_a_probability_below_one_step_may_be_zero(subject):
    negative = subject(lambda x: tf.sigmoid(x * 3), "int8", x=np.float32([[-3.0]]))
    assert (negative.verdict([[0.0]]), negative.verdict([[0.5]])) == ("pass", "mismatch")


class TestAnotherLength:
    """A speech model predicts how long each sound lasts."""

    @staticmethod
    def verdict(tmp_path, function, precision):
        model = write_graph(tmp_path / "speech.pb", function, x=(12,))
        (expectation,) = prepare_here({"model": model}, precision).variants[0].draws[0].expectations[precision]
        return compare(expectation, np.resize(expectation.values, expectation.values.size + 40)).verdict

    @staticmethod
    def lasting(x):
        return tf.repeat(tf.tanh(x), tf.cast(tf.math.ceil(tf.exp(x)), "int32"))

    def test_it_is_a_loss_where_quantised_floats_decide_it(self, tmp_path):
        assert self.verdict(tmp_path, self.lasting, "int8") == "imprecise"

    def test_it_is_wrong_in_float32(self, tmp_path):
        assert self.verdict(tmp_path, self.lasting, "float32") == "mismatch"

    def test_it_is_wrong_where_what_is_rounded_decides_no_size(self, tmp_path):
        assert self.verdict(tmp_path, lambda x: tf.math.ceil(tf.exp(x)) * x, "int8") == "mismatch"
