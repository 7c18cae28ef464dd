"""The installed command, as a user runs it."""

import json
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import psutil
import pytest
import tensorflow as tf
from click.testing import CliRunner

import opverify
from opverify.cli.main import main
from tests.support.history import negator
from tests.support.servers import wait_until
from tests.support.verifying import write_arrays, write_graph

OPVERIFY = str(Path(sys.executable).with_name("opverify"))
X = np.float32([-1.5, 0.25, 2, 3])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The user's folder, with modules of their own that share our packages' names."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPVERIFY_HOME", str(tmp_path / "home"))
    for module in ("pipeline", "numpy"):
        Path(f"{module}.py").write_text("raise SystemExit('the user\\'s module was imported')")
    write_graph(Path("net.pb"), lambda x: tf.tanh(x), x=X)
    write_arrays("in.npz", x=X)
    for name, factor in (("right", 1), ("wrong", 1.5)):
        write_arrays(f"{name}.npz", y=np.tanh(X) * factor)
    return tmp_path


def run(*arguments):
    """In this process, for what needs no sandbox."""
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        return CliRunner().invoke(main, arguments, catch_exceptions=False)
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def results_in(path):
    return json.loads(Path(path).read_text())["results"]


def test_a_suite_is_verified_reported_and_recorded():
    Path("suites").mkdir()
    Path("suites/empty.pb").touch()
    Path("suites/all.yaml").write_text(
        """
        targets: [MNN, "recorded:outputs=../wrong.npz"]
        cases:
          - {model: empty.pb, targets: mnn}
          - {name: "[bold]my net", model: ../net.pb, inputs: ../in.npz}
          - {op: FloorDiv, dtype: int32, input_shapes: {x: [40], y: [40]}, targets: onnxruntime,
             known_issues: [{reason: rounds towards zero}]}
        """
    )
    reports = ["--json", "out/r.json", "--junit", "out/r.xml", "--html", "out/r.html"]
    done = subprocess.run([OPVERIFY, "run", "suites/all.yaml", *reports], capture_output=True, text=True)
    results = results_in("out/r.json")
    assert [(each["target"], each["verdict"]) for each in results] == [
        ("mnn", "invalid"),
        ("MNN", "pass"),
        ("recorded:outputs=../wrong.npz", "mismatch"),
        ("onnxruntime", "mismatch"),
    ]
    assert (done.returncode, done.stderr) == (1, "")
    assert "MISMATCH  [bold]my net on recorded" in done.stdout
    assert "mismatch (known)" in done.stdout
    assert len(ElementTree.parse("out/r.xml").findall(".//failure")) == 1
    assert "rounds towards zero" in Path("out/r.html").read_text()
    assert json.loads(run("runs", "--json", "-").stdout)["runs"][0]["done"] == 4

    again = run(*shlex.split(results[3]["again"])[1:], "--json", "-")
    assert (again.exit_code, json.loads(again.stdout)["results"][0]["message"]) == (0, results[3]["message"])


def test_flags_give_hints_and_tolerances_and_the_command_to_repeat_keeps_them():
    write_graph(Path("two.pb"), lambda x, gain: x * gain, x=(None, 3), gain=())
    hints = ["--input-shape", "x:2,3", "--value", "gain=1e-2", "--data", "x=uniform:5,6", "--output", "y"]
    assert run("export", "two.pb", "case", *hints, "--target", "mnn").exit_code == 0
    x = np.load("case/inputs.npz")["x"]
    assert (x.shape, x.min() >= 5, Path("case/mnn/model.mnn").exists()) == ((2, 3), True, True)
    np.testing.assert_allclose(np.load("case/expected.npz")["y"], x / 100, rtol=1e-6)

    write_arrays("off.npz", y=x / 100 + 0.01)
    judged = ["check", "two.pb", *hints, "--draws", "1", "--target", "recorded:outputs=off.npz", "--json", "r.json"]
    assert run(*judged, "--atol", "0.02").exit_code == 0
    assert run(*shlex.split(results_in("r.json")[0]["again"])[1:]).exit_code == 0
    assert run(*judged).exit_code == 1


def test_inspect_tells_which_hints_are_needed():
    with tf.Graph().as_default() as graph:
        tf.exp(tf.compat.v1.placeholder(tf.float32, None, "X"), "scores")
    Path("shapeless.pb").write_bytes(graph.as_graph_def().SerializeToString())
    found = json.loads(run("inspect", "shapeless.pb", "--json", "-").stdout)
    assert found["inputs"] == [{"name": "X", "dtype": "float32", "shape": None, "lacks": "shape", "usual_value": None}]
    assert (found["outputs"][0]["name"], found["ops"]) == ("scores", {"Placeholder": 1, "Exp": 1})
    assert "--input-shape X:" in found["needed"][0]


def test_inspect_lists_every_signature_and_offers_no_state_to_fill_in():
    module = tf.Module()
    module.total = tf.Variable([0.0, 0.0], name="total")

    def signature(compute, **shapes):
        specs = (tf.TensorSpec(shape, name=name) for name, shape in shapes.items())
        return tf.function(compute, autograph=False).get_concrete_function(*specs)

    add = signature(lambda x, gain: {"y": module.total.assign_add(x) * gain}, x=[2], gain=[])
    peek = signature(lambda x, gain: {"z": module.total * x * gain}, x=None, gain=[])
    tf.saved_model.save(module, "counter", {"add": add, "peek": peek})
    found = json.loads(run("inspect", "counter", "--signature", "*", "--json", "-").stdout)
    assert {each["name"]: each["lacks"] for each in found["inputs"]} == {"add/x": None, "peek/x": "shape", "gain": None}
    assert [[each["name"] for each in found[key]] for key in ("outputs", "state")] == [["y", "z"], ["state/total"]]
    assert "--input-shape peek/x:" in found["needed"][0]
    hinted = run("inspect", "counter", "--signature", "*", "--input-shape", "peek/x:2").stdout
    assert ("keeps state" in hinted, "No hints are needed" in hinted) == (True, True)


def test_an_exported_mnn_test_folder_is_read_back():
    assert run("export", "net.pb", "folder", "--format", "mnn").exit_code == 0
    assert run("check", "folder/test.pb", "--inputs", "folder", "--target", "mnn").exit_code == 0
    next(path for path in Path("folder").glob("*.txt") if path.stem != "x").write_text("1 2 3 4")
    stale = run("check", "folder/test.pb", "--inputs", "folder", "--target", "mnn")
    assert (stale.exit_code, "stale" in stale.stdout) == (2, True)


def test_tune_names_the_fastest_combination_that_passes():
    done = run(
        "tune", "net.pb", "--target", "mnn", "--option", "device=vulkan,cpu", "--option", "threads=1,2", "--json", "-"
    )
    tuned = json.loads(done.stdout)
    passing = {each["target"]: each["timing"]["median_ms"] for each in tuned["results"] if each["verdict"] == "pass"}
    assert (done.exit_code, len(tuned["results"])) == (0, 4)
    assert set(passing) == {"mnn:device=cpu,threads=1", "mnn:device=cpu,threads=2"}
    assert tuned["fastest"] == min(passing, key=passing.get)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["check", "nett.pb"], 'does not exist. Did you mean "net.pb"'),
        (["check", "net.pb", "--inputs", "none.npz"], "none.npz does not exist"),
        (["check", "net.pb", "--target", "onnx-runtime"], 'Did you mean "onnxruntime"'),
        (["check", "net.pb", "--target", "mnn,litert"], "Give each target separately"),
        (["check", "net.pb", "--target", "mnn:thread=2"], 'Did you mean "threads"'),
        (["check", "net.pb", "--target", "mnn:threads=0"], "greater than 0"),
        (["check", "net.pb", "--target", "litert:precision=fp16"], "float16"),
        (["check", "net.pb", "--target", "recorded"], "recorded:outputs="),
        (["check", "net.pb", "--input-shape", "x:1,-3"], "-3 is not a size"),
        (["check", "net.pb", "--value", "x"], "--value keep_prob=1.0"),
        (["check", "net.pb", "--steps", "0"], "steps"),
        (["check", "net.pb", "--carry", "y:x"], "--carry new_state=state"),
        (["check", "net.pb", "--carry", "y=x", "--carry", "y:0=z"], '--carry is given twice for "y"'),
        (["check", "net.pb", "--custom-layers", "none.py"], "none.py does not exist"),
        (["export", "Relu", "out", "--trust-code"], "--trust-code applies only to a model"),
        (["check", "net.pb", "--data", "x=unifrom:0,1"], 'Did you mean "uniform"'),
        (["check", "net.pb", "--atol", "-1"], "atol"),
        (["check", "net.pb", "--json", "net.pb/report.json"], "Cannot write"),
        (["check", "net.pb", "--json", "net.pb"], "would overwrite"),
        (["check", "net.pb", "--target", "recorded:outputs=right.npz", "--json", "right.npz"], "would overwrite"),
        (["compare", "right.npz", "wrong.npz", "--json", "wrong.npz"], "would overwrite"),
        (["check", "net.pb", "--data", "x={uniform: 2020-13-45}"], "expected a list"),
        (["run", "smoek"], 'Did you mean "smoke"'),
        (["run", "none.yaml"], "none.yaml"),
        (["sweep", "--op", "Conv2d_"], "Conv2D"),
        (["sweep", "Relu"], "its own --op"),
        (["sweep", "--op", "Relu,Abs"], "its own --op"),
        (["sweep", "--op", "Relu", "--timeout", "0"], "timeout"),
        (["net.pb"], "`check MODEL`"),
        (["verify", "net.pb"], "`check MODEL`"),
        (["run", "net.pb"], "opverify check net.pb"),
        (["check", "suite.yaml"], "opverify run suite.yaml"),
        (["check", "net.pb", "--json", "r", "--junit", "./r"], "--json and --junit both write"),
        (["inspect", "net.pb", "--json", "net.pb"], "would overwrite"),
        (["tune", "net.pb", "--target", "mnn", "--option", "threads=1", "--json", "net.pb"], "would overwrite"),
        (["runs", "--csv", "net.pb/runs.csv"], "Cannot write"),
        (["export", "Relu", "out", "--input-shape", "features:2"], "--input-shape features:2 applies only to a model"),
        (["export", "net.pb", "."], "not empty"),
        (["compare", "right.npz", "none.npz"], "none.npz does not exist"),
    ],
)
def test_bad_usage_gets_one_clear_message_and_status_2(arguments, message):
    done = run(*arguments)
    assert (done.exit_code, done.stdout) == (2, "")
    assert message in done.stderr


def test_compare_reads_a_raw_file_by_its_partner():
    np.save("expected.npy", X.reshape(2, 2))
    X.tofile("same.bin")
    (X + 0.5).tofile("off.bin")
    assert run("compare", "expected.npy", "same.bin").exit_code == 0
    assert run("compare", "expected.npy", "off.bin", "--atol", "0.6").exit_code == 0
    done = run("compare", "expected.npy", "off.bin", "--json", "r.json")
    assert (done.exit_code, results_in("r.json")[0]["verdict"]) == (1, "mismatch")
    assert "Smallest passing atol: 0.5" in done.stdout


def test_the_python_api_takes_arrays_and_raises_only_for_wrong_arguments():
    targets = ["recorded:outputs=right.npz", "recorded:outputs=wrong.npz"]
    results = opverify.verify("net.pb", targets, inputs={"x": X}, expected={"y": np.tanh(X)}, timeout=60)
    assert [result.verdict for result in results] == [opverify.Verdict.PASS, opverify.Verdict.MISMATCH]
    with pytest.raises(opverify.InvalidInput, match='Did you mean "input_shapes"'):
        opverify.verify("net.pb", input_shape={"x": [4]})


def test_help_puts_every_command_and_flag_under_a_heading():
    listed = run("--help").stdout
    assert [name for name in main.commands if f"\n  {name} " not in listed] == []
    options, _, diagnosis = run("check", "--help").stdout.partition("\nDiagnosis:\n")
    assert ("--target SPEC" in options, "--layers" in options, "--layers" in diagnosis) == (True, False, True)


def test_the_list_of_targets_fits_a_terminal():
    lines = run("targets").stdout.splitlines()
    assert "  precision=float32|float16|int8-weights|int8" in lines
    assert max(map(len, lines)) <= 100


def test_a_sweep_takes_a_number_of_draws_and_the_command_to_repeat_keeps_it():
    done = run(
        "sweep", "--op", "Relu", "--cases", "1", "--draws", "5", "--timeout", "60", "--target", "mnn", "--json", "-"
    )
    (result,) = json.loads(done.stdout)["results"]
    assert (result["draws"], "--draws 5 --timeout 60" in result["again"]) == ({"pass": 5}, True)


def test_a_command_target_is_told_where_its_script_is_and_borrows_no_version():
    Path("runtime.py").touch()
    Path("targets.toml").write_text('[targets.mine]\nrun = ["{python}", "runtime.py"]')
    said = run("check", "net.pb", "--targets-file", "targets.toml", "--target", "mine").stdout
    assert "ERROR  net.pb on mine\n" in said
    assert '"{here}/runtime.py"' in said


def test_bundles_move_the_history_and_honour_its_triage(folder):
    write_graph(Path("neg.pb"), lambda x: -x, x=X)
    (runtime := folder / "runtime").mkdir()
    target = ["--targets-file", str(negator(runtime)), "--target", "negator"]
    assert run("bundle", "export", "neg.pb", "b.zip", *target).exit_code == 0

    def judged(build, *flags):
        (runtime / "build").write_text(build)
        Path("b-results.zip").unlink(missing_ok=True)
        subprocess.run([sys.executable, "-I", "b.zip"], check=True, capture_output=True)
        return run("bundle", "judge", "b-results.zip", *flags).exit_code

    gate = ("--fail-on", "regression")
    assert [judged("right", *flags) for flags in (gate, gate, (*gate, "--start-history"))] == [3, 3, 0]
    # A bundle carries its own repeats, so the first one confirms a regression.
    assert [judged(build, "--fail-on", "regression") for build in ("right", "wrong", "wrong")] == [0, 1, 1]
    assert run("regressions", "known", "1", "--link", "https://example.com/1", "--author", "me").exit_code == 0
    assert judged("wrong") == 0
    assert run("bundle", "export", "neg.pb", "still-out.zip", *target).exit_code == 0
    assert "Dropped 1 bundles" in run("prune", "--keep-days", "0").stdout
    refused = run("bundle", "judge", "b-results.zip")
    assert (refused.exit_code, "What this bundle should give is not in" in refused.output) == (2, True)


def test_help_loads_nothing_heavy():
    listing = "import sys; from opverify.cli.main import main; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-P", "-c", listing], capture_output=True, text=True, check=True
    ).stdout.split()
    assert {"numpy", "pydantic", "sqlalchemy", "flask", "celery", "tensorflow"}.isdisjoint(loaded)


@pytest.mark.parametrize(("target", "ending"), [("litert", "tflite"), ("onnxruntime", "onnx"), ("mnn", "mnn")])
def test_a_repeat_with_another_converted_file_needs_no_tensorflow(target, ending, tmp_path):
    def check(file, **variables):
        words = [OPVERIFY, "check", "net.pb", "--target", f"{target}:model={file}"]
        return subprocess.run(words, env=os.environ | variables, capture_output=True, text=True)

    subprocess.run([OPVERIFY, "export", "net.pb", "out", "--target", target], check=True)
    assert check(first := Path(f"out/{target}/model.{ending}")).returncode == 0
    (tmp_path / "spy").mkdir()
    (tmp_path / "spy/sitecustomize.py").write_text(
        "import os, sys\n"
        "sys.addaudithook(lambda event, given: event == 'import' and given[0].startswith('tensorflow') "
        f"and os.mkdir({str(tmp_path / 'loaded')!r}))"
    )
    assert check(first.rename(f"second.{ending}"), PYTHONPATH=str(tmp_path / "spy")).returncode == 0
    assert not Path("loaded").exists()


def test_ctrl_c_ends_every_child_and_reports_the_rest_as_skipped():
    def endless(x):
        return tf.while_loop(lambda y: tf.reduce_all(y == y), lambda y: [tf.sin(y)], [x])[0]

    write_graph(Path("endless.pb"), endless, x=X)
    command = [OPVERIFY, "check", "endless.pb", "--target", "xla", "--json", "r.json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, start_new_session=True) as check:
        owner = psutil.Process(check.pid)
        wait_until(lambda: len(owner.children(recursive=True)) >= 2, "a sandbox child")
        family = owner.children(recursive=True)
        os.killpg(check.pid, signal.SIGINT)
        errors = check.communicate(timeout=60)[1]
    assert (check.returncode, errors) == (3, b"")
    assert [each["verdict"] for each in results_in("r.json")] == ["skipped"]
    assert not any(process.is_running() for process in family)
    assert json.loads(run("runs", "--json", "-").stdout)["runs"][0]["state"] == "cancelled"


def test_a_command_that_is_killed_leaves_no_clean_report_of_an_earlier_one(folder):
    write_graph(Path("neg.pb"), lambda x: -x, x=X)
    (runtime := folder / "runtime").mkdir()
    check = ["check", "neg.pb", "--targets-file", str(negator(runtime)), "--target", "negator"]
    check += ["--junit", "report.xml", "--json", "report.json", "--html", "report.html"]
    assert run(*check).exit_code == 0
    (runtime / "hold").touch()
    with subprocess.Popen([OPVERIFY, *check]) as command:
        try:
            wait_until(lambda: run("runs").stdout.count("running"), "the second run")
        finally:
            command.kill()
    assert ElementTree.parse("report.xml").getroot().get("errors") == "1"
    assert json.loads(Path("report.json").read_text())["complete"] is False
    assert "The run is unfinished" in Path("report.html").read_text()
    assert "cancelled" in run("runs").stdout
