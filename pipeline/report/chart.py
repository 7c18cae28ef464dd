"""The geometry of the layer chart: errors on a logarithmic scale above, times below."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from opverify.pipeline.report.details import layer_error, power_of_ten
from opverify.pipeline.spec.diagnoses import Layer, LayerError

_WIDTH, _HEIGHT, _LEFT = 1000, 310, 90
_ERRORS_TOP, _ERRORS_FOOT, _TIMES_TOP, _TIMES_FOOT = 30, 228, 253, 303
_LOWEST_POWER, _LEAST_TOP_POWER, _MOST_POWER = -1, 2, 8
_WIDEST_BAR, _LOWEST_BAR = 40, 2
_LABEL_WIDTH, _LABEL_LETTERS = 170, 22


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
    labels: list[tuple[float, float, str]]  # the names of the layers that fail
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

    bars, points, failing = [], [], []
    for index, layer in enumerate(layers):
        name = f"{layer.node} ({layer.op})"
        title = f"{name}: alone {layer_error(layer.alone)}, accumulated {layer_error(layer.accumulated)}"
        tone = layer.alone.verdict if layer.alone else "skipped"
        bars.append(bar(index, _ERRORS_FOOT, _ERRORS_FOOT - y_of(_drawn(layer.alone) or 0), tone, title))
        if layer.alone and layer.alone.verdict.is_finding:
            failing.append((bars[-1].x + bar_width / 2, bars[-1].y, layer.node))
        if layer.ms:
            height = layer.ms / slowest * (_TIMES_FOOT - _TIMES_TOP)
            bars.append(bar(index, _TIMES_FOOT, height, "time", f"{name}: {layer.ms:.3g} ms"))
        units = _drawn(layer.accumulated)
        points.append("" if units is None else f"{_LEFT + (index + 0.5) * step:.1f},{y_of(units)}")
    ticks = [
        (y_of(10**power), power_of_ten(power) + " units" * (power == top)) for power in range(_LOWEST_POWER, top + 1)
    ]
    ticks += [(_TIMES_TOP, f"{slowest:.3g} ms"), (_TIMES_FOOT, "0 ms")] if slowest else []
    limit = next((error.limit for error in errors if error.limit), None)
    lines = [" ".join(stretch) for drawn, stretch in groupby(points, bool) if drawn]
    return Chart(bars, round(bar_width, 2), lines, ticks, y_of(limit) if limit else None, _labels(failing))


def _labels(failing: Sequence[tuple[float, float, str]]) -> list[tuple[float, float, str]]:
    """The worst have the first claim to room. A long name keeps its end, which tells layers apart."""
    labels: list[tuple[float, float, str]] = []
    for x, y, name in sorted(failing, key=lambda each: each[1]):
        x = round(min(max(x, _LEFT + _LABEL_WIDTH / 3), _WIDTH - _LABEL_WIDTH / 2), 1)
        if all(abs(x - other) >= _LABEL_WIDTH for other, _, _ in labels):
            labels.append(
                (x, round(y - 7, 1), name if len(name) <= _LABEL_LETTERS else f"…{name[1 - _LABEL_LETTERS :]}")
            )
    return labels


def _drawn(error: LayerError | None) -> float | None:
    """A finding that no budget measures, such as a crash or a NaN, goes to the top of the scale."""
    if error is None:
        return None
    if error.verdict.is_finding and (error.units or 0) <= (error.limit or 0):
        return math.inf
    return error.units
