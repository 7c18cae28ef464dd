"""What the oracle asks of a TensorFlow graph."""

from collections.abc import Collection, Mapping
from functools import cached_property, partial

from opverify.pipeline.core.frozen import Port
from opverify.pipeline.core.tensors import Array, Shape, Tensors
from opverify.pipeline.frontends.base import Ports
from opverify.pipeline.frontends.oracle import expectations
from opverify.pipeline.frontends.oracle.measuring import Evaluation
from opverify.pipeline.frontends.tensorflow.graphs.nodes import PLAIN_COPIES, node_name, origin, upstream
from opverify.pipeline.frontends.tensorflow.leftovers import batch_statistics, live_randomness
from opverify.pipeline.frontends.tensorflow.oracle.interpreter import Program
from opverify.pipeline.frontends.tensorflow.reference import Reference
from opverify.pipeline.frontends.tensorflow.rows.choices import Ran
from opverify.pipeline.frontends.tensorflow.rows.finding import SelectedRows
from opverify.pipeline.frontends.tensorflow.rows.tracing import Traced, Tracing
from opverify.pipeline.judge.expectation import Expectation
from opverify.pipeline.ops.families.sampling import SAMPLERS


class Subject(expectations.Subject):
    framework = "TensorFlow"

    def __init__(self, reference: Reference, constants: Collection[str] = ()) -> None:
        """`constants` as for a `Program`."""
        self._reference, self._constants = reference, constants

    @property
    def ports(self) -> Ports:
        return self._reference.subgraph

    @cached_property
    def program(self) -> Program:
        return Program(self._reference.graph_def, self._constants, self._reference.weights)

    @property
    def may_be_random(self) -> bool:
        return self._reference.may_be_random

    def is_drawn(self, port: Port) -> bool:
        nodes = {node.name: node for node in self._reference.graph_def.node}
        return nodes[node_name(origin(port.tensor, nodes, PLAIN_COPIES))].op in SAMPLERS

    def run_again(self, inputs: Tensors, number: int) -> Tensors:
        return self._reference.run_again(inputs, number)

    def shape_of(self, port: Port) -> Shape | None:
        return self._reference.shape_of(port)

    def reads_an_input(self, port: Port) -> bool:
        needed = upstream(self._reference.graph_def.node, [port.tensor])
        return any(each.node in needed for each in self.ports.inputs)

    def leftover(self, port: Port, is_random: bool) -> str:
        return (live_randomness if is_random else batch_statistics)(self._reference.subgraph.graph_def, port.tensor)

    def with_rows(self, expected: Mapping[str, Expectation], evaluation: Evaluation) -> Mapping[str, Expectation]:
        return self._rows.marked(expected, partial(_traced, evaluation))

    @cached_property
    def _rows(self) -> SelectedRows:
        return SelectedRows(self.program, {port.name: self.shape_of(port) for port in self.ports.outputs})


def _traced(evaluation: Evaluation, steering: Mapping[int, Array]) -> Ran:
    tracing = Tracing(evaluation.sensitivity(), evaluation.precision, steering)
    values = evaluation.run(tracing, {name: Traced(each) for name, each in evaluation.carried.items()})
    return tracing, {port.name: value for port, value in zip(evaluation.outputs, values, strict=True)}
