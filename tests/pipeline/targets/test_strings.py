"""Strings arrive whole, or the result is `unsupported`."""

import numpy as np
import pytest
import tensorflow as tf

from opverify.pipeline.data.npy import write_npz
from tests.support.verifying import write_graph

COPY = "import numpy, sys; numpy.savez(sys.argv[2], y=numpy.load(sys.argv[1])['x'][[1, 0]])"
TARGETS = ("onnxruntime", "openvino", "litert", "swap")


@pytest.fixture
def verdicts(define, verify_case, tmp_path):
    define(swap={"run": ["{python}", "-c", COPY, "{inputs}", "{outputs}"]})

    def verdicts(function, texts, *targets):
        values = np.array(texts, dtype=object)
        write_npz(tmp_path / "x.npz", {"x": values})
        model = write_graph(tmp_path / "m.pb", function, x=tf.TensorSpec(values.shape, tf.string))
        return {
            each.target: each.verdict for each in verify_case({"model": model, "inputs": tmp_path / "x.npz"}, *targets)
        }

    return verdicts


@pytest.mark.parametrize(
    ("text", "declined_by"),
    [("é".encode(), ()), (b"a\0", ("openvino", "swap")), (b"\xff", ("onnxruntime",))],
)
def test_a_string_comes_back_as_it_went_in(verdicts, text, declined_by):
    found = verdicts(lambda x: tf.gather(x, [1, 0]), [text, b"longer"], *TARGETS)
    assert found == dict.fromkeys(TARGETS, "pass") | dict.fromkeys(declined_by, "unsupported")


@pytest.mark.parametrize("text", [b"word", b"a\0", b""])
def test_a_scalar_arrives_whole(verdicts, text):
    assert set(verdicts(lambda x: tf.reshape(x, [1]), text, "onnxruntime", "litert").values()) == {"pass"}
    assert set(verdicts(lambda x: tf.gather(x, 0), [text, b"b"], "onnxruntime", "litert").values()) == {"pass"}


def test_an_output_that_is_no_text_is_no_crash(verdicts, tmp_path):
    import onnx.parser

    model = onnx.parser.parse_model(
        """<ir_version: 9, opset_import: ["" : 18]> m (string[1] x) => (string[2] y) <string[1] end = {"?"}> {
            y = Concat<axis = 0>(x, end)
        }"""
    )
    model.graph.initializer[0].string_data[0] = b"\xff"
    onnx.save(model, tmp_path / "m.onnx")
    found = verdicts(lambda x: tf.concat([x, [b"\xff"]], 0), [b"a"], f"onnxruntime:model={tmp_path / 'm.onnx'}")
    assert set(found.values()) == {"unsupported"}
