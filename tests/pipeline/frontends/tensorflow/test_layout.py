import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from opverify.pipeline.frontends.tensorflow.layout import runnable_on_cpu
from tests.support.loading import run

raw = tf.raw_ops
RNG = np.random.default_rng(0)
IMAGE, VOLUME, KERNEL, KERNEL_3D = (
    RNG.normal(size=shape).astype("float32") for shape in [(2, 6, 8, 4), (2, 4, 6, 8, 3), (2, 3, 4, 2), (2, 1, 3, 3, 2)]
)
SCALE = np.arange(1, 5, dtype="float32")


def batch_norm(x, data_format):
    return raw.FusedBatchNormV3(x=x, scale=SCALE, offset=-SCALE, mean=[], variance=[], data_format=data_format)


def per_axis(data_format, *spatial, edge=1):
    return [edge, edge, *spatial] if data_format[1] == "C" else [edge, *spatial, edge]


def dilated(x, f):
    return tf.nn.conv2d(x, KERNEL, 1, "SAME", f, dilations=per_axis(f, 2, 1))


def explicit_paddings(f):
    return per_axis(f, [1, 2], [0, 3], edge=[0, 0])


PLANAR = {
    "convolution": lambda x, f: tf.nn.conv2d(x, KERNEL, per_axis(f, 2, 1), explicit_paddings(f), f),
    "dilated": lambda x, f: tf.reduce_max(x) * tf.stop_gradient(dilated(x, f)),  # the CPU lacks its gradient
    "depthwise": lambda x, f: tf.nn.depthwise_conv2d(x, KERNEL, per_axis(f, 2, 2), "SAME", f),
    "average": lambda x, f: tf.nn.avg_pool2d(x, per_axis(f, 2, 3), per_axis(f, 1, 2), "SAME", f),
    "maximum": lambda x, f: tf.nn.max_pool2d(x, per_axis(f, 2, 3), per_axis(f, 1, 2), "VALID", f),
    "maximum_v2": lambda x, f: raw.MaxPoolV2(
        input=x, ksize=per_axis(f, 2, 3), strides=per_axis(f, 1, 2), padding="SAME", data_format=f
    ),
    "batch_norm": lambda x, f: batch_norm(x, f)[0] * tf.reduce_sum(batch_norm(x, f)[2]),
    "bias": lambda x, f: tf.nn.bias_add(x, SCALE, f),
    "depth_to_space": lambda x, f: tf.nn.depth_to_space(x, 2, f),
    "space_to_depth": lambda x, f: tf.nn.space_to_depth(x, 2, f),
}
SPATIAL = {
    "convolution_3d": lambda x, f: tf.nn.conv3d(x, KERNEL_3D, per_axis(f, 1, 2, 3), "SAME", f),
    "average_3d": lambda x, f: tf.nn.avg_pool3d(x, per_axis(f, 1, 2, 3), per_axis(f, 2, 1, 2), "VALID", f),
    "maximum_3d": lambda x, f: tf.nn.max_pool3d(x, per_axis(f, 1, 2, 3), per_axis(f, 2, 1, 2), "VALID", f),
}


def graph_with_gradients(compute, value, data_format):
    """A graph, and the names of its output, its input's gradient and any kernel's gradient."""
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, value.shape, name="x")
        y = compute(x, data_format)
        kernels = [op.inputs[1] for op in graph.get_operations() if "Conv" in op.type]
        tensors = [y, *tf.gradients(tf.sin(y), [x, *kernels], unconnected_gradients="zero")]
    return graph.as_graph_def(), [tensor.name for tensor in tensors]


@pytest.mark.parametrize("name", PLANAR | SPATIAL)
def test_channels_first_computes_what_channels_last_does_and_so_do_its_gradients(name):
    compute, value, last, first = (
        (PLANAR[name], IMAGE, "NHWC", "NCHW") if name in PLANAR else (SPATIAL[name], VOLUME, "NDHWC", "NCDHW")
    )
    expected = run(*graph_with_gradients(compute, value, last), {"x:0": value})
    moved = np.moveaxis(value, -1, 1)
    graph_def, names = graph_with_gradients(compute, moved, first)
    actual = run(runnable_on_cpu(graph_def), names, {"x:0": moved})
    actual[:2] = [np.moveaxis(tensor, 1, -1) for tensor in actual[:2]]
    for got, wanted in zip(actual, expected, strict=True):
        assert_allclose(got, wanted, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("functional", [True, False], ids=["functions", "switches"])
def test_nodes_within_loops_and_branches_are_wrapped(functional):
    def graph_for(value, f):
        def step(i, y):
            return i + 1, tf.cond(i > 0, lambda: batch_norm(y, f)[0], lambda: tf.nn.avg_pool2d(y, 2, 1, "SAME", f))

        with tf.Graph().as_default() as graph:
            tf.identity(tf.while_loop(lambda i, _: i < 2, step, (0, tf.constant(value)))[1], name="y")
        return graph.as_graph_def()

    if not functional:
        tf.compat.v1.disable_control_flow_v2()
    try:
        last, first = graph_for(IMAGE, "NHWC"), graph_for(np.moveaxis(IMAGE, -1, 1), "NCHW")
    finally:
        tf.compat.v1.enable_control_flow_v2()
    assert bool(first.library.function) == functional
    assert_allclose(np.moveaxis(run(runnable_on_cpu(first), "y:0", {}), 1, -1), run(last, "y:0", {}), atol=1e-5)


def test_the_argument_is_never_changed_and_comes_back_itself_if_it_can_run():
    last, _ = graph_with_gradients(PLANAR["average"], IMAGE, "NHWC")
    assert runnable_on_cpu(last) is last
    first, names = graph_with_gradients(PLANAR["average"], IMAGE, "NCHW")
    runnable_on_cpu(first)
    with pytest.raises(tf.errors.OpError, match="NHWC"):
        run(first, names, {"x:0": IMAGE})
