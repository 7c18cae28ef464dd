"""Which outputs depend on a variable that the model updates. The frozen graph has lost those updates."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from tensorflow.core.framework.function_pb2 import FunctionDef
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.framework.node_def_pb2 import NodeDef

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.core.frozen import Port
from opverify.pipeline.core.tensors import Tensors
from opverify.pipeline.frontends.base import Ports
from opverify.pipeline.frontends.tensorflow.graphs.nodes import (
    FUNCTIONAL_OPS,
    bodies_of,
    data_inputs,
    endpoint,
    functions_by_name,
    readers_of,
)

_EVERY = -1  # for a node's outputs

Place = tuple[str, int]  # a node, and one of its inputs or outputs


@dataclass(frozen=True)
class Condition:
    """A write stands in a branch that a switch of the model chooses."""

    node: str
    wanted: bool
    default: bool | None = None  # the switch's value where it is not fed


@dataclass(frozen=True)
class Update:
    variable: str  # the Const that it became
    conditions: tuple[Condition, ...] = ()
    late_reads: tuple[Place, ...] = ()  # the inputs that should get the new value, and get the saved one

    def can_happen(self, switches: Mapping[str, Collection[bool]]) -> bool:
        """`switches` has the values that each is fed."""
        return all(
            each.wanted in switches[each.node] if each.node in switches else each.default in (None, each.wanted)
            for each in self.conditions
        )


def stateful_outputs(
    updates: Sequence[Update], graph_def: GraphDef, ports: Ports, draws: Sequence[Tensors]
) -> dict[str, str]:
    """Raises InvalidInput if even the first call cannot be computed."""
    if not updates:
        return {}
    switches = {
        port.node: {bool(value) for draw in draws for value in draw[port.name].flat}
        for port in ports.inputs
        if port.dtype == "bool"
    }
    flow, reasons = _Flow(graph_def), dict[str, str]()
    for update in dict.fromkeys(update for update in updates if update.can_happen(switches)):
        if wrong := flow.outputs_reached(ports.outputs, reads=update.late_reads):
            raise InvalidInput(
                f'The model updates "{update.variable}" in a loop, in a branch or in part, and "{wrong[0]}" reads it '
                "afterwards, so it cannot be frozen. Export the model with its state as inputs and outputs."
            )
        for name in flow.outputs_reached(ports.outputs, sources=[(update.variable, 0)]):
            reasons.setdefault(
                name,
                f'it depends on the state in "{update.variable}", which the model updates, and only the first call was '
                "compared. To compare more, export the model with its state as inputs and outputs",
            )
    return reasons


class _Flow:
    """Follows values forwards. Of a loop's or a branch's outputs, only those that they get to count."""

    def __init__(self, graph_def: GraphDef) -> None:
        self._nodes, self._library = graph_def.node, functions_by_name(graph_def)

    def outputs_reached(
        self, outputs: Sequence[Port], sources: Collection[Place] = (), reads: Collection[Place] = ()
    ) -> list[str]:
        reached = self._reached(self._nodes, sources, reads) if sources or reads else set()
        return [port.name for port in outputs if _among(port.tensor, reached)]

    def _reached(self, nodes: Sequence[NodeDef], sources: Collection[Place], reads: Collection[Place]) -> set[Place]:
        by_name, readers = {node.name: node for node in nodes}, readers_of(nodes)
        reached = set(sources)
        pending = [*(name for name, _ in reads), *(reader for name, _ in sources for reader in readers[name])]
        while pending:
            if (name := pending.pop()) not in by_name:
                continue
            references = enumerate(data_inputs(by_name[name]))
            places = {place for place, each in references if _among(each, reached) or (name, place) in reads}
            if places and (new := {(name, index) for index in self._through(by_name[name], places)} - reached):
                reached |= new
                pending += readers[name]
        return reached

    def _through(self, node: NodeDef, places: set[int]) -> set[int]:
        """The outputs that depend on these inputs."""
        if node.op == "IdentityN":
            return places
        if node.op not in FUNCTIONAL_OPS or min(places) < (first := FUNCTIONAL_OPS[node.op][1]):
            return {_EVERY}
        bodies, arguments = bodies_of(node, self._library), {place - first for place in places}
        if not node.op.endswith("While"):
            return {index for body in bodies for index in self._results(body, arguments)}
        condition, body = bodies
        while more := self._results(body, arguments) - arguments:
            arguments |= more
        return {_EVERY} if self._results(condition, arguments) else arguments

    def _results(self, function: FunctionDef, arguments: set[int]) -> set[int]:
        signature = function.signature
        reached = self._reached(function.node_def, [(signature.input_arg[index].name, 0) for index in arguments], ())
        return {index for index, each in enumerate(signature.output_arg) if _among(function.ret[each.name], reached)}


def _among(reference: str, reached: Collection[Place]) -> bool:
    name, index = endpoint(reference)
    return (name, index) in reached or (name, _EVERY) in reached
