"""Each example, copied to a folder of its own and run as its files say."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def copy_of(tmp_path, monkeypatch):
    monkeypatch.setenv("OPVERIFY_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    return lambda example: monkeypatch.chdir(shutil.copytree(EXAMPLES / example, tmp_path / example))


def shell(script, status=0):
    done = subprocess.run(["sh", "-ec", script], capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


def ci_job(status=0):
    steps = yaml.safe_load(Path("ci.yml").read_text())["jobs"]["verify"]["steps"]
    return shell(next(step["run"] for step in steps if step.get("id") == "verify"), status)


def junit_outcomes():
    tests = ElementTree.parse("reports/junit.xml").iter("testcase")
    return [next((each.tag for each in test if not each.tag.startswith("system")), "passed") for test in tests]


def test_a_model_ships_with_a_known_issue(copy_of):
    copy_of("model-in-ci")
    assert "imprecise (known)" in ci_job()
    assert junit_outcomes() == ["skipped", "passed", "passed"]


def test_a_toolchain_is_gated_on_regressions_and_not_on_its_old_bug(copy_of, monkeypatch):
    copy_of("command-target")
    assert "--start-history" in ci_job(status=3)
    assert junit_outcomes() == ["error"]
    with monkeypatch.context() as by_hand:
        by_hand.setenv("START", "--start-history")
        first = ci_job()
    assert "MISMATCH  halves on toy 1.0" in first
    assert "do not fail the run: 1." in first
    assert junit_outcomes() == ["passed"]

    toy = Path("toy.py")
    toy.write_text(toy.read_text().replace("np.maximum(x, 0)", "np.maximum(x, 0.125)").replace('"1.0"', '"1.1"'))
    assert "toy 1.0 → 1.1" in ci_job(status=1)
    assert junit_outcomes() == ["failure", "passed"]
    assert "**1 broke** and **0 mended**" in Path("reports/summary.md").read_text()


def test_the_reproducer_of_a_toolchains_bug_passes_once_it_is_fixed(copy_of):
    copy_of("command-target")
    report = shell("opverify run suite.yaml --case halves --targets-file targets.toml --diagnose --json -", status=1)
    (reproducer,) = json.loads(report)["results"][0]["reproducers"]
    shell(f"python '{reproducer}/reproduce.py'", status=1)
    toy = Path("toy.py")
    toy.write_text(toy.read_text().replace("np.floor(x + 0.5)", "np.round(x)"))
    shell(f"python '{reproducer}/reproduce.py'")


def test_a_plugin_keeps_the_contract_and_a_sweep_finds_its_bug(copy_of, monkeypatch):
    copy_of("plugin")
    # What installing it would write, without touching the environment that the tests run in.
    project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
    (installed := Path("toy_runtime-1.0.dist-info")).mkdir()
    (installed / "METADATA").write_text("Name: {name}\nVersion: {version}\n".format_map(project))
    entries = (f"{name} = {value}\n" for name, value in project["entry-points"]["opverify.targets"].items())
    (installed / "entry_points.txt").write_text("".join(["[opverify.targets]\n", *entries]))
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()))

    assert "17 passed" in shell("pytest -q")
    targets = "--target toy-runtime --target toy-runtime:precision=float16"
    report = json.loads(shell(f"opverify sweep --op Relu --op Round --cases 3 {targets} --json -", status=1))
    assert {each["op"] for each in report["results"] if each["verdict"] != "pass"} == {"Round"}
