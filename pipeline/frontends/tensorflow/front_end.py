"""TensorFlow's files, op cases and Python functions behind the interface of a front end."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from uuid import uuid4

import tensorflow as tf
from tensorflow.core.framework.graph_pb2 import GraphDef

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.core.flow import Flow
from opverify.pipeline.core.frozen import FrozenGraph, Port
from opverify.pipeline.core.precision import Precision
from opverify.pipeline.core.structure import Levels
from opverify.pipeline.core.tensors import Shape, Tensors
from opverify.pipeline.frontends import base
from opverify.pipeline.frontends.edits import Edit
from opverify.pipeline.frontends.nodes import Node, Plainer, PlainOp, Substitute
from opverify.pipeline.frontends.oracle.expectations import Expectations
from opverify.pipeline.frontends.oracle.layers import Layers
from opverify.pipeline.frontends.tensorflow.composing.composer import composed
from opverify.pipeline.frontends.tensorflow.graphs.cut import Subgraph, cut, cut_together
from opverify.pipeline.frontends.tensorflow.graphs.editing import become_placeholder
from opverify.pipeline.frontends.tensorflow.graphs.flow import flow_of
from opverify.pipeline.frontends.tensorflow.graphs.freeze import freeze
from opverify.pipeline.frontends.tensorflow.graphs.model import Model, Named
from opverify.pipeline.frontends.tensorflow.graphs.nodes import every_node
from opverify.pipeline.frontends.tensorflow.graphs.parsers import (
    parsing_part,
    shapes_after_parsers,
    with_features_as_inputs,
)
from opverify.pipeline.frontends.tensorflow.graphs.pieces import put_together, taken_apart, thawed
from opverify.pipeline.frontends.tensorflow.graphs.safety import refuse_side_effects
from opverify.pipeline.frontends.tensorflow.graphs.state import sharing_lost_writes
from opverify.pipeline.frontends.tensorflow.graphs.substitutes import PLAIN_OPS, plain_node, substitutes_for
from opverify.pipeline.frontends.tensorflow.graphs.traits import without_each_trait
from opverify.pipeline.frontends.tensorflow.graphs.updates import stateful_outputs
from opverify.pipeline.frontends.tensorflow.loaders.load import load_models
from opverify.pipeline.frontends.tensorflow.loaders.python_function import trace_function
from opverify.pipeline.frontends.tensorflow.loaders.undeclared_composites import with_undeclared_composites
from opverify.pipeline.frontends.tensorflow.op_cases.graph import build_op_model
from opverify.pipeline.frontends.tensorflow.oracle.interpreter import Program
from opverify.pipeline.frontends.tensorflow.oracle.subject import Subject
from opverify.pipeline.frontends.tensorflow.reference import Reference
from opverify.pipeline.frontends.tensorflow.rewrites import applying
from opverify.pipeline.frontends.tensorflow.roles import Roles
from opverify.pipeline.frontends.tensorflow.uses import Uses
from opverify.pipeline.spec.cases import ModelCase
from opverify.pipeline.spec.function_cases import FunctionCase
from opverify.pipeline.spec.jobs import Case
from opverify.pipeline.spec.op_cases import RandomCase


class _Reference(Reference, base.Reference):
    @cached_property
    def _uses(self) -> Uses:
        return Uses(self)

    def roles(self, port: Port) -> Roles:
        return Roles(self, self._uses, port)

    def layers(self, precision: Precision, weights: Sequence[Levels]) -> Layers:
        return Layers(Program(self.graph_def, weights=self.weights), self.subgraph, precision, weights)

    def oracle(self, constants: Collection[str] = ()) -> Expectations:
        return Expectations(Subject(self, constants))


class _Graph(base.Graph):
    def __init__(self, model: Model, subgraph: Subgraph, op_libraries: tuple[str, ...]) -> None:
        self._model, self._subgraph, self._op_libraries = model, subgraph, op_libraries
        self._graph_def = subgraph.graph_def
        self.notes, self.signature, self.signatures = model.notes + subgraph.notes, model.signature, model.signatures
        # A loop that was traced with open sizes is not what converters get from Keras.
        has_loop = any(node.op.endswith("While") for node in self._graph_def.node)
        self.follows_sizes = model.traced and has_loop and not subgraph.composites

    @property
    def ports(self) -> Subgraph:
        return self._subgraph

    def set_shapes(self, inputs: Iterable[Port]) -> None:
        for placeholder, port in zip(self._graph_def.node, inputs, strict=False):
            become_placeholder(placeholder, port.dtype, port.shape)

    def whole(self) -> "_Graph":
        return _Graph(self._model, cut(self._model, (), ()), self._op_libraries)

    def parser(self) -> "_Graph | None":
        model = parsing_part(self._model, [port.name for port in self.ports.inputs])
        return _Graph(model, cut(model, (), ()), self._op_libraries) if model else None

    def shapes_after_parser(self, reference: base.Reference) -> Mapping[str, Shape]:
        assert isinstance(reference, Reference)
        return shapes_after_parsers(self._model, reference.graph)

    def ops(self) -> Iterable[str]:
        return (node.op for node in every_node(self._graph_def))

    def nodes(self) -> tuple[Node, ...]:
        return taken_apart(self._graph_def)

    def frame(self) -> FrozenGraph:
        frame = GraphDef(versions=self._graph_def.versions, library=self._graph_def.library)
        return FrozenGraph(frame.SerializeToString(), (), (), op_libraries=self._op_libraries)

    def flow(self) -> Flow:
        return flow_of(self._graph_def)

    def reference(self) -> _Reference:
        refuse_side_effects(self._graph_def)
        return _Reference(self._subgraph, self._model.updates.seeds)

    def stateful_outputs(self, draws: Sequence[Tensors]) -> Mapping[str, str]:
        return stateful_outputs(self._model.updates, self._graph_def, self._subgraph, draws)

    def freeze(
        self, trials: Sequence[base.Trial], constants: Collection[str] = (), shapes: Mapping[str, Shape] | None = None
    ) -> FrozenGraph:
        first = trials[0].inputs
        shapes = shapes or {name: values.shape for name, values in first.items()}
        frozen = freeze(
            self._subgraph, shapes, {name: first[name] for name in constants}, [trial.outputs for trial in trials]
        )
        return replace(frozen, op_libraries=self._op_libraries, signature=self.signature)


def _models(case: Case) -> list[Model]:
    if isinstance(case, ModelCase):
        return [with_features_as_inputs(model, case) for model in load_models(case, Path.cwd() / uuid4().hex)]
    return [trace_function(case) if isinstance(case, FunctionCase) else build_op_model(case)]


def _named(case: Case, model: Model) -> Named:
    named = [*case.input_shapes, *case.values, *case.data, *case.constants]
    if isinstance(case, FunctionCase):
        return Named.plainly(named)
    if isinstance(case, ModelCase):
        # Keras has been traced at the shape given for a whole sparse or ragged input.
        wholes = {each.name for each in model.composites if model.traced} & case.input_shapes.keys()
        return Named.plainly([name for name in named if name not in wholes], case.outputs)
    # An op's model has already taken the case's values and outputs.
    shaped = [name for name in case.input_shapes if name in model.inputs]
    return Named.plainly([name for name in (*shaped, *case.data, *case.constants) if name not in case.values])


class _FrontEnd(base.FrontEnd):
    plain_ops = PLAIN_OPS

    def open(self, case: Case) -> _Graph:
        return self.open_all(case)[0]

    def open_all(self, case: Case) -> list[_Graph]:
        self.load_op_libraries(libraries := tuple(map(str, case.op_libraries)))
        models = [with_undeclared_composites(model) for model in _models(case)]
        subgraphs = cut_together([(model, model.named or _named(case, model)) for model in models])
        graphs = [_Graph(*each, libraries) for each in zip(sharing_lost_writes(models), subgraphs, strict=True)]
        if not any(graph.ports.outputs for graph in graphs):
            raise InvalidInput("No signature of the model returns anything. Export it with one that does.")
        return [graph for graph in graphs if graph.ports.outputs]

    def composed(self, case: RandomCase) -> ModelCase:
        return composed(case)

    def thaw(self, graph: FrozenGraph) -> _Graph:
        self.load_op_libraries(graph.op_libraries)
        model = Model(thawed(graph))
        return _Graph(model, Subgraph(graph.inputs, graph.outputs, graph_def=model.graph_def), graph.op_libraries)

    def assemble(
        self,
        frame: FrozenGraph,
        nodes: Sequence[Node],
        inputs: Sequence[Port],
        constants: Tensors,
        outputs: Mapping[str, str],
    ) -> tuple[_Graph, Mapping[str, str]]:
        self.load_op_libraries(frame.op_libraries)
        graph_def, given = put_together(frame, nodes, inputs, constants)
        model = Model(graph_def, outputs=outputs)
        graph = _Graph(model, cut(model, (), ()), frame.op_libraries)
        return graph, {port.name: given[port.name] for port in graph.ports.inputs}

    def plainer(self, nodes: Sequence[Node]) -> list[Plainer]:
        return list(without_each_trait(nodes))

    def substitutes(self, node: Node) -> list[Substitute]:
        return substitutes_for(node)

    def plain_node(
        self, op: PlainOp, name: str, inputs: Sequence[str], dtype: str, order: Sequence[int]
    ) -> tuple[Node, Tensors]:
        return plain_node(op, name, inputs, dtype, order)

    def edits_for(self, graph: FrozenGraph, nodes: Collection[str]) -> list[Edit]:
        self.load_op_libraries(graph.op_libraries)
        return applying.edits_for(graph, nodes)

    def edited(self, graph: FrozenGraph, edits: Sequence[Edit]) -> tuple[FrozenGraph, list[Edit]]:
        self.load_op_libraries(graph.op_libraries)
        return applying.edited(graph, edits)

    def load_op_libraries(self, paths: Iterable[str]) -> None:
        for path in paths:
            try:
                tf.load_op_library(path)
            except tf.errors.OpError as error:
                raise InvalidInput(f"TensorFlow cannot load the op library {path}: {error.message}") from None


FRONT_END = _FrontEnd()
