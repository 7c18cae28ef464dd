"""A model's large weights on their way into a frozen graph and out of it, with no copy of them all."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

from onnx import GraphProto, ModelProto, TensorProto

from opverify.pipeline.core import limits, tensors
from opverify.pipeline.core.frozen import WEIGHTS_FILE, FrozenGraph
from opverify.pipeline.core.nameless import NamelessFile
from opverify.pipeline.frontends.onnx.cut import frame_of
from opverify.pipeline.frontends.onnx.unread import Unread

_ALIGNMENT = 4096  # runtimes map the file
_FRAMING_BYTES = 1024  # around one tensor's values, at most


def without_large_weights(source: ModelProto) -> tuple[ModelProto, list[TensorProto]]:
    """A copy, and those."""
    model, weights = frame_of(source), source.graph.initializer
    rest = {field.name: value for field, value in source.graph.ListFields() if field.name != "initializer"}
    model.graph.MergeFrom(GraphProto(**rest))
    model.graph.initializer.extend(each for each in weights if not _is_large(each))
    return model, list(filter(_is_large, weights))


def serialised(model: ModelProto, large: Sequence[TensorProto]) -> tuple[bytes, bytes]:
    """As a frozen graph's `data` and `weights`."""
    data = model.SerializeToString(deterministic=True)
    if not large:
        return data, b""
    if len(data) + sum(_content_of(each)[0] + _FRAMING_BYTES for each in large) <= limits.MODEL_BYTES:
        return NamelessFile.holding(itertools.chain([data], *map(_as_a_model, large))).view(), b""
    file = NamelessFile.new()
    for each in large:
        file.append(bytes(-file.size % _ALIGNMENT))
        length, pieces = _content_of(each)
        place = {"location": WEIGHTS_FILE, "offset": file.size, "length": length}
        for piece in pieces:
            file.append(piece)
        kind = {"data_type": each.data_type, "dims": each.dims, "data_location": TensorProto.EXTERNAL}
        entries = [{"key": key, "value": str(value)} for key, value in place.items()]
        model.graph.initializer.add(name=each.name, external_data=entries, **kind)
    return model.SerializeToString(deterministic=True), file.view()


def _as_a_model(tensor: TensorProto) -> Iterator[bytes]:
    """Messages that follow one another are read as one. Protobuf would copy the values twice to write this one."""
    length, pieces = _content_of(tensor)
    head = TensorProto(name=tensor.name, data_type=tensor.data_type, dims=tensor.dims).SerializeToString()
    head += _opening(TensorProto.RAW_DATA_FIELD_NUMBER, length)
    for field in (GraphProto.INITIALIZER_FIELD_NUMBER, ModelProto.GRAPH_FIELD_NUMBER):
        head = _opening(field, len(head) + length) + head
    yield head
    yield from pieces


def _opening(field: int, length: int) -> bytes:
    """Of a field of that many bytes, in protobuf's wire format."""
    *more, last = (length >> shift & 127 for shift in range(0, length.bit_length(), 7))
    return bytes([field << 3 | 2, *(each | 128 for each in more), last])


def _content_of(tensor: TensorProto) -> tuple[int, Iterable[bytes]]:
    if unread := Unread.of(tensor):
        return unread.length, unread.pieces()
    return len(content := tensor.raw_data), [content]


def parsed(graph: FrozenGraph) -> ModelProto:
    """With all its weights inside."""
    model = ModelProto.FromString(graph.data)
    for each in (each for each in model.graph.initializer if each.data_location == TensorProto.EXTERNAL):
        _, offset, length = (entry.value for entry in each.external_data)
        each.raw_data = bytes(graph.weights[int(offset) : int(offset) + int(length)])
        each.ClearField("external_data")
        each.ClearField("data_location")
    return model


def _is_large(tensor: TensorProto) -> bool:
    return math.prod(tensor.dims) >= tensors.LARGE_WEIGHTS and bool(tensor.HasField("raw_data") or Unread.of(tensor))
