"""Other builds of a runtime: pinned versions, named interpreters, bisection, bundles and plugins."""

import json
import subprocess
import sys
from types import SimpleNamespace

import pytest
import tensorflow as tf

from opverify.pipeline.core.host import installed_version
from opverify.pipeline.core.settings import Settings
from opverify.pipeline.diagnose.bisect import bisect, in_order
from opverify.pipeline.run.verify import Verifier
from opverify.pipeline.spec.verdicts import Verdict
from tests.support.verifying import job_of, normal, write_graph


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("home")


@pytest.fixture(scope="module")
def model(home):
    return write_graph(home / "abs.pb", lambda x: tf.abs(x), x=(2, 3))


@pytest.fixture(scope="module")
def two_slots(home):
    with Verifier(Settings(home=home), 2) as verifier:
        yield verifier


@pytest.fixture(scope="module")
def raced(two_slots, model):
    return list(two_slots.verify([job_of({"model": model}, ["mnn@3.2.0", "mnn", "mnn@3.2.999"])] * 2))


@pytest.fixture
def old_python(home, raced):
    (python,) = home.glob("environments/*/bin/python")
    return python


@pytest.fixture
def opverify(home, tmp_path, monkeypatch):
    monkeypatch.setenv("OPVERIFY_HOME", str(home))
    command = [sys.executable, "-c", "from opverify.cli.main import main; main()"]
    return lambda *words: subprocess.run([*command, *words], cwd=tmp_path, capture_output=True, text=True)


def test_versions_run_side_by_side_while_two_slots_want_one_environment(raced):
    seen = sorted((each.target, each.verdict, each.environment.versions.get("MNN")) for each in raced)
    expected = [
        ("mnn", "pass", installed_version("MNN")),
        ("mnn@3.2.0", "pass", "3.2.0"),
        ("mnn@3.2.999", "error", None),
    ]
    assert seen == sorted(expected * 2)


def test_a_named_interpreter_sees_none_of_our_packages(two_slots, model, old_python):
    job = job_of({"model": model}, [f"mnn:python={old_python}", f"openvino:python={old_python}"])
    own, lacking = two_slots.verify([job])
    assert (own.verdict, own.environment.versions["MNN"]) == ("pass", "3.2.0")
    assert (lacking.verdict, "No module named 'openvino'" in lacking.message) == ("error", True)


def test_a_build_that_has_only_its_runtime_tells_whether_it_quantised(two_slots, model, old_python, tmp_path):
    assert subprocess.run([old_python, "-I", "-c", "import flatbuffers"], capture_output=True).returncode
    dense = write_graph(tmp_path / "dense.pb", lambda x: x @ normal(64, 32), x=(4, 64))
    for graph, precision in ((model, "float32"), (dense, "int8-weights")):
        (result,) = two_slots.verify([job_of({"model": graph}, ["mnn@3.2.0:weights=int8"])])
        assert (result.verdict, result.environment.precision) == ("pass", precision), result.message


def test_a_bundle_runs_without_tensorflow_or_opverify(opverify, old_python, model, tmp_path):
    for absent in ("tensorflow", "opverify"):
        assert subprocess.run([old_python, "-Ic", f"import {absent}"], capture_output=True).returncode
    exported = opverify("bundle", "export", model, "b.zip", "--target", "mnn@3.2.0", "--target", "openvino")
    assert exported.returncode == 0, exported.stderr
    subprocess.run([old_python, "-I", "b.zip"], cwd=tmp_path, check=True)
    judged = opverify("bundle", "judge", "b-results.zip", "--json", "-")
    there, lacking = json.loads(judged.stdout)["results"]
    assert (there["verdict"], there["environment"]["versions"]["MNN"], lacking["verdict"]) == ("pass", "3.2.0", "error")
    assert judged.returncode == 3
    assert "the bundle itself" in opverify("bundle", "judge", "b.zip").stderr


def test_bisect_names_the_versions_that_do_not_install(opverify, model, raced):
    versions = f"{installed_version('MNN')},3.2.999,3.2.0"
    report = json.loads(opverify("bisect", model, "--target", "mnn", "--versions", versions, "--json", "-").stdout)
    assert (report["changes"], [each["version"] for each in report["skipped"]]) == ([], ["3.2.999"])
    assert [each["environment"]["versions"]["MNN"] for each in report["results"]] == ["3.2.0", installed_version("MNN")]


@pytest.mark.parametrize(
    ("story", "changes", "most"),
    [
        ("mmmpp", [("1.2", "1.3")], 5),
        ("mpmp", [("1.0", "1.1"), ("1.1", "1.2"), ("1.2", "1.3")], 4),
        ("p" * 10 + "e" + "m" * 21, [("1.9", "1.11")], 9),
        ("p" * 7 + "m" + "p" * 9, [("1.6", "1.7"), ("1.7", "1.8")], 17),
    ],
)
def test_bisection_finds_each_change_in_few_steps(story, changes, most):
    verdicts = {"p": Verdict.PASS, "m": Verdict.MISMATCH, "e": Verdict.ERROR}
    versions = in_order(sorted(f"1.{minor}" for minor in range(len(story))))
    found = bisect(versions, lambda each: SimpleNamespace(verdict=verdicts[story[int(each[2:])]], message=""))
    assert found.changes == changes
    assert len(found.results) + len(found.skipped) <= most


PLUGIN = """
from dataclasses import dataclass
from opverify.plugin import Artifact, Loaded, Target

@dataclass(frozen=True)
class Absolute(Target):
    name, summary, declared_precision = "absolute", "It knows one op", "float32"
    gain: int = 1

    def convert(self, graph, samples):
        return Artifact({}, graph.inputs, graph.outputs)

    def load(self, artifact):
        return Loaded(lambda tensors: {"y": abs(tensors["x"]) * self.gain}, "float32")
"""


def test_a_plugin_is_found_through_its_entry_point(opverify, model, tmp_path, monkeypatch):
    (tmp_path / "absolute.py").write_text(PLUGIN)
    (info := tmp_path / "absolute-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: absolute\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[opverify.targets]\nabsolute = absolute:Absolute\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    checked = opverify("check", model, "--target", "absolute", "--target", "absolute:gain=2", "--json", "-")
    assert [each["verdict"] for each in json.loads(checked.stdout)["results"]] == ["pass", "mismatch"]
