"""A command target's two command lines for one graph, spelled out for a reproducer."""

from dataclasses import dataclass
from pathlib import PurePosixPath

from opverify.pipeline.core.frozen import FrozenGraph
from opverify.pipeline.spec.placeholders import fill
from opverify.pipeline.targets.base import Artifact
from opverify.pipeline.targets.command.exchange import RETURNED, Exchange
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
    files, here = PurePosixPath("converted"), PurePosixPath()
    artifact = files / recipe.artifact_name
    model = here / recipe.model_name if recipe.convert else artifact
    pattern = f"{RETURNED}/{recipe.output_file}" if recipe.output_file else "{output}"
    return Steps(
        str(model),
        target.convert_words(graph, model, artifact),
        target.run_words(exchange, files, here),
        exchange.manifest(),
        [fill(pattern, facts) for facts in exchange.placeholders_of_each("output", here)],
    )
