"""Large weights take another way through the reference and between processes, to the same end."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import tensorflow as tf

from opverify.pipeline.core import limits, tensors
from opverify.pipeline.core.nameless import LARGE_BYTES
from opverify.pipeline.diagnose.diagnosis import diagnose_all
from opverify.pipeline.frontends.onnx.weights import parsed
from opverify.pipeline.run.cargo import Cargo
from opverify.pipeline.run.verify import verified
from opverify.pipeline.spec.diagnoses import DiagnosisRequest
from opverify.pipeline.targets.files.onnx import self_contained
from tests.support.onnx_files import point_to
from tests.support.onnx_sources import onnx_model
from tests.support.verifying import job_of, normal, prepare_here, through_half, write_graph

X, WEIGHTS = normal(4, 512), normal(512, 96, seed=1, scale=0.05)


@pytest.fixture(params=["tensorflow", "onnx"])
def product(request, subject, onnx_subject):
    text = "g (float[4,512] x) => (float[4,96] y) { h = MatMul(x, w) y = Tanh(h) }"
    if request.param == "onnx":
        return lambda: onnx_subject(onnx_model(text, w=WEIGHTS), x=X)
    return lambda: subject(lambda x: tf.tanh(x @ WEIGHTS), x=X)


def test_they_give_the_same_graph_reference_and_budget_as_small_ones(product, monkeypatch):
    small = product()
    monkeypatch.setattr(tensors, "LARGE_WEIGHTS", WEIGHTS.size)
    large = product()
    graphs = [each.prepared.variants[0].graph for each in (small, large)]
    parse = (onnx.ModelProto if graphs[0].format == "onnx" else tf.compat.v1.GraphDef).FromString
    assert parse(graphs[0].data) == parse(graphs[1].data)
    assert np.array_equal(small.expected, large.expected)
    budgets = [each.expectation.budget.own for each in (small, large)]
    assert not np.array_equal(*budgets)
    assert budgets[1].mean() == pytest.approx(budgets[0].mean(), rel=0.15)
    assert large.verdict(np.tanh(X @ WEIGHTS)) == "pass"
    assert large.verdict(np.tanh(X @ through_half(WEIGHTS))).is_finding


@pytest.mark.parametrize("past_one_message", [False, True])
@pytest.mark.parametrize("packed", [False, True])
def test_those_in_a_data_file_give_what_they_give_inside_the_model(monkeypatch, tmp_path, packed, past_one_message):
    model = onnx_model("g (float[4,512] x) => (float[4,96] y) { y = MatMul(x, w) }", w=WEIGHTS)
    (folder := tmp_path / os.fsdecode(b"not utf-8 \xff")).mkdir()
    (folder / "net.data").write_bytes(b"odd" + point_to(model.graph.initializer[0], "net.data", offset=3))
    (folder / "net.onnx").write_bytes(model.SerializeToString())
    source = Path(shutil.make_archive(tmp_path / "net", "zip", folder)) if packed else folder / "net.onnx"
    monkeypatch.setattr(tensors, "LARGE_WEIGHTS", WEIGHTS.size)
    monkeypatch.setattr(limits, "MODEL_BYTES", WEIGHTS.nbytes if past_one_message else limits.MODEL_BYTES)
    (variant,) = prepare_here({"model": source}).variants
    assert bool(variant.graph.weights) == past_one_message
    assert list(parsed(variant.graph).graph.initializer) == [onnx.numpy_helper.from_array(WEIGHTS, "w")]
    assert np.allclose(variant.draws[0].expected["y"], variant.draws[0].inputs["x"] @ WEIGHTS, atol=1e-5)
    assert WEIGHTS.tobytes() in self_contained(folder / "net.onnx")  # as a converted file


def test_at_float16_those_that_underflow_keep_their_own_error(subject, monkeypatch):
    def budget():
        return subject(lambda x: x @ (WEIGHTS / 1e4), "float16", x=X * 1000).expectation.budget.own.mean()

    small = budget()
    monkeypatch.setattr(tensors, "LARGE_WEIGHTS", WEIGHTS.size)
    assert budget() == pytest.approx(small, rel=0.15)


def test_ids_cover_a_large_table_that_is_read_in_a_loop(monkeypatch, tmp_path):
    def decoder(ids):
        table = tf.constant(WEIGHTS)
        step = lambda at, total: (at + 1, total + tf.gather(table, ids))  # noqa: E731
        return tf.while_loop(lambda at, _: at < 2, step, (0, tf.zeros((200, 96))))[1]

    monkeypatch.setattr(tensors, "LARGE_WEIGHTS", WEIGHTS.size)
    model = write_graph(tmp_path / "decoder.pb", decoder, ids=np.zeros(200, "int32"))
    ids = prepare_here({"model": model}).variants[0].draws[0].inputs["ids"]
    assert 400 < ids.max() < len(WEIGHTS)


def test_an_onnx_model_past_one_message_keeps_them_apart(warm_verifier, onnx_subject, monkeypatch, tmp_path):
    monkeypatch.setattr(tensors, "LARGE_WEIGHTS", WEIGHTS.size)
    monkeypatch.setattr(limits, "MODEL_BYTES", WEIGHTS.nbytes)
    text = "g (float[4,512] x) => (float[4,96] y) { a = MatMul(x, w) b = MatMul(x, v) y = Sub(a, b) }"
    prepared = onnx_subject(model := onnx_model(text, w=WEIGHTS, v=WEIGHTS[::-1]), x=X).prepared
    graph, job = (
        prepared.variants[0].graph,
        job_of({"model": next(tmp_path.glob("*.onnx"))}, ["onnxruntime", "openvino", "mnn"]),
    )
    assert (len(graph.data) < 1000, parsed(graph).graph.initializer) == (True, model.graph.initializer)
    results = [verified(warm_verifier.stations[0], job, spec, Cargo.of(prepared)) for spec in job.targets]
    assert [each.verdict for each in results] == ["pass", "pass", "unsupported"]
    assert "at most 2 GiB" in results[-1].message


def test_a_fault_beside_them_is_named_reproduced_and_mended(warm_verifier, tmp_path):
    weights = normal(LARGE_BYTES // 4096, 1024, scale=0.01)

    def network(x, counts):
        return {"scores": x @ weights, "halves": tf.raw_ops.FloorDiv(x=counts, y=2)}

    model = write_graph(tmp_path / "large.pb", network, x=(1, len(weights)), counts=np.zeros(9, "int32"))
    case = {"model": model, "draws": 1, "data": {"counts": {"integers": [-9, 9]}}}
    request = DiagnosisRequest(fix=True, fix_folder=tmp_path / "fixed")
    job = job_of(case, ["onnxruntime"]).model_copy(update={"diagnosis": request})
    (result,) = diagnose_all(warm_verifier, [(job, *warm_verifier.verify([job]))], lambda _: None)
    assert [(each.output, each.verdict) for each in result.outputs] == [("scores", "pass"), ("halves", "mismatch")]
    assert result.diagnosis.faults[0].ops == ("FloorDiv",)
    assert subprocess.run([sys.executable, "reproduce.py"], cwd=result.reproducers[0]).returncode == 1
    assert Path(result.fix.file).stat().st_size > LARGE_BYTES
