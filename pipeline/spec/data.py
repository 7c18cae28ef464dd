"""How the data for one input is made."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import FiniteFloat, JsonValue, model_validator

from opverify.pipeline.spec.base import OneOrMany, Spec

SOURCES = ("uniform", "normal", "integers", "constant", "choice", "file", "images")


class Images(Spec):
    """Pictures as `(pixel - mean) * scale`, with pixels from 0 to 255, resized to the input's shape."""

    path: Path
    """An image file, or a folder of them."""
    scale: FiniteFloat | tuple[FiniteFloat, ...]
    mean: FiniteFloat | tuple[FiniteFloat, ...] = 0
    channels: Literal["rgb", "bgr"] = "rgb"


class DataSpec(Spec):
    """At most one source of values; with none, the default for the input's dtype."""

    uniform: tuple[FiniteFloat, FiniteFloat] | None = None
    """Low and high."""
    normal: tuple[FiniteFloat, FiniteFloat] | None = None
    """Mean and standard deviation."""
    integers: tuple[int, int] | None = None
    """Whole numbers, both ends included."""
    constant: JsonValue = None
    """One value for every element, or a nested list of them all."""
    choice: tuple[bool | int | float | str, ...] | None = None
    """Each element is one of these."""
    file: Path | None = None
    """A .npy, .bin or text file, or a folder with one for each sample."""
    images: Images | None = None
    special: Annotated[tuple[int | float, ...], OneOrMany] = ()
    """Values such as .nan, .inf and -0.0, put at random places among the generated ones."""

    @model_validator(mode="after")
    def _one_sound_source(self) -> Self:
        given = [source for source in SOURCES if getattr(self, source) is not None]
        if len(given) > 1:
            raise ValueError(f"give one source of data, not {' and '.join(given)}")
        for bounds in (self.uniform, self.integers):
            if bounds and bounds[0] > bounds[1]:
                raise ValueError(f"the range {list(bounds)} runs backwards")
        if self.normal and self.normal[1] < 0:
            raise ValueError("a standard deviation cannot be negative")
        if self.choice == ():
            raise ValueError("choice needs at least one value")
        if self.special and (self.file or self.images):
            raise ValueError("special values go among generated data, not among data from files")
        return self
