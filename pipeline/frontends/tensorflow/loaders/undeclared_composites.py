"""Find the sparse and ragged inputs that a model does not declare, by the ops that read them and by their names."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from opverify.pipeline.core.tensors import Shape, plain_name
from opverify.pipeline.data.composites import Composite, Ragged, Sparse
from opverify.pipeline.frontends.tensorflow.graphs.attributes import argument_types, attributes
from opverify.pipeline.frontends.tensorflow.graphs.cut import plain_shape
from opverify.pipeline.frontends.tensorflow.graphs.ends import PLACEHOLDERS
from opverify.pipeline.frontends.tensorflow.graphs.model import Model
from opverify.pipeline.frontends.tensorflow.graphs.nodes import data_inputs, node_name, op_def, origin, upstream

_READS_SPLITS = re.compile("RowPartitionFromRowSplits|RaggedSplitsToSegmentIds")  # scopes of TensorFlow's own


def with_undeclared_composites(model: Model) -> Model:
    finder, composites = _Finder(model), list(model.composites)
    for found in (*finder.sparse_by_ops(), *finder.sparse_by_names(), *finder.ragged()):
        if not any(set(found.parts) & set(known.parts) for known in composites):
            composites.append(found)
    return replace(model, composites=tuple(composites))


class _Finder:
    def __init__(self, model: Model) -> None:
        self._nodes = {node.name: node for node in model.graph_def.node}
        own = {tensor: name for name, tensor in model.inputs.items()}
        fed = [f"{node.name}:0" for node in self._nodes.values() if node.op in PLACEHOLDERS]
        self._names = {tensor: own.get(tensor, plain_name(tensor)) for tensor in fed}
        self._tensors = {name: tensor for tensor, name in self._names.items()}

    def sparse_by_ops(self) -> Iterator[Composite]:
        """An op that takes a sparse tensor has an argument for its indices, and those for its shape and values next."""
        for node in (node for node in self._nodes.values() if "Sparse" in node.op):
            arguments = _arguments(node)
            for start in (place for place, (name, _) in enumerate(arguments) if name.endswith("indices")):
                following = arguments[start + 1 : start + 3]
                shapes = next((tensors for name, tensors in following if re.search("shapes?$", name)), [])
                values = next((tensors for name, tensors in following if name.endswith("values")), [])
                for place, (indices, shape) in enumerate(zip(arguments[start][1], shapes, strict=False)):
                    if (fed := self._input(indices)) and self._shape(fed) != ():
                        dense_shape = self._input(shape)
                        others = self._inputs_before(values[place : place + 1]) - {fed, dense_shape}
                        vectors = [each for each in others if self._shape(each) != ()]
                        sizes = self._stated_sizes(shape) or self._sizes_for_a_product(node)
                        name = self._names[fed].removesuffix("/indices")
                        yield Sparse(name, sizes, fed, vectors[0] if len(vectors) == 1 else "", dense_shape or "")

    def sparse_by_names(self) -> Iterator[Composite]:
        """As a placeholder of TensorFlow 1 names its parts, and a signature of TensorFlow 2."""
        for indices, name in self._names.items():
            stem = name.removesuffix("/indices")
            endings = ("_1", "_2") if stem == name else ("/values", "/shape")
            values, dense_shape = (self._tensors.get(stem + ending) for ending in endings)
            if values and dense_shape and self._dtype(indices) == self._dtype(dense_shape) == tf.int64:
                shapes, rank = [*map(self._shape, (indices, values))], self._shape(dense_shape)
                if stem != name or (rank and len(rank) == 1 and shapes == [(-1, rank[0]), (-1,)]):
                    yield Sparse(stem, self._stated_sizes(dense_shape), indices, values, dense_shape)

    def ragged(self) -> Iterator[Composite]:
        read = {self._input(tensor) for node in self._nodes.values() for tensor in _row_splits_of(node)}
        splits = sorted(
            (tensor for tensor, name in self._names.items() if tensor in read or "row_splits" in name),
            key=self._names.__getitem__,
        )
        splits = [each for each in splits if self._dtype(each).is_integer and len(self._shape(each) or [-1]) == 1]
        by_values: dict[str, list[str]] = {}
        for tensor in splits:
            if values := self._values_for(tensor, splits):
                by_values.setdefault(values, []).append(tensor)
        for values, structure in by_values.items():
            yield Ragged(self._names[values].removesuffix("/flat_values"), None, values, tuple(structure))

    def _values_for(self, splits: str, all_splits: Sequence[str]) -> str | None:
        name = self._names[splits]
        stem = re.sub(r"row_splits(_\d+)?$", "", name)
        for partner in (f"{stem}flat_values", f"{stem}values", re.sub(r"_\d+$", "", name)):
            if partner in self._tensors and self._tensors[partner] not in all_splits:
                return self._tensors[partner]
        others = [each for each in self._names if each not in all_splits and self._shape(each) != ()]
        return others[0] if len(others) == 1 else None

    def _source(self, tensor: str) -> NodeDef:
        return self._nodes.get(node_name(origin(tensor, self._nodes, ("Identity", "Cast"))), NodeDef())

    def _input(self, tensor: str) -> str | None:
        node = self._source(tensor)
        return f"{node.name}:0" if node.op in PLACEHOLDERS else None

    def _inputs_before(self, tensors: Sequence[str]) -> set[str]:
        return {f"{name}:0" for name in upstream(self._nodes.values(), tensors)} & self._names.keys()

    def _dtype(self, tensor: str) -> tf.DType:
        return tf.as_dtype(self._nodes[node_name(tensor)].attr["dtype"].type)

    def _shape(self, tensor: str) -> Shape | None:
        attrs = self._nodes[node_name(tensor)].attr
        return plain_shape(tf.TensorShape(attrs["shape"].shape)) if "shape" in attrs else None

    def _stated_sizes(self, dense_shape: str) -> Shape | None:
        node = self._source(dense_shape)
        if node.op == "PlaceholderWithDefault" and node.input:
            node = self._source(node.input[0])
        return tuple(tf.make_ndarray(node.attr["value"].tensor).ravel().tolist()) if node.op == "Const" else None

    def _sizes_for_a_product(self, node: NodeDef) -> Shape | None:
        if node.op != "SparseTensorDenseMatMul" or (weights := self._source(data_inputs(node)[-1])).op != "Const":
            return None
        sizes, attrs = [each.size for each in weights.attr["value"].tensor.tensor_shape.dim], attributes(node)
        if len(sizes) != 2:
            return None
        inner = sizes[attrs["adjoint_b"].b]
        return (inner, -1) if attrs["adjoint_a"].b else (-1, inner)


def _arguments(node: NodeDef) -> list[tuple[str, list[str]]]:
    """The name and the tensors of each."""
    definition, attrs, tensors, arguments = op_def(node.op), attributes(node), data_inputs(node), []
    for argument in definition.input_arg if definition else ():
        count = len(argument_types([argument], attrs))
        arguments.append((argument.name, tensors[:count]))
        tensors = tensors[count:]
    return arguments


def _row_splits_of(node: NodeDef) -> list[str]:
    if node.op == "RaggedTensorToTensor":
        kinds = attributes(node)["row_partition_types"].list.s
        return [each for each, kind in zip(data_inputs(node)[3:], kinds, strict=False) if kind == b"ROW_SPLITS"]
    if node.op.startswith("Ragged"):
        return [tensor for name, tensors in _arguments(node) if name.endswith("splits") for tensor in tensors]
    return data_inputs(node) if _READS_SPLITS.search(node.name) else []
