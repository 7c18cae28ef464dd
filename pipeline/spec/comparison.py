"""What the judge says about one output. Numbers that would not be finite are None, so that they fit JSON."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from opverify.pipeline.core.causes import Cause
from opverify.pipeline.spec.verdicts import Verdict

LOWEST_STEP, HIGHEST_STEP = -6, 18
HEAT_LEVELS = (0, 0.01, 0.1, 0.5, 1)  # the largest share of wrong elements at each level


@dataclass(frozen=True, slots=True)
class WrongElement:
    index: tuple[int, ...]
    expected: str  # text keeps NaN, complex numbers and all 64 bits of an integer
    actual: str
    units: float | None  # None where no budget measures it: integers, NaN and infinities
    inputs: str | None = None  # at that index, such as "x = 1.5, y = 0", where a small graph's all have its shape


@dataclass(frozen=True, slots=True)
class Metrics:
    """Errors are against the reference's values, over the elements that are finite in both, unless stated."""

    elements: int
    wrong_finite: int  # finite values beyond the budget or rule
    wrong_special: int  # NaN or infinity in the wrong place
    worst: tuple[WrongElement, ...] = ()
    units: float | None = None  # the worst distance from the oracle, in budget units
    limit: float | None = None  # the most units that the budget allows
    bits_lost: float | None = None  # log2 of `units`
    max_absolute: float | None = None
    max_relative: float | None = None
    max_ulp: float | None = None
    cosine: float | None = None
    snr_db: float | None = None
    top1_agreement: float | None = None  # for class scores: the share of rows with the same best class
    top5_agreement: float | None = None  # the share of the five best classes that both have
    passing_atol: float | None = None  # the smallest that would pass with an rtol of 0
    passing_rtol: float | None = None  # the smallest that would pass with an atol of 0
    nearer_than_tensorflow: bool = False  # than the reference, of any format, to the float64 oracle
    usual_limit: float | None = None  # where the allowance for rare values has raised `limit`

    @property
    def wrong(self) -> int:
        return self.wrong_finite + self.wrong_special


@dataclass(frozen=True)
class ErrorBin:
    """Errors of up to 10 ** (step / 2) times the budget or, for exact dtypes, of that size."""

    step: int
    accepted: int
    wrong: int


@dataclass(frozen=True)
class HeatMap:
    axes: tuple[int, ...]  # down and across, or only across; the others are pooled
    steps: tuple[int, ...]  # how many places along each a cell stands for
    rows: tuple[str, ...]  # a digit for each cell: its place in HEAT_LEVELS


@dataclass(frozen=True)
class ErrorSpread:
    bins: tuple[ErrorBin, ...]  # without the identical elements, NaN and infinities; the outermost have no bound
    heat_map: HeatMap | None  # None for one element, and where the order means nothing


@dataclass(frozen=True, slots=True)
class Comparison:
    output: str
    verdict: Verdict
    message: str
    dtype: str
    shape: tuple[int, ...]
    judged_by: str  # the budget, rule or fallback tolerance
    metrics: Metrics | None = None  # null when there were no values to compare
    draw: str = ""  # the draw or sample that this is about
    step: int | None = None  # of a sequence, from 1
    spread: ErrorSpread | None = None  # only where single elements are wrong
    idle: Literal["draw", "constant"] | None = None
    """It agrees, but could not have failed: in this draw, or because the output is a constant."""
    rule: str | None = None  # the limits of the rule that judged it, without its origin and reason
    quantised: bool = False  # it was judged by its signal to noise, and not element by element
    remark: str = ""  # of a pass: what differs and does not count, such as padding
    has_lost_a_slice: bool = False  # quantised, it fails in a way that no limit on its loss excuses

    @property
    def cause(self) -> Cause | None:
        if not self.verdict.is_finding:
            return None
        if self.metrics is None:
            return Cause.WRONG_SHAPE
        if self.metrics.wrong_special and not self.metrics.wrong_finite:
            return Cause.WRONG_SPECIAL
        if self.verdict is Verdict.IMPRECISE:
            return Cause.LOST_PRECISION
        return Cause.WRONG_INTEGERS if "int" in self.dtype else Cause.WRONG_VALUES


def cause_among(outputs: Iterable[Comparison], verdict: Verdict) -> Cause | None:
    return next((each.cause for each in outputs if each.verdict is verdict), None)
