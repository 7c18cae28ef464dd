"""A reproducer's script repeats its target's convert and run steps, so the two must give the same bits."""

import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

from opverify.pipeline.diagnose.reduction import Reduced
from opverify.pipeline.diagnose.reproducer import Reproducer
from opverify.pipeline.spec.diagnoses import Fault
from opverify.pipeline.spec.results import Result
from opverify.pipeline.spec.verdicts import Verdict
from opverify.pipeline.targets.registry import TARGETS, build_target
from tests.support.verifying import job_of, write_graph

# Beside the defaults, the options that change what a CPU computes.
OPTIONS = {
    "mnn": ["weights=float16", "weights=int8"],
    "litert": ["kernels=reference", "precision=float16", "precision=int8-weights", "precision=int8"],
    "onnxruntime": ["optimize=none,opset=15", "precision=float16"],
    "openvino": ["weights=float16"],
    "iree": ["architecture=host"],
}
FILTER = np.random.default_rng(0).normal(size=(3, 3, 12, 12)).astype("float32") / 8

# One process runs all of a target's scripts, since most of them import TensorFlow.
RUN_SCRIPTS = """
import os, runpy, sys
import numpy as np
for folder in sys.argv[1:]:
    os.chdir(folder)
    np.savez("scripted.npz", **runpy.run_path("reproduce.py")["run"](dict(np.load("inputs.npz"))))
"""


def network(zeta, alpha, steps):
    """With several inputs and outputs, out of alphabetical order, and an output that another node reads."""
    features = tf.nn.conv2d(zeta, FILTER, 1, "SAME") * FILTER[0, 0, 0] + FILTER[0, 0, 1]
    return {"second": features, "first": tf.nn.softmax(features - alpha), "moved": tf.reverse(steps, [0])}


def reproducer_of(stages, model, spec, folder):
    job = job_of({"model": model, "draws": 1, "outputs": ["second", "first", "moved"]}, [spec])
    target = build_target(*job.targets)
    (variant,) = stages.prepare(job, stages.declaration(target).precisions).variants
    outcome = stages.attempt(job, *job.targets, target, variant)
    assert outcome.execution, outcome.message
    result = Result.of(job, *job.targets, Verdict.MISMATCH, "")
    fault = Fault(nodes=("Conv2D",), ops=("Conv2D",), verdict=Verdict.MISMATCH, message="")
    return Reproducer(job, *job.targets, target, result, fault, Reduced((), variant, outcome), None).write(folder)


@pytest.mark.parametrize("name", [name for name, target in TARGETS.items() if target.runs_here])
def test_a_script_computes_exactly_what_its_target_does(warm_verifier, tmp_path, name):
    model = write_graph(tmp_path / "m.pb", network, zeta=(1, 8, 8, 12), alpha=(1, 8, 8, 12), steps=np.int32([1, 2, 3]))
    specs = [name, *(f"{name}:{options}" for options in OPTIONS.get(name, ()))]
    folders = [reproducer_of(warm_verifier.slots[0], model, spec, tmp_path) for spec in specs]
    done = subprocess.run([sys.executable, "-I", "-c", RUN_SCRIPTS, *folders], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for spec, folder in zip(specs, folders, strict=True):
        scripted, actual = (dict(np.load(folder / file)) for file in ("scripted.npz", "actual.npz"))
        np.testing.assert_equal(scripted, actual, spec)
