"""An op from the user's own library, as an op case, inside a function and inside a model."""

import subprocess
import sys
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from opverify.pipeline.diagnose.reduction import Reduced
from opverify.pipeline.diagnose.reproducer import Reproducer
from opverify.pipeline.run.judgement import Outcome
from opverify.pipeline.spec.diagnoses import Fault
from opverify.pipeline.spec.results import Result
from opverify.pipeline.spec.verdicts import Verdict
from opverify.pipeline.targets.registry import RUNTIMES
from opverify.pipeline.targets.xla import Xla
from tests.support.verifying import job_of, prepare_here, write_arrays, write_graph

X = np.array([[1, 2, 3, 4]], np.float32)
SHIFTED = np.array([[11, 22, 13, 24]], np.float32)
MODEL = """
node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
node { name: "y" op: "Shifted" input: "x" attr { key: "offsets" value { list { f: [10, 20] } } } }
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    tensorflow = Path(find_spec("tensorflow").origin).parent
    source, built = Path(__file__).parents[1] / "support/shifted_op.cc", tmp_path_factory.mktemp("op") / "shifted.so"
    flags = ["-shared", "-fPIC", f"-I{tensorflow}/include", f"-L{tensorflow}", "-l:libtensorflow_framework.so.2"]
    subprocess.run(["g++", source, "-o", built, *flags], check=True)
    return built


@pytest.fixture(params=["op", "function", "model"])
def case(request, library, tmp_path):
    (tmp_path / "model.pbtxt").write_text(MODEL)
    (tmp_path / "layers.py").write_text(
        "import tensorflow as tf\n"
        f"def shifted(x): return {{'y': tf.load_op_library({str(library)!r}).shifted(x, [10, 20])}}\n"
    )
    graph = {
        "op": {"op": "Shifted", "attrs": {"offsets": [10, 20]}},
        "function": {"function": f"{tmp_path}/layers.py:shifted"},
        "model": {"model": tmp_path / "model.pbtxt"},
    }[request.param]
    inputs = write_arrays(tmp_path / "inputs.npz", x=X)
    return graph | {"op_libraries": [library], "input_shapes": {"x": [1, 4]}, "inputs": inputs}


def test_the_librarys_kernel_is_the_reference(verify_case, case, tmp_path):
    right, wrong = write_arrays(tmp_path / "right.npz", y=SHIFTED), write_arrays(tmp_path / "wrong.npz", y=X + 10)
    results = verify_case(case, f"recorded:outputs={right}", f"recorded:outputs={wrong}")
    assert [result.verdict for result in results] == ["pass", "mismatch"], results[0].message


def test_runtimes_that_lack_the_op_decline_it(verify_case, library):
    case = {"op": "shifted", "op_libraries": [library], "input_shapes": {"x": [3]}, "attrs": {"offsets": [1]}}
    for result in verify_case(case, *RUNTIMES):
        assert result.verdict == "unsupported", (result.target, result.message)


def test_a_misspelt_custom_op_is_suggested(verify_case, library):
    [result] = verify_case({"op": "Shiftd", "op_libraries": [library], "input_shapes": {"x": [3]}}, "xla")
    assert result.verdict == "invalid"
    assert "op_libraries" in result.message
    assert '"Shifted"' in result.message


def test_a_reproducer_brings_the_library_without_which_its_graph_cannot_be_read(library, tmp_path):
    from tensorflow.core.framework.graph_pb2 import GraphDef

    case = {"model": write_graph(tmp_path / "m.pb", lambda x: -x, x=(1, 4))}
    job, (variant,) = job_of(case), prepare_here(case).variants
    custom = GraphDef(node=[{"name": "z", "op": "Shifted", "input": ["x"], "attr": {"offsets": {"list": {"f": [1]}}}}])
    graph = replace(variant.graph, data=variant.graph.data + custom.SerializeToString(), op_libraries=(str(library),))
    reduced = Reduced((), replace(variant, graph=graph), Outcome(Verdict.CRASH, "", "execute"))
    result, fault = (
        Result.of(job, *job.targets, Verdict.CRASH, ""),
        Fault(nodes=(), ops=(), verdict="crash", message=""),
    )
    folder = Reproducer(job, *job.targets, Xla(), result, fault, reduced, None).write(tmp_path)
    done = subprocess.run([sys.executable, "-I", folder / "reproduce.py"], capture_output=True, text=True)
    assert (done.returncode, done.stdout, (folder / library.name).exists()) == (0, "y: as expected\n", True), (
        done.stderr
    )
