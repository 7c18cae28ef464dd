"""Walk a graph node by node, through functions and both generations of control flow.

What a value is, and what a node does to it, is up to a `Semantics`.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeAlias

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.framework.node_def_pb2 import NodeDef

from opverify.pipeline.core.tensors import Tensors
from opverify.pipeline.frontends.oracle import program
from opverify.pipeline.frontends.oracle.program import MOST_STEPS, NoOracle, Semantics, V
from opverify.pipeline.frontends.tensorflow.graphs.attributes import attributes, output_index
from opverify.pipeline.frontends.tensorflow.graphs.nodes import (
    control_inputs,
    data_inputs,
    endpoint,
    functions_by_name,
    node_name,
    op_def,
    upstream,
)
from opverify.pipeline.frontends.tensorflow.graphs.tables import FILLS, FIND, SIZE, TABLE_OPS
from opverify.pipeline.frontends.tensorflow.oracle.kernel import Kernel
from opverify.pipeline.frontends.tensorflow.oracle.tables import Lookup
from opverify.pipeline.ops.index import kind_of
from opverify.pipeline.ops.kinds import Kind

_CONTROL = -1  # the index of the signal that a node has run

Endpoint: TypeAlias = tuple[str, int]
Iteration: TypeAlias = tuple[tuple[str, int], ...]  # of each TensorFlow 1 loop that a value is inside


class Program(program.Program):
    def __init__(self, graph_def: GraphDef, constants: Collection[str] = (), weights: Tensors | None = None) -> None:
        """`constants` are the placeholders that the converter gets as constants. `weights` have been read already."""
        self._constants = constants
        self.main = _Body(graph_def.node)
        self.main.prepared |= weights or {}
        self.functions = {
            name: _Body(
                function.node_def,
                [argument.name for argument in function.signature.input_arg],
                [function.ret[argument.name] for argument in function.signature.output_arg],
            )
            for name, function in functions_by_name(graph_def).items()
        }
        self.ops = {node.op for body in (self.main, *self.functions.values()) for node in body.nodes.values()}

    @property
    def kinds(self) -> list[Kind]:
        return list(map(kind_of, self.ops))

    def upstream(self, tensors: Iterable[str], past_sums: bool = True) -> set[str]:
        nodes = self.main.nodes.values()
        return upstream(nodes, tensors, () if past_sums else {node.name for node in nodes if kind_of(node.op).terms})

    def run(
        self, semantics: Semantics[V], feeds: Tensors, fetches: Sequence[str], carried: Mapping[str, V] | None = None
    ) -> list[V]:
        fed = {name: semantics.source(name, values, name in self._constants) for name, values in feeds.items()}
        fed |= carried or {}
        with tf.device("/CPU:0"), np.errstate(all="ignore"):
            return _Run(self, semantics).body(self.main, fed, [self.main.endpoint(fetch) for fetch in fetches])


class _Body:
    def __init__(self, nodes: Iterable[NodeDef], arguments: Sequence[str] = (), results: Sequence[str] = ()) -> None:
        self.nodes = {node.name: node for node in nodes}
        self.arguments = arguments
        self.results = [self.endpoint(result) for result in results]
        self.prepared: dict[str, Any] = {}  # each node's Kernel, or a constant's array
        self.arity = {name: (len(data_inputs(node)), len(node.input)) for name, node in self.nodes.items()}
        self.consumers: dict[Endpoint, list[tuple[str, int]]] = defaultdict(list)
        for node in self.nodes.values():
            for place, reference in enumerate([*data_inputs(node), *control_inputs(node)]):
                self.consumers[self.endpoint(reference)].append((node.name, place))

    def endpoint(self, reference: str) -> Endpoint:
        if reference.startswith("^"):
            return node_name(reference), _CONTROL
        if reference.count(":") < 2:
            return endpoint(reference)
        node = self.nodes[node_name(reference)]
        if (definition := op_def(node.op)) is None:
            raise NoOracle(f'it cannot look into "{node.name}" ({node.op})')
        return node.name, output_index(node, definition, reference)


@dataclass
class _Flow(Generic[V]):
    """The values on their way through one body. A branch that is not taken just never gets its inputs."""

    body: _Body
    wanted: dict[Endpoint, V | None]
    ready: list[tuple[NodeDef, Iteration, list[V]]] = field(default_factory=list)
    waiting: dict[tuple[str, Iteration], dict[int, Any]] = field(default_factory=lambda: defaultdict(dict))
    # For each running loop: how many iterations have begun, and the values that all of them share.
    begun: dict[Iteration, int] = field(default_factory=dict)
    invariants: dict[Iteration, dict[str, V]] = field(default_factory=lambda: defaultdict(dict))

    def emit(self, name: str, outputs: Mapping[int, V], iteration: Iteration) -> None:
        for index, value in (*outputs.items(), (_CONTROL, None)):
            if (name, index) in self.wanted:
                self.wanted[name, index] = value
            for consumer, place in self.body.consumers.get((name, index), ()):
                self._deliver(self.body.nodes[consumer], place, value, iteration)

    def _deliver(self, node: NodeDef, place: int, value: Any, iteration: Iteration) -> None:
        data, total = self.body.arity[node.name]
        if node.op == "Merge":
            if place < data:
                self.ready.append((node, iteration, [value]))
            return
        arrived = self.waiting[node.name, iteration]
        arrived[place] = value
        if len(arrived) == total:
            del self.waiting[node.name, iteration]
            self.ready.append((node, iteration, [arrived[place] for place in range(data)]))

    def enter(self, node: NodeDef, value: V, outer: Iteration) -> None:
        frame = node.attr["frame_name"].s.decode()
        loop = (*outer, (frame, 0))
        begun = self.begun.setdefault(loop, 1)
        if attributes(node)["is_constant"].b:
            self.invariants[loop][node.name] = value
        for count in range(begun if node.name in self.invariants[loop] else 1):
            self.emit(node.name, {0: value}, (*outer, (frame, count)))

    def iterate(self, node: NodeDef, value: V, iteration: Iteration) -> None:
        *outer, (frame, count) = iteration
        loop, following = (*outer, (frame, 0)), (*outer, (frame, count + 1))
        if self.begun[loop] == count + 1:
            self.begun[loop] += 1
            for name, invariant in self.invariants[loop].items():
                self.emit(name, {0: invariant}, following)
        self.emit(node.name, {0: value}, following)


class _Run(Generic[V]):
    def __init__(self, program: Program, semantics: Semantics[V]) -> None:
        self._program, self._semantics = program, semantics
        self._steps = 0

    def body(self, body: _Body, fed: Mapping[str, V], results: Sequence[Endpoint]) -> list[V]:
        flow: _Flow[V] = _Flow(body, dict.fromkeys(results))
        flow.ready += [(node, (), []) for name, node in body.nodes.items() if not node.input and name not in fed]
        for name, value in fed.items():
            flow.emit(name, {0: value}, ())
        while flow.ready:
            self._steps += 1
            if self._steps > MOST_STEPS:
                raise NoOracle(f"the graph takes more than {MOST_STEPS:,} steps")
            self._step(flow, *flow.ready.pop())
        values = [found for result in results if (found := flow.wanted[result]) is not None]
        if len(values) < len(results):
            raise NoOracle("an output lies on a branch that was not taken")
        return values

    def _step(self, flow: _Flow[V], node: NodeDef, iteration: Iteration, inputs: list[V]) -> None:
        match node.op:
            case "Enter":
                flow.enter(node, inputs[0], iteration)
            case "NextIteration":
                flow.iterate(node, inputs[0], iteration)
            case "Exit":
                flow.emit(node.name, {0: inputs[0]}, iteration[:-1])
            case "Switch":
                flow.emit(node.name, {int(self._semantics.decide(inputs[1])): inputs[0]}, iteration)
            case _:
                flow.emit(node.name, dict(enumerate(self._outputs(flow.body, node, inputs))), iteration)

    def _outputs(self, body: _Body, node: NodeDef, inputs: list[V]) -> list[V]:
        op = node.op.removeprefix("Stateless").removeprefix("Stateful")
        if kind_of(op).copies or op == "Merge":
            return inputs
        if op in ("NoOp", "Assert", "PrintV2"):
            return []
        if op in ("While", "If", "Case", "PartitionedCall"):
            return self._call_through(op, node, inputs)
        if node.op in self._program.functions:
            return self._call(node.op, inputs)
        if op in (*TABLE_OPS, *FILLS, FIND, SIZE):
            return self._of_a_table(body, node, inputs)
        if node.name not in body.prepared:
            is_outer, is_constant = body is self._program.main, op == "Const"
            body.prepared[node.name] = (
                tf.make_ndarray(node.attr["value"].tensor) if is_constant else Kernel(node, is_outer)
            )
        prepared = body.prepared[node.name]
        if op == "Const":
            return [self._semantics.source(node.name, prepared, constant=True)]
        return self._semantics.apply(prepared, inputs)

    def _of_a_table(self, body: _Body, node: NodeDef, inputs: list[Any]) -> list[Any]:
        """Its handle is a list, into which the import puts the keys and the values."""
        if node.op in TABLE_OPS:
            return [[]]
        if node.op in FILLS:
            inputs[0][:] = inputs[1:]
            return []
        if node.name not in body.prepared:
            body.prepared[node.name] = Lookup(node, body is self._program.main)
        return self._semantics.apply(body.prepared[node.name], [*inputs[0], *inputs[1:]])

    def _call_through(self, op: str, node: NodeDef, inputs: list[V]) -> list[V]:
        if op == "While":
            while self._is_true(self._call(node.attr["cond"].func.name, inputs)[0]):
                inputs = self._call(node.attr["body"].func.name, inputs)
            return inputs
        if op == "If":
            branch = "then_branch" if self._is_true(inputs[0]) else "else_branch"
            return self._call(node.attr[branch].func.name, inputs[1:])
        if op == "Case":
            branches, index = node.attr["branches"].list.func, int(self._semantics.decide(inputs[0]))
            return self._call(branches[index if 0 <= index < len(branches) else -1].name, inputs[1:])
        return self._call(node.attr["f"].func.name, inputs)

    def _is_true(self, predicate: V) -> bool:
        values = self._semantics.decide(predicate)
        return bool(values) if values.ndim == 0 else values.size > 0

    def _call(self, function: str, inputs: list[V]) -> list[V]:
        body = self._program.functions[function]
        return self.body(body, dict(zip(body.arguments, inputs, strict=True)), body.results)
