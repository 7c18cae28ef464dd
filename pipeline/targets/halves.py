"""The two calls that a sandbox child makes for any target."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from opverify.pipeline.errors import Unavailable
from opverify.pipeline.graphs.frozen import FrozenGraph
from opverify.pipeline.judge.precision import Precision
from opverify.pipeline.sandbox.child import poisoned_heap
from opverify.pipeline.targets.base import Artifact, Target
from opverify.pipeline.targets.host import installed_version, processor
from opverify.pipeline.tensors import Tensors


@dataclass(frozen=True)
class Execution:
    outputs: tuple[Tensors, ...]  # one set for each set of inputs
    precision: Precision
    device: str
    notes: tuple[str, ...] = ()


def convert(target: Target, graph: FrozenGraph, samples: Sequence[Tensors]) -> Artifact:
    _require(target, target.converter_packages)
    if graph.op_libraries and "tensorflow" in target.modules:
        from opverify.pipeline.graphs.user_code import load_op_libraries

        load_op_libraries(map(Path, graph.op_libraries))
    return target.convert(graph, samples)


def execute(target: Target, artifact: Artifact, samples: Sequence[Tensors]) -> Execution:
    _require(target, target.runtime_packages)
    loaded = target.load(artifact)
    with poisoned_heap():
        outputs = tuple(loaded.run(sample) for sample in samples)
    notes = loaded.notes
    if loaded.precision != target.declared_precision:
        notes += (f"{target.declared_precision} was asked for, but this device computes in {loaded.precision}.",)
    return Execution(outputs, loaded.precision, loaded.device or processor(), notes)


def _require(target: Target, packages: Sequence[str]) -> None:
    for package in packages:
        if installed_version(package) is None:
            extra = f'".[{target.extra}]"' if target.extra else "."
            raise Unavailable(f"{package} is not installed. In opverify's folder, run: pip install {extra}")
