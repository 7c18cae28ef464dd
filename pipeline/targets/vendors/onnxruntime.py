"""tf2onnx, and ONNX Runtime's sessions."""

import gc
import json
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from opverify.pipeline.targets.vendors import Array, Files, Shape, Slot, Wanted, samples_in
from opverify.pipeline.targets.vendors.wide import Wiring, wide_ops


def convert(files: Files, inputs: Sequence[str], outputs: Sequence[str], opset: int, optimize: bool = True) -> Files:
    import tensorflow as tf
    import tf2onnx

    graph = tf.compat.v1.GraphDef.FromString(files["model.pb"])
    options = {"input_names": inputs, "output_names": outputs, "opset": opset}
    if (tables := taken_out_tables(graph)) or not optimize:  # as its command does: from_graph_def takes neither
        options |= {} if optimize else {"optimizers": {}}
        with tf.Graph().as_default():
            tf.import_graph_def(graph, name="")
            graph = tf2onnx.tf_loader.tf_optimize(inputs, outputs, graph)
        model, _ = tf2onnx.convert._convert_common(graph, continue_on_error=True, initialized_tables=tables, **options)
    else:
        model, _ = tf2onnx.convert.from_graph_def(graph, **options)
    return {"model.onnx": model.SerializeToString()}


def taken_out_tables(graph: Any) -> dict[bytes, list[Array]]:
    """The keys and values of each lookup table, by its shared name. The graph no longer imports them."""
    import tensorflow as tf

    nodes, tables = {node.name: node for node in graph.node}, {}
    for node in (node for node in graph.node if "HashTable" in node.op and "value_shape" in node.attr):
        raise NotImplementedError(f"{node.op} is not supported")  # it would trip on that attribute before it says so
    for node in (node for node in graph.node if node.op == "LookupTableImportV2"):
        table, *contents = (nodes[name] for name in node.input)
        tables[table.attr["shared_name"].s] = [tf.make_ndarray(each.attr["value"].tensor) for each in contents]
        node.CopyFrom(type(node)(name=node.name, op="NoOp"))
    return tables


def to_float16(files: Files, wiring: Wiring = (), wide: Sequence[str] = ()) -> Files:
    import onnx
    from onnxruntime.transformers.float16 import convert_float_to_float16

    model = onnx.load_from_string(files["model.onnx"])
    kept, own = wide_nodes(model, wiring, wide), {node.name for node in model.graph.node}
    model = convert_float_to_float16(model, keep_io_types=True, node_block_list=kept)
    if wide:
        undo_round_trips(model.graph, own)
    return {"model.onnx": model.SerializeToString()}


def undo_round_trips(graph: Any, own_nodes: set[str]) -> None:
    """It rounds a tensor to float16 even on its way from one float32 node to the next."""
    casts = {node.output[0]: node for node in graph.node if node.op_type == "Cast" and node.name not in own_nodes}
    for back in (node for node in casts.values() if node.input[0] in casts and node.attribute[0].i == 1):  # to FLOAT
        back.op_type, back.input[0] = "Identity", casts[back.input[0]].input[0]
        back.ClearField("attribute")


def wide_nodes(model: Any, wiring: Wiring, wide: Sequence[str]) -> list[str]:
    return wide_ops([(node.name, node.output, node.input) for node in model.graph.node], wiring, wide) if wide else []


def quantise(
    files: Files,
    inputs: Sequence[str],
    calibration: Mapping[str, Array],
    per_channel: bool,
    activations: str,
    wiring: Wiring = (),
    wide: Sequence[str] = (),
) -> Files:
    import onnx
    from onnxruntime.quantization import QuantType, quantize_static

    if quantises_its_activations(files):
        return files  # the runtime makes integer kernels of them
    reader = calibration_reader(files, inputs, calibration)
    options = {"per_channel": per_channel, "activation_type": QuantType[activations]}
    options["nodes_to_exclude"] = kept = wide_nodes(onnx.load(plain := preprocessed(files)), wiring, wide)
    # With weights of all eight bits, its sums of int8 products saturate on x86-64 without VNNI.
    quantize_static(plain, "model.onnx", reader, reduce_range=activations == "QInt8", **options)
    return {"model.onnx": shielded(onnx.load("model.onnx"), kept).SerializeToString()}


def shielded(model: Any, kept: Sequence[str]) -> Any:
    """A session quantises float weights that stand right between two quantisers. A sum of one term parts them."""
    import onnx

    nodes = model.graph.node
    dequantised = {node.output[0] for node in nodes if node.op_type == "DequantizeLinear"}
    for place, node in reversed([*enumerate(nodes)]):
        if (
            node.name in kept
            and node.op_type in ("Conv", "ConvTranspose", "Gemm", "MatMul")
            and node.input[0] in dequantised
        ):
            apart = f"{node.name}/apart"
            operand, node.input[0] = node.input[0], apart
            nodes.insert(place, onnx.helper.make_node("Sum", [operand], [apart], apart))
    return model


def quantises_its_activations(files: Files) -> bool:
    import onnx

    graph = onnx.load_from_string(files["model.onnx"]).graph
    weights = {each.name for each in graph.initializer}
    quantisers = ("QuantizeLinear", "DynamicQuantize", "QLinear")
    return any(node.op_type.startswith(quantisers) and node.input[0] not in weights for node in graph.node)


def calibration_reader(files: Files, inputs: Sequence[str], calibration: Mapping[str, Array]) -> Any:
    import onnx
    from onnxruntime.quantization import CalibrationDataReader

    taken = {each.name for each in onnx.load_from_string(files["model.onnx"]).graph.input}
    samples = samples_in(calibration, inputs)

    class Reader(CalibrationDataReader):  # type: ignore[misc]
        def get_next(self) -> dict[str, Array]:
            return {name: stored(each, each.dtype.name) for name, each in next(samples, {}).items() if name in taken}

    return Reader()


def quantise_weights(files: Files, per_channel: bool, wiring: Wiring = (), wide: Sequence[str] = ()) -> Files:
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    kept = wide_nodes(onnx.load(plain := preprocessed(files)), wiring, wide)
    kept += [f"{name}_MatMul" for name in kept]  # what it makes of a Gemm
    quantize_dynamic(plain, "model.onnx", per_channel=per_channel, reduce_range=True, nodes_to_exclude=kept)
    return {"model.onnx": Path("model.onnx").read_bytes()}


def preprocessed(converted: Files) -> str:
    """As the quantiser asks. It folds a normalisation into its convolution, for one."""
    from onnxruntime.quantization import quant_pre_process

    Path("converted.onnx").write_bytes(converted["model.onnx"])
    quant_pre_process("converted.onnx", "float.onnx", skip_symbolic_shape=True)  # that gives up on many open sizes
    return "float.onnx"


def opsets() -> list[int]:
    from tf2onnx.constants import OPSET_TO_IR_VERSION

    return list(OPSET_TO_IR_VERSION)


@contextmanager
def frugal_optimizers() -> Iterator[None]:
    """tf2onnx's own. It copies the graph for each, and uncollected those copies take 60 times the model's size."""
    from tf2onnx.optimizer import _get_optimizers

    def after_collecting(factory: Callable[[], Any]) -> Any:
        gc.collect()
        return factory()

    factories = _get_optimizers()  # from_graph_def has no argument for them
    own = dict(factories)
    factories.update({name: partial(after_collecting, factory) for name, factory in own.items()})
    try:
        yield
    finally:
        factories.update(own)


def providers() -> dict[str, str]:
    import onnxruntime as ort

    return {name.lower().removesuffix("executionprovider"): name for name in ort.get_available_providers()}


def forbid_tf32() -> None:
    """The provider for TensorRT has no option for it. NVIDIA's libraries read this when they load."""
    os.environ["NVIDIA_TF32_OVERRIDE"] = "0"


def starts(provider: str, provider_options: Mapping[str, str]) -> bool:
    """Try a trivial graph: a provider that lacks its libraries is dropped, and then seems to decline every op."""
    import onnxruntime as ort
    from onnxruntime.datasets import get_example

    forbid_tf32()
    session = ort.InferenceSession(get_example("mul_1.onnx"), providers=[(provider, provider_options)])
    return provider in session.get_providers()


def as_a_session_takes(files: Files) -> bytes | str:
    """It finds external data only beside a file, and maps it, so each model has a folder of its own."""
    if len(files) == 1:
        return files["model.onnx"]
    folder = Path(tempfile.mkdtemp(dir=Path.cwd()))
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return str(folder / "model.onnx")


class Model:
    def __init__(
        self,
        files: Files,
        provider: str,
        provider_options: Mapping[str, str],
        options: Mapping[str, object],
        level: str,
        config: Mapping[str, str],
    ) -> None:
        import onnxruntime as ort

        forbid_tf32()
        settings = ort.SessionOptions()
        settings.graph_optimization_level = getattr(ort.GraphOptimizationLevel, level)
        for name, value in options.items():
            setattr(settings, name, value)
        for name, value in config.items():
            settings.add_session_config_entry(name, value)
        self.session = self.started(as_a_session_takes(files), settings, provider, provider_options)
        self.session.disable_fallback()
        self.takes, self.gives = self.session.get_inputs(), self.session.get_outputs()
        self.inputs, self.outputs = list(map(slot, self.takes)), list(map(slot, self.gives))

    def started(self, model: bytes | str, settings: Any, provider: str, provider_options: Mapping[str, str]) -> Any:
        import onnxruntime as ort

        chosen = [(providers()[provider], provider_options)]
        return ort.InferenceSession(model, settings, providers=chosen, enable_fallback=False)

    def feed(self, arrays: Sequence[Array]) -> dict[str, Array]:
        return {each.name: stored(values, dtype_of(each)) for each, values in zip(self.takes, arrays, strict=True)}

    def run(self, fed: Mapping[str, Array], wanted: Wanted) -> dict[str, Array]:
        results = self.session.run(None, fed)
        return {key: np.asarray(results[place]) for key, place in wanted.items()}


class Inspected(Model):
    def __init__(self, files: Files, handles: Sequence[str], stand_in: bytes, **options: Any) -> None:
        # More of ModelProto.graph.output.name, which protobuf merges in. A device's host has no onnx to edit it with.
        outputs = b"".join(proto_field(12, proto_field(1, name.encode())) for name in handles)
        super().__init__({"model.onnx": (stand_in or files["model.onnx"]) + proto_field(7, outputs)}, **options)
        del self.outputs[len(self.outputs) - len(handles) :]
        self.ends = [name for (name,), _ in self.outputs]
        places = enumerate(handles, len(self.outputs))
        self.inner = {name: place for place, name in places if self.gives[place].type.startswith("tensor")}


def proto_field(number: int, content: bytes) -> bytes:
    length = (len(content) >> shift & 127 | 128 for shift in (0, 7, 14, 21))
    return bytes([number << 3 | 2, *length, 0]) + content


class Adapted:
    """A model whose inputs and outputs are quantised, or have their channels first, where the source's are not."""

    def __init__(
        self,
        model: Model,
        scales: Mapping[str, tuple[float, int]],  # the step and the zero point, by the file's name
        channels_first: bool,
        source_outputs: Mapping[str, tuple[str, Shape | None]],
    ) -> None:
        self.model, self.scales, self.channels_first, self.source = model, scales, channels_first, source_outputs
        self.takes, self.outputs = model.takes, model.outputs
        self.inputs = [(names, self.channels_last(shape) or shape) for names, shape in model.inputs]

    def channels_last(self, shape: Shape | None) -> Shape | None:
        return (shape[0], *shape[2:], shape[1]) if self.channels_first and shape and len(shape) == 4 else None

    def feed(self, arrays: Sequence[Array]) -> dict[str, Array]:
        fed = []
        for each, values in zip(self.takes, arrays, strict=True):
            if each.name in self.scales and values.dtype.kind == "f":
                (step, zero), limits = self.scales[each.name], np.iinfo(dtype_of(each))
                values = np.clip(np.rint(values / step + zero), limits.min, limits.max)
            fed.append(values.transpose(0, 3, 1, 2) if self.channels_last(values.shape) else values)
        return self.model.feed(fed)

    def run(self, fed: Mapping[str, Array], wanted: Wanted) -> dict[str, Array]:
        results = self.model.run(fed, wanted)
        for key, values in results.items():
            dtype, shape = self.source.get(key, ("", None))
            if "float" in dtype and (scale := self.scales.get(self.model.gives[wanted[key]].name)):
                values = np.asarray((values.astype(np.float32) - scale[1]) * np.float32(scale[0]))
            # tf2onnx moves the channels of inputs and of outputs separately, so the shape must show that it did.
            moved = self.channels_last(values.shape)
            is_moved = moved and shape and has_shape(moved, shape) and not has_shape(values.shape, shape)
            results[key] = values.transpose(0, 2, 3, 1) if is_moved else values
        return results


def has_shape(sizes: Shape, shape: Shape) -> bool:
    return len(sizes) == len(shape) and all(due in (size, -1) for size, due in zip(sizes, shape, strict=True))


def slot(argument: Any) -> Slot:
    return (argument.name,), tuple(size if isinstance(size, int) else -1 for size in argument.shape)


def dtype_of(argument: Any) -> str:
    name: str = argument.type.removeprefix("tensor(").removesuffix(")")
    return {"float": "float32", "double": "float64"}.get(name, name)


def stored(values: Array, dtype: str) -> Array:
    if values.dtype == object:
        return np.array([text.decode() for text in values.ravel()], dtype=object).reshape(values.shape)
    return np.require(values, dtype, "C")


def kernel_times(model: Model) -> dict[str, float]:
    """The milliseconds of each node in the last run, which ends the profile."""
    events = json.loads(Path(model.session.end_profiling()).read_bytes())
    kernels = (event for event in events if event["name"].endswith("_kernel_time"))
    return {event["name"].removesuffix("_kernel_time"): event["dur"] / 1000 for event in kernels}
