"""What every case has, and the case that verifies a model file."""

from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field, JsonValue

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.core.limits import SAMPLES
from opverify.pipeline.core.source_formats import TENSORFLOW, format_in
from opverify.pipeline.core.wildcards import starred
from opverify.pipeline.spec.base import OneOrMany, Spec, TensorName
from opverify.pipeline.spec.data import DataSpec
from opverify.pipeline.spec.rows import RowGroups
from opverify.pipeline.spec.rules import KnownIssue, ToleranceRule
from opverify.pipeline.spec.shapes import ShapeSpec, parse_input_shapes


def _shapes_from_text(shapes: object) -> object:
    try:
        return parse_input_shapes(shapes) if isinstance(shapes, str) else shapes
    except InvalidInput as error:
        raise ValueError(str(error)) from None


InputShapes = Annotated[
    dict[TensorName, ShapeSpec],
    BeforeValidator(_shapes_from_text, json_schema_input_type=dict[TensorName, ShapeSpec] | str),
]
Targets = Annotated[tuple[str, ...], OneOrMany]

EVERY_SIGNATURE = "*"


class Entry(Spec):
    """Anything that stands in a suite's list of cases."""

    targets: Targets = ()
    """Replaces the suite's targets."""
    timeout: Annotated[float, Field(gt=0, le=86_400)] = 120
    """Seconds for one conversion, for loading, for one call, and for calibrating on one sample."""
    draws: Annotated[int, Field(ge=1, le=1000)] = 3
    """How many sets of inputs are generated for each size."""
    tolerances: tuple[ToleranceRule, ...] = ()
    known_issues: tuple[KnownIssue, ...] = ()

    @property
    def format(self) -> str:
        return TENSORFLOW


class GraphCase(Entry):
    """A case with one graph, however that comes to be."""

    name: Annotated[str, Field(min_length=1, max_length=500)] | None = None
    """For a model, by default its file's name. Generated data depends on it."""
    input_shapes: InputShapes = {}
    """-1 is any size and "1~10" a range. In a model, naming an inner tensor cuts the graph there."""
    values: dict[TensorName, JsonValue] = {}
    """Fills an input; a scalar unless a shape is known."""
    data: dict[TensorName, DataSpec] = {}
    """How each input is drawn or read."""
    constants: Annotated[tuple[TensorName, ...], OneOrMany] = ()
    """Inputs that are frozen into the graph instead of fed."""
    inputs: Path | None = None
    """Real data: a tensor file, or a folder of samples. Inputs that it leaves out are generated."""
    expected: Path | None = None
    """Outputs for `inputs`. If the reference disagrees, the case is invalid."""
    labels: Path | None = None
    """The right answers for `inputs`, by output, to measure accuracy or PSNR with."""
    classes: Path | None = None
    """The names of the model's classes in their order, for `labels` that are names or folders."""
    steps: Annotated[int, Field(ge=1, le=SAMPLES)] | None = None
    """Calls in one sequence; 8 by default for a model that has state."""
    carry: dict[TensorName, TensorName] = {}
    """From an output to the input that gets it in the next step. A "*" is the same text in both names."""
    rows: RowGroups = ()
    """Outputs whose rows come in any order, or are partly padding."""
    op_libraries: Annotated[tuple[Path, ...], OneOrMany] = ()
    """Shared libraries of custom ops. Only for local runs."""

    @property
    def has_samples(self) -> bool:
        return bool(self.inputs or any(each.file or each.images for each in self.data.values()))

    def carries_to(self, name: str) -> bool:
        return any(name == each or ("*" in each and starred(each, [name])) for each in self.carry.values())


class ModelCase(GraphCase):
    model: Path
    outputs: Annotated[tuple[TensorName, ...], OneOrMany] = ()
    """Any tensors of the model; by default its own outputs."""
    signature: str | None = None
    """Of a SavedModel. "*" is all of them, in one result."""
    tags: Annotated[tuple[str, ...], OneOrMany] = ()
    """Of a SavedModel's graph."""
    trust_code: bool = False
    """Run the Python that a Keras file holds or names, as in a Lambda layer. Only for local runs."""
    custom_layers: Annotated[tuple[Path, ...], OneOrMany] = ()
    """Python files that define a Keras model's own layers. It implies `trust_code`."""

    @property
    def format(self) -> str:
        return format_in(self.model)

    @property
    def runs_code(self) -> bool:
        return self.trust_code or bool(self.custom_layers)
