"""What an .onnx file holds."""

import io
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.core.external_data import external_data_of
from opverify.pipeline.core.flow import Role, Value
from opverify.pipeline.core.limits import MODEL_BYTES
from opverify.pipeline.core.onnx_flow import FlowReader
from opverify.pipeline.targets.base import Slot
from opverify.pipeline.targets.files.flow import Entry
from opverify.pipeline.targets.files.onnx_interior import interior_of_onnx


def self_contained(path: Path) -> bytes:
    """With its weights inside, so that the runtime which gets it reads no other file."""
    from opverify.pipeline.frontends.onnx.loading import load_model, take_out_zip_maps  # a bundle's host has no onnx

    with path.open("rb") if path.is_file() else io.BytesIO() as file:
        is_the_runtimes_own = file.read(8)[4:] == b"ORTM"
    if is_the_runtimes_own:
        data = path.read_bytes()
    else:
        if path.is_file() and sum(each.stat().st_size for each in (path, *external_data_of(path))) > MODEL_BYTES:
            raise InvalidInput(f"{path} is past the limit of 2 GiB for a converted file. Give it as the source.")
        take_out_zip_maps((model := load_model(path)).graph)
        data = model.SerializeToString()
    if b"EPContext" in data:  # wherever the node is, and in either format
        raise InvalidInput(
            f"{path} has an EPContext node: a compiled graph, which can name files and libraries to load. "
            "Give the file that it was compiled from."
        )
    return data


def read_onnx(data: bytes) -> Mapping[str, Entry]:
    import onnx
    import onnx.inliner
    from google.protobuf.message import DecodeError

    try:
        model = onnx.load_model_from_string(data)
        if model.functions:
            model = onnx.inliner.inline_local_functions(model)
        graph = onnx.shape_inference.infer_shapes(model).graph
    except (DecodeError, RuntimeError, onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        raise ValueError(error) from None
    reader = FlowReader()
    keys = reader.read(graph, {}, is_entry=True)
    inputs = {keys[each.name]: _slot(each) for each in graph.input if reader.flow[keys[each.name]].role is Role.INPUT}
    ends = (each.name for each in (*graph.input, *graph.output))
    scales = {name: scale for name in ends if (scale := reader.scales.get(reader.origin(keys.get(name))))}
    for key, slot in inputs.items():
        if scale := scales.get(slot.names[0]):
            reader.flow[key] = Value(Role.INPUT, scale.dtype, quantised=True, bounds=scale.bounds)
    interior = partial(interior_of_onnx, data, {name: reader.flow[key].dtype for name, key in keys.items()}, scales)
    random = {node.op_type for node in graph.node if node.op_type.startswith(("Random", "Bernoulli", "Multinomial"))}
    return {"": Entry(reader.flow, inputs, scales, interior=interior, random_ops=tuple(sorted(random)))}


def _slot(described: Any) -> Slot:
    tensor = described.type.tensor_type
    sizes = tuple(each.dim_value if each.HasField("dim_value") else -1 for each in tensor.shape.dim)
    return Slot((described.name,), sizes if tensor.HasField("shape") else None)
