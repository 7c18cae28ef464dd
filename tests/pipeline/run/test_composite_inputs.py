"""Sparse and ragged inputs, from every kind of model file."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from numpy.testing import assert_allclose

from opverify.pipeline.core.errors import InvalidInput
from tests.support.verifying import prepare_here, write_arrays

v1 = tf.compat.v1
WEIGHTS = np.random.default_rng(0).normal(size=(10, 3)).astype(np.float32)
SPARSE, RAGGED = tf.SparseTensorSpec([None, 10]), tf.RaggedTensorSpec([None, None, 2], ragged_rank=1)
PARTS = {"x/indices": [[0, 1], [1, 7]], "x/values": [2.0, -1.0], "x/dense_shape": [2, 10]}


def product(x):
    return tf.sparse.sparse_dense_matmul(x, WEIGHTS)


def row_means(x):
    return tf.reduce_mean(x, 1)


def placeholder(spec):
    if isinstance(spec, tf.SparseTensorSpec):
        return v1.sparse_placeholder(spec.dtype, spec.shape, "x")
    return v1.ragged.placeholder(spec.dtype, spec.ragged_rank, spec.shape[spec.ragged_rank + 1 :], "x")


def saved_by_tensorflow_1(path, function, spec):
    with tf.Graph().as_default(), v1.Session() as session:
        x = placeholder(spec)
        v1.saved_model.simple_save(session, str(path), {"x": x}, {"y": function(x)})
    return path


def bare_graph(path, function, spec):
    with tf.Graph().as_default() as graph:
        tf.identity(function(placeholder(spec)), "y")
    path.write_bytes(graph.as_graph_def().SerializeToString())
    return path


def saved_module(path, function, spec):
    module = tf.Module()
    module.call = tf.function(lambda x: {"y": function(x)}, input_signature=[spec], autograph=False)
    tf.saved_model.save(module, str(path), module.call)
    return path


def saved_signature_alone(path, function, spec):
    traced = tf.function(lambda x: {"y": function(x)}, autograph=False).get_concrete_function(spec)
    tf.saved_model.save(tf.Module(), str(path), traced)
    return path


every_form = pytest.mark.parametrize("save", [saved_by_tensorflow_1, bare_graph, saved_module, saved_signature_alone])


def draws(case):
    return [draw for variant in prepare_here(case).variants for draw in variant.draws]


def as_dense(parts):
    """TensorFlow checks here that the indices are sorted, unique and within the shape."""
    parts = sorted(parts.values(), key=lambda part: (-part.ndim, part.dtype.kind))
    return tf.sparse.to_dense(tf.SparseTensor(*parts)).numpy()


def as_ragged(parts):
    values, *splits = sorted(parts.values(), key=lambda part: (part.dtype == np.int64, part.size))
    return tf.RaggedTensor.from_nested_row_splits(values, splits, validate=True)


@every_form
def test_a_sparse_input_is_generated_at_two_sizes(tmp_path, save):
    found = draws({"model": save(tmp_path / "model", product, SPARSE)})
    assert {as_dense(draw.inputs).shape for draw in found} == {(1, 10), (3, 10)}
    assert len({(as_dense(draw.inputs) != 0).tobytes() for draw in found}) == len(found)
    for draw in found:
        assert_allclose(draw.expected["y"], as_dense(draw.inputs) @ WEIGHTS, atol=1e-5)


@every_form
def test_a_ragged_input_is_generated_with_uneven_rows(tmp_path, save):
    found = draws({"model": save(tmp_path / "model", row_means, RAGGED)})
    assert len(set(as_ragged(found[-1].inputs).row_lengths().numpy())) > 1
    for draw in found:
        assert_allclose(draw.expected["y"], row_means(as_ragged(draw.inputs)), atol=1e-6)


@every_form
def test_ragged_rows_can_hold_ragged_rows(tmp_path, save):
    spec = tf.RaggedTensorSpec([None, None, None])
    for draw in draws({"model": save(tmp_path / "model", lambda x: x.to_tensor(), spec)}):
        assert_allclose(draw.expected["y"], as_ragged(draw.inputs).to_tensor())


def test_parts_that_a_signature_takes_under_its_own_names_are_found(tmp_path):
    module = tf.Module()
    module.call = tf.function(
        lambda words, starts: {"y": tf.reduce_sum(tf.RaggedTensor.from_row_splits(words, starts), 1)},
        input_signature=[tf.TensorSpec([None], name="words"), tf.TensorSpec([4], tf.int64, "starts")],
    )
    tf.saved_model.save(module, str(tmp_path), module.call)
    assert {as_ragged(draw.inputs).shape[0] for draw in draws({"model": tmp_path})} == {3}


@pytest.mark.parametrize("suffix", [".h5", ".keras"])
@pytest.mark.parametrize("library", [keras, tf_keras])
def test_a_sparse_input_of_keras_stays_sparse(tmp_path, library, suffix):
    model = library.Sequential([library.Input((10,), sparse=True, name="x"), library.layers.Dense(3, name="y")])
    model.save(path := tmp_path / f"model{suffix}")
    for draw in draws({"model": path, "input_shapes": "x:4,10"}):
        assert list(draw.inputs) == list(PARTS)
        assert_allclose(draw.expected["y"], as_dense(draw.inputs) @ model.get_weights()[0], atol=1e-5)
        assert len(draw.expected["y"]) == 4


@pytest.mark.parametrize("suffix", [".h5", ".keras"])
@pytest.mark.parametrize("library", [keras, tf_keras])
def test_a_ragged_input_of_keras_stays_ragged(tmp_path, library, suffix):
    ids = library.Input((None,), ragged=True, dtype="int32", name="x")
    words = library.layers.Embedding(500, 3, name="words")(ids)
    model = library.Model(ids, [words, library.layers.GlobalAveragePooling1D(name="y")(words)])
    model.save(path := tmp_path / f"model{suffix}")
    draw = draws({"model": path})[-1]
    rows = np.split(draw.inputs["x/values"], draw.inputs["x/row_splits"][1:-1])
    assert_allclose(draw.expected["y"], [model.get_weights()[0][row].mean(axis=0) for row in rows], atol=1e-6)
    assert set(draw.expected) == {"words/values", "words/row_splits", "y"}
    assert draw.inputs["x/values"].max() > 400


def test_an_op_that_takes_a_sparse_tensor_needs_no_indices_from_the_case():
    values = {"output_shape": [4, 5], "default_value": 0}
    case = {"op": "SparseToDense", "input_shapes": {"sparse_indices": [6, 2], "sparse_values": [6]}, "values": values}
    assert all(np.count_nonzero(draw.expected["dense"]) == 6 for draw in draws(case))


def test_hints_give_the_dense_shape_and_the_number_of_values(tmp_path):
    hints = {"values": {"x/dense_shape": [5, 10]}, "input_shapes": "x/values:7"}
    found = draws({"model": saved_by_tensorflow_1(tmp_path / "model", product, SPARSE), **hints})
    assert {(as_dense(draw.inputs).shape, np.count_nonzero(as_dense(draw.inputs))) for draw in found} == {((5, 10), 7)}


def test_given_parts_are_verified(tmp_path, verify_case):
    model, inputs = (
        saved_by_tensorflow_1(tmp_path / "model", product, SPARSE),
        write_arrays(tmp_path / "x.npz", **PARTS),
    )
    outputs = write_arrays(tmp_path / "y.npz", y=[2 * WEIGHTS[1], -WEIGHTS[7]])
    assert verify_case({"model": model, "inputs": inputs}, f"recorded:outputs={outputs}")[0].verdict == "pass"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"x/values": [1.0]}, 'has 2 rows, but "x/values" has 1 values'),
        ({"x/indices": [[0, 1], [2, 0]]}, r"holds \[2, 0\], which lies outside the dense shape \[2, 10\]"),
        ({"x/indices": [[0, -1], [1, 0]]}, "lies outside"),
        ({"x/dense_shape": [2, 9]}, r"is \[2, 9\], but the model takes \[-1, 10\]"),
        ({"x/dense_shape": [-1, 10]}, r"is \[-1, 10\]"),
        ({"x/dense_shape": None}, 'is given "x/indices" but not "x/dense_shape"'),
        ({"x/dense_shape": None, "x/indices": None}, 'is given "x/values" but not "x/indices"'),
    ],
)
def test_sparse_parts_that_do_not_fit_together_are_refused(tmp_path, change, cause):
    parts = {name: values for name, values in (PARTS | change).items() if values is not None}
    model = saved_by_tensorflow_1(tmp_path / "model", product, SPARSE)
    with pytest.raises(InvalidInput, match=cause):
        prepare_here({"model": model, "inputs": write_arrays(tmp_path / "x.npz", **parts)})


@pytest.mark.parametrize(
    ("splits", "cause"), [([1, 3], "start at 0"), ([0, 2, 1, 3], "never fall"), ([0, 2], 'end at 2, but "x" has 3')]
)
def test_row_splits_that_do_not_fit_are_refused(tmp_path, splits, cause):
    inputs = write_arrays(tmp_path / "x.npz", x=np.ones((3, 2)), x_1=splits)
    with pytest.raises(InvalidInput, match=cause):
        prepare_here({"model": saved_module(tmp_path / "model", row_means, RAGGED), "inputs": inputs})
