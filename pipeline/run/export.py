"""Write a prepared case to a folder, for people who feed another toolchain."""

import json
from pathlib import Path
from typing import Literal, TypeAlias

from opverify.pipeline.data.files import Format, os_errors_reported, write_tensors
from opverify.pipeline.data.mnn_folder import write_mnn_folder
from opverify.pipeline.run.prepared import Variant
from opverify.pipeline.targets.base import Artifact

ExportFormat: TypeAlias = Literal[Format, "mnn"]


def export_variant(folder: Path, variant: Variant, format: ExportFormat) -> None:
    """One draw goes in `inputs` and `expected`, and several in numbered entries of folders with those names."""
    graph, draws = variant.graph, variant.draws
    if format == "mnn":
        write_mnn_folder(folder, graph, draws[0].inputs, draws[0].expected)
        return
    suffix = ".npz" if format == "npz" else ""
    for number, draw in enumerate(draws, start=1):
        for role, tensors in (("inputs", draw.inputs), ("expected", draw.expected)):
            write_tensors(folder / (f"{role}/{number}{suffix}" if len(draws) > 1 else role + suffix), tensors, format)
    ports = {
        "inputs": [port.described() for port in graph.inputs],
        "outputs": [port.described() for port in graph.outputs],
    }
    with os_errors_reported("write", folder):
        (folder / "model.pb").write_bytes(graph.data)
        (folder / "tensors.json").write_text(json.dumps(ports, indent=2) + "\n", encoding="utf-8")


def export_artifact(folder: Path, artifact: Artifact) -> None:
    with os_errors_reported("write", folder):
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in artifact.files.items():
            (folder / name).write_bytes(content)
