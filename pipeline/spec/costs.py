"""What a target's rounding costs, over all of a case's samples."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Literal

_TRACE = 1e-5  # a share that is only said to be less than this


@dataclass(frozen=True)
class Estimate:
    """A figure and its 95% interval. An end is None where the samples do not bound it, as one sample does not."""

    value: float
    low: float | None = None
    high: float | None = None


class Figure(StrEnum):
    """Those that rules bound and the history follows, the most telling first."""

    ACCURACY = "accuracy_change"
    PSNR = "psnr_change"
    AGREEMENT = "agreement"
    SNR = "snr_db"
    CLIPPED = "clipped"
    LAYER_SHARE = "layer_share"

    @property
    def is_of_layers(self) -> bool:
        """It is then that of the worst layer, and less is better. In those of outputs, more is."""
        return self in (Figure.CLIPPED, Figure.LAYER_SHARE)

    @property
    def label(self) -> str:
        return _TRAITS[self].label

    @property
    def limit(self) -> str:
        """Its key in a tolerance rule."""
        return _TRAITS[self].limit

    @property
    def least_by_default(self) -> float | None:
        return _TRAITS[self].least

    @property
    def is_a_change(self) -> bool:
        """A rule then bounds its drop."""
        return self in (Figure.ACCURACY, Figure.PSNR)

    def spelled(self, value: float) -> str:
        return self._number(value) + _TRAITS[self].unit

    def with_interval(self, estimate: Estimate) -> str:
        if estimate.low is None or estimate.high is None or (self.is_of_layers and estimate.high < _TRACE):
            return self.spelled(estimate.value)
        return f"{self.spelled(estimate.value)} ({self._number(estimate.low)} to {self._number(estimate.high)})"

    def _number(self, value: float) -> str:
        scaled = value * _TRAITS[self].scale
        if self.is_of_layers:  # a little is never shown as nothing
            return "<0.001" if 0 < value < _TRACE else f"{scaled:.{2 if scaled < 1 else 3}g}"
        return f"{round(scaled, 1 if self is Figure.SNR else 2) or 0:{'+' * self.is_a_change}g}"


@dataclass(frozen=True)
class _Traits:
    label: str
    limit: str
    unit: str
    scale: int = 1
    least: float | None = None


_TRAITS = {
    Figure.ACCURACY: _Traits("change in accuracy", "max_accuracy_drop", " points", 100, least=-0.01),
    Figure.PSNR: _Traits("change in PSNR", "max_psnr_drop", " dB", least=-0.5),
    Figure.AGREEMENT: _Traits("top-1 agreement", "min_agreement", "%", 100),
    Figure.SNR: _Traits("signal-to-noise ratio", "min_snr", " dB"),
    Figure.CLIPPED: _Traits("most that a layer clips", "max_clipped", "%", 100),
    Figure.LAYER_SHARE: _Traits("largest share of the loss", "max_layer_share", "%", 100),
}


@dataclass(frozen=True)
class Quality:
    """How well the source and the target meet the labels."""

    measure: Literal["accuracy", "psnr_db"]  # accuracy is a share
    source: Estimate
    target: Estimate
    change: Estimate  # the target's less the source's, sample by sample


@dataclass(frozen=True)
class Cost:
    output: str
    samples: int  # that the intervals count as independent: a sequence of steps is one
    snr_db: Estimate | None = None  # against the source; null for integers, and if there is no error or no signal
    agreement: Estimate | None = None  # for classes and their scores: the share with the source's best class
    quality: Quality | None = None

    @property
    def figures(self) -> dict[Figure, Estimate]:
        change = Figure.ACCURACY if self.quality and self.quality.measure == "accuracy" else Figure.PSNR
        quality = self.quality.change if self.quality else None
        every = {change: quality, Figure.AGREEMENT: self.agreement, Figure.SNR: self.snr_db}
        return {figure: estimate for figure, estimate in every.items() if estimate}


@dataclass(frozen=True)
class LayerCost:
    """A figure of layers, in the layer where it is largest."""

    figure: Figure
    layer: str  # its head
    estimate: Estimate
    samples: int
    limit: float | None = None  # of a rule

    def __str__(self) -> str:
        amount = self.figure.with_interval(self.estimate)
        does = f"clips {amount} of its values" if self.figure is Figure.CLIPPED else f"causes {amount} of the loss"
        return f'"{self.layer}" {does}'
