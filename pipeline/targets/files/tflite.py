"""What a .tflite file holds."""

import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

from opverify.pipeline.core.flow import Key, Role, Value, role_of
from opverify.pipeline.core.structure import Levels, Scale
from opverify.pipeline.targets.base import Interior, Slot
from opverify.pipeline.targets.files.flow import Entry, Metered, size_of
from opverify.pipeline.targets.files.interior import How, Made, interior_of, levels_at, levels_of

_OPAQUE = ("WHILE", "IF", "STABLEHLO_WHILE", "STABLEHLO_CASE", "READ_VARIABLE")
_JOINS = ("CONCATENATION", "PACK")
_MOVES = (
    *("RESHAPE", "TRANSPOSE", "SQUEEZE", "EXPAND_DIMS", "SLICE", "STRIDED_SLICE", "GATHER", "UNPACK", "DENSIFY"),
    *("SPLIT", "SPLIT_V", "PAD", "MIRROR_PAD", "SPACE_TO_DEPTH", "DEPTH_TO_SPACE", "SPACE_TO_BATCH_ND", *_JOINS),
)
_CASTS = ("CAST", "QUANTIZE", "DEQUANTIZE", "FAKE_QUANT")
# The axis of the output channels, in the weights of each op that has some.
_CHANNELS = {
    **dict.fromkeys(("CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED", "LSTM", "RNN", "SVDF"), 0),
    **{f"{way}DIRECTIONAL_SEQUENCE_{cell}": 0 for way in ("UNI", "BI") for cell in ("LSTM", "RNN")},
    **dict.fromkeys(("DEPTHWISE_CONV_2D", "CONV_3D", "BATCH_MATMUL", "GATHER", "EMBEDDING_LOOKUP"), -1),
}
_HOW: Mapping[str, How] = {
    **dict.fromkeys(_MOVES, "moves"),
    "": "fed",
    "VAR_HANDLE": "fed",
    "QUANTIZE": "quantises",
    "DEQUANTIZE": "repeats",
}
_NUMBERS = re.compile(r"float\d+|u?int(8|16|32|64)|complex\d+|bool")
_RANDOM = re.compile(r"RANDOM_\w+|MULTINOMIAL|Flex(Stateless)?(Random(?!Get)\w+|Multinomial|TruncatedNormal\w*)")


def read_tflite(data: bytes) -> Mapping[str, Entry]:
    schema = _schema()
    if not schema.Model.ModelBufferHasIdentifier(data, 0):
        raise ValueError("It is no .tflite file.")
    model = schema.Model.GetRootAs(Metered(data), 0)
    signatures = {each.SignatureKey().decode(): each for each in _items(model, "SignatureDefs")}
    starts = {name: each.SubgraphIndex() for name, each in signatures.items()} or {"": 0}
    # Branches and loop bodies are subgraphs too.
    inner = set(range(len(_items(model, "Subgraphs")))) - set(starts.values())
    shared = dict(pair for index in sorted(inner) for pair in _values(model, index, is_entry=False))
    entries = {}
    for name, start in starts.items():
        graph = model.Subgraphs(start)
        keys = {each.TensorIndex(): each.Name() for each in _items(signatures[name], "Inputs")} if name else {}
        ends = [(each.TensorIndex(), each.Name()) for each in _items(signatures[name], "Outputs")] if name else []
        ends = ends or [(index, None) for index in _items(graph, "Outputs")]
        entries[name] = Entry(
            dict(_values(model, start, is_entry=True)) | shared,
            {(start, index): _slot(graph.Tensors(index), keys.get(index)) for index in _items(graph, "Inputs")},
            keeps_state=_keeps_state(graph),
            allows_float16=_allows_float16(model),
            random_ops=_random_ops(model),
            outputs=tuple(_slot(graph.Tensors(index), key) for index, key in ends),
            interior=partial(_interior, data, start),
        )
    return entries


def keeps_state(data: bytes) -> bool:
    """For a file that has one way to be called."""
    return _keeps_state(_schema().Model.GetRootAs(Metered(data), 0).Subgraphs(0))


def _schema() -> Any:
    """LiteRT's, unless TensorFlow is loaded: a host that only converts may have no LiteRT."""
    package = (
        "tensorflow.lite.python" if "tensorflow" in sys.modules or not find_spec("ai_edge_litert") else "ai_edge_litert"
    )
    return import_module(f"{package}.schema_py_generated")


def _items(table: Any, field: str) -> list[Any]:
    table._tab.Bytes.spend(length := getattr(table, f"{field}Length")())
    return [getattr(table, field)(index) for index in range(length)]


@cache
def _names_in(enumeration: str) -> Mapping[int, str]:
    return {code: name for name, code in vars(getattr(_schema(), enumeration)).items() if name.isupper()}


def _values(model: Any, place: int, is_entry: bool) -> Iterator[tuple[Key, Value]]:
    graph = model.Subgraphs(place)
    tensors = _items(graph, "Tensors")
    values = {index: _stored(tensor) for index, tensor in enumerate(tensors)}
    for index in _items(graph, "Inputs"):
        values[index] = replace(values[index], role=Role.INPUT, size=0) if is_entry else Value(Role.INPUT)
    for op in _items(graph, "Operators"):
        name = _op_name(model.OperatorCodes(op.OpcodeIndex()))
        role, operands = role_of(name, _MOVES, _CASTS), _items(op, "Inputs")
        if role is not Role.COMPUTE and name not in _JOINS:
            operands = operands[1:] if name == "SPLIT" else operands[:1]
        reads = tuple((place, index) for index in operands)
        for index in _items(op, "Outputs"):
            made = replace(values[index], role=role, reads=reads, size=0)
            values[index] = Value(Role.INPUT) if name in _OPAQUE else made
        for index in _items(op, "Intermediates"):
            values[index] = Value(Role.INPUT)
    for index, value in values.items():
        yield (place, index), Value(Role.INPUT) if tensors[index].IsVariable() else value


def _stored(tensor: Any) -> Value:
    """As a constant, which it is unless something writes it."""
    dtype, size, parameters = _dtype(tensor), size_of(_items(tensor, "Shape")), tensor.Quantization()
    # A float tensor may keep the scale that calibration found for it.
    if "int" not in dtype or not parameters or not (parameters.ScaleLength() or parameters.DetailsType()):
        return Value(Role.CONSTANT, dtype, size=size)
    scale = _scale(tensor) if dtype != "int32" else None
    return Value(Role.CONSTANT, dtype, size=size, quantised=True, bounds=scale.bounds if scale else None)


def _dtype(tensor: Any) -> str:
    return _names_in("TensorType").get(tensor.Type(), "").lower()


def _scale(tensor: Any) -> Scale | None:
    dtype, parameters = _dtype(tensor), tensor.Quantization()
    if dtype in ("int8", "uint8", "int16", "int32") and parameters and parameters.ScaleLength() == 1:
        return Scale(parameters.Scale(0), parameters.ZeroPoint(0), dtype)
    return None


def _interior(data: bytes, start: int) -> Interior:
    model = _schema().Model.GetRootAs(Metered(data), 0)
    graph = model.Subgraphs(start)
    tensors = _items(graph, "Tensors")

    def made(index: int, op: str = "", operands: Sequence[int] = ()) -> Made:
        dtype, scale = _dtype(tensor := tensors[index]), _scale(tensor)
        name = (tensor.Name() or b"").partition(b";")[0].decode(errors="replace")
        tensor._tab.Bytes.spend(len(tensor.Name() or b"") // 4)
        widens = op == "CAST" and (_dtype(tensors[operands[0]]), dtype) == ("float16", "float32")
        how: How = "repeats" if widens else _HOW.get(op, "computes")
        is_readable = bool(_NUMBERS.fullmatch(dtype)) and bool(op or scale or dtype == "float16")
        return Made(str(index), name, how, tuple(map(str, operands)), scale.grid if scale else None, scale, is_readable)

    state = [replace(made(index), is_readable=False) for index, each in enumerate(tensors) if each.IsVariable()]
    found, kept = [*map(made, _items(graph, "Inputs")), *state], _items(graph, "Outputs")
    for op in _items(graph, "Operators"):
        name, operands = _op_name(model.OperatorCodes(op.OpcodeIndex())) or "CUSTOM", _items(op, "Inputs")
        found += [made(index, name, () if name in ("SHAPE", "RANK") else operands) for index in _items(op, "Outputs")]
        kept += operands if name == "ASSIGN_VARIABLE" else []
    return interior_of(found, list(map(str, kept)), _weights(model, start))


def _weights(model: Any, start: int) -> Iterator[Levels]:
    """Those of the signature, and of every branch and loop."""
    others = {each.SubgraphIndex() for each in _items(model, "SignatureDefs")} - {start}
    for graph in (each for place, each in enumerate(_items(model, "Subgraphs")) if place not in others):
        stored, axes = dict[int, int](), dict[int, int]()  # what a tensor was dequantised from, and its channels
        for op in _items(graph, "Operators"):
            name, operands = _op_name(model.OperatorCodes(op.OpcodeIndex())), _items(op, "Inputs")
            if name in ("DEQUANTIZE", "DENSIFY"):
                stored[op.Outputs(0)] = stored.get(operands[0], operands[0])
            elif name in _CHANNELS:
                axes |= {stored.get(index, index): _CHANNELS[name] for index in operands if index >= 0}
        yield from filter(None, (_levels(model, graph.Tensors(index), axis) for index, axis in axes.items()))


def _levels(model: Any, tensor: Any, axis: int) -> Levels | None:
    value, shape, buffer = _stored(tensor), _items(tensor, "Shape"), model.Buffers(tensor.Buffer())
    if not value.quantised or len(shape) < 2 or not value.size or not (buffer.DataLength() or buffer.Size()):
        return None
    dtype, parameters, data = _dtype(tensor), tensor.Quantization(), tensor._tab.Bytes
    bits = int(dtype.rpartition("int")[2])
    if bits < 8 or tensor.Sparsity() or parameters.DetailsType():
        return levels_at(bits, value.size)
    data.spend(value.size // 64)  # layers may share their weights
    raw = buffer.DataAsNumpy() if buffer.DataLength() else memoryview(data)[buffer.Offset() :]
    integers = np.frombuffer(raw, dtype, value.size).reshape(shape)
    axis = parameters.QuantizedDimension() if parameters.ScaleLength() > 1 else axis
    return levels_of(integers, parameters.ZeroPointAsNumpy(), axis)


def _slot(tensor: Any, key: bytes | None) -> Slot:
    own = tensor.Name() or b""
    names = tuple(each.decode(errors="replace") for each in (key or own, own))
    return Slot(names, tuple(_items(tensor, "ShapeSignature") or _items(tensor, "Shape")))


def _random_ops(model: Any) -> tuple[str, ...]:
    codes = _items(model, "OperatorCodes")
    names = [(each.CustomCode() or b"").decode(errors="replace") or _op_name(each) for each in codes]
    return tuple(name for name in names if _RANDOM.fullmatch(name))


def _op_name(code: Any) -> str:
    return _names_in("BuiltinOperator").get(max(code.BuiltinCode(), code.DeprecatedBuiltinCode()), "")


def _keeps_state(graph: Any) -> bool:
    return any(tensor.IsVariable() for tensor in _items(graph, "Tensors"))


def _allows_float16(model: Any) -> bool:
    """This mark lets XNNPACK compute in float16, on a processor that can."""
    marks = (each for each in _items(model, "Metadata") if each.Name() == b"reduced_precision_support")
    texts = (bytes(_items(model.Buffers(each.Buffer()), "Data")) for each in marks)
    return any(b"fp16" in text.partition(b"acc")[0] and text.endswith(b"accfp16") for text in texts)
