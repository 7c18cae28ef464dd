"""MNN's converter and its Module API."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from opverify.pipeline.targets.vendors import Array, Files, Shape, Slot, Wanted, samples_in
from opverify.pipeline.targets.vendors.wide import Ops, Wiring, wide_ops


class NoResult(Exception):
    """MNN raises nothing. Its log says why."""


def convert(files: Files, flags: Sequence[str], wiring: Wiring = (), wide: Sequence[str] = ()) -> Files:
    import _tools  # the native converter; the stock wrapper around it reports usage

    ((source, content),) = files.items()
    Path(source).write_bytes(content)
    _tools.mnnconvert(["mnnconvert", "--modelFile", source, "--MNNModel", "model.mnn", *flags])
    if not Path("model.mnn").exists():
        raise NoResult("wrote no model")
    if wide:  # now that its ops' names are known. Weights of 0 bits stay floats
        kept = wide_ops(ops_in("model.mnn"), wiring, wide)
        layers = [{"opName": name, "weight": [{"name": name, "bits": 0}]} for name in kept]
        bits = {"version": "0.0.0", "algo": [{"type": "QUANTIZE", "quantParams": {"layer": layers}}]}
        Path("bits.json").write_text(json.dumps(bits))
        Path("model.mnn").unlink()
        return convert(files, [*flags, "--compressionParamsFile", "bits.json"])
    return {"model.mnn": Path("model.mnn").read_bytes()}


def quantise(
    files: Files,
    inputs: Sequence[str],
    calibration: Mapping[str, Array],
    has_fixed_sizes: bool,
    wiring: Wiring = (),
    wide: Sequence[str] = (),
) -> Files:
    folder = tempfile.mkdtemp(dir=".")  # it takes all that it finds there
    for number, sample in enumerate(samples_in(calibration, inputs)):
        for name, values in sample.items():
            (file := Path(f"{folder}/{number}/{name}.txt")).parent.mkdir(parents=True, exist_ok=True)
            file.write_text(" ".join(map("{:.9g}".format, values.ravel().tolist())))
        shapes = [{"name": name, "shape": values.shape} for name, values in sample.items()]
        Path(f"{folder}/{number}/input.json").write_text(json.dumps({"inputs": shapes}))
    config = {"path": folder, "input_type": "sequence", "inputs": shapes, "feature_quantize_method": "KL"}

    def quantised(file: str) -> int:
        kept = wide_ops(ops_in(file), wiring, wide) if wide else []
        kept += [f"{name}_raster_{at}" for name in kept for at in range(8)]  # the copies that it makes for an op
        Path("config.json").write_text(json.dumps(config | {"skip_quant_op_names": kept}))
        return called_apart("mnnquant", file, "int8.mnn", "config.json")

    Path("float.mnn").write_bytes(files["model.mnn"])
    status = quantised("float.mnn")
    if status and has_fixed_sizes:  # it dies on the result of a reduction, unless the model is a static one
        called_apart(
            "mnnconvert", "-f", "MNN", "--modelFile", "float.mnn", "--MNNModel", "static.mnn", "--saveStaticModel"
        )
        if Path("static.mnn").exists():
            status = quantised("static.mnn")
    if status:
        raise NoResult(f"died of signal {-status}" if status < 0 else f"ended with status {status}")
    if not Path("int8.mnn").exists():
        raise NoResult("wrote no model")
    return {"model.mnn": Path("int8.mnn").read_bytes()}


def ops_in(file: str) -> Ops:
    called_apart("mnnconvert", "-f", "MNN", "--modelFile", file, "--JsonFile", "ops.json")
    with Path("ops.json").open(errors="replace") as text:
        net = json.load(text)

    def named(op: Any, role: str) -> list[str]:
        return [net["tensorName"][at] for at in op.get(role, ())]

    return [(op.get("name", ""), named(op, "outputIndexes"), named(op, "inputIndexes")) for op in net["oplists"]]


def called_apart(*arguments: str) -> int:
    """The quantiser leaves hooks behind that crash its next call. Unbuffered, what it says before it dies is kept."""
    code = "import sys, _tools; getattr(_tools, sys.argv[1])(sys.argv[1:])"
    return subprocess.run([sys.executable, "-u", "-c", code, *arguments]).returncode


class Model:
    def __init__(
        self,
        files: Files,
        backend: str,
        precision: str,
        threads: int,
        layout: str,
        own_inputs: Sequence[str],
        winograd: bool = True,
    ) -> None:
        from MNN import expr, nn

        for name, content in files.items():
            Path(name).write_bytes(content)
        options = {"backend": getattr(expr.Backend, backend), "precision_mode": getattr(expr.PrecisionMode, precision)}
        if backend == "CPU" or not winograd:  # without a manager, it ignores thread_num and runs four
            config = {"backend": backend, "precision": precision.lower(), "numThread": threads}
            options["runtime_manager"] = manager = nn.create_runtime_manager((config,))
            if not winograd:
                manager.set_hint(3, 0)  # WINOGRAD_MEMORY_LEVEL
        self.load = partial(nn.load_module_from_file, "model.mnn", thread_num=threads, **options)
        self.module = self.load([], [])
        info = self.module.get_info()
        if strays := set(info["inputNames"]).intersection(info["outputNames"]).difference(own_inputs):
            # The converter can leave inputs of its own behind that are connected to nothing.
            kept = ([name for name in info[role] if name not in strays] for role in ("inputNames", "outputNames"))
            self.module = self.load(*kept)
            info = self.module.get_info()
        self.layout, self.takes = getattr(expr, layout), info["inputs"]
        self.inputs: list[Slot] = [((name,), self.shape(place)) for place, name in enumerate(info["inputNames"])]
        self.outputs: list[Slot] = [((name,), None) for name in info["outputNames"]]

    def shape(self, place: int) -> Shape:
        """A dynamic batch is reported as 1, and MNN resizes it on request."""
        from MNN import expr

        shape = [size if size > (0 if axis else 1) else -1 for axis, size in enumerate(self.takes[place].shape)]
        if self.layout == expr.NHWC and self.takes[place].data_format == expr.NC4HW4 and len(shape) == 4:
            shape.append(shape.pop(1))  # it was converted without --keepInputFormat
        return tuple(shape)

    def dtype(self, place: int, given: Array) -> str | None:
        """Its kernels take booleans as int32, although the converter declares such an input as float."""
        from MNN import expr

        kinds = [(expr.float, "float32"), (expr.int, "int32"), (expr.uint8, "uint8"), (expr.int8, "int8")]
        declared = next((name for kind, name in kinds if kind == self.takes[place].dtype), None)
        return "int32" if given.dtype == bool else declared

    def feed(self, arrays: Sequence[Array]) -> list[Any]:
        from MNN import expr

        fed = []
        for place, given in enumerate(arrays):
            values = np.require(given, self.dtype(place, given), "C")  # expr.const reinterprets the bytes
            data = values.ravel().tolist() if values.dtype == np.int8 else values  # it takes no int8 array
            kind = expr.int if values.dtype == np.int32 else self.takes[place].dtype
            fed.append(expr.const(data, list(values.shape), self.layout, kind))
        return fed

    def run(self, fed: list[Any], wanted: Wanted) -> dict[str, Array]:
        if not (results := self.module.forward(fed)):
            raise NoResult("gave no outputs")
        return {key: self.read(results[place]) for key, place in wanted.items()}

    def read(self, variable: Any) -> Array:
        from MNN import expr

        channels_first = variable.data_format == expr.NCHW and len(variable.shape) == 4 and variable.size > 0
        if (channels_first and self.layout == expr.NHWC) or variable.data_format == expr.NC4HW4:
            variable = expr.convert(variable, self.layout)  # despite --keepInputFormat
        if variable.size == 0:
            return np.zeros(variable.shape, np.float32)
        return np.array(variable.read()).reshape(variable.shape)


class Inspected(Model):
    def __init__(self, files: Files, handles: Sequence[str], **options: Any) -> None:
        super().__init__(files, **options)
        inputs, self.ends = ([name for (name,), _ in slots] for slots in (self.inputs, self.outputs))
        names = [*self.ends, *(name for name in handles if name not in self.ends)]
        self.module, self.inner = self.load(inputs, names), {name: place for place, name in enumerate(names)}


def placed_ops(config: Mapping[str, object], shapes: Mapping[str, Shape]) -> list[tuple[str, bool]]:
    """Each op of a loaded model, and whether its result is in the host's memory. Only the Session API shows them."""
    import MNN

    placed: list[tuple[str, bool]] = []

    def look(results: Any, op: Any) -> bool:
        if op.getType() != "Copy":
            placed.append((f'{op.getType()} "{op.getName()}"', any(map(_is_on_the_host, results))))
        return True

    try:
        interpreter = MNN.Interpreter(str(Path("model.mnn").absolute()))
        session = interpreter.createSession(dict(config))
        for name, shape in shapes.items():
            interpreter.resizeTensor(interpreter.getSessionInput(session, name), shape)
        interpreter.resizeSession(session)
        failed = interpreter.runSessionWithCallBackInfo(session, lambda *_: False, look)  # False skips the kernel
    except Exception as error:  # noqa: BLE001  (MNN raises Exception itself)
        print(f"MNN opens no session: {error!r}")
        return []
    return [] if failed else placed


def _is_on_the_host(tensor: Any) -> bool:
    try:
        tensor.getHost()
    except ValueError:  # Python wraps no null pointer
        return False
    return True
