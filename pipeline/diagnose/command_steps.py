"""A command target's two command lines for one graph, spelled out for a reproducer."""

from dataclasses import dataclass
from pathlib import PurePosixPath

from opverify.pipeline.graphs.frozen import FrozenGraph
from opverify.pipeline.targets.base import Artifact
from opverify.pipeline.targets.command.exchange import MANIFEST, RETURNED, Exchange
from opverify.pipeline.targets.command.placeholders import fill, filled, of_graph, of_ports
from opverify.pipeline.targets.command.target import Command


@dataclass(frozen=True)
class Steps:
    """Its paths are relative to the script's scratch folder."""

    model: str
    convert: list[str]
    run: list[str]
    manifest: dict[str, list[dict[str, object]]]
    patterns: list[str]  # where each output is written


def is_scriptable(target: Command) -> bool:
    """Boards, and what opverify converts on the way in, would not fit a short script."""
    recipe = target.recipe
    return (recipe.board, recipe.model_format, recipe.layout, recipe.float_dtype) == (None, "graphdef", "NHWC", None)


def steps_of(target: Command, graph: FrozenGraph) -> Steps:
    recipe, exchange = target.recipe, Exchange(target.recipe, Artifact({}, graph.inputs, graph.outputs))
    artifact = PurePosixPath("converted", recipe.artifact or ("artifact" if recipe.convert else "model.pb"))
    model = "model.pb" if recipe.convert else str(artifact)
    values = {**target.common_values(), **of_graph(graph.inputs, graph.outputs), "model": model}
    values |= {"artifact": str(artifact), "artifact_stem": str(artifact.with_suffix("")), "files": "converted"}
    values |= {"inputs": exchange.inputs_path, "outputs": exchange.outputs_path, "manifest": MANIFEST}
    values["input_files"] = ",".join(exchange.input_files)
    per_tensor, manifest = [], dict[str, list[dict[str, object]]]()
    for role, ports, files in (
        ("input", graph.inputs, exchange.input_files),
        ("output", graph.outputs, exchange.output_files),
    ):
        per_tensor.append([facts | {role: file} for facts, file in zip(of_ports(role, ports), files, strict=True)])
        manifest[f"{role}s"] = [
            {"name": port.name, "tensor": port.tensor, "dtype": port.dtype, "shape": port.shape, "file": file}
            for port, file in zip(ports, files, strict=True)
        ]
    pattern = f"{RETURNED}/{recipe.output_file}" if recipe.output_file else "{output}"
    convert, run = (filled(template, values, *per_tensor) for template in (recipe.convert, recipe.run))
    return Steps(model, convert, run, manifest, [fill(pattern, facts) for facts in per_tensor[1]])
