"""The geometry of an output's histogram and heat map. templates/charts.html draws them."""

import math
from dataclasses import dataclass
from itertools import groupby, pairwise

from opverify.pipeline.report.details import power_of_ten
from opverify.pipeline.spec.comparison import HEAT_LEVELS, HIGHEST_STEP, LOWEST_STEP, Comparison, ErrorBin, HeatMap

_MOST_TICKS = 6
_TIMES = "\N{MULTIPLICATION SIGN}"

HEAT_WORDS = ("none", *(f"up to {share:.0%}" for share in HEAT_LEVELS[1:-1]), f"over {HEAT_LEVELS[-2]:.0%}")


@dataclass(frozen=True)
class Column:
    x: float
    height: float
    is_wrong: bool
    title: str


@dataclass(frozen=True)
class Histogram:
    """Places are in percent of the plot, so that it fills any width while its text keeps one size."""

    columns: list[Column]
    width: float
    ticks: list[tuple[float, str]]
    levels: list[tuple[float, str]]
    limit: float | None
    identical: int


@dataclass(frozen=True)
class Patch:
    row: int
    column: int
    length: int
    level: int
    title: str


@dataclass(frozen=True)
class Heat:
    patches: list[Patch]
    rows: int
    columns: int


def histogram_of(output: Comparison) -> Histogram | None:
    """Both scales are logarithmic, so that one wrong element shows beside a million right ones."""
    if not output.spread or not output.metrics or not (bins := output.spread.bins):
        return None
    has_budget = output.dtype.startswith(("float", "bfloat", "complex"))
    times = _TIMES * has_budget
    first, last = min(bins[0].step, -1 if has_budget else 0), max(bins[-1].step, 6)
    slot = 100 / (last - first + 1)
    top = math.floor(math.log10(max(each.accepted + each.wrong for each in bins))) + 1

    def height(count: int) -> float:
        return round(100 * (math.log10(count) + 0.3) / (top + 0.3), 2)

    def right_of(step: int) -> float:
        return round((step - first + 1) * slot, 2)

    columns = [
        Column(round(right_of(each.step) - 0.95 * slot, 2), height(count), is_wrong, _told(each, has_budget))
        for each in bins
        for count, is_wrong in ((each.accepted + each.wrong, bool(each.wrong)), (each.wrong and each.accepted, False))
        if count
    ]
    every = 2 * math.ceil((last - first + 1) / 2 / _MOST_TICKS)
    steps = [step for step in range(first, min(last + 1, HIGHEST_STEP)) if step % every == 0]
    return Histogram(
        columns,
        width=round(0.9 * slot, 2),
        ticks=[(right_of(step), power_of_ten(step // 2) + times) for step in steps],
        levels=[(100 - height(10**power), power_of_ten(power)) for power in range(0, top + 1, math.ceil(top / 4))],
        limit=right_of(0) if has_budget else None,
        identical=output.metrics.elements - output.metrics.wrong_special - sum(b.accepted + b.wrong for b in bins),
    )


def heat_of(heat_map: HeatMap, shape: tuple[int, ...]) -> Heat:
    """Cells alike in a row become one patch, which keeps a report with hundreds of maps small."""

    def place(*spans: tuple[int, int]) -> str:
        shown = dict(zip(heat_map.axes, zip(spans[-len(heat_map.axes) :], heat_map.steps, strict=True), strict=True))
        ends = {axis: (low * step, min(high * step, shape[axis])) for axis, ((low, high), step) in shown.items()}
        sliced = {axis: str(low) if high == low + 1 else f"{low}:{high}" for axis, (low, high) in ends.items()}
        return f"[{', '.join(sliced.get(axis, ':') for axis in range(len(shape)))}]"

    patches = []
    for row, cells in enumerate(heat_map.rows):
        starts = [next(alike)[0] for _, alike in groupby(enumerate(cells), lambda cell: cell[1])]
        for start, end in pairwise([*starts, len(cells)]):
            if level := int(cells[start]):
                title = f"{place((row, row + 1), (start, end))}: {HEAT_WORDS[level]} wrong"
                patches.append(Patch(row, start, end - start, level, title))
    return Heat(patches, len(heat_map.rows), len(heat_map.rows[0]))


def _told(each: ErrorBin, has_budget: bool) -> str:
    low, high = (f"{10 ** (step / 2):.2g}" for step in (each.step - 1, each.step))
    span = {LOWEST_STEP: f"Up to {high}", HIGHEST_STEP: f"Over {low}"}.get(each.step, f"{low} to {high}")
    return f"{span}{' times the budget' * has_budget}: {each.wrong:,} wrong, {each.accepted:,} accepted"
