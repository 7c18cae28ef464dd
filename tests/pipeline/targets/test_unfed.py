"""A converted file may keep an input that the case does not feed."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.pipeline.targets.test_files import target_for, to_ir, to_mnn, to_onnx, to_tflite
from tests.support.verifying import normal, write_arrays, write_graph

WORDS, TYPES = normal(50, 4), normal(2, 4, seed=1) * np.float32([[0], [1]])


def save(folder, function):
    specs = [tf.TensorSpec([None, None], tf.int32, name) for name in ("ids", "types")]
    module = tf.Module()
    module.call = tf.function(function, input_signature=specs, autograph=False)
    tf.saved_model.save(module, folder, module.call)
    folder.with_suffix(".tflite").write_bytes(tf.lite.TFLiteConverter.from_saved_model(str(folder)).convert())
    return folder


@pytest.fixture(scope="module")
def encoders(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoders")
    save(folder / "blind", lambda ids, types: {"y": tf.gather(WORDS, ids)})
    save(folder / "typed", lambda ids, types: {"y": tf.gather(WORDS, ids) + tf.gather(TYPES, types)})
    save(
        folder / "both",
        lambda ids, types: {"y": tf.gather(WORDS, ids), "z": tf.gather(WORDS[:1], types) + tf.gather(WORDS, ids)},
    )
    return folder


def test_an_input_that_the_source_never_reads_shows_a_file_that_does(verify_case, encoders):
    files = [target_for(encoders / f"{name}.tflite") for name in ("blind", "typed")]
    right, wrong = verify_case({"model": encoders / "blind"}, *files)
    assert (right.verdict, wrong.verdict) == ("pass", "mismatch"), (right.message, wrong.message)
    assert 'also takes "types"' in " ".join(wrong.notes)


@pytest.mark.parametrize(("value", "verdict"), [(0, "pass"), (1, "mismatch")])
def test_it_gets_the_users_data(verify_case, encoders, tmp_path, value, verdict):
    inputs = write_arrays(tmp_path / "in.npz", ids=[[3, 4, 9]], types=np.full((1, 3), value))
    for keys in ({"inputs": inputs}, {"values": {"types": value}}):
        (result,) = verify_case({"model": encoders / "blind", **keys}, target_for(encoders / "typed.tflite"))
        assert result.verdict == verdict, result.message


def test_an_input_that_is_cut_off_suits_the_outputs_that_read_it(verify_case, encoders):
    (result,) = verify_case({"model": encoders / "both", "outputs": ["y"]}, target_for(encoders / "both.tflite"))
    assert result.verdict == "pass", result.message


@pytest.mark.parametrize(
    ("convert", "name"), [(to_tflite, "m.tflite"), (to_onnx, "m.onnx"), (to_ir, "m.xml"), (to_mnn, "m.mnn")]
)
def test_an_input_that_is_made_constant_gets_that_constant(verify_case, tmp_path, convert, name):
    source = write_graph(tmp_path / "m.pb", lambda x, gain: x * gain - x, x=(3,), gain=(3,))
    convert(source, str(tmp_path / name), **({"inputs": ["x", "gain"]} if convert in (to_tflite, to_onnx) else {}))
    (result,) = verify_case({"model": source, "constants": ["gain"]}, target_for(tmp_path / name))
    assert result.verdict == "pass", result.message


@pytest.mark.parametrize("outputs", [["p"], ["q"], ["q", "p"]])
def test_picked_outputs_are_found_under_the_numbers_of_a_keras_export(verify_case, tmp_path, outputs):
    a, b = (keras.Input((4,), name=name) for name in "ab")
    model = keras.Model([a, b], [keras.layers.Dense(2, name="p")(a), keras.layers.Dense(2, name="q")(a + b)])
    model.save(tmp_path / "m.keras")
    model.export(str(tmp_path / "saved"))
    (tmp_path / "m.tflite").write_bytes(tf.lite.TFLiteConverter.from_saved_model(str(tmp_path / "saved")).convert())
    (result,) = verify_case({"model": tmp_path / "m.keras", "outputs": outputs}, target_for(tmp_path / "m.tflite"))
    assert result.verdict == "pass", result.message


def test_an_input_that_keeps_its_default_gets_that(verify_case, tmp_path):
    source = write_graph(
        tmp_path / "m.pb", lambda x: x * tf.compat.v1.placeholder_with_default(3.0, (), "gain"), x=(3,)
    )
    to_onnx(
        write_graph(tmp_path / "o.pb", lambda x, gain: x * gain, x=(3,), gain=()),
        str(tmp_path / "m.onnx"),
        ["x", "gain"],
    )
    (result,) = verify_case({"model": source}, target_for(tmp_path / "m.onnx"))
    assert result.verdict == "pass", result.message


def test_a_file_that_reads_the_unused_input_in_place_of_the_other_is_wrong(verify_case, tmp_path):
    source = write_graph(tmp_path / "m.pb", lambda x, spare: x * 2, x=(3,), spare=(3,))
    to_onnx(write_graph(tmp_path / "o.pb", lambda spare: spare * 2, spare=(3,)), str(tmp_path / "m.onnx"), ["spare"])
    (result,) = verify_case({"model": source}, target_for(tmp_path / "m.onnx"))
    assert result.verdict == "mismatch", result.message


def test_a_file_that_starts_before_the_tensor_that_is_fed_is_not_blamed(verify_case, tmp_path):
    source = write_graph(tmp_path / "m.pb", lambda x: tf.exp(x, "inner") * 2, x=(3,))
    to_onnx(source, str(tmp_path / "m.onnx"))
    (result,) = verify_case({"model": source, "input_shapes": {"inner": [3]}}, target_for(tmp_path / "m.onnx"))
    assert (result.verdict, "feeds a later tensor" in result.message) == ("invalid", True), result.message
