"""What a target's options do, and converted files that users already have."""

import contextlib
import itertools
from pathlib import Path

import numpy as np
import psutil
import pytest
import tensorflow as tf

from opverify.pipeline.core.errors import Unavailable
from opverify.pipeline.core.host import has_float16_arithmetic, installed_version, processor
from opverify.pipeline.core.settings import Settings
from opverify.pipeline.run.plan import read_target
from opverify.pipeline.run.verify import Verifier
from opverify.pipeline.targets import halves
from opverify.pipeline.targets.mnn import Mnn
from opverify.pipeline.targets.registry import TARGETS
from tests.support.planted import can_import
from tests.support.verifying import job_of, write_arrays, write_graph

WEIGHTS = np.random.default_rng(0).normal(size=(64, 32)).astype("float32")
FILES = {"mnn": "m.mnn", "litert": "m.tflite", "onnxruntime": "m.onnx", "openvino": "m.xml"}


@pytest.fixture
def dense(tmp_path):
    return {"model": write_graph(tmp_path / "dense.pb", lambda x: x @ WEIGHTS, x=(4, 64))}


@pytest.mark.parametrize("threads", [1, 2])
def test_mnn_runs_on_as_many_threads_as_it_is_told(dense, tmp_path, threads):
    with Verifier(Settings(home=tmp_path / "home"), slots=1) as verifier:
        (result,) = verifier.verify([job_of(dense, [f"mnn:threads={threads}"])])
        child = psutil.Process(verifier.stations[0].children.runtime(Mnn())._child.pid)
        assert (result.verdict, child.num_threads()) == ("pass", threads)


def test_results_record_what_really_ran(verify_case, dense):
    for result in verify_case(dense, *FILES, "xla", "pjrt", "iree"):
        package, used = TARGETS[result.target].runtime_packages[0], result.environment
        assert next(iter(used.versions.items())) == (package, installed_version(package))
        assert (result.verdict, used.device, used.precision) == ("pass", processor(), "float32")
    (half,) = verify_case(dense, "mnn:precision=float16")
    assert half.environment.precision == ("float16" if has_float16_arithmetic() else "float32")
    assert ("computes in float32" in str(half.notes)) != has_float16_arithmetic()


def test_float16_weights_alone_are_told_from_float16_arithmetic(verify_case, dense):
    for result in verify_case(dense, "litert:precision=float16", "mnn:weights=float16", "openvino:weights=float16"):
        assert (result.verdict, result.environment.precision) == ("pass", "float16-weights"), result.message
        assert "was asked for" not in str(result.notes)


@pytest.mark.parametrize("asked", ["float16", "bfloat16"])
def test_openvino_is_judged_by_the_precision_that_it_really_took(verify_case, dense, asked):
    (result,) = verify_case(dense, f"openvino:precision={asked}")
    used = result.environment.precision
    assert result.verdict == "pass", result.message
    assert (f"computes in {used}" in str(result.notes)) == (used != asked)


def test_onnx_runtime_leaves_float_weights_between_fake_quant_ops_alone(verify_case, tmp_path):
    def network(x):
        fake, kernel = tf.quantization.fake_quant_with_min_max_args, WEIGHTS[:18].reshape(3, 3, 8, 8) / 8
        return fake(tf.nn.conv2d(fake(x, -4, 4), kernel, 1, "SAME"), -8, 8)

    inputs = write_arrays(tmp_path / "x.npz", x=WEIGHTS[:16].reshape(1, 8, 8, 8))
    model = write_graph(tmp_path / "m.pb", network, x=(1, 8, 8, 8))
    (result,) = verify_case({"model": model, "inputs": inputs}, "onnxruntime")
    assert (result.verdict, result.environment.precision) == ("pass", "float32"), result.message


def test_a_missing_device_never_passes(verify_case, dense):
    specs = (
        "mnn:device=cuda",
        "onnxruntime:provider=cuda",
        "openvino:device=NPU",
        "xla:device=gpu",
        "pjrt:device=cuda",
    )
    assert {each.target: each.verdict for each in verify_case(dense, *specs)} == dict.fromkeys(specs, "error")


def test_a_conversion_that_quantised_nothing_is_held_to_float32(verify_case, dense, tmp_path):
    plain = {"model": write_graph(tmp_path / "plain.pb", lambda x: x * WEIGHTS[0] + 1, x=(4, 32))}
    for case, precision in ((plain, "float32"), (dense, "int8-weights")):
        for result in verify_case(case, "litert:precision=int8-weights", "mnn:weights=int8"):
            assert (result.verdict, result.environment.precision) == ("pass", precision), result.message
            assert ("quantised nothing" in str(result.notes)) == (case is plain)


@pytest.mark.parametrize(("batch", "stack"), [(1, (100, 3)), (1, (100, 1, 3)), (8, (100, 3)), (None, (100, 3))])
def test_calibration_takes_every_sample_of_a_stack(verify_case, tmp_path, batch, stack):
    model = write_graph(tmp_path / "m.pb", lambda x: x @ WEIGHTS[:3], x=(batch, 3))
    samples = np.zeros((100, 3))
    samples[-8:] = list(itertools.product([-1, 1], repeat=3))  # only these give the range
    np.save(tmp_path / "stack.npy", samples.reshape(stack))
    case = {"model": model, "data": {"x": {"uniform": [-1, 1]}}}
    (result,) = verify_case(case, f"litert:precision=int8,calibration={tmp_path / 'stack.npy'}")
    assert (result.verdict, result.environment.precision) == ("pass", "int8"), result.message


def test_litert_quantises_and_uses_the_calibration_data(verify_case, dense, tmp_path):
    narrow = write_arrays(tmp_path / "narrow.npz", x=np.full((4, 64), 1e-3, "float32"))
    specs = ("int8-weights", "int8", f"int8,calibration={narrow}")
    weights, calibrated, clipped = verify_case(dense, *(f"litert:precision={spec}" for spec in specs))
    assert [each.verdict for each in (weights, calibrated, clipped)] == ["pass", "pass", "imprecise"]
    assert "signal-to-noise" in weights.message
    assert "further draws" in str(calibrated.notes)


def test_a_missing_runtime_names_its_extra(monkeypatch):
    monkeypatch.setattr(Mnn, "runtime_packages", ("not-here",))
    with pytest.raises(Unavailable, match=r"\[mnn\]"):
        halves.load(Mnn(), None)


def test_no_runtime_can_report_usage(tmp_path, monkeypatch):
    def imports(station, module):
        yield station.children.ask_reference("tensorflow", can_import, module, timeout=60)

    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[3]))
    with Verifier(Settings(home=tmp_path), slots=1) as verifier:
        assert list(verifier.at_stations(["json", "openvino_telemetry", "MNN.tools"], imports)) == [True, False, False]


def save(folder, factor):
    module = tf.Module()
    module.serve = tf.function(
        lambda zeta, alpha: {"second": tf.tanh(zeta @ WEIGHTS / 8), "first": (alpha * factor - zeta) @ WEIGHTS},
        input_signature=[tf.TensorSpec((None, 64), name=name) for name in ("zeta", "alpha")],
    )
    tf.saved_model.save(module, str(folder), module.serve)
    return module.serve


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    """One SavedModel with a dynamic batch, through each vendor's usual route."""
    import _tools
    import openvino
    import tf2onnx
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    folder = tmp_path_factory.mktemp("converted")
    serve = save(folder / "saved", 2)
    save(folder / "retrained", 3)
    with contextlib.chdir(folder):
        tf2onnx.convert.from_function(serve, serve.input_signature, output_path="m.onnx")
        for name, half in (("m.xml", False), ("half.xml", True)):
            openvino.save_model(openvino.convert_model("saved"), name, compress_to_fp16=half)
        frozen = convert_variables_to_constants_v2(tf.saved_model.load("saved").signatures["serving_default"])
        (folder / "m.pb").write_bytes(frozen.graph.as_graph_def().SerializeToString())
        for name, flags in (("m.mnn", []), ("half.mnn", ["--fp16"]), ("int8.mnn", ["--weightQuantBits", "8"])):
            _tools.mnnconvert(["mnnconvert", "-f", "TF", "--modelFile", "m.pb", "--MNNModel", name, *flags])
        converter = tf.lite.TFLiteConverter.from_saved_model("saved")
        (folder / "m.tflite").write_bytes(converter.convert())
        samples = np.random.default_rng(1).uniform(-4, 4, (20, 2, 1, 64)).astype("float32")
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: ({"zeta": zeta, "alpha": alpha} for zeta, alpha in samples)
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
        converter.inference_input_type = converter.inference_output_type = tf.int8
        (folder / "int8.tflite").write_bytes(converter.convert())
    return folder


@pytest.mark.parametrize("target", FILES)
def test_a_supplied_file_passes_unless_it_is_stale_or_damaged(verify_case, converted, tmp_path, target):
    spec = f"{target}:model={converted / FILES[target]}"
    (fresh,), (stale,) = (verify_case({"model": converted / model}, spec) for model in ("saved", "retrained"))
    assert (fresh.verdict, stale.verdict) == ("pass", "mismatch"), fresh.message
    assert (fresh.environment.precision, "judged as" in str(fresh.notes)) == ("float32", False)
    (tmp_path / "m.bin").touch()
    whole, foreign = (converted / name for name in (FILES[target], "m.onnx" if target == "litert" else "m.tflite"))
    for content in (whole.read_bytes()[:300], b"", foreign.read_bytes()):
        (tmp_path / FILES[target]).write_bytes(content)
        (result,) = verify_case({"model": converted / "saved"}, f"{target}:model={tmp_path / FILES[target]}")
        assert result.verdict == "invalid", result.message


@pytest.mark.parametrize(
    ("target", "file", "option", "precision"),
    [
        ("litert", "int8.tflite", "precision=int8", "int8"),
        ("openvino", "half.xml", "weights=float16", "float16-weights"),
        ("mnn", "half.mnn", "weights=float16", "float16-weights"),
        ("mnn", "int8.mnn", "weights=int8", "int8-weights"),
    ],
)
def test_a_narrow_file_is_judged_as_it_is_unless_held_to_float32(
    verify_case, converted, target, file, option, precision
):
    spec, case = f"{target}:model={converted / file}", {"model": converted / "saved"}
    plain, declared, held = (verify_case(case, spec + more)[0] for more in ("", f",{option}", ",precision=float32"))
    for result in (plain, declared):
        assert (result.verdict, result.environment.precision) == ("pass", precision), result.message
    assert (held.verdict.is_finding, held.environment.precision) == (True, "float32")
    assert read_target(held.target, Path).canonical == read_target(spec, Path).canonical


@pytest.mark.parametrize("moved_outputs", [None, ["y:0"]])
def test_an_onnx_file_with_channels_first_is_verified_once_that_is_declared(verify_case, tmp_path, moved_outputs):
    import tf2onnx

    def network(x, gain, factor=1):
        return tf.nn.conv2d(x, WEIGHTS[:3, :4].reshape(1, 1, 3, 4) * factor, 1, "SAME") * gain

    shapes = {"x": (1, 5, 6, 3), "gain": (4,)}
    model = write_graph(tmp_path / "m.pb", network, **shapes)
    tf2onnx.convert.from_graph_def(
        tf.compat.v1.GraphDef.FromString(model.read_bytes()),
        input_names=["x:0", "gain:0"],
        output_names=["y:0"],
        inputs_as_nchw=["x:0"],
        outputs_as_nchw=moved_outputs,
        output_path=str(tmp_path / "m.onnx"),
    )
    spec = f"onnxruntime:model={tmp_path / 'm.onnx'}"
    plain, declared, no_file = verify_case({"model": model}, spec, f"{spec},layout=NCHW", "onnxruntime:layout=NCHW")
    assert (plain.verdict, declared.verdict, no_file.verdict) == ("invalid", "pass", "invalid"), declared.message
    assert "layout=NCHW" in plain.message
    retrained = write_graph(tmp_path / "new.pb", lambda x, gain: network(x, gain, 2), **shapes)
    assert verify_case({"model": retrained}, f"{spec},layout=NCHW")[0].verdict == "mismatch"
