"""Generated data holds the values that a graph looks for."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from tensorflow.python.ops import control_flow_util

from tests.support.verifying import prepare_here, write_graph

TABLE = np.random.default_rng(0).normal(size=(5000, 3)).astype(np.float32)
IDS = np.zeros((2, 7), np.int32)


def inputs_of(prepared, name):
    return np.stack([draw.inputs[name] for draw in prepared.variants[-1].draws])


@pytest.fixture
def drawn(tmp_path):
    """The values of the first input, in all draws."""

    def drawn(function, **inputs):
        prepared = prepare_here({"model": write_graph(tmp_path / "model.pb", function, **inputs)})
        assert all(np.isfinite(draw.expected["y"]).all() for draw in prepared.variants[0].draws)
        return inputs_of(prepared, next(iter(inputs)))

    return drawn


def mean_of(ids, present):
    weights = tf.cast(present, tf.float32)[..., None]
    return tf.reduce_sum(tf.gather(TABLE, ids) * weights, 1) / tf.reduce_sum(weights, 1)


@pytest.mark.parametrize("padding", [0, 4999])
def test_the_ends_of_a_table_are_drawn_though_nothing_compares_with_them(drawn, padding):
    flags = np.arange(5000) != padding
    assert padding in drawn(lambda ids: mean_of(ids, tf.gather(flags, ids)), ids=IDS)


def in_a_loop(ids, padding):
    steps = tf.TensorArray(tf.int32, 7).unstack(tf.transpose(ids))

    def step(index, total):
        now = steps.read(index)
        return index + 1, total + tf.where(tf.equal(now, padding)[:, None], 0.0, tf.gather(TABLE, now))

    return tf.while_loop(lambda index, _: index < 7, step, (0, tf.zeros((2, 3))))[1]


@pytest.mark.parametrize(
    ("padding", "function"),
    [
        (0, lambda ids: mean_of(ids, tf.not_equal(ids, 0))),
        (1, lambda ids: mean_of(ids, ~tf.equal(1.0, tf.cast(ids, tf.float32)))),
        (4999, lambda ids: mean_of(ids, tf.reshape(tf.not_equal(tf.reshape(ids, [-1]), 4999), [2, 7]))),
        (-1, lambda ids: mean_of(tf.maximum(ids, 0), tf.not_equal(ids, -1))),
        (-1, lambda ids: mean_of(tf.where(ids >= 0, ids, 0), ids >= 0)),
        (-1, lambda ids: mean_of(ids + 1, tf.not_equal(ids + 1, 0))),
        (0, lambda ids: mean_of(ids, ids > 0)),
        (0, lambda ids: mean_of(ids, tf.sign(ids))),
        (0, lambda ids: mean_of(ids, tf.minimum(ids, 1))),
        (0, lambda ids: mean_of(ids, tf.cast(ids, tf.bool))),
        (0, lambda ids: mean_of(ids, tf.not_equal(ids, tf.zeros_like(ids)))),
        (3, lambda ids: mean_of(ids, tf.not_equal(ids, tf.ones_like(ids) * 3))),
        (77, lambda ids: in_a_loop(ids, tf.constant(77))),
        (
            77,
            lambda ids: tf.cond(ids[0, 0] > ids[1, 0], lambda: mean_of(ids, tf.not_equal(ids, 77)), lambda: TABLE[:2]),
        ),
    ],
)
def test_ids_hold_the_padding_but_no_row_is_all_padding(drawn, padding, function):
    ids = drawn(function, ids=IDS)
    assert (ids[:2] == padding).any(axis=(1, 2)).all()
    assert (ids != padding).any(axis=-1).all()


def test_a_loop_of_tensorflow_1_is_read_too(drawn, monkeypatch):
    monkeypatch.setattr(control_flow_util, "ENABLE_CONTROL_FLOW_V2", False)
    ids = drawn(lambda ids: in_a_loop(ids, tf.constant(77)), ids=IDS)
    assert 77 in ids
    assert ids.max() > 4000


def test_every_special_id_is_there_and_the_note_names_them(tmp_path):
    def function(ids):
        return mean_of(ids, tf.reduce_all(tf.not_equal(ids[..., None], [0, 101, 102]), -1))

    prepared = prepare_here({"model": write_graph(tmp_path / "model.pb", function, ids=np.zeros((2, 20), np.int32))})
    assert {0, 101, 102} <= set(inputs_of(prepared, "ids").flat)
    assert any('"ids" holds 0, 101, 102 in places' in note for note in prepared.notes)


def test_a_threshold_gets_both_sides_and_the_edge_as_far_as_the_table_goes(drawn):
    assert {2999, 3000, 3001} <= set(drawn(lambda ids: tf.gather(TABLE, tf.where(ids < 3000, ids, 1)), ids=IDS).flat)
    ids = drawn(lambda ids: mean_of(ids, ids < 4999), ids=IDS)
    assert {4998, 4999} <= set(ids.flat)
    assert ids.max() == 4999
    x = drawn(lambda x: tf.where(x > 40, -x, x), x=(4, 9))
    assert 40 in x
    assert (x > 40).any()


def test_the_one_element_that_is_compared_gets_both_sides(drawn):
    x = drawn(lambda x: tf.where(x[:, 5:6] >= 65, x, -x), x=np.zeros((1, 40), np.int32))
    assert {64, 65} <= set(x[:, 0, 5])
    assert {100, 101} <= set(drawn(lambda x: tf.where(x > 100, x, -x), x=np.int32(0)))


def test_an_id_keeps_all_of_its_64_bits(drawn):
    assert 2**62 + 1 in drawn(lambda x: tf.equal(x, 2**62 + 1), x=np.zeros(5, np.int64)).ravel().tolist()


def test_a_missing_value_is_drawn_only_where_the_graph_deals_with_it(drawn):
    assert np.isnan(drawn(lambda x: tf.where(tf.math.is_nan(x), 0.0, x), x=(4, 9))).any()
    assert not np.isnan(drawn(lambda x: tf.cast(tf.math.is_nan(x), tf.float32) + x, x=(4, 9))).any()


@pytest.mark.parametrize("library", [keras, tf_keras])
def test_the_masks_of_keras_are_exercised(tmp_path, library):
    ids, frames = library.Input((9,), name="ids"), library.Input((9, 4), name="frames")
    embedded = library.layers.Embedding(3000, 4, mask_zero=True)(ids)
    masked = library.layers.Masking(-999.0)(frames)
    outputs = [library.layers.GlobalAveragePooling1D()(embedded), library.layers.GRU(2, return_sequences=True)(masked)]
    library.Model([ids, frames], outputs).save(tmp_path / "model.keras")
    prepared = prepare_here({"model": tmp_path / "model.keras"})
    assert inputs_of(prepared, "ids").min() == 0
    skipped = inputs_of(prepared, "frames") == -999
    assert skipped.all(axis=-1).any()
    assert (skipped.all(axis=-1) == skipped.any(axis=-1)).all()


def test_steps_of_zeros_are_drawn_where_they_end_a_sequence(drawn):
    x = drawn(lambda x: x + tf.sign(tf.reduce_max(tf.abs(x), 2, keepdims=True)), x=(2, 6, 4))
    assert (x[0, :, -1] == 0).all()


@pytest.mark.parametrize("width", [lambda x: 40, lambda x: tf.shape(x)[1], lambda x: None])
def test_lengths_reach_from_one_step_to_all(tmp_path, width):
    def function(n, x):
        return tf.reduce_sum(x * tf.sequence_mask(n, width(x), tf.float32), 1) / tf.cast(n, tf.float32)

    path = write_graph(tmp_path / "model.pb", function, n=np.zeros(8, np.int32), x=(8, None))
    lengths = inputs_of(prepare_here({"model": path, "input_shapes": "x:8,40"}), "n")
    assert 1 <= lengths.min() < 10
    assert (lengths.max(axis=1) == 40).all()


@pytest.mark.parametrize("dtype", [np.int32, np.float32])
@pytest.mark.parametrize(
    ("keeps", "scores"),
    [
        (1, lambda m, x: x + (1 - tf.cast(m, tf.float32)) * -1e9),
        (1, lambda m, x: x - 1e4 * (1 - tf.cast(m[:, None], tf.float32)[:, 0])),
        (0, lambda m, x: x + tf.cast(m, tf.float32) * -1e9),
        (1, lambda m, x: tf.where(tf.cast(m, tf.bool), x, -np.inf)),
    ],
)
def test_a_mask_is_zeros_and_ones_with_both_in_each_row(drawn, dtype, keeps, scores):
    mask = drawn(lambda m, x: tf.nn.softmax(scores(m, x)), m=np.zeros((3, 5), dtype), x=(3, 5))
    assert all(set(row) == {0, 1} and row[0] == keeps for row in mask.reshape(-1, 5))


def test_values_that_are_only_scaled_or_inverted_are_no_mask(drawn):
    for function in (
        lambda x: (1 - x) * 255,
        lambda x: x * 32768,
        lambda x: tf.tanh(x) * tf.cast(tf.cast(x, bool), x.dtype),
    ):
        assert len(set(drawn(function, x=(3, 5)).flat)) > 20


def test_neither_an_op_case_nor_data_that_was_asked_for_gets_them(tmp_path):
    case = {"op": "Equal", "dtype": "int32", "input_shapes": {"x": [50]}, "values": {"y": 1000}}
    assert 1000 not in inputs_of(prepare_here(case), "x")
    path = write_graph(tmp_path / "model.pb", lambda ids: mean_of(ids, tf.not_equal(ids, 0)), ids=IDS)
    assert 0 not in inputs_of(prepare_here({"model": path, "data": {"ids": {"integers": [1, 9]}}}), "ids")


def test_a_file_that_lost_its_mask_is_a_mismatch(tmp_path, verify_case):
    forms = {"kept": lambda ids: mean_of(ids, tf.not_equal(ids, 1)), "lost": lambda ids: mean_of(ids, ids >= 0)}
    for name, function in forms.items():
        path = write_graph(tmp_path / f"{name}.pb", function, ids=IDS)
        converter = tf.compat.v1.lite.TFLiteConverter.from_frozen_graph(path, ["ids"], ["y"])
        path.with_suffix(".tflite").write_bytes(converter.convert())
    results = verify_case({"model": tmp_path / "kept.pb"}, *(f"litert:model={tmp_path / n}.tflite" for n in forms))
    assert [result.verdict for result in results] == ["pass", "mismatch"]
