"""OpenVINO's front ends for TensorFlow and ONNX, and its runtime."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from opverify.pipeline.targets.vendors import Array, Files, Slot, Wanted, samples_in
from opverify.pipeline.targets.vendors.wide import Wiring, wide_ops


@cache
def frontends() -> Any:
    from openvino.frontend import FrontEndManager

    return FrontEndManager()


@cache
def core() -> Any:
    import openvino as ov

    return ov.Core()


def convert(files: Files, outputs: Sequence[str], compress_to_fp16: bool, named: Sequence[str] = ()) -> Files:
    Path("model.pb").write_bytes(files["model.pb"])
    frontend = frontends().load_by_framework("tf")
    source = frontend.load("model.pb")
    # Left alone, it keeps only the tensors that nothing reads, in an order of its own.
    source.override_all_outputs([source.get_place_by_tensor_name(tensor) for tensor in (*outputs, *named)])
    model = frontend.convert(source)
    # Only outputs are sure to keep their names while it moves transposes about, so these were outputs until now.
    for name, result in zip(named, model.get_results()[len(outputs) :], strict=True):
        port = result.input_value(0)
        while port.get_node().get_type_name() == "Transpose":
            port = port.get_node().input_value(0)
        model.remove_result(result)
        port.get_tensor().add_names({f"{name}/result"})
    return saved(model, compress_to_fp16)


def convert_onnx(files: Files, compress_to_fp16: bool) -> Files:
    for name, content in files.items():
        Path(name).write_bytes(content)
    frontend = frontends().load_by_framework("onnx")
    return saved(frontend.convert(frontend.load("model.onnx")), compress_to_fp16)


def quantise(
    files: Files, inputs: Sequence[str], calibration: Mapping[str, Array], wiring: Wiring = (), wide: Sequence[str] = ()
) -> Files:
    import nncf
    from nncf.quantization.range_estimator import RangeEstimatorParametersSet

    model = opened(files)
    quantisers = (node for node in model.get_ops() if node.get_type_name() == "FakeQuantize")
    if any(node.input_value(0).get_node().get_type_name() != "Constant" for node in quantisers):
        return files  # it was trained with these ranges, and the runtime makes integer kernels of them
    takes = {name: each for each in model.inputs for name in inputs if name in each.get_names()}

    class Samples:  # it goes through them more than once
        def __iter__(self) -> Iterator[dict[str, Any]]:
            for sample in samples_in(calibration, inputs):
                yield {name: stored(sample[name], each.get_element_type()) for name, each in takes.items()}

    settings = nncf.AdvancedQuantizationParameters(
        overflow_fix=nncf.OverflowFix.ENABLE,  # in every layer, or its sums saturate on x86-64 without VNNI
        activations_range_estimator_params=RangeEstimatorParametersSet.MINMAX,  # its default clips half the samples
    )
    options = {"subset_size": len(calibration) // len(inputs), "ignored_scope": ignored_scope(model, wiring, wide)}
    return saved(nncf.quantize(model, nncf.Dataset(Samples()), advanced_parameters=settings, **options))


def quantise_weights(files: Files, wiring: Wiring = (), wide: Sequence[str] = ()) -> Files:
    import nncf

    return saved(nncf.compress_weights(model := opened(files), ignored_scope=ignored_scope(model, wiring, wide)))


def ignored_scope(model: Any, wiring: Wiring, wide: Sequence[str]) -> Any:
    import nncf

    if not wide:
        return None
    # Its ops take each other's names, so they are known by their tensors.
    nodes = [
        node for node in model.get_ordered_ops() if node.get_type_name() not in ("Constant", "Parameter", "Result")
    ]
    ops = [
        (
            f"#{node.get_friendly_name()}",
            [name for port in node.outputs() for name in (f"#{handle(port)}", *port.get_names())],
            [f"#{handle(port)}" for port in node.input_values()],
        )
        for node in nodes
    ]
    return nncf.IgnoredScope(names=[name[1:] for name in wide_ops(ops, wiring, wide)], validate=False)


def opened(converted: Files) -> Any:
    import openvino as ov

    return core().read_model(converted["model.xml"], ov.Tensor(np.frombuffer(converted["model.bin"], "u1").copy()))


def saved(converted: Any, compress_to_fp16: bool = False) -> Files:
    import openvino as ov

    ov.save_model(converted, "model.xml", compress_to_fp16=compress_to_fp16)
    return {name: Path(name).read_bytes() for name in ("model.xml", "model.bin")}


def read_model(files: Files) -> Any:
    for name, content in files.items():
        Path(name).write_bytes(content)
    return core().read_model(Path("model.xml").absolute())


class Model:
    def __init__(self, model: Any, device: str, config: Mapping[str, object], if_known: Mapping[str, object]) -> None:
        self.inputs, self.outputs = slots(model.inputs), slots(model.outputs)
        known = core().get_property(device, "SUPPORTED_PROPERTIES")
        more = {key: value for key, value in if_known.items() if key in known}
        self.compiled = core().compile_model(model, device, {**more, **config})
        self.request = self.compiled.create_infer_request()
        self.types = [each.get_element_type() for each in self.compiled.inputs]

    def feed(self, arrays: Sequence[Array]) -> list[Any]:
        return list(map(stored, arrays, self.types))

    def run(self, fed: list[Any], wanted: Wanted) -> dict[str, Array]:
        self.request.infer(fed)
        return {key: values_of(self.request.get_output_tensor(place)) for key, place in wanted.items()}


class Inspected(Model):
    def __init__(self, model: Any, handles: Sequence[str], **options: Any) -> None:
        ports = {handle(each): each for node in model.get_ops() for each in node.outputs()}
        model.add_outputs([ports[each] for each in handles if each in ports])
        self.ends = [handle(each.input_value(0)) for each in model.get_results()]
        self.inner = {each: place for place, each in enumerate(self.ends)}
        super().__init__(model, **options)


def handle(port: Any) -> str:
    return f"{port.get_node().get_friendly_name()}:{port.get_index()}"


def slots(ends: Any) -> list[Slot]:
    found = []
    for each in ends:
        shape = each.get_partial_shape()
        sizes = tuple(size.get_length() if size.is_static else -1 for size in shape) if shape.rank.is_static else None
        found.append((tuple(sorted(each.get_names())), sizes))
    return found


def stored(values: Array, kind: Any) -> Any:
    import openvino as ov

    if values.dtype == object:
        return values.astype(bytes)
    if kind == ov.Type.bf16:  # NumPy has none, so round float32 to its upper half
        bits = values.astype(np.float32, order="C").view(np.uint32)
        upper = np.asarray((bits + 0x7FFF + (bits >> 16 & 1)) >> 16, np.uint16)
        return ov.Tensor(upper.view(np.float16), values.shape, kind)
    return np.require(values, kind.to_dtype(), "C")


def values_of(tensor: Any) -> Array:
    kind = tensor.get_element_type().get_type_name()
    values = np.array(tensor.bytes_data if kind == "string" else tensor.data)
    return np.asarray(values.view(np.uint16).astype(np.uint32) << 16).view(np.float32) if kind == "bf16" else values


def node_times(model: Model) -> dict[str, float]:
    """The mean milliseconds of each node, with PERF_COUNT."""
    ran = (node for node in model.request.get_profiling_info() if node.status == type(node.status).EXECUTED)
    return {node.node_name: node.real_time.total_seconds() * 1000 for node in ran}
