"""Alibaba's MNN."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

import numpy as np

from opverify.pipeline.core.errors import InvalidInput, TargetFailure, Unavailable, Unproven, Unsupported, some_of
from opverify.pipeline.core.frozen import FrozenGraph, Port
from opverify.pipeline.core.host import has_float16_arithmetic
from opverify.pipeline.core.precision import Precision
from opverify.pipeline.core.source_formats import ONNX, TENSORFLOW
from opverify.pipeline.core.tensors import Array, Shape, Tensors, stays_inside
from opverify.pipeline.sandbox.child import read_log
from opverify.pipeline.targets.base import Artifact, Contents, Loaded, Remedy, Script, Slot, coarsest
from opverify.pipeline.targets.binding import bind_inputs, bind_outputs, narrowed
from opverify.pipeline.targets.blame import excerpt, vendor_errors
from opverify.pipeline.targets.emulation import ArmCpu, Emulable
from opverify.pipeline.targets.files.flow import Entry
from opverify.pipeline.targets.inspection import Inspection
from opverify.pipeline.targets.quantising import QuantisingTarget, at_one_size, flattened, widened
from opverify.pipeline.targets.refusals import declined
from opverify.pipeline.targets.vendors import Files, mnn

_MODEL = "model.mnn"
_WEIGHTS_SUFFIX = ".weight"  # of the file that --saveExternalData writes
_DECLINES = r"not support|n't support|unsupport|only support|Create execution error"
_FRAMEWORKS = {TENSORFLOW: "TF", ONNX: "ONNX"}
_WEIGHT_FLAGS = {"float32": [], "float16": ["--fp16"], "int8": ["--weightQuantBits", "8"]}
_WEIGHTS: dict[str, Precision] = {"float32": "float32", "float16": "float16-weights", "int8": "int8-weights"}
_DTYPES = ("float32", "float16", "float64", "int64", "int32", "int16", "int8", "uint8", "bool")

_WITHOUT_WINOGRAD = Remedy(
    {"winograd": "false"},
    "Winograd's convolution is switched off.",
    "In Python, call set_hint(3, 0) on the result of nn.create_runtime_manager, and give that to load_module_from_file "
    "as runtime_manager. In C++, call setHint(Interpreter::WINOGRAD_MEMORY_LEVEL, 0) on the RuntimeManager, or "
    "setSessionHint on the Interpreter, before the module or the session is made.",
)
_PLAIN_PRODUCTS = Remedy(
    {"matmul_to_conv": "false"}, "Matrix products do not become convolutions, with --convertMatmulToConv 0."
)
_EXACT_GELU = Remedy({"approximate_gelu": "false"}, "GELU is not approximated, with --useGeluApproximation 0.")


@dataclass(frozen=True)
class Mnn(Emulable, QuantisingTarget):
    name = "mnn"
    summary = "MNN"
    extra = "mnn"
    formats = (TENSORFLOW, ONNX)
    runtime_packages = converter_packages = ("MNN",)
    modules = ("_tools", "MNN")

    precision: Literal["float32", "float16", "int8"] = "float32"
    """`float16` computes in float32 on x86-64."""
    weights: Literal["float32", "float16", "int8"] = "float32"
    """Narrows the stored weights alone."""
    device: Literal["cpu", "opencl", "vulkan", "metal", "cuda"] = "cpu"
    threads: int = 1
    model: Path | None = None
    calibration: Path | None = None
    emulate: ArmCpu | None = None
    winograd: bool = True
    """Mends imprecise 3x3 convolutions if false. The application must set that too."""
    matmul_to_conv: bool = True
    """The converter's. Mends `MatMul` with `transpose_a` if false."""
    approximate_gelu: bool = True
    """The converter's, for an ONNX source: GELU by `Erf` becomes the one by `Tanh`."""

    @property
    def declared_precision(self) -> Precision:
        return coarsest(self.precision, _WEIGHTS[self.weights])

    @property
    def own_precisions(self) -> set[Precision]:
        return {self.declared_precision, _WEIGHTS[self.weights], self.precision}

    @property
    def goes_by_the_file(self) -> bool:
        return "weights" not in self.given and (self.precision != "float32" or "precision" not in self.given)

    @property
    def widens(self) -> bool:
        return "int8" in (self.precision, self.weights) and self.weights != "float16" and not self.model

    def remedies(self, format: str) -> Sequence[Remedy]:
        narrows_weights = self.precision == "int8" or self.weights != "float32"  # only those of convolutions
        lacks = (
            (_EXACT_GELU, not self.model and self.approximate_gelu and format == ONNX),
            (_PLAIN_PRODUCTS, not self.model and self.matmul_to_conv and not narrows_weights),
            (_WITHOUT_WINOGRAD, self.winograd),
        )
        return [remedy for remedy, is_lacking in lacks if is_lacking]

    def supplied_files(self) -> Mapping[str, bytes]:
        files = {f"{_MODEL}{suffix}": Path(f"{self.model}{suffix}") for suffix in ("", _WEIGHTS_SUFFIX)}
        return {name: file.read_bytes() for name, file in files.items() if name == _MODEL or file.is_file()}

    def read(self, files: Mapping[str, bytes]) -> Mapping[str, Entry]:
        from opverify.pipeline.targets.files.mnn import read_mnn  # a host that only runs the file lacks flatbuffers

        return read_mnn(files[_MODEL])

    def convert(self, graph: FrozenGraph, samples: Sequence[Tensors]) -> Artifact:
        if self.model:
            return self.supplied_artifact(graph)
        for port in (*graph.inputs, *graph.outputs):
            if port.dtype not in _DTYPES:
                raise Unsupported(f'MNN has no {port.dtype} tensors, which "{port.name}" needs.')
        self.refuse_unless_calibrating(calibration=bool(self.calibration))
        with _errors("MNN's converter"):
            files = self._converter(graph)(_source(graph))
        for quantiser in self._quantisers(graph, samples):
            try:
                with _errors("MNN's quantiser"):
                    files = quantiser(files)
            except TargetFailure as failure:
                if graph.has_open_sizes:  # so the case comes back at fixed ones, where it has a second way
                    raise Unsupported(str(failure)) from None
                raise
        if self.weights == "int8" and not find_spec("flatbuffers"):  # another build's interpreter: go by the size
            unchanged = len(files[_MODEL]) == len(replace(self, weights="float32").convert(graph, ()).files[_MODEL])
        else:
            unchanged = self.left_in_float(files)
        return Artifact(files, graph.inputs, graph.outputs, contents=Contents(left_in_float=unchanged))

    def load(self, artifact: Artifact) -> Loaded:
        with _errors("MNN"):
            try:
                model = self._loader(artifact)(artifact.files)
            except (SystemError, RuntimeError, TypeError):
                if artifact.supplied:
                    raise InvalidInput(f"MNN cannot load {self.model}: it is damaged or not an MNN file.") from None
                raise mnn.NoResult("could not load the converted model") from None
        if re.search(r"Can't Find type=\d+ backend|Create Runtime failed", read_log()):
            raise Unavailable(f"This MNN has no {self.device} back end, and would run on the CPU instead.")
        inputs = bind_inputs(artifact, [Slot(*each) for each in model.inputs])
        # MNN may leave an output's name on an inner tensor, so ask the model which outputs it has.
        outputs = bind_outputs(artifact, [Slot(*each) for each in model.outputs])
        inspection = Inspection(artifact.contents.interior, model, outputs)
        checked: list[Mapping[str, Shape]] = []

        def run(tensors: Tensors) -> Tensors:
            shapes = {name: tensors[inputs[at].name].shape for at, ((name,), _) in enumerate(model.inputs)}
            if self.device != "cpu" and shapes not in checked:
                self._refuse_fallback(shapes)
                checked.append(shapes)
            takes = zip(shapes.values(), model.takes, strict=True)
            resized = any(shape and 0 < var.shape[0] != shape[0] for shape, var in takes if var.shape)
            fed = model.feed([_fed(model, place, port, tensors[port.name]) for place, port in enumerate(inputs)])
            with _errors("MNN"):
                try:
                    return inspection.real(model.run(fed, inspection.wanted))
                except mnn.NoResult:
                    if artifact.supplied and resized:
                        message = f"{self.model} does not run at this batch size. Give 1 with --input-shape."
                        raise InvalidInput(message) from None
                    raise

        honoured = self.device != "cpu" or has_float16_arithmetic()
        honoured = not artifact.contents.left_in_float if self.precision == "int8" else honoured
        weights = "float32" if artifact.contents.left_in_float else _WEIGHTS[self.weights]
        precision = self.with_the_file(coarsest(self.precision if honoured else "float32", weights), artifact)
        notes = self.file_notes(precision, artifact, inputs)
        device = None if self.device == "cpu" else f"{self.device} device"
        return Loaded(run, precision, device, notes, structure=inspection.structure)

    def script(self, graph: FrozenGraph, samples: Sequence[Tensors], artifact: Artifact) -> Script:
        if artifact.supplied:
            return Script(artifact.files, (self._loader(artifact),), ("inputs", "outputs"))
        steps: tuple[partial[Any], ...] = (
            self._converter(graph),
            *self._quantisers(graph, samples),
            self._loader(artifact),
        )
        return Script(_source(graph), steps, ("inputs", "outputs"))

    def _converter(self, graph: FrozenGraph) -> partial[Files]:
        flags = ["-f", _FRAMEWORKS[graph.format], "--bizCode", "MNN", "--keepInputFormat=1"]
        flags += [] if self.matmul_to_conv else ["--convertMatmulToConv", "0"]
        flags += [] if self.approximate_gelu else ["--useGeluApproximation", "0"]
        converter = partial(mnn.convert, flags=[*flags, *_WEIGHT_FLAGS[self.weights]])
        return widened(converter, graph) if self.weights == "int8" else converter

    def _quantisers(self, graph: FrozenGraph, samples: Sequence[Tensors]) -> list[partial[Files]]:
        if self.precision != "int8":
            return []
        samples = self.samples_to_calibrate(graph, samples)
        calibration = flattened(graph, at_one_size(samples) if graph.has_open_sizes else samples)  # or it crashes
        inputs = [port.name if graph.format == ONNX else port.node for port in graph.inputs]
        for name in (name for name in inputs if not stays_inside(name)):
            raise Unsupported(f'MNN\'s quantiser names a file after "{name}", which would leave its folder. Rename it.')
        quantise = partial(mnn.quantise, inputs=inputs, calibration=calibration)
        return [widened(partial(quantise, has_fixed_sizes=not graph.has_open_sizes), graph)]

    def _loader(self, artifact: Artifact) -> partial[mnn.Model]:
        mode = "Low" if self.precision == "float16" else "High"  # on a GPU, "Normal" already stores half precision
        names = sorted({name for port in artifact.inputs for name in (port.name, port.node)})
        # What came by way of ONNX counts as NCHW whatever its axes mean, and MNN would transpose anything else.
        is_from_onnx = artifact.contents.channels_first if artifact.supplied else artifact.format == ONNX
        layout, backend = "NCHW" if is_from_onnx else "NHWC", self.device.upper()
        inspected: Any = partial(mnn.Inspected, handles=artifact.contents.interior.handles)
        model = inspected if self.inspected else mnn.Model
        model = model if self.winograd else partial(model, winograd=False)
        return partial(model, backend=backend, precision=mode, threads=self.threads, layout=layout, own_inputs=names)

    def _refuse_fallback(self, shapes: Mapping[str, Shape]) -> None:
        """MNN gives the CPU any op that the device lacks, and a release build logs nothing of that."""
        mode = "low" if self.precision == "float16" else "high"
        placed = mnn.placed_ops({"backend": self.device.upper(), "precision": mode, "numThread": self.threads}, shapes)
        if on_the_cpu := some_of(name for name, is_on_the_host in placed if is_on_the_host):
            raise Unsupported(
                f"MNN's {self.device} back end declines {on_the_cpu}, which would run on the CPU instead."
            )
        if not placed:
            raise Unproven(
                f"MNN does not show whether this graph runs on {self.device} or falls back to the CPU. It shows that "
                "only for graphs with no control flow and no shape that depends on the data."
            )


def _source(graph: FrozenGraph) -> Files:
    return replace(graph, data=b"".join((graph.data, graph.taps))).files if graph.taps else graph.files


def _fed(model: mnn.Model, place: int, port: Port, values: Array) -> Array:
    if (dtype := model.dtype(place, values)) is None:
        raise Unsupported(f'MNN\'s Python API cannot feed the {port.dtype} input "{port.name}".')
    return values if port.dtype == "bool" else narrowed(port, values, np.dtype(dtype))


@contextmanager
def _errors(who: str) -> Iterator[None]:
    """MNN explains itself only in its log."""
    with vendor_errors(who, _DECLINES):
        try:
            yield
        except mnn.NoResult as what:
            log = read_log()
            if refusal := re.search(_DECLINES, log, re.IGNORECASE):
                raise declined(who, log, refusal.start()) from None
            complaint = re.search(r"error|fail|can't", log, re.IGNORECASE)
            cause = f": {excerpt(log, complaint.start())}" if complaint else "."
            raise TargetFailure(f"{who} {what}{cause}", quote=cause) from None
