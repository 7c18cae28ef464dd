"""What a model has, and which hints it still needs."""

from collections import Counter
from dataclasses import dataclass

from opverify.pipeline.data.sizes import is_open
from opverify.pipeline.errors import InvalidInput
from opverify.pipeline.spec.cases import ModelCase
from opverify.pipeline.tensors import Shape


@dataclass(frozen=True)
class TensorInfo:
    name: str
    dtype: str
    shape: Shape | None  # -1 is an unknown size, and None an unknown rank


@dataclass(frozen=True)
class Inspection:
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    ops: dict[str, int]  # the most frequent first
    needed: tuple[str, ...]  # without these hints the model cannot be verified
    notes: tuple[str, ...]


def inspect_model(case: ModelCase) -> Inspection:
    """Inside a sandbox child. No op of the model runs."""
    from opverify.pipeline.graphs.loaders.nodes import every_node
    from opverify.pipeline.graphs.reference import Reference
    from opverify.pipeline.graphs.safety import refuse_side_effects
    from opverify.pipeline.prepare import open_case, with_test_folder

    model, subgraph, feeds = open_case(with_test_folder(case))
    needed, notes = [], [*model.notes, *subgraph.notes]
    shapes: dict[str, Shape | None] = {}
    try:
        refuse_side_effects(subgraph.graph_def)
        with Reference(subgraph) as reference:
            shapes = {port.name: reference.shape_of(port) for port in subgraph.outputs}
    except InvalidInput as error:
        needed.append(str(error))
    for feed in (feed for feed in feeds if not case.inputs):
        name = feed.port.name
        if feed.port.dtype == "string" and not feed.spec:
            needed.append(f'Input "{name}" is a string, which cannot be generated: --value {name}=TEXT')
        elif feed.dimensions is None and not (feed.spec and (feed.spec.file or feed.spec.images)):
            needed.append(feed.request_for_a_shape())
        elif feed.dimensions and is_open(feed.dimensions):
            notes.append(f'"{name}" is dynamic, and is tried at two sizes unless --input-shape gives the real one.')
    notes += [f'The outputs do not need the input "{port.name}".' for port in subgraph.unused]
    return Inspection(
        tuple(TensorInfo(feed.port.name, feed.port.dtype, feed.port_as_given.shape) for feed in feeds),
        tuple(TensorInfo(port.name, port.dtype, shapes.get(port.name)) for port in subgraph.outputs),
        dict(Counter(node.op for node in every_node(subgraph.graph_def)).most_common()),
        tuple(needed),
        tuple(notes),
    )
