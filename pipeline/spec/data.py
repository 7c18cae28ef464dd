"""How the data for one input is made."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, FiniteFloat, JsonValue, PositiveInt, model_validator

from opverify.pipeline.spec.base import OneOrMany, Spec

SOURCES = ("uniform", "log_uniform", "normal", "integers", "constant", "choice", "file", "images")


class Images(Spec):
    """Pictures as `(pixel - mean) * scale`, with pixels from 0 to 255, resized to the input's shape."""

    path: Path
    """A JPEG, PNG, BMP, GIF, TIFF, WebP or PPM file, or a folder of them."""
    scale: FiniteFloat | tuple[FiniteFloat, ...]
    """One number, or one for each channel in the order fed."""
    mean: FiniteFloat | tuple[FiniteFloat, ...] = 0
    """Likewise."""
    channels: Literal["rgb", "bgr"] = "rgb"


class DataSpec(Spec):
    """At most one source of values; with none, the default for the input's dtype."""

    uniform: tuple[FiniteFloat, FiniteFloat] | None = None
    """Low and high."""
    log_uniform: tuple[FiniteFloat, FiniteFloat] | None = None
    """Low and high, of one sign. Every order of magnitude between them is equally likely."""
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
    special_share: Annotated[float, Field(ge=0, le=1)] = 0.25
    """The share of elements that are special; each special value is there at least once if it fits."""
    either_sign: bool = False
    """Negates half of the values at random, so that a range can leave out what is near zero."""
    distinct: bool = False
    """With `integers`: no value comes twice."""
    sorted: bool = False
    """Ascending along the last axis."""
    matrix: Literal["positive_definite", "well_conditioned", "diagonally_dominant"] | None = None
    """Makes each matrix of the last two axes so."""
    spectrum_of: Annotated[tuple[PositiveInt, ...], OneOrMany] = ()
    """Makes it the Fourier transform of a real signal with these sizes in its last axes, as IRFFT needs."""

    @model_validator(mode="after")
    def _one_sound_source(self) -> Self:
        given = [source for source in SOURCES if getattr(self, source) is not None]
        if len(given) > 1:
            raise ValueError(f"give one source of data, not {' and '.join(given)}")
        for bounds in (self.uniform, self.log_uniform, self.integers):
            if bounds and bounds[0] > bounds[1]:
                raise ValueError(f"the range {list(bounds)} runs backwards")
        if self.normal and self.normal[1] < 0:
            raise ValueError("a standard deviation cannot be negative")
        if self.choice == ():
            raise ValueError("choice needs at least one value")
        if self.log_uniform and self.log_uniform[0] <= 0 <= self.log_uniform[1]:
            raise ValueError("log_uniform cannot reach zero; for both signs, give a positive range and either_sign")
        return self

    @model_validator(mode="after")
    def _fits_its_source(self) -> Self:
        if self.special and (self.file or self.images):
            raise ValueError("special values go among generated data, not among data from files")
        shaping = [key for key in ("either_sign", "sorted", "matrix", "spectrum_of") if getattr(self, key)]
        if shaping and (self.file or self.images or self.constant is not None):
            raise ValueError(f"{shaping[0]} applies to random data only")
        if self.distinct and (not self.integers or self.either_sign):
            raise ValueError("distinct needs a range of integers, and no either_sign")
        return self
