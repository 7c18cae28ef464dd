"""Guesses at a plainer slice with the same fault. It runs in the reference's child, and none need be valid."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import groupby
from typing import TypeAlias, get_args

import numpy as np

from opverify.pipeline.core.tensors import Array, Tensors, dtype_name, plain_name
from opverify.pipeline.diagnose.traits import is_of_the_tensors, traits_of, without_each_trait
from opverify.pipeline.frontends.nodes import Node, PlainOp, producer
from opverify.pipeline.frontends.registry import format_of
from opverify.pipeline.layers.slices import Recipe
from opverify.pipeline.layers.surveying import inner_values

Guess: TypeAlias = tuple[str, Recipe]  # with a label that is the same whatever else has changed

ANY_OP = _OF_THE_OPERAND, _OF_THE_RESULT = "negated operand", "negated result"
_OF_THE_WIDE_OPERAND = "negated operand past 32 bits"
ANY_CONSTANT = "added constant"

_USUAL_DTYPES = "float32", "int32", "bool"
_PLAIN_OPS: tuple[PlainOp, ...] = get_args(PlainOp)


def next_guess(recipe: Recipe, tried: Collection[str]) -> Guess | None:
    """Each has fewer traits, fewer ops or plainer ones, so they come to an end."""
    guesses = ((label, each) for label, each in _Guesses(recipe).all() if label not in tried and each.ops)
    return next(((label, each) for label, each in guesses if each.inputs or not recipe.inputs), None)


class _Guesses:
    def __init__(self, recipe: Recipe) -> None:
        self._recipe, self._front_end = recipe, format_of(recipe.frame).front_end()
        self._ops = {node.name: node for node in recipe.ops}

    def all(self) -> Iterator[Guess]:
        is_plain = all(node.foldable and not (node.enclosed or node.unfeedable) for node in self._recipe.nodes)
        for way in (self._other_sources, self._passed_over, self._other_readers) if is_plain else ():
            yield from (guess for node in reversed(self._ops.values()) if len(self._ops) > 1 for guess in way(node))
        ops = sorted(node.op for node in self._ops.values())
        # First, since a narrower dtype would turn a lack of int64 into any fault that the op has at int32.
        if is_plain and len(ops) == 1 and self._is_plainer("negation", node := self._recipe.ops[0]):
            for operand in [each for each in node.inputs if _is_past_32_bits(self._recipe.inputs.get(each))][:1]:
                yield _OF_THE_WIDE_OPERAND, _giving(*self._added(self._recipe, "negation", node, [operand]))
        traits = traits_of(self._recipe)  # one that seemed needed is tried again when another has gone
        for trait, ways in groupby(without_each_trait(self._recipe), key=lambda each: each[0]):
            yield from ((f"{ops} with {traits} but {trait}, way {way}", each) for way, (_, each) in enumerate(ways))
        yield from self._any_constant(may_hide_some=not is_plain)
        if not is_plain:
            return
        if len(ops) == 1 and any(map(is_of_the_tensors, traits)):
            yield from (guess for node in self._ops.values() for guess in self._any_op(node))
        for node in self._ops.values():
            for substitute in self._front_end.substitutes(node):
                nodes = tuple(substitute.node if each is node else each for each in self._recipe.nodes)
                lost = {each for each in self._results(node) if int(each.rpartition(":")[2]) >= substitute.results}
                outputs = {name: each for name, each in self._recipe.outputs.items() if each not in lost}
                yield f"{node.name} as {substitute.node.op}", replace(self._recipe, nodes=nodes, outputs=outputs)

    def _other_sources(self, node: Node) -> Iterator[Guess]:
        """An input, or a plain op on one, in the place of a node and all before it."""
        is_first = self._ops.keys().isdisjoint(map(producer, node.inputs))
        for tensor in self._results(node) if not self._recipe.open_axes else ():
            if self._readers(tensor):
                fed = replace(self._recipe, inputs={**self._recipe.inputs, _fed(tensor): self._values[tensor]})
                yield f"{tensor} fed", _pruned(_rerouted(fed, tensor, _fed(tensor)))
                for op, order in self._plain_ways(node if is_first else None, self._values[tensor]):
                    yield f"{tensor} from {op} {order}", self._from_a_plain_op(tensor, op, order)

    def _passed_over(self, node: Node) -> Iterator[Guess]:
        """A node is left out, or only negates its operand."""
        for tensor in self._results(node):
            for operand in (each for each in node.inputs if self._values[each].dtype == self._values[tensor].dtype):
                if producer(operand) in self._ops or (operand in self._recipe.inputs and self._readers(tensor)):
                    yield f"{tensor} is {operand}", _pruned(_rerouted(self._recipe, tensor, operand))
                is_alike = self._values[operand].shape == self._values[tensor].shape
                if is_alike and producer(operand) in self._ops and self._is_plainer("negation", node):
                    added, result = self._added(self._recipe, "negation", node, [operand])
                    yield f"{tensor} negates {operand}", _pruned(_rerouted(added, tensor, result))

    def _other_readers(self, node: Node) -> Iterator[Guess]:
        """Nothing, or a plain op, in the place of a node and all after it."""
        gone = {node.name}
        for each in self._recipe.nodes:
            gone |= {each.name} if not gone.isdisjoint(map(producer, each.inputs)) else set()
        kept = {name: each for name, each in self._recipe.outputs.items() if producer(each) not in gone}
        is_last = len(gone & self._ops.keys()) == 1
        for operand in (each for each in node.inputs if producer(each) in self._ops):
            yield f"{node.name} ends at {operand}", _giving(self._recipe, operand, kept)
            for op, order in self._plain_ways(node if is_last else None, self._values[operand]):
                added, result = self._added(self._recipe, op, node, [operand], order)
                yield f"{node.name} ends in {op} {order} of {operand}", _giving(added, result, kept)

    def _any_op(self, node: Node) -> Iterator[Guess]:
        """A runtime may not be able to take, give or hold such tensors at all."""
        first = next((each for each in node.inputs if each in self._recipe.inputs), None)
        if first and self._is_plainer("negation", node):
            yield _OF_THE_OPERAND, _giving(*self._added(self._recipe, "negation", node, [first]))
            for tensor in self._results(node)[:1] if not self._recipe.open_axes else ():
                yield _OF_THE_RESULT, _giving(self._from_a_plain_op(tensor, "negation"), f"{_named(node)}:0")
        if first and self._is_plainer("addition", node):
            own = self._values[first]
            others = [each for each in node.inputs if each != first and self._values[each].dtype == own.dtype]
            if other := next((each for each in others if each not in self._recipe.inputs), next(iter(others), None)):
                kind = "inputs" if other in self._recipe.inputs else "constants"
                tensors = {**getattr(self._recipe, kind), _fed(other): np.resize(self._values[other], own.shape)}
                recipe = replace(self._recipe.at_fixed_sizes(), **{kind: tensors})  # type: ignore[arg-type]
                yield "added operands", _giving(*self._added(recipe, "addition", node, [first, _fed(other)]))

    def _any_constant(self, may_hide_some: bool) -> Iterator[Guess]:
        """A converter may not be able to read constants of a dtype, whatever op they are for."""
        held = (*self._recipe.constants.values(), *(self._recipe.inputs.values() if may_hide_some else ()))
        unusual = [np.resize(each, 2) for each in held if each.size and dtype_name(each.dtype) not in _USUAL_DTYPES]
        if unusual and (len(self._ops) > 1 or self._is_plainer("addition", self._recipe.ops[0])):
            values, fed, constant = unusual[0], "fed:0", "constant:0"
            node, _ = self._front_end.plain_node("addition", "sum", [fed, constant], dtype_name(values.dtype), ())
            yield ANY_CONSTANT, Recipe(self._recipe.frame, (node,), {fed: values}, {constant: values}, {"y": "sum:0"})

    def _plain_ways(self, replaced: Node | None, values: Array) -> Iterator[tuple[PlainOp, tuple[int, ...]]]:
        """Converters put transpositions around the ops that they lay out anew, and those are often what goes wrong."""
        if not replaced or self._is_plainer("negation", replaced):
            yield "negation", ()
        if values.ndim > 1 and (not replaced or self._is_plainer("transposition", replaced)):
            axes = range(values.ndim)
            orders = [(0, *axes[2:], 1), (0, axes[-1], *axes[1:-1])] if values.ndim > 2 else []
            yield from (("transposition", order) for order in dict.fromkeys([*orders, tuple(axes[::-1])]))

    def _from_a_plain_op(self, tensor: str, op: PlainOp, order: Sequence[int] = ()) -> Recipe:
        """It gives the tensor's own values."""
        values = self._values[tensor]
        values = values.transpose(np.argsort(order)) if order else values if values.dtype.kind in "bO" else -values
        fed = replace(self._recipe, inputs={**self._recipe.inputs, _fed(tensor): np.array(values, order="C")})
        added, result = self._added(fed, op, self._ops[producer(tensor)], [_fed(tensor)], order)
        return _pruned(_rerouted(added, tensor, result))

    def _added(
        self, recipe: Recipe, op: PlainOp, before: Node, operands: Sequence[str], order: Sequence[int] = ()
    ) -> tuple[Recipe, str]:
        """With the new node's result."""
        dtype = dtype_name({**self._values, **recipe.inputs}[operands[0]].dtype)
        node, constants = self._front_end.plain_node(op, _named(before), operands, dtype, order)
        at = recipe.nodes.index(before)
        nodes = (*recipe.nodes[:at], node, *recipe.nodes[at:])
        return replace(recipe, nodes=nodes, constants={**recipe.constants, **constants}), f"{node.name}:0"

    def _is_plainer(self, op: PlainOp, than: Node) -> bool:
        own = self._front_end.plain_ops.get(than.op)
        return own is None or _PLAIN_OPS.index(op) < _PLAIN_OPS.index(own)

    def _readers(self, tensor: str) -> list[Node]:
        return [node for node in self._ops.values() if tensor in node.inputs]

    def _results(self, node: Node) -> list[str]:
        return [each for each in self._used if producer(each) == node.name]

    @cached_property
    def _used(self) -> list[str]:
        return sorted({*self._recipe.outputs.values(), *(each for node in self._recipe.nodes for each in node.inputs)})

    @cached_property
    def _values(self) -> Tensors:
        return inner_values(self._recipe, self._used)


def _is_past_32_bits(values: Array | None) -> bool:
    return values is not None and values.dtype == np.int64 and bool((values != values.astype(np.int32)).any())


def _named(replaced: Node) -> str:
    return f"{replaced.name}_plain"


def _fed(tensor: str) -> str:
    return f"{plain_name(tensor).replace(':', '_')}_given:0"


def _rerouted(recipe: Recipe, old: str, new: str) -> Recipe:
    nodes = (replace(node, inputs=tuple(new if each == old else each for each in node.inputs)) for node in recipe.nodes)
    outputs = {name: new if each == old else each for name, each in recipe.outputs.items()}
    return replace(recipe, nodes=tuple(nodes), outputs=outputs)


def _giving(recipe: Recipe, tensor: str, others: Mapping[str, str] | None = None) -> Recipe:
    return _pruned(replace(recipe, outputs={plain_name(tensor): tensor, **(others or {})}))


def _pruned(recipe: Recipe) -> Recipe:
    """With each result once among its outputs, and only what those need."""
    names = {tensor: name for name, tensor in recipe.outputs.items() if tensor not in recipe.inputs}
    needed, nodes = set(names), list[Node]()
    for node in reversed(recipe.nodes):
        if node.name in map(producer, needed):
            nodes.insert(0, node)
            needed |= {*node.inputs, *(f"{each}:0" for each in node.controls)}
    inputs, constants, *earlier = (
        {tensor: values for tensor, values in tensors.items() if tensor in needed}
        for tensors in (recipe.inputs, recipe.constants, *recipe.earlier)
    )
    open_axes = {tensor: axes for tensor, axes in recipe.open_axes.items() if tensor in needed}
    outputs = {name: tensor for tensor, name in names.items()}
    return Recipe(recipe.frame, tuple(nodes), inputs, constants, outputs, open_axes, tuple(earlier))
