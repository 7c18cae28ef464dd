import shutil

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format
from numpy.testing import assert_allclose, assert_array_equal
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from opverify.pipeline.core import limits
from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.frontends.tensorflow.graphs.safety import refuse_side_effects
from tests.support.loading import load, ops_of, predict, refusal, run

v1 = tf.compat.v1
X = np.array([[1.0, -2.0], [3.0, 4.0], [0.5, 0.0]], np.float32)
MATRIX = tf.TensorSpec([None, 2], name="x")


def save(folder, compute, *specs, **variables):
    """A SavedModel whose signature is `compute(module, *tensors)`."""
    module = tf.Module()
    for name, value in variables.items():
        setattr(module, name, tf.Variable(value, name=name))
    function = tf.function(lambda *tensors: compute(module, *tensors), autograph=False)
    tf.saved_model.save(module, str(folder), signatures=function.get_concrete_function(*(specs or [MATRIX])))
    return folder


def save_scaling(folder, factor=2.0):
    return save(folder, lambda m, x: {"y": x * m.factor}, factor=factor)


def save_v1(folder, build, graphs=(("serve",),), **options):
    """`build()` returns the signatures, each as its inputs and its outputs."""
    with tf.Graph().as_default(), v1.Session(config=v1.ConfigProto(allow_soft_placement=True)) as session:
        signatures = {name: v1.saved_model.predict_signature_def(*ends) for name, ends in build().items()}
        session.run(v1.global_variables_initializer())
        options = {name: make() for name, make in options.items()}
        builder = v1.saved_model.Builder(str(folder))
        builder.add_meta_graph_and_variables(session, graphs[0], signatures, **options)
        for tags in graphs[1:]:
            builder.add_meta_graph(tags, {f"for_{tags[-1]}": next(iter(signatures.values()))})
        builder.save()
    return folder


def v1_scaling(use_resource=False):
    x = v1.placeholder(tf.float32, [None, 2], name="in")
    with tf.device("/gpu:1"):
        hidden = tf.multiply(x, v1.Variable(2.0, name="w", use_resource=use_resource), name="hidden")
    tf.add(hidden, v1.Variable(10.0, name="other", use_resource=use_resource), name="aside")
    return {"predict": ({"x": x}, {"y": tf.add(hidden, 1.0, name="out")})}


@pytest.fixture(scope="module")
def scaling(tmp_path_factory):
    return save_scaling(tmp_path_factory.mktemp("saved") / "model")


@pytest.fixture
def copy(scaling, tmp_path):
    return shutil.copytree(scaling, tmp_path / "model")


@pytest.mark.parametrize("part", ["", "saved_model.pb", "fingerprint.pb", "variables/variables.index"])
def test_any_part_of_a_saved_model_names_it(scaling, part):
    model = load(scaling / part)
    assert_array_equal(predict(model, {"x": X})["y"], 2 * X)
    assert ops_of(model.graph_def) == {"Placeholder", "Const", "Identity", "Mul"}
    assert model.notes == ()


def test_a_saved_model_in_text_loads(copy):
    binary = copy / "saved_model.pb"
    text = text_format.MessageToString(SavedModel.FromString(binary.read_bytes()))
    binary.with_suffix(".pbtxt").write_text(text)
    binary.unlink()
    assert_array_equal(predict(load(copy), {"x": X})["y"], 2 * X)


def test_a_folder_may_have_pattern_characters_in_its_name(scaling, tmp_path):
    folder = shutil.copytree(scaling, tmp_path / "run [1] é*")
    assert_array_equal(predict(load(folder), {"x": X})["y"], 2 * X)


def test_a_serving_folder_gives_its_numerically_highest_version(tmp_path):
    for version in (9, 10):
        save_scaling(tmp_path / str(version), float(version))
    model = load(tmp_path)
    assert_array_equal(predict(model, {"x": X})["y"], 10 * X)
    assert model.notes == ("Took 10/saved_model.pb, the highest of 2 versions.",)


def test_a_folder_of_several_models_is_not_guessed_at(scaling, tmp_path):
    for name in ("encoder", "decoder"):
        shutil.copytree(scaling, tmp_path / name)
    assert "several models. Give just one. Choose from: decoder/saved_model.pb, encoder" in refusal(tmp_path)


@pytest.mark.parametrize("format_", ["zip", "tar", "gztar", "bztar", "xztar"])
def test_an_archive_with_a_wrapping_folder_and_macos_junk_loads(scaling, tmp_path, format_):
    shutil.copytree(scaling, tmp_path / "packed/net/1")
    (tmp_path / "packed/__MACOSX/net/1").mkdir(parents=True)
    for junk in ("__MACOSX/net/1/._saved_model.pb", "net/1/._saved_model.pb", ".DS_Store"):
        (tmp_path / "packed" / junk).write_bytes(b"\0\5\x16\7")
    shutil.move(shutil.make_archive(tmp_path / "net", format_, tmp_path / "packed"), tmp_path / "upload")
    assert_array_equal(predict(load(tmp_path / "upload"), {"x": X})["y"], 2 * X)


def test_inputs_and_outputs_keep_their_names_and_their_tensors(tmp_path):
    def compute(m, b, a):
        values, indices = tf.math.top_k(a - b)
        return {"out_10": values, "out_2": indices, "same": a}

    model = load(save(tmp_path, compute, tf.TensorSpec([None, 2], name="b"), tf.TensorSpec([None, 2], name="a")))
    outputs = predict(model, {"a": X, "b": -X})
    assert (list(model.inputs), list(model.outputs)) == (["a", "b"], ["out_2", "out_10", "same"])
    assert_array_equal(outputs["out_10"], [[2], [8], [1]])
    assert_array_equal(outputs["out_2"], [[0], [1], [0]])
    assert_array_equal(outputs["same"], X)


def test_variables_in_nested_loops_branches_and_calls_are_frozen(tmp_path):
    def compute(m, x):
        @tf.function(jit_compile=True, autograph=False)
        def shifted(y, variable):
            return y + variable

        def step(i, y):
            y = tf.cond(i > 0, lambda: shifted(y, m.bias), lambda: shifted(y, m.scale) * m.scale)
            y = tf.switch_case(i, [lambda: y + tf.gather_nd(m.table, [[2]]), lambda: y - m.bias / 4])
            return i + 1, y + tf.gather(m.table, i)

        return {"y": tf.while_loop(lambda i, _: i < m.steps, step, (0, x))[1] + tf.gather(m.table, 0)}

    folder = save(tmp_path, compute, steps=3, bias=0.5, scale=3.0, table=X * 10)
    model = load(folder)
    refuse_side_effects(model.graph_def)
    loaded = tf.saved_model.load(str(folder))
    assert_array_equal(predict(model, {"x": X})["y"], loaded.signatures["serving_default"](x=X)["y"])
    assert {"While", "If", "Case"} <= ops_of(model.graph_def)
    assert not {"Switch", "PartitionedCall", "StatefulPartitionedCall"} & ops_of(model.graph_def)


def test_recorded_shapes_are_cleared_and_default_attributes_are_spelled_out(tmp_path):
    model = load(save(tmp_path, lambda m, x: x @ m.w, w=X.T))
    nodes = {node.op: node for node in model.graph_def.node}
    assert not any("_output_shapes" in node.attr for node in model.graph_def.node)
    assert [dim.size for dim in nodes["Placeholder"].attr["shape"].shape.dim] == [-1, 2]
    assert "transpose_a" in nodes["MatMul"].attr


def test_a_model_without_signatures_is_called_as_it_predicts(tmp_path):
    module = tf.Module()
    module.scale, offset = tf.Variable(3.0), tf.constant([1.0, 2.0])
    module.__call__ = tf.function(lambda x, training: {"y": x * (0 if training else module.scale) + offset})
    module.negate = tf.function(lambda x: [-x, x], input_signature=[MATRIX])
    for training in (True, False):
        module.__call__.get_concrete_function(MATRIX, training)
    tf.saved_model.save(module, str(tmp_path), signatures={})
    assert_array_equal(predict(load(tmp_path), {"x": X})["y"], 3 * X + [1, 2])
    assert_array_equal(predict(load(tmp_path, signature="negate"), {"x": X})["output_0"], -X)


def test_a_model_with_nothing_to_call_says_how_to_export_it(tmp_path):
    tf.saved_model.save(tf.train.Checkpoint(w=tf.Variable(1.0)), str(tmp_path))
    assert "no signature and no traced function" in refusal(tmp_path)


def test_a_file_write_in_a_function_is_not_run_and_stays_to_be_refused(tmp_path):
    def compute(m, x):
        tf.io.write_file(str(tmp_path / "written"), "text")
        return x * m.w

    model = load(save(tmp_path / "model", compute, w=2.0))
    with pytest.raises(InvalidInput, match="WriteFile"):
        refuse_side_effects(model.graph_def)
    assert not (tmp_path / "written").exists()


@pytest.mark.parametrize("use_resource", [False, True])
def test_a_v1_model_keeps_its_inner_names_and_loses_its_device_pins(tmp_path, use_resource):
    model = load(save_v1(tmp_path / "m", lambda: v1_scaling(use_resource)), outputs=["aside"])
    assert (model.inputs, model.outputs) == ({"x": "in:0"}, {"y": "out:0"})
    assert_array_equal(run(model.graph_def, ["hidden:0", "aside:0"], {"in:0": X}), [2 * X, 2 * X + 10])
    assert model.notes == ('Took the only signature, "predict".',)


def test_an_init_op_is_never_run(tmp_path):
    written = tmp_path / "written"
    model = load(save_v1(tmp_path / "m", v1_scaling, main_op=lambda: tf.io.write_file(str(written), "text")))
    refuse_side_effects(model.graph_def)
    assert_array_equal(predict(model, {"x": X})["y"], 2 * X + 1)
    assert not written.exists()


def test_a_partitioned_variable_is_read_slice_by_slice(tmp_path):
    def build():
        x = v1.placeholder(tf.float32, [3, 2])
        table = v1.get_variable("table", [3, 2], initializer=tf.constant(X), partitioner=v1.fixed_size_partitioner(2))
        return {"serving_default": ({"x": x}, {"y": x + table})}

    assert_allclose(predict(load(save_v1(tmp_path / "m", build)), {"x": X})["y"], 2 * X)


def test_tags_choose_the_graph(tmp_path):
    folder = save_v1(tmp_path / "m", v1_scaling, graphs=[["train"], ["serve", "gpu"], ["serve"]])
    assert load(folder).notes[0].startswith('Took the tags "serve"')
    assert "for_serve" in load(folder).notes[1]
    assert "for_gpu" in load(folder, tags=["serve", "gpu"]).notes[0]
    assert "for_gpu" in load(folder, tags="gpu, serve").notes[0]
    assert 'Did you mean "train"' in refusal(folder, tags="trian")


def test_by_default_a_signature_that_takes_numbers_is_preferred(tmp_path):
    def build():
        text = v1.placeholder(tf.string, [None])
        return {"classify": ({"text": text}, {"y": tf.strings.to_number(text)})} | v1_scaling()

    folder = save_v1(tmp_path / "m", build)
    assert load(folder).notes == ('Took the signature "predict"; --signature also takes classify.',)
    assert list(load(folder, signature="classify").inputs) == ["text"]
    assert 'Did you mean "predict"' in refusal(folder, signature="predcit")


@pytest.mark.parametrize("pattern", ["*", "*.index", "*.data-*"])
def test_missing_variables_are_named(copy, pattern):
    for path in (copy / "variables").glob(pattern):
        path.unlink()
    assert "variables are missing" in refusal(copy)


@pytest.mark.parametrize(
    "name", ["saved_model.pb", "variables/variables.index", "variables/variables.data-00000-of-00001"]
)
def test_a_truncated_part_is_named(copy, name):
    (copy / name).write_bytes((copy / name).read_bytes()[:3])
    assert "truncated" in refusal(copy)


def test_variables_of_another_model_are_refused(copy, tmp_path):
    for name, variables, cause in [("a", {"factor": 2}, "is int32 [] in"), ("b", {"other": 2.0}, "is missing from")]:
        other = save(tmp_path / name, lambda m, x: x, **variables)
        shutil.copytree(other / "variables", copy / "variables", dirs_exist_ok=True)
        assert cause in refusal(copy)


def test_a_fault_within_an_archive_is_told_by_the_archives_name(copy, tmp_path):
    shutil.rmtree(copy / "variables")
    archive = shutil.make_archive(tmp_path / "net", "zip", copy)
    assert f'"{archive}/variables/variables.index"' in refusal(archive)


def test_weights_past_the_limit_are_refused(tmp_path, monkeypatch):
    folder = save(tmp_path, lambda m, x: x * m.w, w=np.ones((100_000, 2), np.float32))
    monkeypatch.setattr(limits, "MODEL_BYTES", 500_000)
    assert "weights take" in refusal(folder)
