"""Outputs that were computed elsewhere."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from opverify.pipeline.core.digits import Digits, finest
from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.core.frozen import FrozenGraph, Port
from opverify.pipeline.core.precision import FORMATS, Precision
from opverify.pipeline.core.source_formats import ONNX, TENSORFLOW
from opverify.pipeline.core.tensors import Tensors, numpy_dtype
from opverify.pipeline.data.dumps import SCALES, Dumps, samples_in
from opverify.pipeline.targets.base import Artifact, Loaded, Target

_DRAWS = "draws.json"


@dataclass(frozen=True)
class Recorded(Target):
    name = "recorded"
    summary = "Outputs that were computed elsewhere, for the case's inputs"
    formats = (TENSORFLOW, ONNX)
    runs_here = False

    outputs: Path
    """Tensor files, for the case's `inputs`."""
    precision: Precision = "float32"
    """What they were computed in."""
    device: str = "recorded"
    """The class of device in the history."""
    inner: Path | None = None
    """Inner tensors, to judge each layer by."""

    @property
    def declared_precision(self) -> Precision:
        return self.precision

    @property
    def shows_inner_tensors(self) -> bool:
        return self.inner is not None

    def convert(self, graph: FrozenGraph, samples: Sequence[Tensors]) -> Artifact:
        from opverify.pipeline.data.samples import find_samples

        graph = graph.with_state_inside()
        recorded = len(find_samples(self.outputs, graph.outputs))
        if recorded != graph.draws_in_all:
            raise InvalidInput(
                f"{self.outputs} holds the outputs of {recorded} run(s), but the case makes {graph.draws_in_all}. "
                "Give the inputs that they were computed from with --inputs."
            )
        if self.inner:
            if len(dumped := samples_in(self.inner)) > recorded:
                raise InvalidInput(
                    f"{self.inner} holds the inner tensors of {len(dumped)} runs, but {self.outputs} the outputs of "
                    f"{recorded}. Give it one .npz file or one folder for each run."
                )
            Dumps().read(dumped[0], _scales_of(self.inner, dumped[0]))
        return Artifact({_DRAWS: json.dumps(graph.draws).encode()}, graph.inputs, graph.outputs)

    def load(self, artifact: Artifact) -> Loaded:
        from opverify.pipeline.data.samples import find_samples, read_places

        places = find_samples(self.outputs, artifact.outputs)
        draws = json.loads(artifact.files[_DRAWS])
        samples = read_places([places[draw] for draw in draws], artifact.outputs, "output", self.outputs)
        replay, dumps = zip(draws, samples, strict=True), Dumps()
        dumped = samples_in(self.inner) if self.inner and self.inspected else []
        printed: dict[str, Digits] = {}

        def run(_: Tensors) -> Tensors:
            draw, sample = next(replay)
            printed.update({name: finest([printed.get(name), each]) or each for name, each in sample.printed.items()})
            outputs = _in_the_models_dtypes(sample.tensors, artifact.outputs)
            if self.inner and draw < len(dumped):
                return {**outputs, **dumps.read(dumped[draw], _scales_of(self.inner, dumped[draw]))}
            return outputs

        structure = partial(dumps.structure, [port.name for port in artifact.outputs])
        return Loaded(run, self.precision, self.device, printed=printed, structure=structure)


def _scales_of(inner: Path, sample: Path) -> Path:
    """A sample's own, or that of them all."""
    return sample / SCALES if (sample / SCALES).is_file() else (inner if inner.is_dir() else inner.parent) / SCALES


def _in_the_models_dtypes(tensors: Tensors, outputs: Sequence[Port]) -> Tensors:
    """The digits that a float64 file has beyond the model's own dtype are no error."""
    from opverify.pipeline.data.fitting import rounded_to

    floats = [port for port in outputs if port.dtype in FORMATS and port.name in tensors]
    wide = [port for port in floats if tensors[port.name].itemsize > numpy_dtype(port.dtype).itemsize]
    narrow = {port.name: rounded_to(tensors[port.name], numpy_dtype(port.dtype)) for port in wide}
    return {**tensors, **{name: values for name, values in narrow.items() if values is not None}}
