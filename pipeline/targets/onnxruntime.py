"""Microsoft's ONNX Runtime. A TensorFlow source comes by way of tf2onnx."""

import platform
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Literal

from opverify.pipeline.core.errors import InvalidInput, TargetFailure, Unavailable, Unsupported, suggest
from opverify.pipeline.core.frozen import FrozenGraph, Port
from opverify.pipeline.core.precision import Precision
from opverify.pipeline.core.source_formats import ONNX, TENSORFLOW
from opverify.pipeline.core.tensors import (
    DTYPES,
    TO_NHWC,
    Array,
    Tensors,
    numpy_dtype,
    transposed,
)
from opverify.pipeline.sandbox.child import read_log
from opverify.pipeline.targets.base import Artifact, Contents, Declaration, Loaded, Remedy, Script, Slot
from opverify.pipeline.targets.binding import (
    as_text,
    as_the_file_takes,
    as_the_source_gives,
    bind_inputs,
    bind_outputs,
)
from opverify.pipeline.targets.blame import excuse_in, vendor_errors
from opverify.pipeline.targets.emulation import ArmCpu, Emulable
from opverify.pipeline.targets.files.flow import Entry
from opverify.pipeline.targets.files.onnx import read_onnx, self_contained
from opverify.pipeline.targets.inspection import Inspection
from opverify.pipeline.targets.quantising import QuantisingTarget, flattened, widened
from opverify.pipeline.targets.vendors import Files, onnxruntime

_MODEL = "model.onnx"
_OPSET = 18
_CONVERTER_DECLINES = (
    r"not supported|unsupported|not support|only supports?|not implemented|make_sure failure|must be const"
)
_LOGGED_DECLINES = {
    r'convert failed for name: ".*"\nop: "(Stateless)?Case"': "it has no translation of Case",
    r"'tfg\.(Stateless)?If' op operand #0 must be": "the condition of an If must be a boolean",
    r"KeyError: tf\.qu?int": "it has no quantised dtypes",
}
# tf2onnx writes an invalid model for what it cannot convert, so its refusal comes when that is loaded.
LOAD_DECLINES = (
    r"INVALID_GRAPH|NOT_IMPLEMENTED|not a registered function|fallback to CPU|Type Error|unsupported|"
    r"not currently registered or supported|(is|are) not supported|only \*guarantees\* support|"
    r"Failed to construct locale"
)
_RUN_DECLINES = r"NOT_IMPLEMENTED|data type is not supported|No corresponding Numpy type"
_LARGE_GRAPH_BYTES = 10 << 20
_LEVELS = {"none": "ORT_DISABLE_ALL", "basic": "ORT_ENABLE_BASIC", "all": "ORT_ENABLE_ALL"}
_UNOPTIMISED = Remedy({"tf2onnx_optimize": "false"}, "tf2onnx's optimisers are switched off.")


@dataclass(frozen=True)
class OnnxRuntime(Emulable, QuantisingTarget):
    name = "onnxruntime"
    summary = "ONNX Runtime; a TensorFlow source goes through tf2onnx"
    extra = "onnxruntime"
    formats = (TENSORFLOW, ONNX)
    runtime_packages: ClassVar[tuple[str, ...]] = ("onnxruntime",)
    converter_packages = ("tf2onnx", "tensorflow")
    modules = ("onnxruntime",)
    converter_modules = ("tf2onnx", "onnx", "onnxruntime")  # the last has the pass to float16
    reader_modules = ("onnx",)
    conversion_repeats = True

    precision: Literal["float32", "float16", "int8-weights", "int8"] = "float32"
    provider: str = "cpu"
    """Such as `cuda`. Builds such as `onnxruntime-openvino` count as `onnxruntime`."""
    opset: int = _OPSET
    """For tf2onnx."""
    optimize: Literal["none", "basic", "all"] = "all"
    """Its `graph_optimization_level`, which the application must set too."""
    threads: int = 1
    model: Path | None = None
    layout: Literal["NHWC", "NCHW"] = "NHWC"
    """`NCHW` for a file made with tf2onnx's `--inputs-as-nchw`: 4-D inputs are fed channels first."""
    calibration: Path | None = None
    activations: Literal["int8", "int16"] = "int8"
    """`int16` beside `precision=int8` is 16x8."""
    scales: Literal["channel", "tensor"] = "channel"
    """Of quantised weights."""
    emulate: ArmCpu | None = None
    tf2onnx_optimize: bool = True
    """The converter's. Mends a constant that is wrongly fused as a bias if false."""

    @property
    def declared_precision(self) -> Precision:
        return self.precision

    @property
    def own_precisions(self) -> set[Precision]:
        return {self.precision, "float16-weights"} if self.model and self.precision == "float16" else {self.precision}

    @property
    def widens(self) -> bool:
        return self.precision != "float32" and not self.model

    @property
    def takes_weights_apart(self) -> bool:
        return self.precision == "float32" or self.is_supplied

    def hands_on(self, format: str) -> bool:
        return format == ONNX and not self.shows_inner_tensors

    def remedies(self, format: str) -> Sequence[Remedy]:
        levels = [*_LEVELS]
        lower = [_at_the_level(each) for each in reversed(levels[: levels.index(self.optimize)])]
        return [_UNOPTIMISED] * (format == TENSORFLOW and not self.model and self.tf2onnx_optimize) + lower

    def supplied_files(self) -> Mapping[str, bytes]:
        return {_MODEL: self_contained(self.model)} if self.model else {}

    def read(self, files: Mapping[str, bytes]) -> Mapping[str, Entry]:
        return read_onnx(files[_MODEL])

    def declaration(self) -> Declaration:
        declared = super().declaration()
        if self.layout == "NHWC":
            return declared
        moved = {
            name: tuple(replace(slot, shape=transposed(slot.shape, TO_NHWC)) for slot in slots)
            for name, slots in declared.inputs.items()
        }
        return replace(declared, inputs=moved)

    def convert(self, graph: FrozenGraph, samples: Sequence[Tensors]) -> Artifact:
        if graph.format == ONNX and (self.layout, self.opset) != ("NHWC", _OPSET):
            option = "layout" if self.layout == "NCHW" else "opset"
            raise InvalidInput(
                f"onnxruntime:{option} is for what tf2onnx writes, and an ONNX source keeps its own. Leave it out."
            )
        if self.model:
            return self.supplied_artifact(graph)
        self.refuse_unless_calibrating(calibration=bool(self.calibration), activations=self.activations != "int8")
        if self.layout == "NCHW":
            raise InvalidInput("onnxruntime:layout=NCHW only declares a converted file's. Name one with model=FILE.")
        files = graph.files if graph.format == ONNX else self._translated(graph)
        for quantiser in self._quantisers(graph, samples):
            with vendor_errors("ONNX Runtime's quantiser", f"{LOAD_DECLINES}|{_CONVERTER_DECLINES}"):
                files = quantiser(files)
        return Artifact(files, graph.inputs, graph.outputs, contents=Contents(left_in_float=self.left_in_float(files)))

    def _translated(self, graph: FrozenGraph) -> Files:
        if self.opset not in (opsets := onnxruntime.opsets()):
            raise InvalidInput(f"tf2onnx writes opsets up to {max(opsets)}.")
        if not graph.inputs:
            raise Unsupported("tf2onnx needs a graph with at least one input.")
        frugal = onnxruntime.frugal_optimizers() if len(graph.data) > _LARGE_GRAPH_BYTES else nullcontext()
        with frugal, _logged_refusals(), vendor_errors("tf2onnx", _CONVERTER_DECLINES):
            return self._translator(graph)(graph.files)

    def load(self, artifact: Artifact) -> Loaded:
        return self._loaded(artifact, self._started(artifact, self._loader(artifact)))

    def profile(self, artifact: Artifact, inputs: Tensors) -> Mapping[str, float]:
        model = self._started(artifact, self._loader(artifact, enable_profiling=True))
        loaded = self._loaded(artifact, model)
        for _ in range(2):
            loaded.run(inputs)
        return onnxruntime.kernel_times(model)

    def script(self, graph: FrozenGraph, samples: Sequence[Tensors], artifact: Artifact) -> Script:
        if artifact.supplied:
            return Script(artifact.files, (self._loader(artifact), *self._adapters(artifact)), ("inputs", "outputs"))
        translators = [] if graph.format == ONNX else [self._translator(graph)]
        steps: tuple[partial[Any], ...] = (*translators, *self._quantisers(graph, samples), self._loader(artifact))
        return Script(graph.files, steps, ("inputs", "outputs"))

    def _translator(self, graph: FrozenGraph) -> partial[Files]:
        inputs, outputs = ([port.tensor for port in ports] for ports in (graph.inputs, graph.outputs))
        translator = partial(onnxruntime.convert, inputs=inputs, outputs=outputs, opset=self.opset)
        return translator if self.tf2onnx_optimize else partial(translator, optimize=False)

    def _quantisers(self, graph: FrozenGraph, samples: Sequence[Tensors]) -> list[partial[Files]]:
        per_channel = self.scales == "channel"
        if self.precision == "float16":
            return [widened(partial(onnxruntime.to_float16), graph)]
        if self.precision != "int8":
            of_weights = widened(partial(onnxruntime.quantise_weights, per_channel=per_channel), graph)
            return [of_weights] * (self.precision == "int8-weights")
        inputs = [port.in_the_file(graph.format) for port in graph.inputs]
        calibration = flattened(graph, self.samples_to_calibrate(graph, samples))
        quantise = partial(onnxruntime.quantise, inputs=inputs, calibration=calibration, per_channel=per_channel)
        return [widened(partial(quantise, activations=f"Q{self.activations.capitalize()}"), graph)]

    def _loader(self, artifact: Artifact, **options: object) -> partial[onnxruntime.Model]:
        provider = self.provider.lower().removesuffix("executionprovider")
        config = {} if provider == "cpu" else {"session.disable_cpu_ep_fallback": "1"}
        if artifact.format == ONNX:  # its own quantisers are there to become integer kernels, but nothing else is
            config["session.qdq_matmulnbits_accuracy_level"] = "1"
            config["optimization.disable_specified_optimizers"] = "WeightBiasQuantization"
        elif not self.with_the_file(self.precision, artifact).startswith("int8"):
            # It would quantise the float weights and biases that stand between a source's own FakeQuant ops.
            config["session.disable_quant_qdq"] = "1"
        elif not artifact.supplied:  # tf2onnx folds trained weights into floats, which it would round to another grid
            config["optimization.disable_specified_optimizers"] = "WeightBiasQuantization"
        interior, fuses = (
            artifact.contents.interior,
            self.optimize == "all" and "session.disable_quant_qdq" not in config,
        )
        prefers_unsigned = fuses and provider == "cpu" and platform.machine().lower() in ("x86_64", "amd64")
        stand_in = interior.stand_in if prefers_unsigned else b""
        inspected: Any = partial(onnxruntime.Inspected, handles=interior.handles, stand_in=stand_in)
        return partial(
            inspected if self.inspected else onnxruntime.Model,
            provider=provider,
            provider_options={"use_tf32": "0"} if provider == "cuda" else {},
            options={"intra_op_num_threads": self.threads, **options},
            level=_LEVELS[self.optimize],
            config=config,
        )

    def _adapters(self, artifact: Artifact) -> list[partial[onnxruntime.Adapted]]:
        scales = {name: (scale.step, scale.zero) for name, scale in artifact.contents.scales.items()}
        outputs, moved = {port.name: (port.dtype, port.shape) for port in artifact.outputs}, self.layout == "NCHW"
        adapter = partial(onnxruntime.Adapted, scales=scales, channels_first=moved, source_outputs=outputs)
        return [adapter] if scales or moved else []

    def _started(self, artifact: Artifact, loader: partial[onnxruntime.Model]) -> onnxruntime.Model:
        available, wanted = onnxruntime.providers(), loader.keywords["provider"]
        if wanted not in available:
            raise Unavailable(f'This ONNX Runtime has no provider "{self.provider}". {suggest(wanted, available)}')
        with vendor_errors(provider := available[wanted], "(?!)", Unavailable):
            if wanted != "cpu" and not onnxruntime.starts(provider, loader.keywords["provider_options"]):
                raise _not_started(provider)
        with vendor_errors("ONNX Runtime", LOAD_DECLINES, InvalidInput if artifact.supplied else TargetFailure):
            model = loader(artifact.files)
        if model.session.get_providers()[0] != provider:
            raise _not_started(provider)
        return model

    def _loaded(self, artifact: Artifact, plain: onnxruntime.Model) -> Loaded:
        model = next((adapter(plain) for adapter in self._adapters(artifact)), plain)
        slots = [Slot(*each) for each in model.inputs]
        inputs = bind_inputs(artifact, slots, if_channels_first="If that is meant, add the option layout=NCHW.")
        outputs = bind_outputs(artifact, [Slot(*each) for each in model.outputs])
        inspection = Inspection(artifact.contents.interior, plain, outputs)

        def run(tensors: Tensors) -> Tensors:
            takes = zip(inputs, model.takes, strict=True)
            fed = model.feed([_fed(artifact, port, tensors[port.name], argument) for port, argument in takes])
            with vendor_errors("ONNX Runtime", _RUN_DECLINES), _text_only("an output"):
                found = model.run(fed, inspection.wanted)
            return as_the_source_gives(artifact, inspection.real(found))

        provider = plain.session.get_providers()[0]
        device = None if provider == "CPUExecutionProvider" else provider
        precision = "float32" if artifact.contents.left_in_float else self.with_the_file(self.precision, artifact)
        if not device and (precision, artifact.contents.precision) == ("float16", "float16-weights"):
            precision = "float16-weights"  # another provider may narrow the arithmetic too
        return Loaded(
            run, precision, device, self.file_notes(precision, artifact, inputs), structure=inspection.structure
        )


def _at_the_level(level: str) -> Remedy:
    return Remedy(
        {"optimize": level},
        "No graph optimisation runs." if level == "none" else "Only the basic graph optimisations run.",
        f"In Python, set SessionOptions.graph_optimization_level to GraphOptimizationLevel.{_LEVELS[level]}. "
        f"In C++, call SessionOptions::SetGraphOptimizationLevel({_LEVELS[level]}).",
    )


def _not_started(provider: str) -> Unavailable:
    cause = excuse_in(read_log(), "It", ()) or "The log may say why."
    return Unavailable(f"ONNX Runtime could not start {provider}, and would run on the CPU instead. {cause}")


@contextmanager
def _logged_refusals() -> Iterator[None]:
    """For some graphs that it does not take, tf2onnx raises an error that says nothing of the cause."""
    try:
        yield
    except Unsupported as refusal:
        lacking = re.findall(r"^Tensorflow op \[.*: (\w+)\] is not supported", read_log(), re.MULTILINE)
        if lacking := [op for op in dict.fromkeys(lacking) if op not in str(refusal)]:  # it stumbled over their gap
            raise Unsupported(f"tf2onnx declines the graph: it has no translation of {', '.join(lacking)}.") from None
        raise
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


def _fed(artifact: Artifact, port: Port, values: Array, argument: Any) -> Array:
    if port.dtype == "string":
        with _text_only(f'"{port.name}"'):
            onnxruntime.stored(values, "string")
        return as_text(port, values, onnxruntime.dtype_of(argument) == "string")
    if port.dtype == "bfloat16":
        raise Unsupported(f'ONNX Runtime\'s Python API cannot feed the bfloat16 input "{port.name}".')
    if values.dtype.kind == "f" and argument.name in artifact.contents.scales:
        return values
    if (dtype := onnxruntime.dtype_of(argument)) not in DTYPES or dtype == "bfloat16":
        raise Unsupported(f'ONNX Runtime\'s Python API cannot feed "{port.name}" as {argument.type}.')
    return as_the_file_takes(artifact, port, values, numpy_dtype(dtype))
