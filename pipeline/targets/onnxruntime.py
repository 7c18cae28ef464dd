"""Microsoft's ONNX Runtime, by way of tf2onnx."""

import gc
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np

from opverify.pipeline.core.errors import InvalidInput, TargetFailure, Unavailable, Unsupported, suggest
from opverify.pipeline.core.frozen import FrozenGraph, Port
from opverify.pipeline.core.precision import Precision
from opverify.pipeline.core.tensors import (
    DTYPES,
    TO_NCHW,
    TO_NHWC,
    Array,
    Tensors,
    numpy_dtype,
    shapes_agree,
    transposed,
)
from opverify.pipeline.sandbox.child import read_log
from opverify.pipeline.targets.base import Artifact, Declaration, Loaded, Slot
from opverify.pipeline.targets.binding import as_the_file_takes, as_the_source_gives, bind_inputs, bind_outputs
from opverify.pipeline.targets.blame import excuse_in, vendor_errors
from opverify.pipeline.targets.files.flow import Entry
from opverify.pipeline.targets.files.onnx import read_onnx
from opverify.pipeline.targets.files.target import FileTarget

_MODEL = "model.onnx"
_CONVERTER_DECLINES = (
    r"not supported|unsupported|not support|only supports?|not implemented|make_sure failure|must be const"
)
_LOGGED_DECLINES = {
    r'convert failed for name: ".*"\nop: "(Stateless)?Case"': "it has no translation of Case",
    r"'tfg\.(Stateless)?If' op operand #0 must be": "the condition of an If must be a boolean",
}
# tf2onnx writes an invalid model for what it cannot convert, so its refusal comes when that is loaded.
_LOAD_DECLINES = (
    r"INVALID_GRAPH|NOT_IMPLEMENTED|not a registered function|fallback to CPU|Type Error|unsupported|"
    r"not currently registered or supported"
)
_RUN_DECLINES = r"NOT_IMPLEMENTED|data type is not supported"
_LARGE_GRAPH_BYTES = 10 << 20
_LEVELS = {"none": "ORT_DISABLE_ALL", "basic": "ORT_ENABLE_BASIC", "all": "ORT_ENABLE_ALL"}
_ONNX_DTYPES = {"tensor(float)": "float32", "tensor(double)": "float64"}


@dataclass(frozen=True)
class OnnxRuntime(FileTarget):
    name = "onnxruntime"
    summary = "ONNX Runtime, through tf2onnx"
    extra = "onnxruntime"
    runtime_packages = ("onnxruntime",)
    converter_packages = ("tf2onnx", "tensorflow")
    modules = ("onnxruntime",)
    converter_modules = ("tf2onnx", "onnx", "onnxruntime")  # the last has the pass to float16
    conversion_repeats = True

    precision: Literal["float32", "float16", "int8"] = "float32"
    provider: str = "cpu"
    opset: int = 18
    optimize: Literal["none", "basic", "all"] = "all"
    threads: int = 1
    model: Path | None = None
    layout: Literal["NHWC", "NCHW"] = "NHWC"

    @property
    def declared_precision(self) -> Precision:
        return self.precision

    @property
    def optimization_level(self) -> str:
        return _LEVELS[self.optimize]

    @property
    def own_precisions(self) -> set[Precision]:
        return {self.precision, "float16-weights"} if self.model and self.precision == "float16" else {self.precision}

    def supplied_files(self) -> Mapping[str, bytes]:
        return {_MODEL: self.model.read_bytes()} if self.model else {}

    def read(self, files: Mapping[str, bytes]) -> Mapping[str, Entry]:
        return read_onnx(files[_MODEL])

    def declaration(self) -> Declaration:
        declared = super().declaration()
        return replace(declared, inputs={name: self._as_the_source(each) for name, each in declared.inputs.items()})

    def _as_the_source(self, slots: Sequence[Slot]) -> tuple[Slot, ...]:
        if self.layout == "NCHW":
            return tuple(replace(slot, shape=transposed(slot.shape, TO_NHWC)) for slot in slots)
        return tuple(slots)

    def convert(self, graph: FrozenGraph, samples: Sequence[Tensors]) -> Artifact:
        if self.model:
            return self.supplied_artifact(graph)
        if self.precision == "int8":
            raise InvalidInput("onnxruntime:precision=int8 only declares a quantised file. Name one with model=FILE.")
        if self.layout == "NCHW":
            raise InvalidInput("onnxruntime:layout=NCHW only declares a converted file's. Name one with model=FILE.")
        import tensorflow as tf
        import tf2onnx

        if self.opset not in tf2onnx.constants.OPSET_TO_IR_VERSION:
            raise InvalidInput(f"tf2onnx writes opsets up to {max(tf2onnx.constants.OPSET_TO_IR_VERSION)}.")
        if not graph.inputs:
            raise Unsupported("tf2onnx needs a graph with at least one input.")
        frugal = _frugal_optimizers() if len(graph.data) > _LARGE_GRAPH_BYTES else nullcontext()
        with frugal, _logged_refusals(), vendor_errors("tf2onnx", _CONVERTER_DECLINES):
            model, _ = tf2onnx.convert.from_graph_def(
                tf.compat.v1.GraphDef.FromString(graph.data),
                input_names=[port.tensor for port in graph.inputs],
                output_names=[port.tensor for port in graph.outputs],
                opset=self.opset,
            )
            if self.precision == "float16":
                from onnxruntime.transformers.float16 import convert_float_to_float16

                model = convert_float_to_float16(model, keep_io_types=True)
        return Artifact({_MODEL: model.SerializeToString()}, graph.inputs, graph.outputs)

    def load(self, artifact: Artifact) -> Loaded:
        return self._loaded(artifact, self._session(artifact))

    def profile(self, artifact: Artifact, inputs: Tensors) -> Mapping[str, float]:
        session = self._session(artifact, profiling=True)
        loaded = self._loaded(artifact, session)
        for _ in range(2):
            loaded.run(inputs)
        events = json.loads(Path(session.end_profiling()).read_bytes())
        # The second run's events replace the first's.
        kernels = (event for event in events if event["name"].endswith("_kernel_time"))
        return {event["name"].removesuffix("_kernel_time"): event["dur"] / 1000 for event in kernels}

    def _loaded(self, artifact: Artifact, session: Any) -> Loaded:
        takes, gives = session.get_inputs(), session.get_outputs()
        slots = self._as_the_source([_slot(argument) for argument in takes])
        inputs = bind_inputs(artifact, slots, if_channels_first="If that is meant, add the option layout=NCHW.")
        outputs = bind_outputs(artifact, [_slot(argument) for argument in gives])

        def run(tensors: Tensors) -> Tensors:
            fed = {
                arg.name: _fed(artifact, port, tensors[port.name], arg) for port, arg in zip(inputs, takes, strict=True)
            }
            with vendor_errors("ONNX Runtime", _RUN_DECLINES), _text_only("an output"):
                results = session.run(None, fed)
            found = ((port, outputs[port.name]) for port in artifact.outputs if port.name in outputs)
            return {port.name: _read(artifact, port, results[index], gives[index]) for port, index in found}

        provider = session.get_providers()[0]
        device = None if provider == "CPUExecutionProvider" else provider
        precision = self.with_the_file(self.precision, artifact)
        if not device and (precision, artifact.contents.precision) == ("float16", "float16-weights"):
            precision = "float16-weights"  # another provider may narrow the arithmetic too
        moved = _channels_first(run, artifact) if self.layout == "NCHW" else run
        return Loaded(moved, precision, device, self.file_notes(precision, artifact, inputs))

    def _session(self, artifact: Artifact, profiling: bool = False) -> Any:
        import onnxruntime as ort

        available = {_short(provider): provider for provider in ort.get_available_providers()}
        wanted = _short(self.provider)
        if wanted not in available:
            raise Unavailable(f'This ONNX Runtime has no provider "{self.provider}". {suggest(wanted, available)}')
        options = ort.SessionOptions()
        options.enable_profiling = profiling
        options.intra_op_num_threads = self.threads
        options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, self.optimization_level)
        if not self.with_the_file(self.precision, artifact).startswith("int8"):
            # It would quantise the float weights and biases that stand between a source's own FakeQuant ops.
            options.add_session_config_entry("session.disable_quant_qdq", "1")
        provider = (available[wanted], {"use_tf32": "0"} if wanted == "cuda" else {})
        if wanted != "cpu":
            _require_started(provider)
            options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        with vendor_errors("ONNX Runtime", _LOAD_DECLINES, InvalidInput if artifact.supplied else TargetFailure):
            session = ort.InferenceSession(artifact.files[_MODEL], options, providers=[provider], enable_fallback=False)
        if session.get_providers()[0] != available[wanted]:
            raise _not_started(available[wanted])
        session.disable_fallback()
        return session


def _require_started(provider: tuple[str, dict[str, str]]) -> None:
    """Try a trivial graph: a provider that lacks its libraries is dropped, and then seems to decline every op."""
    import onnxruntime as ort
    from onnxruntime.datasets import get_example

    with vendor_errors(provider[0], "(?!)", Unavailable):
        started = ort.InferenceSession(get_example("mul_1.onnx"), providers=[provider]).get_providers()
    if provider[0] not in started:
        raise _not_started(provider[0])


def _not_started(provider: str) -> Unavailable:
    cause = excuse_in(read_log(), "It", ()) or "The log may say why."
    return Unavailable(f"ONNX Runtime could not start {provider}, and would run on the CPU instead. {cause}")


def _channels_first(run: Callable[[Tensors], Tensors], artifact: Artifact) -> Callable[[Tensors], Tensors]:
    """tf2onnx moves the channels of inputs and of outputs separately, so an output's shape must show that it did."""
    shapes = {port.name: port.shape for port in artifact.outputs}

    def restored(name: str, values: Array) -> Array:
        was_moved = not shapes_agree(values.shape, shapes[name])
        fits = shapes_agree(transposed(values.shape, TO_NHWC), shapes[name])
        return values.transpose(TO_NHWC) if was_moved and fits else values

    def run_moved(tensors: Tensors) -> Tensors:
        moved = {name: values.transpose(TO_NCHW) if values.ndim == 4 else values for name, values in tensors.items()}
        return {name: restored(name, values) for name, values in run(moved).items()}

    return run_moved


@contextmanager
def _frugal_optimizers() -> Iterator[None]:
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


@contextmanager
def _logged_refusals() -> Iterator[None]:
    """For some graphs that it does not take, tf2onnx raises an error that says nothing of the cause."""
    try:
        yield
    except TargetFailure:
        for pattern, cause in _LOGGED_DECLINES.items():
            if re.search(pattern, read_log()):
                raise Unsupported(f"tf2onnx declines the graph: {cause}.") from None
        raise


@contextmanager
def _text_only(holder: str) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError:
        raise Unsupported(f"ONNX Runtime's Python API exchanges only UTF-8, and {holder} has other bytes.") from None


def _short(provider: str) -> str:
    return provider.lower().removesuffix("executionprovider")


def _slot(argument: Any) -> Slot:
    return Slot((argument.name,), tuple(size if isinstance(size, int) else -1 for size in argument.shape))


def _fed(artifact: Artifact, port: Port, values: Array, argument: Any) -> Array:
    if port.dtype == "string":
        with _text_only(f'"{port.name}"'):
            return np.array([text.decode() for text in values.ravel()], dtype=object).reshape(values.shape)
    if port.dtype == "bfloat16":
        raise Unsupported(f'ONNX Runtime\'s Python API cannot feed the bfloat16 input "{port.name}".')
    if values.dtype.kind == "f" and (scale := artifact.contents.scales.get(argument.name)):
        return np.require(scale.quantised(values), requirements="C")
    dtype = _ONNX_DTYPES.get(argument.type, argument.type[len("tensor(") : -1])
    if dtype not in DTYPES or dtype == "bfloat16":
        raise Unsupported(f'ONNX Runtime\'s Python API cannot feed "{port.name}" as {argument.type}.')
    return as_the_file_takes(artifact, port, values, numpy_dtype(dtype))


def _read(artifact: Artifact, port: Port, result: Any, argument: Any) -> Array:
    values, scale = np.asarray(result), artifact.contents.scales.get(argument.name)
    return scale.real(values) if scale and "float" in port.dtype else as_the_source_gives(artifact, port, values)
