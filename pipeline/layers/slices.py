"""What goes into a slice: some parts of a graph, fed with the reference's values for all that is left out."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeAlias

from opverify.pipeline.core.frozen import FrozenGraph
from opverify.pipeline.core.tensors import Array, Tensors, plain_name
from opverify.pipeline.frontends.nodes import Node, producer
from opverify.pipeline.layers.anatomy import Anatomy

MOST_IN_A_SHAPE = 8  # integers beyond this many are data rather than a shape, axes or padding

OpenAxes: TypeAlias = Mapping[str, tuple[int, ...]]  # by tensor, of those that have any


@dataclass(frozen=True)
class Survey:
    """A graph, and what the reference computes in it for one draw."""

    frame: FrozenGraph  # all of it but the nodes
    nodes: tuple[Node, ...]
    outputs: Mapping[str, str]  # from name to tensor
    values: Tensors  # by tensor, wherever the graph can be cut
    open_axes: OpenAxes = field(default_factory=dict)
    earlier: tuple[Tensors, ...] = ()  # the values in calls at other sizes, which are made first

    @cached_property
    def anatomy(self) -> Anatomy:
        return Anatomy(self.nodes, self.outputs)


@dataclass(frozen=True)
class Recipe:
    frame: FrozenGraph
    nodes: tuple[Node, ...]
    inputs: Tensors  # by the tensor that each stands in for
    constants: Tensors  # likewise
    outputs: Mapping[str, str]
    open_axes: OpenAxes = field(default_factory=dict)  # of its inputs
    earlier: tuple[Tensors, ...] = ()  # the inputs of the calls that are made first

    @property
    def ops(self) -> tuple[Node, ...]:
        return tuple(node for node in self.nodes if node.purpose not in ("input", "constant", "copy"))

    def at_fixed_sizes(self) -> "Recipe":
        return replace(self, open_axes={}, earlier=())


def recipe_for(
    survey: Survey, group: Collection[int], *, unfolded: Collection[str] | None = None, shown: Collection[str] = ()
) -> Recipe:
    """The outputs are what the rest of the graph reads, unless `shown` names others.

    With `unfolded`, all else that is known before the graph runs becomes a constant, and plain copies are left out.
    What follows from an open size is not known, so a tensor may be fed only for its shape.
    """
    folded = unfolded is not None
    anatomy = survey.anatomy
    parts = [anatomy.parts[index] for index in sorted(group)]
    members = {name for part in parts for name in part.members}
    at_hand = {tensor for part in parts for tensor in (*part.reads, *part.gives)}
    outputs = {plain_name(tensor): tensor for tensor in shown} or _outputs(anatomy, set(group), folded)
    nodes: dict[str, Node] = {}
    inputs: dict[str, Array] = {}
    constants: dict[str, Array] = {}
    pending = [*outputs.values(), *(f"{name}:0" for name in members)]
    while pending:
        tensor = pending.pop()
        node, shapes = anatomy.nodes[producer(tensor)], anatomy.static.get(producer(tensor))
        if node.name in nodes:
            continue
        to_fold = unfolded is not None and node.name not in unfolded
        is_known = shapes is not None and tensor in survey.values and shapes.isdisjoint(survey.open_axes)
        if is_known and (to_fold or not at_hand.issuperset(shapes or ())):
            constants[tensor] = survey.values[tensor]
        elif shapes is None and node.name not in members and node.name not in anatomy.copies:
            inputs[tensor] = survey.values[tensor]
        else:
            nodes[node.name] = replace(node, inputs=tuple(map(anatomy.source, node.inputs))) if folded else node
            pending += nodes[node.name].inputs
    ordered = tuple(nodes[name] for name in anatomy.nodes if name in nodes)
    open_axes = {tensor: survey.open_axes[tensor] for tensor in inputs if tensor in survey.open_axes}
    earlier = tuple({tensor: values[tensor] for tensor in inputs} for values in survey.earlier if open_axes)
    return Recipe(survey.frame, ordered, dict(sorted(inputs.items())), constants, outputs, open_axes, earlier)


def recipe_for_static(survey: Survey, name: str) -> Recipe | None:
    """A node that reads only constants and shapes, alone. Its first operand is fed, so that there is a graph."""
    node = survey.anatomy.nodes[name]
    node = replace(node, inputs=tuple(map(survey.anatomy.source, node.inputs)))
    outputs = {plain_name(tensor): tensor for tensor in survey.values if producer(tensor) == name}
    if not outputs or not node.inputs or not survey.values.keys() >= set(node.inputs):
        return None
    constants = {tensor: survey.values[tensor] for tensor in node.inputs}
    inputs = {node.inputs[0]: constants.pop(node.inputs[0])}
    return Recipe(survey.frame, (node,), inputs, constants, outputs)


def _outputs(anatomy: Anatomy, group: set[int], folded: bool) -> dict[str, str]:
    outputs: dict[str, str] = {}
    for tensor in (tensor for index in sorted(group) for tensor in anatomy.parts[index].gives):
        readers = anatomy.readers[tensor]
        if own := {name: each for name, each in anatomy.outputs.items() if anatomy.source(each) == tensor}:
            outputs |= {next(iter(own)): tensor} if folded else own
        elif not readers or not readers <= group:
            outputs[plain_name(tensor)] = tensor
    return outputs
