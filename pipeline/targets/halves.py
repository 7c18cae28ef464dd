"""The calls that a sandbox child makes for any target."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal

import numpy as np

from opverify.pipeline.core.calls import Call
from opverify.pipeline.core.digits import Digits
from opverify.pipeline.core.errors import BadOutputs, Failure, InvalidInput, TargetFailure, Unavailable, Unsupported
from opverify.pipeline.core.frozen import FrozenGraph
from opverify.pipeline.core.host import installed_version, processor
from opverify.pipeline.core.precision import Precision
from opverify.pipeline.core.shelves import Shelver
from opverify.pipeline.core.structure import Structure
from opverify.pipeline.core.tensors import Tensors, numpy_dtype
from opverify.pipeline.sandbox.child import each_on_its_own_clock
from opverify.pipeline.sandbox.heap import poisoned_heap
from opverify.pipeline.spec.timing import Timing
from opverify.pipeline.targets.base import Artifact, Declaration, Loaded, Target, coarsest
from opverify.pipeline.targets.calling import Caller, returned
from opverify.pipeline.targets.timing import time_runs
from opverify.pipeline.targets.vendors import xla


@dataclass(frozen=True)
class Order:
    """What an executor is asked to do."""

    artifact: Artifact
    calls: Sequence[Call]
    timeout: float
    timing: Literal["full", "brief"] | None = None  # of the first call, in place of any outputs
    inner: int = 0  # read the inner tensors too, in so many of the last calls
    inner_bytes: int | None = None  # make no more calls once they come to that much, or a call has none
    again: bool = False  # make the first call once more at the end, to show whatever the others left behind


@dataclass(frozen=True)
class Execution:
    outputs: Sequence[Tensors] = ()  # one set for each call, until a failure
    precision: Precision = "float32"
    device: str = ""
    notes: tuple[str, ...] = ()
    printed: Mapping[str, Digits] = field(default_factory=dict)  # of the outputs that came as text
    failure: Failure | None = None
    log: str = ""
    timing: Timing | None = None
    inner: Sequence[Tensors] = ()  # of those calls: by "name#number", in the order of computing, in the file's layout
    structure: Structure | None = None  # with the inner tensors: of the graph that the first of those calls is for
    again: Tensors | None = None  # what the first call gave the second time, if that was something else


@dataclass(frozen=True)
class Runtime:
    """What is known of it whether or not it ran."""

    versions: Mapping[str, str] = field(default_factory=dict)
    device: str | None = None
    host: str | None = None
    unit: str | None = None


def declare(target: Target) -> Declaration:
    return target.declaration()


def convert(target: Target, graph: FrozenGraph, samples: Sequence[Tensors]) -> Artifact:
    if graph.weights and not target.takes_weights_apart:
        takers = "onnxruntime at float32, and openvino, take larger ones"
        raise Unsupported(f"opverify gives this target an ONNX model of at most 2 GiB; {takers}.")
    # A supplied file is only read here, and its runtime may be on another host.
    elsewhere = (*target.compiler_packages, *(target.runtime_packages if target.is_supplied else ()))
    _require(target, [each for each in target.converter_packages_for(graph.format) if each not in elsewhere])
    for library in graph.op_libraries if target.converts_beside_us or "tensorflow" in target.modules else ():
        xla.load_op_library(library)
    with _imports_checked():
        artifact = returned(
            target.convert(graph, each_on_its_own_clock(samples)), Artifact, f"{target.name}'s convert()"
        )
    artifact = target.described(replace(artifact, format=graph.format))
    return replace(artifact, op_libraries=graph.op_libraries) if "tensorflow" in target.modules else artifact


def compile_artifact(target: Target, artifact: Artifact) -> Artifact:
    _require(target, target.compiler_packages)
    with _imports_checked():
        return target.compile(artifact)


def versions(target: Target) -> dict[str, str]:
    return target.versions()


def execute(target: Target, order: Order) -> Execution:
    artifact, target = order.artifact, replace(target, inspected=True) if order.inner else target
    if order.timing:
        return _timed(target, order)
    gathered, again, failure = _Gathered(order), None, None
    with closing(Caller(target, artifact, partial(load, target))) as caller:
        caller.model(0)
        can_repeat = target.runs_here and target.keeps_its_process and not caller.holds_state
        repeats = order.again and can_repeat and not order.inner
        try:
            with _imports_checked():
                for number, call in enumerate(calls := each_on_its_own_clock(order.calls)):
                    # Poison slows a compiler by a sixth, and the same call has it when it is repeated.
                    is_spared = number == 0 and repeats and target.compiles_when_called
                    with nullcontext() if is_spared else poisoned_heap():
                        gathered.add(call, caller(call))
                    if gathered.is_complete:
                        break
                if repeats:
                    with poisoned_heap():
                        again = caller(calls[0])
        except (Unsupported, TargetFailure, BadOutputs, InvalidInput) as error:
            if not gathered.outputs.items():
                raise
            failure = error.failure
    outputs = gathered.outputs.items()
    if again is not None and _are_identical(again, outputs[0]):
        again = None
    loaded = caller.loaded[0]
    notes = tuple(dict.fromkeys(note for each in caller.loaded.values() for note in each.notes))
    precision = coarsest(*(each.precision for each in caller.loaded.values())) if artifact.others else loaded.precision
    contents = artifact.contents
    goes_by_the_file = contents.left_in_float or (contents.found and loaded.precision == contents.precision)
    if contents.left_in_float:
        notes += (f"The converter quantised nothing, so it is judged as {loaded.precision}.",)
    if loaded.precision != target.declared_precision and not goes_by_the_file:
        used = "float32" if loaded.precision.endswith("-weights") else loaded.precision
        notes += (f"{target.declared_precision} was asked for, but this device computes in {used}.",)
    inspected = caller.loaded.get(order.calls[-order.inner :][0].entry) if order.inner else None
    printed = {name: digits for each in caller.loaded.values() for name, digits in each.printed.items()}
    device = loaded.device or target.known_device or processor()
    return Execution(
        outputs,
        precision,
        device,
        notes,
        printed,
        failure,
        inner=gathered.inner.items(),
        structure=inspected.structure() if inspected else None,
        again=again,
    )


def _timed(target: Target, order: Order) -> Execution:
    if target.is_emulated:
        raise Unavailable("An emulator's speed says nothing of the processor's.")
    artifact, inputs = order.artifact, order.calls[0].inputs
    timing = time_runs(lambda: load(target, artifact), inputs, briefly=order.timing == "brief")
    nodes = target.profile(artifact, inputs) if order.timing == "full" else {}
    return Execution(timing=replace(timing, nodes_ms=dict(sorted(nodes.items(), key=lambda pair: -pair[1]))))


class _Gathered:
    def __init__(self, order: Order) -> None:
        self._order, self._bytes, self._calls_left, self.is_complete = order, 0, len(order.calls), False
        self.outputs, self.inner = Shelver[Tensors](Tensors), Shelver[Tensors](Tensors, few=0)

    def add(self, call: Call, found: Tensors) -> None:
        order = self._order
        if order.inner:
            own = {port.name for port in (order.artifact, *order.artifact.others)[call.entry].outputs}
            if self._calls_left <= order.inner:
                inner = {key: each for key, each in found.items() if key not in own and "#" in key}
                if order.inner_bytes is not None and self._bytes and not inner:  # a recording has no more
                    self.is_complete = True
                    return
                self.inner.append(inner)
                self._bytes += sum(each.nbytes for each in inner.values())
                self.is_complete = order.inner_bytes is not None and self._bytes >= order.inner_bytes
            found = {key: each for key, each in found.items() if key in own}
        self.outputs.append(found)
        self._calls_left -= 1


def _are_identical(one: Tensors, other: Tensors) -> bool:
    return one.keys() == other.keys() and all(
        np.array_equal(one[name], other[name], equal_nan=one[name].dtype.kind in "fc") for name in one
    )


def load(target: Target, artifact: Artifact) -> Loaded:
    _require(target, target.runtime_packages)
    for library in artifact.op_libraries:
        xla.load_op_library(library)
    with _imports_checked():
        if any(port.dtype == "bfloat16" for port in (*artifact.inputs, *artifact.outputs)):
            numpy_dtype("bfloat16")  # runtimes count on NumPy having been taught this one
        return returned(target.load(artifact), Loaded, f"{target.name}'s load()")


@contextmanager
def _imports_checked() -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise Unavailable(f"{sys.executable} cannot import the runtime: {error}.") from None


def _require(target: Target, packages: Sequence[str]) -> None:
    for package in () if target.build.python else packages:  # a build tree has no package metadata
        if installed_version(package) is None:
            if not target.__module__.startswith("opverify."):
                raise Unavailable(f"{package} is not installed, and the plugin {target.name} needs it.")
            extra = f'".[{target.extra}]"' if target.extra else "."
            raise Unavailable(f"{package} is not installed. In opverify's folder, run: pip install {extra}")
