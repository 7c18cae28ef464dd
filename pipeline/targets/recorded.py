"""Outputs that were computed elsewhere."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from opverify.pipeline.errors import InvalidInput
from opverify.pipeline.graphs.frozen import FrozenGraph
from opverify.pipeline.judge.precision import Precision
from opverify.pipeline.targets.base import Artifact, Loaded, Target
from opverify.pipeline.tensors import Tensors

_DRAWS = "draws.json"


@dataclass(frozen=True)
class Recorded(Target):
    name = "recorded"
    summary = "Outputs that were computed elsewhere, for the case's inputs"
    runs_here = False

    outputs: Path
    precision: Precision = "float32"
    device: str = "recorded"

    @property
    def declared_precision(self) -> Precision:
        return self.precision

    def convert(self, graph: FrozenGraph, samples: Sequence[Tensors]) -> Artifact:
        from opverify.pipeline.data.samples import read_samples

        recorded = len(read_samples(self.outputs, graph.outputs, "output"))
        if recorded != graph.draws_in_all:
            raise InvalidInput(
                f"{self.outputs} holds the outputs of {recorded} run(s), but the case makes {graph.draws_in_all}. "
                "Give the inputs that they were computed from with --inputs."
            )
        return Artifact({_DRAWS: json.dumps(graph.draws).encode()}, graph.inputs, graph.outputs)

    def load(self, artifact: Artifact) -> Loaded:
        from opverify.pipeline.data.samples import read_samples

        samples = read_samples(self.outputs, artifact.outputs, "output")
        as_text = any(sample.rounded for sample in samples)
        notes = ("The outputs are text: with fewer than 7 digits, they need a tolerance rule.",) if as_text else ()
        replay = (samples[place] for place in json.loads(artifact.files[_DRAWS]))
        return Loaded(lambda _: next(replay).tensors, self.precision, self.device, notes)
