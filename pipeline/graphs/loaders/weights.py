"""Read a graph's variables from a checkpoint, without running the graph's own restore ops: they can name any file."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from math import prod
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.framework.node_def_pb2 import NodeDef

from opverify.pipeline.errors import InvalidInput
from opverify.pipeline.graphs.loaders.freezing import refuse_oversized_weights
from opverify.pipeline.graphs.loaders.nodes import endpoint
from opverify.pipeline.tensors import Array

_PART = r"(\.index|\.data-\d+-of-\d+|(-\d+-of-\d+)?)"  # the last is the format before TensorFlow 0.12


@dataclass(frozen=True)
class Entry:
    """Where a checkpoint holds a variable."""

    key: str
    part: str = ""  # which slice of it, for a partitioned variable


def saved_entries(graph_def: GraphDef) -> dict[str, Entry]:
    """The entry of each variable node, as the graph's restore ops tell it. Their calls must be inlined."""
    nodes = {node.name: node for node in graph_def.node}

    def source(reference: str) -> tuple[NodeDef, int]:
        name, index = endpoint(reference)
        for _ in nodes:
            if name not in nodes or nodes[name].op not in ("Identity", "Reshape") or not nodes[name].input:
                break
            name, index = endpoint(nodes[name].input[0])
        return nodes.get(name, NodeDef()), index

    def text(reference: str, index: int) -> str:
        strings = source(reference)[0].attr["value"].tensor.string_val
        # A constant may leave out repeats of its last value.
        return strings[min(index, len(strings) - 1)].decode(errors="replace") if strings else ""

    entries: dict[str, Entry] = {}
    for node in graph_def.node:
        if node.op in ("Assign", "AssignVariableOp") and len(node.input) >= 2:
            restore, index = source(node.input[1])
            if restore.op in ("Restore", "RestoreSlice", "RestoreV2") and len(restore.input) >= 2:
                entry = Entry(*(text(reference, index) for reference in restore.input[1:3] if reference[:1] != "^"))
                entries.setdefault(source(node.input[0])[0].name, entry)
    return entries


class Checkpoint:
    """The files that share a prefix."""

    def __init__(self, prefix: Path, scratch: Path) -> None:
        self._shown = prefix
        pattern = re.compile(re.escape(prefix.name) + _PART)
        siblings = prefix.parent.iterdir() if prefix.parent.is_dir() else ()
        parts = {match[1]: path for path in siblings if path.is_file() and (match := pattern.fullmatch(path.name))}
        if not parts or any(end.startswith(".data") for end in parts) != (".index" in parts):
            missing = "data-*" if ".index" in parts else "index"
            raise InvalidInput(
                f'The model\'s variables are missing: there is no "{prefix}.{missing}". '
                "Give the model together with all its files, as a folder or an archive."
            )
        # TensorFlow reads a prefix as a pattern, so "run[1]/model" would match nothing.
        self._prefix = f"{scratch}/weights" + ("" if ".index" in parts else "*")
        for end, path in parts.items():
            (scratch / f"weights{end}").symlink_to(path.absolute())
        try:
            reader = tf.compat.v1.train.NewCheckpointReader(self._prefix)
            self._shapes = reader.get_variable_to_shape_map()
            self._dtypes = reader.get_variable_to_dtype_map()
        except (tf.errors.OpError, RuntimeError, ValueError):
            raise self._damaged() from None

    def read(self, entries: Mapping[str, Entry]) -> dict[str, Array]:
        keys = [entry.key for entry in entries.values()]
        self._refuse_missing(keys)
        refuse_oversized_weights(sum(prod(self._shapes[key]) * self._dtypes[key].size for key in set(keys)))
        try:
            tensors = tf.raw_ops.RestoreV2(
                prefix=self._prefix,
                tensor_names=keys,
                shape_and_slices=[entry.part for entry in entries.values()],
                dtypes=[self._dtypes[key] for key in keys],
            )
        except tf.errors.OpError:
            raise self._damaged() from None
        return {
            name: np.asarray(tensor.numpy(), tensor.dtype.as_numpy_dtype)
            for name, tensor in zip(entries, tensors, strict=True)
        }

    def _refuse_missing(self, keys: Iterable[str]) -> None:
        for key in keys:
            if key not in self._shapes:
                raise InvalidInput(
                    f'The variable "{key}" is missing from "{self._shown}". Give the variables that were saved with this graph.'
                )

    def _damaged(self) -> InvalidInput:
        return InvalidInput(
            f'The variables in "{self._shown}.*" are truncated, damaged or incomplete. '
            "Copy all of the model's files again; if they come from Git, run: git lfs pull"
        )
