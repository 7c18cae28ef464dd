"""ONNX files behind the interface of a front end."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from onnx import ModelProto

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.core.flow import Flow
from opverify.pipeline.core.frozen import FrozenGraph, Port
from opverify.pipeline.core.tensors import Shape, Tensors
from opverify.pipeline.frontends import base
from opverify.pipeline.frontends.edits import Edit
from opverify.pipeline.frontends.nodes import Node, Plainer, PlainOp, Substitute
from opverify.pipeline.frontends.onnx.cut import Subgraph, cut, frame_of
from opverify.pipeline.frontends.onnx.flow import flow_of
from opverify.pipeline.frontends.onnx.freeze import FORMAT, freeze, untrue_shape
from opverify.pipeline.frontends.onnx.loading import load_model, take_out_zip_maps
from opverify.pipeline.frontends.onnx.nodes import defined_in, every_node, op_of
from opverify.pipeline.frontends.onnx.pieces import put_together, taken_apart
from opverify.pipeline.frontends.onnx.reference import Reference
from opverify.pipeline.frontends.onnx.rewrites import applying
from opverify.pipeline.frontends.onnx.substitutes import PLAIN_OPS, plain_node, substitutes_for
from opverify.pipeline.frontends.onnx.tidying import tidy
from opverify.pipeline.frontends.onnx.traits import without_each_trait
from opverify.pipeline.frontends.onnx.weights import parsed
from opverify.pipeline.spec.cases import EVERY_SIGNATURE, ModelCase
from opverify.pipeline.spec.jobs import Case
from opverify.pipeline.spec.op_cases import RandomCase

_ONLY_FOR_TENSORFLOW = ("tags", "op_libraries", "custom_layers")


class _Graph(base.Graph):
    """An ONNX model has no signatures, no variables and no parser of records."""

    def __init__(self, model: ModelProto, subgraph: Subgraph, notes: Iterable[str] = ()) -> None:
        self._model, self._subgraph, self._notes = model, subgraph, tuple(notes)
        self._shapes: dict[str, Shape | None] = {}
        self.notes, self.signature, self.signatures, self.follows_sizes = self._notes, None, (), False

    @property
    def ports(self) -> Subgraph:
        return self._subgraph

    def set_shapes(self, inputs: Iterable[Port]) -> None:
        self._shapes = {port.name: port.shape for port in inputs}

    def whole(self) -> "_Graph":
        return _Graph(self._model, cut(self._model))

    def parser(self) -> None:
        return None

    def shapes_after_parser(self, reference: base.Reference) -> Mapping[str, Shape]:
        return {}

    def ops(self) -> Iterable[str]:
        return map(op_of, every_node(self._subgraph.model))

    def nodes(self) -> tuple[Node, ...]:
        return taken_apart(self._subgraph.model)

    def frame(self) -> FrozenGraph:
        return FrozenGraph(frame_of(self._subgraph.model).SerializeToString(), (), (), format=FORMAT)

    def flow(self) -> Flow:
        return flow_of(self._subgraph.model)

    def reference(self) -> Reference:
        return Reference(self._subgraph, self._shapes)

    def stateful_outputs(self, draws: Sequence[Tensors]) -> Mapping[str, str]:
        return {}

    def freeze(
        self, trials: Sequence[base.Trial], constants: Collection[str] = (), shapes: Mapping[str, Shape] | None = None
    ) -> FrozenGraph:
        first = trials[0].inputs
        shapes = shapes or {name: values.shape for name, values in first.items()}
        if untrue := untrue_shape(self._subgraph.model, trials):
            way_out = "Export it again, or clear its value_info and its outputs' shapes."
            self.notes = (
                *self._notes,
                f"{untrue} A runtime may rely on that, so a finding may be the file's. {way_out}",
            )
        values = {name: first[name] for name in constants}
        return freeze(self._subgraph, shapes, values, [each.outputs for each in trials])


class _FrontEnd(base.FrontEnd):
    plain_ops = PLAIN_OPS

    def open(self, case: Case) -> base.Graph:
        assert isinstance(case, ModelCase)
        misplaced = [key for key in _ONLY_FOR_TENSORFLOW if getattr(case, key)]
        if misplaced := misplaced + ["signature"] * (case.signature not in (None, EVERY_SIGNATURE)):
            raise InvalidInput(f"`{misplaced[0]}` is for TensorFlow's models, and this is an ONNX file. Leave it out.")
        tidy(model := load_model(case.model, lazily=True))
        scores = take_out_zip_maps(model.graph)
        part = cut(model, [*case.input_shapes, *case.values, *case.data, *case.constants], case.outputs)
        kept = defined_in(part.model.graph)
        notes = (f'The ZipMap of "{name}" was left out, and its scores compared.' for name in scores if name in kept)
        return _Graph(model, part, notes)

    def open_all(self, case: Case) -> list[base.Graph]:
        return [self.open(case)]

    def composed(self, case: RandomCase) -> ModelCase:
        raise InvalidInput("Random graphs are made of TensorFlow's ops.")

    def thaw(self, graph: FrozenGraph) -> _Graph:
        model = parsed(graph)
        return _Graph(model, Subgraph(graph.inputs, graph.outputs, model=model))

    def assemble(
        self,
        frame: FrozenGraph,
        nodes: Sequence[Node],
        inputs: Sequence[Port],
        constants: Tensors,
        outputs: Mapping[str, str],
    ) -> tuple[_Graph, Mapping[str, str]]:
        model, given = put_together(frame.data, nodes, inputs, constants, outputs)
        graph = _Graph(model, cut(model))
        return graph, {port.name: given[port.name] for port in graph.ports.inputs}

    def plainer(self, nodes: Sequence[Node]) -> list[Plainer]:
        return list(without_each_trait(nodes))

    def substitutes(self, node: Node) -> list[Substitute]:
        return substitutes_for(node)

    def plain_node(
        self, op: PlainOp, name: str, inputs: Sequence[str], dtype: str, order: Sequence[int]
    ) -> tuple[Node, Tensors]:
        return plain_node(op, name, inputs, order)

    def edits_for(self, graph: FrozenGraph, nodes: Collection[str]) -> list[Edit]:
        return [] if graph.weights else applying.edits_for(graph, nodes)  # an edited model is one message

    def edited(self, graph: FrozenGraph, edits: Sequence[Edit]) -> tuple[FrozenGraph, list[Edit]]:
        return applying.edited(graph, edits)


FRONT_END = _FrontEnd()
