"""A frozen graph as one XLA function, and as the StableHLO text that other compilers take."""

import re
from typing import Any

from opverify.pipeline.core.errors import Unsupported
from opverify.pipeline.core.frozen import FrozenGraph, Port
from opverify.pipeline.targets.blame import vendor_errors

XLA_DECLINES = (
    r"unsupported|not supported|not support|only supports?|UnimplementedError|not implemented|"
    r"must be a compile-time constant|No registered '\w+' OpKernel|XLA compilation requires|"
    r"must be a boolean for XLA|must be real-valued"
)


def jitted(graph_def: bytes, inputs: tuple[Port, ...], outputs: tuple[Port, ...]) -> Any:
    import tensorflow as tf

    parsed = tf.compat.v1.GraphDef.FromString(graph_def)
    # Importing inside the compiled function would fail on graphs with a While.
    graph = tf.compat.v1.wrap_function(lambda: tf.import_graph_def(parsed, name=""), [])
    pruned = graph.prune([port.tensor for port in inputs], [port.tensor for port in outputs])
    return tf.function(pruned, jit_compile=True, autograph=False)


def to_stablehlo(graph: FrozenGraph) -> str:
    """Its `main` takes the graph's inputs and gives its outputs, in their order."""
    import tensorflow as tf

    # Given values, XLA would bake in those that it needs at compile time, and every draw would get the first one's.
    specs = [tf.TensorSpec(port.shape, port.dtype) for port in graph.inputs]
    with vendor_errors("XLA's StableHLO export", XLA_DECLINES + "|compile.time constant|constant arg"):
        function = jitted(graph.data, graph.inputs, graph.outputs)
        text: str = function.experimental_get_compiler_ir(*specs)(stage="stablehlo")
    signature = re.search(r"func\.func (?:public )?@main\((.*)", text)
    if not signature or signature[1].count("%arg") != len(specs):
        raise Unsupported("XLA needs the value of an input at compile time. Freeze it with --constant.")
    return text
