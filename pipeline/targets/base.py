"""What a target is: a convert half and an execute half.

Targets are frozen dataclasses whose fields are their options. A module imports its runtime only inside the halves,
which run in a sandbox child with an empty working folder; beyond that it needs nothing but NumPy.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Literal, Self, TypeAlias

from opverify.pipeline.core.calls import Calling
from opverify.pipeline.core.digits import Digits
from opverify.pipeline.core.errors import Unsupported
from opverify.pipeline.core.frozen import FrozenGraph, Port, Unfed
from opverify.pipeline.core.host import installed_versions, processor
from opverify.pipeline.core.precision import Precision
from opverify.pipeline.core.source_formats import ONNX, TENSORFLOW
from opverify.pipeline.core.structure import Grid, Levels, Scale, Structure
from opverify.pipeline.core.tensors import Shape, Tensors
from opverify.pipeline.sandbox.pinned import Environment

NO_OPTION = {"option": False}  # the metadata of a target's field that no spec can set

# MNN computes in float what it has no integer kernel for, and rounds that only on the way into one.
OnGrid: TypeAlias = Literal["surely", "perhaps", "once it is read"]

FORMAT_NAMES = {TENSORFLOW: "TensorFlow", ONNX: "ONNX"}

_TENSORFLOWS = ("tensorflow", "tf2onnx")  # another source has its own package in their place
_EMULATED_SLOWDOWN = 10
_FINEST_FIRST = ("float32", "float16-weights", "tf32", "float16", "bfloat16", "int8-weights", "int8")


@dataclass(frozen=True)
class Tap:
    """An inner tensor or an output of a converted file."""

    handles: tuple[str, ...]  # what its runtime knows it by, and then whatever repeats its values
    name: str
    reads: tuple[str, ...] = ()  # the first handles of other taps
    grid: Grid | None = None
    scale: Scale | None = None  # where the runtime gives integers
    on_grid: OnGrid = "surely"


@dataclass(frozen=True)
class Interior:
    taps: tuple[Tap, ...] = ()  # in the order of computing
    weights: tuple[Levels, ...] = ()
    stand_in: bytes = b""  # a file that computes, when it is inspected, as the real one does when it is not

    @property
    def handles(self) -> list[str]:
        return [tap.handles[0] for tap in self.taps]


@dataclass(frozen=True)
class Contents:
    """What was read in a converted file, for the host that runs it."""

    precision: Precision = "float32"  # of the rounding that its source has not
    found: str = ""  # that rounding, in words
    scales: Mapping[str, Scale] = field(default_factory=dict)  # of inputs and outputs, where the runtime has none
    keeps_state: bool = False  # inside its kernels, from one call to the next
    allows_float16: bool = False  # it asks for float16 arithmetic where the processor has that
    channels_first: bool = False  # the runtime counts its tensors as NCHW, whatever their axes mean
    left_in_float: bool = False  # we asked the converter to quantise it, and it quantised nothing
    interior: Interior = Interior()  # unless we converted it for float32
    random_ops: tuple[str, ...] = ()
    moved_in: tuple[str, ...] = ()  # the inputs whose channels it has last, where its source has them first
    moved_out: tuple[str, ...] = ()


@dataclass(frozen=True)
class Artifact:
    """A converted model, with the inputs and outputs of the graph that it came from."""

    files: Mapping[str, bytes]
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    op_libraries: tuple[str, ...] = field(default=(), kw_only=True)  # for a runtime inside TensorFlow
    supplied: bool = False  # the user converted it, so its names and shapes may not be ours
    signature: str | None = None  # as in FrozenGraph
    stateful: bool = False  # it keeps the source's variables itself, so a sequence needs a new load
    contents: Contents = Contents()
    unfed: tuple[Unfed, ...] = ()
    others: tuple["Artifact", ...] = ()  # for the further graphs of its variant
    format: str = field(default=TENSORFLOW, kw_only=True)  # of the source

    def write(self, name: str) -> Path:
        """For a runtime that reads only from disk."""
        path = Path(name).absolute()
        path.write_bytes(self.files[name])
        return path


@dataclass(frozen=True)
class Slot:
    """An input or output of the converted model."""

    names: tuple[str, ...]
    shape: Shape | None = None  # -1 where any size goes
    bounds: tuple[float, float] | None = None  # of the real values that a quantised input can stand for


FileInputs: TypeAlias = Mapping[str, tuple[Slot, ...]]  # by signature, or under "" in a file that has none


@dataclass(frozen=True)
class Declaration:
    """What must be known of a target before a case is prepared for it."""

    precisions: frozenset[Precision]  # each that `Loaded.precision` may turn out to be, beside float32
    inputs: FileInputs = field(default_factory=dict)  # of a supplied file
    calling: Calling = "fixed"
    calibrates_apart: bool = False  # it wants other inputs to calibrate on than those that judge it

    def shareable(self) -> "Declaration":
        """Without a file's inputs unless they have bounds, so that such files can share a prepared case."""
        has_bounds = any(slot.bounds for slots in self.inputs.values() for slot in slots)
        return self if has_bounds or not self.inputs else replace(self, inputs={"": ()})


@dataclass(frozen=True)
class Loaded:
    """A model that is ready to run, and what it really runs on."""

    run: Callable[[Tensors], Tensors]  # both keyed by port name
    precision: Precision
    device: str | None = None  # None for the host's processor
    notes: tuple[str, ...] = ()
    close: Callable[[], object] = lambda: None  # gives the device back
    printed: Mapping[str, Digits] = field(default_factory=dict)  # of the outputs that came as text, once they have
    sibling: Callable[[Artifact], "Loaded"] | None = None  # loads another signature, which shares its variables
    structure: Callable[[], Structure] = Structure  # of an inspected model, once it has run


@dataclass(frozen=True)
class Script:
    """The calls that a target makes into its module of `vendors`, for a reproducer to repeat."""

    files: Mapping[str, bytes]  # what the first step takes
    steps: tuple[partial[Any], ...]  # each takes what the one before gave, and the last gives the model
    paired: tuple[Literal["inputs", "outputs"], ...] = ()  # by `binding`; the others are in the graph's order
    shared: int = 0  # so many steps are made once for all the signatures of a supplied file


@dataclass(frozen=True)
class Remedy:
    """Options that may get round a fault, and keep the target's precision and processor."""

    options: Mapping[str, str]  # as in a spec
    does: str  # one sentence, such as "XNNPACK is switched off."
    # How an application sets it, in the vendor's words. Empty if it is the converter's, and so in the file.
    setting: str = ""


@dataclass(frozen=True)
class Build:
    """Which copy of a runtime to use, if not the one that is installed beside opverify."""

    version: str | None = None
    python: Path | None = None


@dataclass(frozen=True)
class Target(ABC):
    name: ClassVar[str]
    summary: ClassVar[str]
    extra: ClassVar[str | None] = None  # what to install to get it
    formats: ClassVar[tuple[str, ...]] = (TENSORFLOW,)  # of the graphs that `convert` takes
    runtime_packages: ClassVar[tuple[str, ...]] = ()
    converter_packages: ClassVar[tuple[str, ...]] = ()
    compiler_packages: ClassVar[tuple[str, ...]] = ()  # those of the converter's that `compile` needs
    runs_here: ClassVar[bool] = True  # False where no graph is run, so that there is nothing to time or to slice
    takes_open_sizes: ClassVar[bool] = False  # a graph's inputs may have -1, and one conversion serves every size
    keeps_its_process: ClassVar[bool] = True  # False if its programs start anew, so that no case can spoil another
    compiles_when_called: ClassVar[bool] = False  # and not as it loads
    converter_is_ours: ClassVar[bool] = False  # so a reproducer starts from the artifact, and `script` gets that
    # These are imported before a child is forked, so they must start no thread.
    modules: ClassVar[tuple[str, ...]] = ()
    converter_modules: ClassVar[tuple[str, ...]] = ()  # beside the source's, for one that converts beside us
    reader_modules: ClassVar[tuple[str, ...]] = ()  # for a file that the user converted
    conversion_repeats: ClassVar[bool] = False  # the graph, the options and those modules decide it, so it is cached

    build: Build = field(default=Build(), kw_only=True, metadata=NO_OPTION)
    rewritten: Path | None = field(default=None, kw_only=True, metadata=NO_OPTION)  # it converts this graph instead
    # What it loads is to give its inner tensors after its outputs, if it can. That may stop fusions.
    inspected: bool = field(default=False, kw_only=True, metadata=NO_OPTION)

    @property
    @abstractmethod
    def declared_precision(self) -> Precision:
        """What the options ask for. `Loaded.precision` may be float32 instead, where the device cannot do it."""

    @property
    def environment(self) -> Environment | None:
        """What is installed for it at first use, unless `python=` names an interpreter."""
        if not (version := self.build.version):
            return None
        packages = (*self.runtime_packages, *self.compiler_packages)
        return Environment(f"{packages[0]}-{version}", tuple(f"{package}=={version}" for package in packages))

    @property
    def emulated_cpu(self) -> str | None:
        return None

    @property
    def is_emulated(self) -> bool:
        """On this host."""
        return bool(self.emulated_cpu)

    @property
    def native(self) -> Self:
        """Without emulation. That is what converts, as on the machines that people ship from."""
        return self

    @property
    def slowdown(self) -> int:
        """The factor on the deadline of its runtime."""
        return _EMULATED_SLOWDOWN if self.is_emulated else 1

    @property
    def known_device(self) -> str | None:
        """What it runs on, where that can be told before it has run."""
        on_the_processor = str(getattr(self, "device", getattr(self, "provider", "cpu"))).lower() == "cpu"
        return processor() if on_the_processor else None

    @property
    def calibrates(self) -> bool:
        """Whether the conversion depends on the samples."""
        return self.declared_precision == "int8"

    @property
    def calibrates_apart(self) -> bool:
        """Whether those are to be others than the ones that judge it."""
        return False

    @property
    def converts_beside_us(self) -> bool:
        """If so, `convert` runs beside our TensorFlow or our onnx, whichever build of the runtime is used."""
        return "tensorflow" in self.converter_packages

    @property
    def is_supplied(self) -> bool:
        """Whether it runs a file that the user converted."""
        return bool(getattr(self, "model", None))

    @property
    def shows_inner_tensors(self) -> bool:
        """Whether an inspection can give any."""
        return False

    @property
    def calling(self) -> Calling:
        return "recorded" if not self.runs_here else "open" if self.takes_open_sizes else "fixed"

    @property
    def widens(self) -> bool:
        """Whether its conversion honours `FrozenGraph.wide`."""
        return False

    def remedies(self, format: str) -> Sequence[Remedy]:
        """Those that it does not have yet, for such a source, the cheapest first."""
        return ()

    def accepts(self, format: str) -> bool:
        return format in self.formats

    def refusal_of(self, format: str) -> Unsupported:
        """For a source that it does not accept."""
        way_out = "Choose a target that does, such as onnxruntime, openvino or mnn."
        return Unsupported(f"{self.name} takes no {FORMAT_NAMES[format]} source. {way_out}")

    @classmethod
    def converter_packages_for(cls, format: str) -> tuple[str, ...]:
        return _needed_for(format, cls.converter_packages)

    @classmethod
    def converter_modules_for(cls, format: str) -> tuple[str, ...]:
        return _needed_for(format, (TENSORFLOW, *cls.converter_modules))

    def declaration(self) -> Declaration:
        """For a supplied file it is called in the converter's child, and may read the file."""
        return Declaration(frozenset([self.declared_precision]))

    def versions(self) -> dict[str, str]:
        """Called under the runtime's interpreter."""
        converter = self.compiler_packages if self.converts_beside_us else self.converter_packages
        return installed_versions([*self.runtime_packages, *converter])

    @abstractmethod
    def convert(self, graph: FrozenGraph, samples: Sequence[Tensors]) -> Artifact:
        """`samples` are the case's inputs, for a converter that calibrates."""

    def hands_on(self, format: str) -> bool:
        """Whether its artifact is such a graph's own files, which `convert` then need not be given."""
        return False

    @property
    def takes_weights_apart(self) -> bool:
        """Whether `convert` takes an ONNX graph that has a second file."""
        return self.is_supplied or not self.runs_here

    def described(self, artifact: Artifact) -> Artifact:
        """What `convert` gave, with whatever an inspection must know of it."""
        return artifact

    def compile(self, artifact: Artifact) -> Artifact:
        """With `compiler_packages`: a second step of conversion, under the runtime's interpreter."""
        return artifact

    @abstractmethod
    def load(self, artifact: Artifact) -> Loaded: ...

    def profile(self, artifact: Artifact, inputs: Tensors) -> Mapping[str, float]:
        """The milliseconds of each node in a warm run, where the runtime has a profiler."""
        return {}

    def script(self, graph: FrozenGraph, samples: Sequence[Tensors], artifact: Artifact) -> Script | None:
        """It imports no runtime. Unless the artifact is supplied it has only ports, since converting may fail."""
        return None


def _needed_for(format: str, names: tuple[str, ...]) -> tuple[str, ...]:
    return (
        names
        if format == TENSORFLOW
        else tuple(dict.fromkeys(format if each in _TENSORFLOWS else each for each in names))
    )


def coarsest(*precisions: Precision) -> Precision:
    return max(precisions, key=_FINEST_FIRST.index)
