"""The verdict on a float output of a quantised target, over all its draws: as a whole, and by row and channel.

A slice may be far below the limit and honest, as an unlikely class or a faint feature is. It is a loss only if its
error stands out from the others', or if it belongs to a group that has a scale of its own.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from opverify.pipeline.judge.budget import widened
from opverify.pipeline.judge.slices import Slices, View, decibels
from opverify.pipeline.spec.verdicts import Verdict
from opverify.pipeline.tensors import Array

_RECOGNISABLE_SNR = 6  # below this the noise is half the signal, which no rounding explains
_STANDS_OUT = 3  # times the largest error of any sound slice
_ENOUGH_VALUES = 8  # for a slice's ratio to be more than chance
_ENOUGH_SOUND_VALUES = 32  # for their largest error to be a measure
_GROSS = 0.4  # of the largest value: an error that needs no more evidence
_PROBABILITY_STEPS = 4 / 256
_APART = 16  # the gap between two scales
_LEAST_GROUP = 3
_DENSE = 0.9  # a channel that ReLU has nearly switched off is faint too, but mostly zero
_MOST_POOR_SAMPLES = 0.25
_CLEAR_LEAD, _SURE_LEAD = 0.25, 0.75


@dataclass(frozen=True)
class Loss:
    verdict: Verdict
    message: str
    draw: int | None = None  # None if it is of all the draws together


@dataclass(frozen=True)
class _Upset:
    """A row whose best class the target has changed."""

    lead: float  # of TensorFlow's best class over the target's, in TensorFlow's scores
    share: float  # the same, of the row's range
    draw: int
    message: str


class QuantisedOutput:
    def __init__(self, least_snr: float) -> None:
        self._least, self._slices = least_snr, Slices()
        self._probabilities = True  # their scale is 1 however small they are
        self._is_picture = False
        self._upsets: list[_Upset] = []
        self._other_error, self._other_values = 0.0, 0  # outside the two classes of each upset

    def add(self, draw: int, expected: Array, actual: Array) -> None:
        """They have one shape, and their NaN and infinities agree."""
        finite = np.isfinite(expected) & np.isfinite(actual)
        expected, actual = (np.where(finite, widened(each), 0) for each in (expected, actual))
        errors = np.abs(actual - expected)
        self._slices.add(draw, np.abs(expected), errors)
        self._is_picture |= expected.ndim > 3
        is_real = "c" not in (expected.dtype.kind, actual.dtype.kind)
        self._probabilities &= is_real and bool(expected.min() >= 0 and expected.max() <= 1)
        if is_real and expected.ndim and expected.shape[-1] > 1 and math.prod(expected.shape[2:-1]) == 1:
            self._add_classes(draw, *(each.reshape(-1, expected.shape[-1]) for each in (expected, actual, errors)))

    def _add_classes(self, draw: int, expected: Array, actual: Array, errors: Array) -> None:
        best, chosen, rows = expected.argmax(axis=1), actual.argmax(axis=1), np.arange(len(expected))
        leads = expected[rows, best] - expected[rows, chosen]
        shares = leads / (1 if self._probabilities else np.ptp(expected, axis=1))
        upset = rows[(actual[rows, best] < actual[rows, chosen]) & (shares >= _CLEAR_LEAD)]
        others = errors.copy()
        others[upset, best[upset]] = others[upset, chosen[upset]] = 0
        self._other_error = max(self._other_error, others.max())
        self._other_values += errors.size - 2 * upset.size
        if upset.size:
            row = upset[leads[upset].argmax()]
            scores = f"from {expected[row, best[row]]:.3g} to {actual[row, best[row]]:.3g}"
            message = f"a sure class flips: in row {row}, class {best[row]} falls {scores} and {chosen[row]} wins"
            self._upsets.append(_Upset(leads[row], shares[row], draw, message))

    def snr_db(self) -> float:
        samples = self._slices.views()[0].sums
        return float(decibels(samples.signal.sum(), samples.noise.sum()))

    def loss(self) -> Loss | None:
        """The gravest."""
        return min(self._losses(), key=lambda loss: loss.verdict.precedence, default=None)

    def _losses(self) -> Iterator[Loss]:
        if not (snr := self.snr_db()) >= self._least:
            yield Loss(_graded(snr), f"the signal-to-noise ratio is {snr:.1f} dB, below {self._least:g} dB")
        for upset in sorted(self._upsets, key=lambda upset: -upset.lead):
            is_measured = self._other_values >= _ENOUGH_VALUES and upset.lead > 2 * _STANDS_OUT * self._other_error
            if is_measured or (self._probabilities and upset.share >= _SURE_LEAD):
                yield Loss(Verdict.IMPRECISE, upset.message, upset.draw)
        views = self._slices.views()
        for view in views:
            yield from self._standing_out(view)
        if not self._probabilities:
            for view in (view for view in views if view.kind != "position" or not self._is_picture):
                yield from self._drowned(view)
            yield from self._poor_samples(views[0])

    def _standing_out(self, view: View) -> Iterator[Loss]:
        sums, snr = view.sums, view.sums.snr_db
        sound, errors = snr >= self._least, np.sqrt(sums.noise / sums.count)
        if not sound.any():
            return
        evident = sums.noise >= _ENOUGH_VALUES * sums.error_peak**2
        if self._probabilities:
            evident &= sums.error_peak > _PROBABILITY_STEPS
        elif sums.nonzero[sound].sum() >= _ENOUGH_SOUND_VALUES:
            evident[:] = True
        evident |= sums.error_peak >= _GROSS * (1 if self._probabilities else sums.peak.max())
        measure = errors[sound & (sums.signal > 0)].max(initial=0)
        lost = np.flatnonzero(~sound & evident & (errors > _STANDS_OUT * measure))
        if lost.size:
            place = int(lost[snr[lost].argmin()])
            name, draw = view.named(place)
            more = f", and {lost.size - 1} more" if lost.size > 1 else ""
            message = f"{name} has a signal-to-noise ratio of {snr[place]:.1f} dB{more}, with errors far above the rest"
            yield Loss(_graded(snr[place]), message, draw)

    def _drowned(self, view: View) -> Iterator[Loss]:
        sums = view.sums
        order = np.argsort(sums.peak)[np.count_nonzero(sums.peak == 0) :]
        peaks = sums.peak[order]
        for gap in np.flatnonzero(peaks[1:] >= _APART * peaks[:-1])[::-1]:
            quiet = order[: gap + 1]
            snr, nonzero = float(decibels(sums.signal[quiet].sum(), sums.noise[quiet].sum())), sums.nonzero[quiet].sum()
            if snr < self._least and nonzero >= max(_LEAST_GROUP, _DENSE * sums.count[quiet].sum()):
                name, draw = view.named(int(quiet[-1]))
                more = f" and {gap} more" if gap else ""
                scales = f"values up to {peaks[gap]:.3g} share the output with values up to {peaks[-1]:.3g}"
                yield Loss(
                    Verdict.IMPRECISE, f"in {name}{more} the signal-to-noise ratio is {snr:.1f} dB: {scales}", draw
                )

    def _poor_samples(self, view: View) -> Iterator[Loss]:
        sums = view.sums
        telling = np.flatnonzero(sums.nonzero >= _ENOUGH_VALUES)
        snr = sums.snr_db[telling]
        poor = np.count_nonzero(snr < self._least)
        if poor and (snr.min() < _RECOGNISABLE_SNR or poor > _MOST_POOR_SAMPLES * telling.size):
            name, draw = view.named(int(telling[snr.argmin()]))
            count = f"{poor:,} of {telling.size:,} samples are below {self._least:g} dB"
            yield Loss(Verdict.IMPRECISE, f"{count}; {name} has a signal-to-noise ratio of {snr.min():.1f} dB", draw)


def _graded(snr: float) -> Verdict:
    return Verdict.IMPRECISE if snr >= _RECOGNISABLE_SNR else Verdict.MISMATCH
