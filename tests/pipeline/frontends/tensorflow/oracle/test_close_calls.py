"""Quantisation may turn a close decision, and no sure one."""

import numpy as np
import pytest
import tensorflow as tf

from tests.support.verifying import normal, write_graph

DECISIONS = {
    "best class": lambda scores: tf.argmax(scores, -1),
    "worst class": lambda scores: tf.argmin(tf.transpose(scores), 0),
    "best class as a float": lambda scores: tf.cast(tf.argmax(scores, -1), tf.float32),
    "three best": lambda scores: tf.math.top_k(scores, 3).indices,
    "threshold": lambda scores: tf.sigmoid(scores) > 0.5,
    "threshold as a float": lambda scores: tf.cast(scores > 0.25, tf.float32),
    "pixels": lambda scores: tf.cast(tf.clip_by_value(scores * 30 + 128, 0, 255), tf.uint8),
}


@pytest.mark.parametrize("decision", DECISIONS)
def test_noise_of_30_db_passes_and_one_sure_decision_that_turns_does_not(subject, decision):
    x, decide = normal(3000, 8), DECISIONS[decision]
    x[7] = np.linspace(-4, 4, 8)
    decided = subject(lambda x: decide(x * 1.1), "int8", x=x)
    noisy = x * 1.1 + normal(3000, 8, scale=0.03, seed=1)
    assert not np.array_equal(decide(noisy), decided.expected)
    assert decided.verdict(decide(noisy)) == "pass"
    noisy[7] *= -1
    assert decided.verdict(decide(noisy)).is_finding


@pytest.mark.parametrize("target", ["litert:precision=int8", "mnn:weights=int8", "mnn:weights=float16"])
def test_a_real_narrow_segmenter_passes(verify_case, tmp_path, target):
    def segmenter(x):
        features = tf.nn.relu(tf.nn.conv2d(x, normal(3, 3, 3, 16) / 5, 2, "SAME"))
        scores = tf.nn.conv2d(features, normal(1, 1, 16, 8) / 4, 1, "SAME")
        return {name: DECISIONS[name.replace("_", " ")](scores) for name in ("best_class", "threshold", "pixels")}

    model = write_graph(tmp_path / "segmenter.pb", segmenter, x=(1, 96, 96, 3))
    assert verify_case({"name": "segmenter", "model": model}, target)[0].verdict == "pass"


def test_numbers_that_float16_cannot_tell_apart_may_be_equal_there_and_no_others(subject):
    a, b = np.float32([1.0000002, 1, 0.3, 2]), np.float32([1.0000001, 1, 0.31, 3])
    narrow, wide = (subject(lambda a, b: tf.equal(a, b), each, a=a, b=b) for each in ("float16", "float32"))
    assert (narrow.verdict([True, True, False, False]), wide.verdict([True, True, False, False])) == (
        "pass",
        "mismatch",
    )
    assert narrow.verdict([False, True, True, False]) == narrow.verdict([False, False, False, False]) == "mismatch"


@pytest.mark.parametrize("rank", [lambda scores: tf.math.top_k(scores, 9).indices, lambda scores: tf.argmax(scores, 1)])
def test_no_order_of_many_equal_scores_that_were_rounded_is_blamed_but_a_wrong_sure_rank_is(subject, rank):
    x = np.ones((40, 16), np.float32)
    x[0] = np.arange(16)
    ranked, honest = subject(lambda x: rank(tf.exp(x)), x=x), np.exp(x.astype(float))
    honest = honest + 1e-7 * normal(40, 16, seed=1)
    assert ranked.verdict(rank(honest)) == "inconclusive"
    honest[0] *= -1
    assert ranked.verdict(rank(honest)) == "mismatch"
