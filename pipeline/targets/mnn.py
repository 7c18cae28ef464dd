"""Alibaba's MNN."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from opverify.pipeline.core.errors import InvalidInput, TargetFailure, Unavailable, Unsupported
from opverify.pipeline.core.frozen import FrozenGraph, Port
from opverify.pipeline.core.host import has_float16_arithmetic
from opverify.pipeline.core.precision import Precision
from opverify.pipeline.core.tensors import TO_NHWC, Array, Shape, Tensors, transposed
from opverify.pipeline.sandbox.child import read_log
from opverify.pipeline.targets.base import Artifact, Contents, Loaded, Slot, coarsest
from opverify.pipeline.targets.binding import bind_inputs, bind_outputs, narrowed
from opverify.pipeline.targets.blame import excerpt, vendor_errors
from opverify.pipeline.targets.files.flow import Entry
from opverify.pipeline.targets.files.mnn import is_from_tensorflow, read_mnn
from opverify.pipeline.targets.files.target import FileTarget
from opverify.pipeline.targets.mnn_placement import refuse_fallback

_MODEL = "model.mnn"
_WEIGHTS_SUFFIX = ".weight"  # of the file that --saveExternalData writes
_DECLINES = r"not support|n't support|unsupport|only support|Create execution error"
_WEIGHT_FLAGS = {"float32": [], "float16": ["--fp16"], "int8": ["--weightQuantBits", "8"]}
_WEIGHTS: dict[str, Precision] = {"float32": "float32", "float16": "float16-weights", "int8": "int8-weights"}
_DTYPES = ("float32", "float16", "float64", "int64", "int32", "int16", "int8", "uint8", "bool")


@dataclass(frozen=True)
class Mnn(FileTarget):
    name = "mnn"
    summary = "MNN"
    extra = "mnn"
    runtime_packages = converter_packages = ("MNN",)
    modules = ("_tools", "MNN")

    precision: Literal["float32", "float16"] = "float32"
    weights: Literal["float32", "float16", "int8"] = "float32"
    device: Literal["cpu", "opencl", "vulkan", "metal", "cuda"] = "cpu"
    threads: int = 1
    model: Path | None = None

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
    def converter_flags(self) -> list[str]:
        return ["--keepInputFormat=1", *_WEIGHT_FLAGS[self.weights]]

    def supplied_files(self) -> Mapping[str, bytes]:
        files = {f"{_MODEL}{suffix}": Path(f"{self.model}{suffix}") for suffix in ("", _WEIGHTS_SUFFIX)}
        return {name: file.read_bytes() for name, file in files.items() if name == _MODEL or file.is_file()}

    def read(self, files: Mapping[str, bytes]) -> Mapping[str, Entry]:
        return read_mnn(files[_MODEL])

    def convert(self, graph: FrozenGraph, samples: Sequence[Tensors]) -> Artifact:
        if self.model:
            return self.supplied_artifact(graph)
        import _tools  # the native converter; the stock wrapper around it reports usage

        for port in (*graph.inputs, *graph.outputs):
            if port.dtype not in _DTYPES:
                raise Unsupported(f'MNN has no {port.dtype} tensors, which "{port.name}" needs.')
        Path("model.pb").write_bytes(graph.data + graph.taps)
        files = ["--modelFile", "model.pb", "--MNNModel", _MODEL]
        with vendor_errors("MNN's converter", _DECLINES):
            _tools.mnnconvert(["mnnconvert", "-f", "TF", *files, "--bizCode", "opverify", *self.converter_flags])
        if not Path(_MODEL).exists():  # it raises nothing
            raise _failure("MNN's converter", "wrote no model")
        converted = {_MODEL: Path(_MODEL).read_bytes()}
        contents = Contents(left_in_float=self.left_in_float(converted))
        return Artifact(converted, graph.inputs, graph.outputs, contents=contents)

    def load(self, artifact: Artifact) -> Loaded:
        from MNN import expr

        module, info = self._open(artifact, [], [])
        ours = {name for port in artifact.inputs for name in (port.name, port.node)}
        if strays := set(info["inputNames"]).intersection(info["outputNames"]) - ours:
            # The converter can leave inputs of its own behind that are connected to nothing.
            kept = ([name for name in info[role] if name not in strays] for role in ("inputNames", "outputNames"))
            module, info = self._open(artifact, *kept)
        # What came by way of ONNX counts as NCHW whatever its axes mean, and MNN would transpose anything else.
        layout = expr.NHWC if not artifact.supplied or is_from_tensorflow(artifact.files[_MODEL]) else expr.NCHW
        slots = [
            Slot((name,), _shape(var, layout)) for name, var in zip(info["inputNames"], info["inputs"], strict=True)
        ]
        inputs = bind_inputs(artifact, slots)
        # MNN may leave an output's name on an inner tensor, so ask the model which outputs it has.
        outputs = bind_outputs(artifact, [Slot((name,)) for name in info["outputNames"]])
        if self.device != "cpu":
            shapes = {name: port.shape or () for name, port in zip(info["inputNames"], inputs, strict=True)}
            refuse_fallback(Path(_MODEL).absolute(), self.device, self.precision, self.threads, shapes)

        resized = any(
            port.shape and port.shape[0] != var.shape[0]
            for port, var in zip(inputs, info["inputs"], strict=True)
            if var.shape
        )

        def run(tensors: Tensors) -> Tensors:
            takes = zip(inputs, info["inputs"], strict=True)
            fed = [_variable(port, tensors[port.name], var, layout) for port, var in takes]
            with vendor_errors("MNN", _DECLINES):
                results = module.forward(fed)
                if not results and artifact.supplied and resized:
                    raise InvalidInput(f"{self.model} does not run at this batch size. Give 1 with --input-shape.")
                if not results:
                    raise _failure("MNN", "gave no outputs")
                return {name: _read(expr, results[index], layout) for name, index in outputs.items()}

        honoured = self.device != "cpu" or has_float16_arithmetic()
        weights = "float32" if artifact.contents.left_in_float else _WEIGHTS[self.weights]
        precision = self.with_the_file(coarsest(self.precision if honoured else "float32", weights), artifact)
        notes = self.file_notes(precision, artifact, inputs)
        return Loaded(run, precision, None if self.device == "cpu" else f"{self.device} device", notes)

    def _open(self, artifact: Artifact, inputs: list[str], outputs: list[str]) -> tuple[Any, Any]:
        from MNN import expr, nn

        path = {name: str(artifact.write(name)) for name in artifact.files}[_MODEL]
        with vendor_errors("MNN", _DECLINES):
            try:
                module = nn.load_module_from_file(
                    path,
                    inputs,
                    outputs,
                    backend=getattr(expr.Backend, self.device.upper()),
                    # On a GPU, "normal" already stores half precision.
                    precision_mode=expr.PrecisionMode.Low if self.precision == "float16" else expr.PrecisionMode.High,
                    thread_num=self.threads,
                )
                info = module.get_info()
            except (SystemError, RuntimeError, TypeError):
                if artifact.supplied:
                    raise InvalidInput(f"MNN cannot load {self.model}: it is damaged or not an MNN file.") from None
                raise _failure("MNN", "could not load the converted model") from None
        if re.search(r"Can't Find type=\d+ backend|Create Runtime failed", read_log()):
            raise Unavailable(f"This MNN has no {self.device} back end, and would run on the CPU instead.")
        return module, info


def _shape(variable: Any, layout: Any) -> Shape | None:
    """A dynamic batch is reported as 1, and MNN resizes it on request."""
    from MNN import expr

    shape = tuple(size if size > (0 if axis else 1) else -1 for axis, size in enumerate(variable.shape))
    is_packed = layout == expr.NHWC and variable.data_format == expr.NC4HW4  # without --keepInputFormat
    return transposed(shape, TO_NHWC) if is_packed else shape


def _variable(port: Port, values: Array, declared: Any, layout: Any) -> Any:
    from MNN import expr

    # Its kernels take booleans as int32, although the converter declares such an input as float.
    wanted = expr.int if port.dtype == "bool" else declared.dtype
    # expr.const reinterprets the bytes that it is given, so they must be of that type.
    kinds = [(expr.float, "float32"), (expr.int, "int32"), (expr.uint8, "uint8"), (expr.int8, "int8")]
    dtype = next((name for kind, name in kinds if wanted == kind), None)
    if dtype is None:
        raise Unsupported(f'MNN\'s Python API cannot feed the {port.dtype} input "{port.name}".')
    values = narrowed(port, values, np.dtype(dtype))
    data = values.ravel().tolist() if dtype == "int8" else values  # it takes no int8 array
    return expr.const(data, list(values.shape), layout, wanted)


def _read(expr: Any, variable: Any, layout: Any) -> Array:
    channels_first = variable.data_format == expr.NCHW and len(variable.shape) == 4 and variable.size > 0
    if (channels_first and layout == expr.NHWC) or variable.data_format == expr.NC4HW4:  # despite --keepInputFormat
        variable = expr.convert(variable, layout)
    if variable.size == 0:
        return np.zeros(variable.shape, np.float32)
    return np.array(variable.read()).reshape(variable.shape)


def _failure(who: str, what: str) -> Unsupported | TargetFailure:
    """MNN explains itself only in its log."""
    log = read_log()
    if refusal := re.search(_DECLINES, log, re.IGNORECASE):
        return Unsupported(f"{who} declines the graph: {excerpt(log, refusal.start())}")
    complaint = re.search(r"error|fail|can't", log, re.IGNORECASE)
    return TargetFailure(f"{who} {what}: {excerpt(log, complaint.start())}" if complaint else f"{who} {what}.")
