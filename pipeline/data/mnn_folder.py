"""MNN's test folder: what its converter's --testdir reads, and what its maintainers ask for with a bug."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import BaseModel

from opverify.pipeline.core.errors import InvalidInput, suggest
from opverify.pipeline.core.frozen import WEIGHTS_FILE, FrozenGraph, Port
from opverify.pipeline.core.limits import SUITE_BYTES
from opverify.pipeline.core.source_formats import ONNX
from opverify.pipeline.core.tensors import Array, Shape, Tensors, plain_name, stays_inside
from opverify.pipeline.data.files import StoredTensor, os_errors_reported
from opverify.pipeline.data.fitting import fit_input
from opverify.pipeline.data.generate import generate, seeded
from opverify.pipeline.data.names import keys_of
from opverify.pipeline.data.text import write_text
from opverify.pipeline.spec.base import TensorName
from opverify.pipeline.spec.data import DataSpec
from opverify.pipeline.spec.reading import validated

MANIFEST = "input.json"
MODEL = "test.pb"


@dataclass(frozen=True)
class Manifest:
    folder: Path
    inputs: tuple[str, ...]
    input_shapes: dict[str, Shape]
    values: dict[str, int | float]  # for the inputs that are filled with one value, and have no file
    outputs: tuple[str, ...]


class _Input(BaseModel):
    name: TensorName
    shape: Shape | None = None
    value: int | float | None = None


class _Listing(BaseModel):
    inputs: tuple[_Input, ...] = ()
    outputs: tuple[TensorName, ...] = ()


def read_manifest(path: Path) -> Manifest | None:
    """None if `path` is not such a folder."""
    if not (file := path / MANIFEST).is_file():
        return None
    with os_errors_reported("read", file):
        if file.stat().st_size > SUITE_BYTES:
            raise InvalidInput(f"{file} is past the limit of {SUITE_BYTES >> 20} MiB.")
        try:
            listing = validated(_Listing, json.loads(file.read_bytes()), str(file))
        except (ValueError, RecursionError) as error:
            raise InvalidInput(f"{file} is not valid JSON: {error}.") from None
    return Manifest(
        folder=path,
        inputs=tuple(entry.name for entry in listing.inputs),
        input_shapes={entry.name: entry.shape for entry in listing.inputs if entry.shape is not None},
        values={entry.name: entry.value for entry in listing.inputs if entry.value is not None},
        outputs=listing.outputs,
    )


def read_inputs(manifest: Manifest, ports: Sequence[Port]) -> dict[str, Array]:
    names = keys_of(ports, manifest.inputs)
    # MNN's script also lists the placeholders that nothing uses, so a stray name counts only while a port lacks data.
    strays = [name for name in manifest.inputs if name not in names.values()]
    if strays and len(names) < len(ports):
        raise InvalidInput(
            f'{manifest.folder / MANIFEST} lists "{strays[0]}", which is not an input of the model. '
            + suggest(strays[0], (port.name for port in ports))
        )
    return {port.name: _read_input(manifest, name, port) for port, name in names.items()}


def find_outputs(manifest: Manifest) -> dict[str, StoredTensor]:
    """Those that have a file, under their name or else their index."""
    found = {}
    for index, name in enumerate(manifest.outputs):
        stems = [name] if str(index) in (*manifest.inputs, *manifest.outputs) else [name, str(index)]
        files = (Path(f"{manifest.folder}/{stem}.txt") for stem in stems if stays_inside(stem))
        if file := next((file for file in files if file.is_file()), None):
            found[name] = StoredTensor(file, named=True, is_list=True)
    return found


def write_mnn_folder(
    folder: Path, graph: FrozenGraph, inputs: Tensors, outputs: Tensors, output_names: Mapping[str, str] | None = None
) -> None:
    """The graph as test.pb or test.onnx, with the reference's `inputs` and `outputs`, keyed by port name.

    `output_names` are those of the converted model, where known: MNN keeps `top_k:1` but turns `split:1` into `split1`.
    """
    is_onnx = graph.format == ONNX
    names = {port.name: port.name if is_onnx else _name_after_conversion(port) for port in graph.outputs}
    names |= output_names or {}
    fed = {port.name if is_onnx else plain_name(port.tensor): inputs[port.name] for port in graph.inputs}
    expected = {names[port.name]: outputs[port.name] for port in graph.outputs}
    for name, values in (fed | expected).items():
        if not stays_inside(name):
            raise InvalidInput(f'MNN names a file after the tensor "{name}", which would leave {folder}. Rename it.')
        if values.dtype.kind in "OSUc":
            raise InvalidInput(f'MNN\'s test folder holds only real numbers, which "{name}" is not made of.')
    listing = {
        "inputs": [{"name": name, "shape": values.shape} for name, values in fed.items()],
        "outputs": list(expected),
    }
    with os_errors_reported("write", folder):
        folder.mkdir(parents=True, exist_ok=True)
        for name, values in (fed | expected).items():
            (file := Path(f"{folder}/{name}.txt")).parent.mkdir(parents=True, exist_ok=True)
            write_text(file, values)
        (folder / ("test.onnx" if is_onnx else MODEL)).write_bytes(graph.data)
        if graph.weights:
            (folder / WEIGHTS_FILE).write_bytes(graph.weights)
        (folder / MANIFEST).write_text(json.dumps(listing, indent=4) + "\n", encoding="utf-8")


def _name_after_conversion(port: Port) -> str:
    """MNN drops trailing Identity nodes, and its check segfaults on a name that the converted model lacks."""
    return plain_name(port.aliases[-1] if port.aliases else port.tensor)


def _read_input(manifest: Manifest, name: str, port: Port) -> Array:
    listed = replace(port, shape=manifest.input_shapes.get(name, port.shape))
    source = f'"{name}" in {manifest.folder / MANIFEST}'
    if name in manifest.values:
        shape = tuple(1 if size < 0 else size for size in listed.shape or ())
        values = generate(name, DataSpec(constant=manifest.values[name]), port.dtype, shape, seeded(0))
    elif stays_inside(name) and (file := Path(f"{manifest.folder}/{name}.txt")).is_file():
        values = fit_input(
            StoredTensor(file, is_list=True).read(port.dtype, listed.shape), listed, str(file), flat=True
        )
    else:
        raise InvalidInput(f'{source} has neither a "value" nor a file {name}.txt inside that folder.')
    # MNN's users list a scalar as [1].
    return fit_input(values.ravel() if port.shape == () else values, port, source, flat=port.shape == ())
