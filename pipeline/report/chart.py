"""The geometry of the layer chart: errors on a logarithmic scale above, times below."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from opverify.pipeline.report.details import layer_error
from opverify.pipeline.spec.diagnoses import Layer, LayerError

_WIDTH, _HEIGHT, _LEFT = 1000, 290, 90
_ERRORS_TOP, _ERRORS_FOOT, _TIMES_TOP, _TIMES_FOOT = 12, 210, 235, 285
_LOWEST_POWER, _LEAST_TOP_POWER, _MOST_POWER = -1, 2, 8
_WIDEST_BAR, _LOWEST_BAR = 40, 2


@dataclass(frozen=True)
class Bar:
    x: float
    y: float
    height: float
    tone: str
    title: str


@dataclass(frozen=True)
class Chart:
    bars: list[Bar]
    bar_width: float
    lines: list[str]  # the points of each stretch of accumulated errors
    ticks: list[tuple[float, str]]
    limit: float | None
    width: int = _WIDTH
    height: int = _HEIGHT
    left: int = _LEFT


def layer_chart(layers: Sequence[Layer]) -> Chart:
    errors = [error for layer in layers for error in (layer.alone, layer.accumulated) if error]
    largest = max((error.units or 0 for error in errors), default=0)
    top = min(max(math.ceil(math.log10(max(largest, 1))), _LEAST_TOP_POWER), _MOST_POWER)
    step = (_WIDTH - _LEFT) / len(layers)
    bar_width, slowest = min(0.8 * step, _WIDEST_BAR), max(layer.ms or 0 for layer in layers)

    def y_of(units: float) -> float:
        power = min(math.log10(max(units, 10**_LOWEST_POWER)), top)
        return round(_ERRORS_FOOT - (power - _LOWEST_POWER) / (top - _LOWEST_POWER) * (_ERRORS_FOOT - _ERRORS_TOP), 1)

    def bar(index: int, foot: float, height: float, tone: str, title: str) -> Bar:
        height = round(max(height, _LOWEST_BAR), 1)
        return Bar(round(_LEFT + (index + 0.5) * step - bar_width / 2, 1), foot - height, height, tone, title)

    bars, points = [], []
    for index, layer in enumerate(layers):
        name = f"{layer.node} ({layer.op})"
        title = f"{name}: alone {layer_error(layer.alone)}, accumulated {layer_error(layer.accumulated)}"
        tone = layer.alone.verdict if layer.alone else "skipped"
        bars.append(bar(index, _ERRORS_FOOT, _ERRORS_FOOT - y_of(_drawn(layer.alone) or 0), tone, title))
        if layer.ms:
            height = layer.ms / slowest * (_TIMES_FOOT - _TIMES_TOP)
            bars.append(bar(index, _TIMES_FOOT, height, "time", f"{name}: {layer.ms:.3g} ms"))
        units = _drawn(layer.accumulated)
        points.append("" if units is None else f"{_LEFT + (index + 0.5) * step:.1f},{y_of(units)}")
    ticks = [(y_of(10**power), f"{10**power:g} units") for power in range(_LOWEST_POWER, top + 1)]
    ticks += [(_TIMES_TOP, f"{slowest:.3g} ms"), (_TIMES_FOOT, "0 ms")] if slowest else []
    limit = next((error.limit for error in errors if error.limit), None)
    lines = [" ".join(stretch) for drawn, stretch in groupby(points, bool) if drawn]
    return Chart(bars, round(bar_width, 2), lines, ticks, y_of(limit) if limit else None)


def _drawn(error: LayerError | None) -> float | None:
    """A finding that no budget measures, such as a crash or a NaN, goes to the top of the scale."""
    if error is None:
        return None
    if error.verdict.is_finding and (error.units or 0) <= (error.limit or 0):
        return math.inf
    return error.units
