from opverify.pipeline.frontends.tensorflow.op_cases.signature import _names
from opverify.pipeline.ops.names import op_names


def test_the_server_knows_every_op_that_a_worker_takes():
    assert set(_names()) <= set(op_names())
    assert len(op_names()) < len(_names()) + 10
