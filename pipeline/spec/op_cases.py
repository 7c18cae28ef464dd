"""Cases whose graph opverify builds itself."""

import itertools
import math
from typing import Annotated, Any, Literal, TypeAlias

from pydantic import AfterValidator, Field, JsonValue, PositiveInt, field_serializer, field_validator, model_validator

from opverify.pipeline.core.errors import suggest
from opverify.pipeline.core.limits import RANDOM_GRAPH_OPS, SUITE_CASES
from opverify.pipeline.core.source_formats import ONNX, TENSORFLOW
from opverify.pipeline.core.tensors import DTYPES
from opverify.pipeline.spec.base import OneOrMany, Spec, TensorName
from opverify.pipeline.spec.cases import Entry, GraphCase, InputShapes
from opverify.pipeline.spec.shapes import Dimension, ShapeSpec, as_written

Profile: TypeAlias = Literal["ordinary", "boundary", "special"]

STANDARD = "onnx::"  # before an op of the ONNX standard, which is not TensorFlow's of the same name
RANDOM_GRAPH = "RandomGraph"  # the op of them all

_OTHER_SPELLINGS = {"float": "float32", "half": "float16", "double": "float64"}


def known_dtype(name: str) -> str:
    """Also reads `tf.float32` and `DT_FLOAT`."""
    plain = name.strip().lower().removeprefix("tf.").removeprefix("dt_")
    plain = _OTHER_SPELLINGS.get(plain, plain)
    if plain not in DTYPES:
        raise ValueError(f'"{name}" is not a dtype. {suggest(plain, DTYPES)}')
    return plain


DType = Annotated[str, AfterValidator(known_dtype)]
Choices = Annotated[tuple[JsonValue, ...], Field(min_length=1)]


class Grid(Spec):
    """Choices, of which every combination is a case."""

    input_shapes: Annotated[tuple[InputShapes, ...], Field(min_length=1)] | None = None
    dtype: Annotated[tuple[DType, ...], Field(min_length=1)] | None = None
    attrs: dict[str, Choices] = {}
    values: dict[TensorName, Choices] = {}


class OpCase(GraphCase):
    op: Annotated[str, Field(min_length=1, max_length=200)]
    """As in tf.raw_ops, and so are the names of its arguments; `values_0` is the first of the list `values`."""
    dtype: DType | None = None
    """By default float32, or else a dtype that the op takes. A list makes a grid."""
    dtypes: dict[TensorName, DType] = {}
    """For the arguments whose dtype is not `dtype`."""
    attrs: dict[str, JsonValue] = {}
    """A branch or a loop's body names a function of `pipeline/frontends/tensorflow/op_cases/functions.py`."""
    outputs: Annotated[tuple[TensorName, ...], OneOrMany] = ()
    """Which of the op's outputs to take; by default all whose values TensorFlow defines.
    A list's are `output_0` and so on."""
    gradient: bool = False
    """Verify the backward graph: it is fed `upstream`, or `upstream_NAME` for each of several outputs, and gives
    `grad_x` for each float argument `x` that is fed."""
    grid: Grid | None = None
    """Lists of `values`, `attrs`, `dtype` or `input_shapes`, of which every combination is a case."""
    profile: Profile = "ordinary"
    """What kind of data the case has."""
    input_blind: bool = False
    """The outputs follow from the shapes alone, so it is no weakness that every draw gives the same."""

    @model_validator(mode="before")
    @classmethod
    def _lists_make_a_grid(cls, entry: Any) -> Any:
        if not isinstance(entry, dict) or not isinstance(grid := entry.get("grid") or {}, dict):
            return entry
        given = {"dtype": entry.get("dtype"), "input_shapes": _sets_of_shapes(entry.get("input_shapes"))}
        lists = {key: choices for key, choices in given.items() if isinstance(choices, list | tuple)}
        if twice := [key for key in lists if grid.get(key)]:
            raise ValueError(f"{twice[0]} has a list of choices both in the case and in its grid")
        rest = {key: value for key, value in entry.items() if key not in lists}
        return rest | {"grid": grid | lists} if lists else entry

    @field_validator("dtype", mode="before", json_schema_input_type=str | list[str] | None)
    @classmethod
    def _schema_admits_several_dtypes(cls, dtype: object) -> object:
        return dtype

    @field_validator(
        "input_shapes",
        mode="before",
        json_schema_input_type=InputShapes | list[InputShapes] | dict[str, list[ShapeSpec] | ShapeSpec],
    )
    @classmethod
    def _schema_admits_several_shapes(cls, shapes: object) -> object:
        return shapes

    @field_serializer("input_shapes")
    def _ranges_as_text(self, shapes: dict[str, tuple[Dimension, ...]]) -> dict[str, list[int | str]]:
        # Written as pairs, ranges would be read back as a list of shapes.
        return {name: as_written(shape) for name, shape in shapes.items()}


class StandardCase(OpCase):
    """One of the ONNX standard's own. It brings its graph and its data, so only a sweep makes one."""

    example: str
    """Its name in the `onnx` package."""
    variations: int = 0
    """So many calls on other values take the place of its own, to prove a fix."""

    @property
    def format(self) -> str:
        return ONNX


class RandomGraph(Entry):
    graph: Annotated[tuple[str, ...], Field(min_length=1, max_length=RANDOM_GRAPH_OPS), OneOrMany]
    """Ops of the catalogue to chain at random, such as `Sum`, or `Sum:int32` for another dtype than float32."""
    number: Annotated[int, Field(ge=0)] = 0
    """Each gives another graph of the same ops."""


class RandomCase(OpCase):
    """What a RandomGraph stands for. Its shapes and data are chosen when it is prepared."""

    graph: tuple[str, ...]
    number: int
    makers: str
    """A digest of what it is composed from, so that it is another case once that changes."""

    @property
    def entry(self) -> RandomGraph:
        shared = {key: getattr(self, key) for key in Entry.model_fields.keys() & self.model_fields_set}
        return RandomGraph(graph=self.graph, number=self.number, **shared)


def is_of_the_standard(name: str) -> bool:
    return name.strip().lower().startswith(STANDARD)


def _sets_of_shapes(shapes: object) -> object:
    """`{x: [[2], [3]], y: [1]}` as `[{x: [2], y: [1]}, {x: [3], y: [1]}]`; anything else as it is."""
    if not isinstance(shapes, dict) or not any(map(is_list_of_lists, shapes.values())):
        return shapes
    choices = [shape if is_list_of_lists(shape) else [shape] for shape in shapes.values()]
    if math.prod(map(len, choices)) > SUITE_CASES:
        raise ValueError(f"the lists of shapes make more than the limit of {SUITE_CASES:,} cases")
    return [dict(zip(shapes, chosen, strict=True)) for chosen in itertools.product(*choices)]


def is_list_of_lists(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, list) for item in value)


class Sweep(Entry):
    sweep: str
    """A glob of catalogue ops, or the name of one catalogue case. After `onnx::`, of the ONNX standard's."""
    cases: PositiveInt | None = None
    """At most this many cases of each op."""

    @property
    def format(self) -> str:
        return ONNX if is_of_the_standard(self.sweep) else TENSORFLOW
