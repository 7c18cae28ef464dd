import json
import os
import subprocess
import sys
from pathlib import Path

import tensorflow as tf

import opverify
from opverify.pipeline.core.settings import Settings
from opverify.pipeline.store.database import open_store
from opverify.pipeline.store.results import read_results
from tests.support.verifying import write_graph


def with_lrn(x):
    return tf.tanh(tf.raw_ops.LRN(input=x * 2.0, depth_radius=1, bias=2.0, alpha=0.5, beta=0.75, name="lrn"))


def test_the_command_diagnoses_a_known_issue_and_records_one_result(tmp_path):
    write_graph(tmp_path / "net.pb", with_lrn, x=(1, 3, 3, 8))
    suite = {"targets": ["mnn"], "known_issues": [{"reason": "its LRN"}], "cases": [{"model": "net.pb"}]}
    (tmp_path / "suite.json").write_text(json.dumps(suite))
    flags = ["--diagnose", "--layers", "--reproducers", "out", "--json", "report.json"]
    done = subprocess.run(
        [Path(sys.executable).with_name("opverify"), "run", "suite.json", *flags],
        cwd=tmp_path,
        env=os.environ | {"OPVERIFY_HOME": str(tmp_path / "home")},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    (result,) = json.loads((tmp_path / "report.json").read_text())["results"]
    assert result["culprits"] == ["lrn"]
    assert [Path(folder).parent for folder in result["reproducers"]] == [tmp_path / "out"]
    assert [layer["alone"]["verdict"] for layer in result["layers"]] == ["pass", "mismatch", "pass"]
    for text in ("culprit: lrn (LRN)", result["reproducers"][0], "Accumulated"):
        assert text in done.stdout
    with open_store(Settings(home=tmp_path / "home")) as store:
        assert [each.culprits for each in read_results(store, 1)] == [("lrn",)]
    assert len([each for each in (tmp_path / "home" / "cache").iterdir() if each.stat().st_size]) == 1


def test_the_python_api_diagnoses(tmp_path, monkeypatch):
    monkeypatch.setenv("OPVERIFY_HOME", str(tmp_path / "home"))
    (result,) = opverify.verify(write_graph(tmp_path / "net.pb", with_lrn, x=(1, 3, 3, 8)), "mnn", diagnose=True)
    assert result.culprits == ("lrn",)
    assert Path(*result.reproducers).is_relative_to(tmp_path / "home")
