"""What an operator writes about a command target."""

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from opverify.pipeline.core.precision import Precision

Words: TypeAlias = tuple[str, ...]
Template: TypeAlias = tuple[str | Words, ...]  # an inner list is repeated as a whole for each tensor
ModelFormat: TypeAlias = Literal["graphdef", "stablehlo", "tflite", "onnx"]

_MODEL_NAMES = {"graphdef": "model.pb", "stablehlo": "model.mlir", "tflite": "model.tflite", "onnx": "model.onnx"}


@dataclass(frozen=True)
class Board:
    __pydantic_config__ = {"extra": "forbid"}

    ssh: str | None = None
    """`USER@HOST`, reached with a key."""
    adb: str | None = None
    """A serial number. Start adb's server beforehand, since one that opverify starts ends with it."""
    arguments: Words = ()
    """For ssh or adb."""
    shell: Words = ()
    """Another transport. It gets a script as its last argument."""
    push: Words = ()
    """Copies the folder {local} to {remote}. Without it, the board needs `tar`."""
    pull: Words = ()
    """Copies it back."""
    folder: str | None = None
    """Where it works on the board."""
    files: Words = ()
    """Copied over, and there in the folder {files}."""
    transfer_seconds: float = 600
    """For each transfer, which does not count against the case's deadline."""


@dataclass(frozen=True)
class Recipe:
    __pydantic_config__ = {"extra": "forbid"}

    run: Template
    """Executes one set of inputs."""
    convert: Template = ()
    """Without it, the artifact is the model."""
    summary: str = "A command target"
    """Its line in `opverify targets`."""
    model_format: ModelFormat | tuple[ModelFormat, ...] | dict[ModelFormat, str] = "graphdef"
    """What {model} is; or a list of those, or a table from each to the text of {model_format}. A TensorFlow source
    comes as the first, and an ONNX source needs `onnx` among them.
    """
    artifact: str | None = None
    """Its file name, for tools that need a suffix. Files written beside it travel with it."""
    tensors: Literal["npz", "npy", "bin", "text"] = "npz"
    """One `.npz` keyed by name, or a file for each, named after the percent-encoded tensor."""
    output_file: str | None = None
    """A glob under {outputs}, for a tool that names its files itself: `run/*_{output_index}.npy`."""
    layout: Literal["NHWC", "NCHW"] = "NHWC"
    """`NCHW` transposes every 4-D input and output of a TensorFlow source."""
    float_dtype: Literal["float16", "float32"] | None = None
    """`float16`, if the files hold float32 tensors so."""
    dtypes: Words = ()
    """The input dtypes that it takes; others are `unsupported`."""
    open_sizes: bool = False
    """One conversion serves every size. `convert` is told -1 for an open size, and `run` that of each call."""
    precision: Precision = "float32"
    """What it computes in, which chooses the budget."""
    device: str | None = None
    """The class of device in the history."""
    version: Words = ()
    """A command that runs where `run` does, and prints the version."""
    health: Words = ()
    """A command that runs there before a model is executed. If it fails, the result is an `error`."""
    unsupported: Words = ()
    """Regular expressions for a refusal in the log."""
    environment: dict[str, str] = field(default_factory=dict)
    """Variables, beside opverify's own without credentials."""
    options: dict[str, str | Words | dict[str, str]] = field(default_factory=dict)
    """Each is a placeholder too: a default, a list of choices, or a table from choice to text."""
    exclusive: bool | None = None
    """One case at a time; the default for a board."""
    board: Board | None = None
    """Where `run` runs, if not here."""
    inspect: Template = ()
    """As `run`, and also writes inner tensors into the folder {inner}."""
    unavailable: Words = ()
    """Regular expressions for a broken installation in the log, which is an `error`."""
    file_names: Literal["tensor", "number"] = "tensor"
    """`number` gives `0.npy`, `1.npy`, for a tool that refuses a `%`."""
    declines: tuple[Literal["scalar outputs", "empty first input"], ...] = ()
    """What its tools cannot exchange, and is `unsupported`."""
    function_library: str | None = None
    """A file to write beside {model} with the bodies of `If` and `While`, as `atc` reads it."""

    @property
    def model_formats(self) -> dict[ModelFormat, str]:
        """Each that it takes, with the text of {model_format}."""
        given = self.model_format
        if not isinstance(given, dict):
            return {each: each for each in ([given] if isinstance(given, str) else given)}
        # It may extend a profile with commands of its own, which cannot tell the formats apart.
        return given if "{model_format}" in repr((self.convert, self.run)) else dict(list(given.items())[:1])

    def format_for(self, source: str) -> ModelFormat:
        """What a source of that format is given as."""
        return "onnx" if source == "onnx" else next(iter(self.model_formats))

    def model_name(self, source: str) -> str:
        """Of the file that `convert` reads."""
        return _MODEL_NAMES[self.format_for(source)]

    def artifact_name(self, source: str) -> str:
        """Of the file that `run` reads."""
        return self.artifact or ("artifact" if self.convert else self.model_name(source))
