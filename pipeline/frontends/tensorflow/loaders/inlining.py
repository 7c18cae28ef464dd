"""Replace function calls by the functions' nodes, so that converters and users see plain ops under their own names."""

from collections.abc import Iterable, Mapping
from graphlib import CycleError, TopologicalSorter

from tensorflow.core.framework.function_pb2 import FunctionDef
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.framework.node_def_pb2 import NodeDef

from opverify.pipeline.core import limits
from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.frontends.tensorflow.graphs.attributes import output_index
from opverify.pipeline.frontends.tensorflow.graphs.editing import become, drop_uncalled_functions, fresh_name
from opverify.pipeline.frontends.tensorflow.graphs.nodes import (
    called_functions,
    control_inputs,
    data_inputs,
    endpoint,
    full_name,
    functions_by_name,
    node_name,
    op_def,
)

_CALL_OPS = ("PartitionedCall", "StatefulPartitionedCall")


def inline_calls(graph_def: GraphDef, tensors: Iterable[str] = (), *, keep_call_outputs: bool = False) -> list[str]:
    """Inline in place, also within loops and branches. Returns what each of `tensors` is now called.

    With `keep_call_outputs`, every tensor of the graph itself keeps its name, at the price of an identity per call.
    """
    library = functions_by_name(graph_def)
    if not library:
        return list(tensors)
    called = called_functions(graph_def.node, library)
    needs = {name: called_functions(function.node_def, library) for name, function in called.items()}
    try:
        innermost_first = list(TopologicalSorter(needs).static_order())
    except CycleError as error:
        raise InvalidInput(
            f'The function "{error.args[1][0]}" calls itself. Export the model without recursion.'
        ) from None
    room = limits.GRAPH_NODES
    for name in innermost_first:
        function = library[name]
        scope = _Scope(function.node_def, library, room, arguments=[arg.name for arg in function.signature.input_arg])
        scope.inline()
        for output in function.ret:
            function.ret[output] = scope.resolve(function.ret[output])
        room -= len(function.node_def)
    scope = _Scope(graph_def.node, library, limits.GRAPH_NODES, arguments=None)
    scope.inline(keep_call_outputs=keep_call_outputs)
    drop_uncalled_functions(graph_def)
    return [full_name(scope.resolve(tensor)) for tensor in tensors]


class _Scope:
    """A graph, or a function's body if it has `arguments`. The functions that it calls hold no calls themselves."""

    def __init__(
        self, nodes: list[NodeDef], library: Mapping[str, FunctionDef], room: int, arguments: list[str] | None
    ) -> None:
        self._nodes = nodes
        self._library = library
        self._room = room
        self._is_graph = arguments is None
        self._has_frames = any(node.op in ("Switch", "Enter") for node in nodes)
        self._taken = {node.name for node in nodes} | set(arguments or ())
        self._results: dict[str, dict[str, str]] = {}  # call -> its outputs, as consumers spell them -> tensor

    def inline(self, *, keep_call_outputs: bool = False) -> None:
        calls = [(node, function) for node in self._nodes if (function := self._callee(node))]
        if len(self._nodes) + sum(len(function.node_def) for _, function in calls) > self._room:
            raise InvalidInput(
                f"With its functions inlined, the graph has more than the limit of {limits.GRAPH_NODES:,} nodes. "
                "Verify it in parts."
            )
        for call, function in calls:
            results, effects = self._expand(call, function)
            if keep_call_outputs and results:
                _become_identity(call, function, results + effects)
            else:
                self._bypass(call, function, results, effects)
        for node in self._nodes if calls else ():
            node.input[:] = [self.resolve(reference) for reference in node.input]

    def resolve(self, reference: str) -> str:
        for _ in range(len(self._results)):  # a call may hand on the result of another
            name, _, output = reference.partition(":")
            if name not in self._results:
                break
            reference = self._results[name].get(output or "0", reference)
        return reference

    def _callee(self, node: NodeDef) -> FunctionDef | None:
        function = self._library.get(node.attr["f"].func.name if node.op in _CALL_OPS else node.op)
        if function is None or function.signature.attr or len(function.signature.input_arg) != len(data_inputs(node)):
            return None  # a template over dtypes, or a faulty call that TensorFlow will explain
        return function

    def _expand(self, call: NodeDef, function: FunctionDef) -> tuple[list[str], list[str]]:
        """Add the function's nodes. Returns its results, and control inputs that wait for its side effects."""
        body = {node.name: node for node in function.node_def}
        # A node keeps the name that its author gave it wherever that is free.
        names = {name: fresh_name(f"{call.name}/{name}" if name in self._taken else name, self._taken) for name in body}
        arguments = dict(zip((arg.name for arg in function.signature.input_arg), data_inputs(call), strict=True))
        waits = control_inputs(call) + self._frame_anchor(call)

        def moved(reference: str) -> str:
            name = node_name(reference)
            if reference.startswith("^"):
                return "^" + (node_name(arguments[name]) if name in arguments else names.get(name, name))
            if name in arguments or name not in body:
                return arguments.get(name, reference)
            if not self._is_graph:
                return names[name] + reference.removeprefix(name)
            op = body[name].op
            definition = self._library[op].signature if op in self._library else op_def(op)
            index = output_index(body[name], definition, reference) if definition else endpoint(reference)[1]
            return f"{names[name]}:{index}" if index else names[name]

        for original in function.node_def:
            node = NodeDef()
            node.CopyFrom(original)
            node.name = names[original.name]
            is_first = not original.input or any(reference in arguments for reference in original.input)
            node.input[:] = [*map(moved, original.input), *(waits if is_first else ())]
            self._nodes.append(node)

        results = [moved(function.ret[output.name]) for output in function.signature.output_arg]
        return results, [moved(f"^{name}") for name in sorted(function.control_ret.values())] + waits

    def _bypass(self, call: NodeDef, function: FunctionDef, results: list[str], effects: list[str]) -> None:
        outputs = function.signature.output_arg
        if self._is_graph:
            spellings = [str(index) for index in range(len(outputs))]
        elif call.op in _CALL_OPS:
            spellings = [f"output:{index}" for index in range(len(outputs))]
        else:
            spellings = [f"{output.name}:0" for output in outputs]
        self._results[call.name] = dict(zip(spellings, results, strict=True))

        # The call's name lives on for whatever waits for the call to end.
        become(call, "NoOp")
        call.input[:] = dict.fromkeys([*effects, *(f"^{node_name(result)}" for result in results)])

    def _frame_anchor(self, call: NodeDef) -> list[str]:
        """Within a Switch's branch or loop, a node without inputs must be tied to one that is inside."""
        if not self._has_frames or not data_inputs(call) or not call.attr["Tin"].list.type:
            return []
        anchor = NodeDef(name=fresh_name(f"{call.name}/anchor", self._taken), op="Identity", input=call.input[:1])
        anchor.attr["T"].type = call.attr["Tin"].list.type[0]
        self._nodes.append(anchor)
        return [f"^{anchor.name}"]


def _become_identity(call: NodeDef, function: FunctionDef, inputs: list[str]) -> None:
    dtypes = [output.type for output in function.signature.output_arg]
    call.ClearField("attr")
    call.input[:] = inputs
    if len(dtypes) == 1:
        call.op, call.attr["T"].type = "Identity", dtypes[0]
    else:
        call.op = "IdentityN"
        call.attr["T"].list.type.extend(dtypes)
