"""A frozen graph as the StableHLO text that other compilers take."""

import re
from functools import partial

from opverify.pipeline.core.errors import Unsupported
from opverify.pipeline.core.frozen import FrozenGraph
from opverify.pipeline.targets.blame import vendor_errors
from opverify.pipeline.targets.vendors import Files, xla

XLA_DECLINES = (
    r"unsupported|not supported|not support|only supports?|Mode string must be|UnimplementedError|not implemented|"
    r"must be a compile-time constant|No registered '\w+' OpKernel|XLA compilation requires|"
    r"must be a boolean for XLA|must be real-valued"
)


def exporter(graph: FrozenGraph) -> partial[Files]:
    inputs, outputs = ([port.tensor for port in ports] for ports in (graph.inputs, graph.outputs))
    return partial(xla.to_stablehlo, inputs=inputs, outputs=outputs)


def to_stablehlo(graph: FrozenGraph) -> Files:
    """Its `main` takes the graph's inputs and gives its outputs, in their order."""
    with vendor_errors("XLA's StableHLO export", XLA_DECLINES + "|compile.time constant|constant arg"):
        files = exporter(graph)(graph.files)
    signature = re.search(rb"func\.func (?:public )?@main\((.*)", files["model.mlir"])
    if not signature or signature[1].count(b"%arg") != len(graph.inputs):
        raise Unsupported("XLA needs the value of an input at compile time. Freeze it with --constant.")
    return files
