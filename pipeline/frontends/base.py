"""What a front end is. Only a sandbox child calls one, and nothing else reads a graph or knows the names of its ops."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Protocol

from opverify.pipeline.core.calls import Carry
from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.core.flow import Flow
from opverify.pipeline.core.frozen import FrozenGraph, Port
from opverify.pipeline.core.precision import Precision
from opverify.pipeline.core.structure import Levels
from opverify.pipeline.core.tensors import Array, Shape, Tensors
from opverify.pipeline.data.composites import Composite
from opverify.pipeline.data.examples import Feature
from opverify.pipeline.data.landmarks import Landmark
from opverify.pipeline.data.vocabulary import Vocabulary
from opverify.pipeline.frontends.edits import Edit
from opverify.pipeline.frontends.nodes import Node, Plainer, PlainOp, Substitute
from opverify.pipeline.judge.expectation import Expectation
from opverify.pipeline.spec.cases import ModelCase
from opverify.pipeline.spec.jobs import Case
from opverify.pipeline.spec.op_cases import RandomCase


class Rejected(InvalidInput):
    """The reference does not run the graph on these inputs."""


@dataclass(frozen=True)
class Ports:
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    names: Mapping[str, str] = field(default_factory=dict)  # from each name that the user gave for an input
    composites: tuple[Composite, ...] = ()  # the inputs that come as several tensors
    unused: tuple[Port, ...] = ()  # inputs of the model that the outputs do not need
    bypassed: tuple[Port, ...] = ()  # those of them from which the model would compute an inner tensor that is fed
    defaults: tuple[Port, ...] = ()  # inputs of the model that keep their default
    initial: Tensors = field(default_factory=dict)  # the saved value of each input that is state


@dataclass(frozen=True)
class Trial:
    label: str
    inputs: Tensors
    outputs: Tensors  # the reference's


@dataclass(frozen=True)
class Step:
    """The place of a trial in a sequence, for an oracle to follow the error through."""

    number: int
    carry: Carry
    memory: dict[str, object]  # by input: what the oracle made of the output that it gets. Only an oracle touches it


@dataclass(frozen=True)
class Setting:
    what: str  # such as 'the shape of "flat" (Reshape)'
    values: tuple[tuple[float, ...], ...]  # to try in turn; none where only the user can tell


class Roles(Protocol):
    """What an input is to its graph, as far as reading it tells."""

    def needed_sizes(self) -> Mapping[int, int]:
        """By axis, where the model leaves a size open and its weights do not."""

    def stride(self) -> int:
        """How many times smaller its windows make it, at most."""

    def setting(self, shapes: Mapping[str, Shape]) -> Setting | None:
        """If it steers a node, as a shape, axes or a count do. `shapes` has every input's."""

    def table_size(self) -> int | None:
        """Of the smallest table that the input indexes."""

    def vocabulary(self) -> Vocabulary | None:
        """If it is looked up, among what."""

    def features(self) -> Mapping[Feature, "Roles"]:
        """If it holds serialised records, what the graph parses from each."""

    def serialised(self, features: Mapping[str, Array]) -> bytes:
        """One such record."""

    def integer_casts(self) -> Collection[str]:
        """The dtypes that it is cast to."""

    def mask_keeps(self) -> int | None:
        """If it is a mask, its value for the elements that count."""

    def longest(self, shapes: Mapping[str, Shape]) -> int | None:
        """If it holds the lengths of sequences, how long they can be. `shapes` has every input's."""

    def landmarks(self, shape: Shape, *, whole: bool, edges: bool) -> list[Landmark]:
        """The values that the graph looks for. Without `edges`, none lies right on a threshold of floats."""


class Oracle(Protocol):
    @property
    def notes(self) -> Sequence[str]: ...

    def of(
        self,
        trials: Sequence[Trial],
        precision: Precision,
        other_outputs: Iterable[Tensors] | None,
        step: Step | None = None,
    ) -> Sequence[tuple[Expectation, ...]]:
        """For each trial. With no `other_outputs`, it is no weakness that the outputs ignore the inputs."""


@dataclass(frozen=True)
class Due:
    """A tensor as the source computes it from a target's own tensors before it."""

    values: Array
    variance: Array  # of each element, from all the rounding on the way but its own
    channel_axis: int = -1


class Layers(Protocol):
    """A graph, to be run beside a narrow target. Inner tensors go by their names in the graph."""

    def due(self, inputs: Tensors, theirs: Tensors) -> Mapping[str, Due]:
        """For each float tensor of `theirs`, which are the target's. Raises Rejected."""

    def noise(self, inputs: Tensors) -> Mapping[str, Array]:
        """For each float output, the variance that all the rounding on the way gives its elements. Raises Rejected."""

    def losses(self, inputs: Tensors, errors: Tensors) -> Mapping[str, Mapping[str, Array]]:
        """For each output, the squared error that each of these causes in each row there, when it is the only one."""


class Reference(Protocol):
    """A graph that is ready to run in its source's own framework."""

    def run(self, inputs: Tensors, inner: Sequence[str] = ()) -> tuple[dict[str, Array], list[Array]]:
        """The outputs by name, and the `inner` tensors. Raises Rejected."""

    def shape_of(self, port: Port) -> Shape | None: ...

    def nan_sources(self) -> Sequence[str]:
        """The inner tensors that hold NaN where data leaves an op's domain."""

    def roles(self, port: Port) -> Roles: ...

    def oracle(self, constants: Collection[str] = ()) -> Oracle:
        """`constants` are the nodes of the inputs that a target will get as constants."""

    def layers(self, precision: Precision, weights: Sequence[Levels]) -> Layers: ...


class Graph(Protocol):
    """The part of a source that lies between the chosen inputs and outputs."""

    notes: tuple[str, ...]  # choices made for the user
    signature: str | None  # the one that it is of
    signatures: tuple[str, ...]  # all that the source offers
    follows_sizes: bool  # converters would get another graph if the source were opened at fixed sizes

    @property
    def ports(self) -> Ports: ...

    def set_shapes(self, inputs: Iterable[Port]) -> None:
        """Give its inputs the shapes of these."""

    def whole(self) -> "Graph":
        """The source between its own inputs and outputs."""

    def parser(self) -> "Graph | None":
        """If its inputs are features of serialised records, the part of the source that parses those."""

    def shapes_after_parser(self, reference: Reference) -> Mapping[str, Shape]:
        """The `input_shapes` that cut its parser of records off, if it has one. `reference` is its own."""

    def ops(self) -> Iterable[str]:
        """The op of each node, in branches and loops too."""

    def nodes(self) -> tuple[Node, ...]: ...

    def frame(self) -> FrozenGraph:
        """All of it but the nodes, for `FrontEnd.assemble`."""

    def flow(self) -> Flow: ...

    def reference(self) -> AbstractContextManager[Reference]:
        """Raises InvalidInput if a node would do more than compute."""

    def stateful_outputs(self, draws: Sequence[Tensors]) -> Mapping[str, str]:
        """Each output that depends on an update which could not be made a port, and why agreeing proves too little."""

    def freeze(
        self, trials: Sequence[Trial], constants: Collection[str] = (), shapes: Mapping[str, Shape] | None = None
    ) -> FrozenGraph:
        """At `shapes`, or else those of the first trial, with the values of the inputs among `constants` put in."""


class FrontEnd(Protocol):
    plain_ops: Mapping[str, PlainOp]

    def open(self, case: Case) -> Graph:
        """No op runs. Of several signatures, it is the first."""

    def open_all(self, case: Case) -> Sequence[Graph]:
        """One graph for each signature that the case asks for, the default first.

        State has the same name in all: it is an input of those that read it, and an output of those that write it.
        """

    def composed(self, case: RandomCase) -> ModelCase:
        """Its graph, as a model in the current folder."""

    def thaw(self, graph: FrozenGraph) -> Graph: ...

    def assemble(
        self,
        frame: FrozenGraph,
        nodes: Sequence[Node],
        inputs: Sequence[Port],
        constants: Tensors,
        outputs: Mapping[str, str],
    ) -> tuple[Graph, Mapping[str, str]]:
        """A graph of some nodes of another, and for the name of each of its inputs the tensor that it stands in for.

        `inputs` and `constants` are the other graph's tensors, and `outputs` go from name to tensor.
        """

    def plainer(self, nodes: Sequence[Node]) -> list[Plainer]:
        """These nodes without each of their unusual traits in turn."""

    def substitutes(self, node: Node) -> list[Substitute]:
        """The plainest first. None has the node's own op among its substitutes, or theirs."""

    def plain_node(
        self, op: PlainOp, name: str, inputs: Sequence[str], dtype: str, order: Sequence[int]
    ) -> tuple[Node, Tensors]:
        """With the constants that it needs. `order` is that of a transposition's axes."""

    def edits_for(self, graph: FrozenGraph, nodes: Collection[str]) -> list[Edit]:
        """Every rewrite that applies to one of these nodes; for each node, the cheapest first."""

    def edited(self, graph: FrozenGraph, edits: Sequence[Edit]) -> tuple[FrozenGraph, list[Edit]]:
        """With the same ports, and those of the edits that applied. One may be of a node that an earlier one added.

        New nodes have the same names in a slice as in its graph, and the node's own name stays on its result.
        """
