"""The verdict on a float output of a quantised target, over all its draws: as a whole, and slice by slice.

A slice may be far below the limit and honest, as an unlikely class or a faint feature is. It is a loss only if its
error stands out from the others', or if something shows that it has a scale of its own.
"""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass

import numpy as np

from opverify.pipeline.core.precision import QUANTISED_SNR
from opverify.pipeline.core.tensors import Array
from opverify.pipeline.judge.budget import widened
from opverify.pipeline.judge.expectation import Expectation
from opverify.pipeline.judge.flips import nearest_tried
from opverify.pipeline.judge.slices import Slices, View, decibels
from opverify.pipeline.judge.upsets import Upsets
from opverify.pipeline.spec.verdicts import Verdict

_RECOGNISABLE_SNR = 6  # below this the noise is half the signal, which no rounding explains
_STANDS_OUT = 3  # times the largest error of any sound slice
_DEAD_SNR, _DEAD_NOISE = 1, 4  # in dB, and times the usual channel's
ENOUGH_VALUES = 8  # for a ratio to be more than chance
_ENOUGH_SOUND_VALUES = 32  # for their largest error to be a measure
_GROSS = 0.4  # of the largest value: an error that needs no more evidence
_PROBABILITY_STEPS = 4 / 256
_HEAT_MAP_PEAKS = (0.5, 1.5)  # a picture-shaped output that peaks near 1 is taken for one
_APART = 16  # the gap between two scales
_LEAST_GROUP = 3
_DENSE = 0.9  # a channel that ReLU has nearly switched off is faint too, but mostly zero
_FEW_CHANNELS = 32  # so few that each means something by itself
_MOST_POOR_SAMPLES = 0.25


@dataclass(frozen=True)
class Loss:
    verdict: Verdict
    message: str
    draw: int | None = None  # None if it is of all the draws together
    slices: int = 0


class QuantisedOutput:
    def __init__(self, first: Expectation) -> None:
        self._least, self._usual_size = QUANTISED_SNR[first.precision], first.usual_size
        self._slices, self._upsets = Slices(), Upsets()
        self._probabilities = True  # their steps are the same however small they are
        self._is_picture = False
        self._undecided: str | None = None
        self._total = 0j
        self._has_limits = first.limits is not None

    def add(self, draw: int, expectation: Expectation, actual: Array) -> None:
        """It has the expected shape, and its NaN and infinities agree."""
        expected, budget = expectation.values, expectation.budget
        if budget and budget.unordered:
            expected, actual = np.sort(expected), np.sort(actual)
        if budget and budget.lineage.picked and budget.flips is not None:  # rows that a close call has chosen
            expected = nearest_tried([widened(expected).ravel(), *budget.flips], actual.ravel()).reshape(actual.shape)
        finite = np.isfinite(expected) & np.isfinite(actual)
        expected, actual = (np.where(finite, widened(each), 0) for each in (expected, actual))
        parts = budget.parts if budget else None
        self._slices.add(draw, np.abs(expected), np.abs(actual - expected), parts, expectation.real)
        self._total += expected.sum()
        self._is_picture |= expected.ndim > 3
        self._undecided = self._undecided or (budget.lineage.unspecified if budget else None)
        is_real = "c" not in (expected.dtype.kind, actual.dtype.kind)
        self._probabilities &= budget.bounded if budget else is_real and 0 <= expected.min() <= expected.max() <= 1
        if is_real:
            self._upsets.add(draw, expected, actual, self._probabilities)

    def _snr_db(self) -> float:
        samples = self._slices.views()[0].sums
        return float(decibels(samples.signal.sum(), samples.noise.sum()))

    def how_close(self) -> str:
        if (snr := self._snr_db()) < self._least and not self._has_limits:
            return f"its values are faint, and none is off by more than {_PROBABILITY_STEPS:.2g}"
        return f"the signal-to-noise ratio is {snr:.1f} dB" if np.isfinite(snr) else "identical"

    def loss(self) -> Loss | None:
        """The gravest, in the view that needs the fewest slices to show it."""
        losses = self._whatever_the_limits() if self._has_limits else self._losses()
        loss = min(losses, key=lambda loss: (loss.verdict.precedence, loss.slices), default=None)
        if loss and self._undecided:
            return Loss(Verdict.INCONCLUSIVE, f"it differs, but {self._undecided}", loss.draw)
        return loss

    def is_beyond_any_limits(self) -> bool:
        return any(self._whatever_the_limits())

    def _whatever_the_limits(self) -> Iterator[Loss]:
        """A rule on the loss allows noise, but no slice or output in which the signal cannot be made out."""
        yield from (loss for loss in self._losses() if loss.verdict is Verdict.MISMATCH)
        lenient = copy(self)
        lenient._least, lenient._upsets = _RECOGNISABLE_SNR, Upsets()
        yield from lenient._losses()
        for view in (each for each in self._slices.views() if each.kind == "channel" and not self._probabilities):
            sums = view.sums  # amid so much noise, a dead channel stands out by less
            is_dead = (sums.snr_db < _DEAD_SNR) & (sums.noise > _DEAD_NOISE * np.median(sums.noise))
            if (dead := np.flatnonzero(is_dead & (sums.nonzero >= _ENOUGH_SOUND_VALUES))).size:
                yield _loss_of(view, dead, Verdict.MISMATCH, "its errors are far above the rest")

    def _losses(self) -> Iterator[Loss]:
        views = self._slices.views()
        samples = views[0].sums
        if self._probabilities and samples.error_peak.max() <= _PROBABILITY_STEPS:
            return
        yield from self._as_a_whole(views[0])
        if upset := self._upsets.surest(self._probabilities):
            yield Loss(Verdict.IMPRECISE, upset.message, upset.draw)
        for view in views:
            yield from self._standing_out(view)
        is_heat_map = self._is_picture and _HEAT_MAP_PEAKS[0] <= samples.peak.max() <= _HEAT_MAP_PEAKS[1]
        for view in () if self._probabilities else views:
            if view.kind == "part":
                yield from self._lost_parts(view)
            elif view.kind in ("sample", "row") and not is_heat_map:
                yield from self._quiet_rows(view)
            elif not self._is_picture or (view.kind == "channel" and not is_heat_map):
                yield from self._drowned(view)

    def _as_a_whole(self, samples: View) -> Iterator[Loss]:
        count, signal, noise = (each.sum() for each in (samples.sums.count, samples.sums.signal, samples.sums.noise))
        if not (snr := self._snr_db()) >= self._least:
            message = f"the signal-to-noise ratio is {snr:.1f} dB, below {self._least:g} dB"
            if count < ENOUGH_VALUES and decibels(count * np.float64(self._usual_size) ** 2, noise) >= self._least:
                yield Loss(Verdict.INCONCLUSIVE, f"{message}, but its few values happen to be small. Give more samples")
            else:
                yield Loss(_graded(snr), message)
        elif count >= ENOUGH_VALUES and not self._probabilities:
            variation = signal - abs(self._total) ** 2 / count
            if variation > 1e-12 * signal and (snr := float(decibels(variation, noise))) < _RECOGNISABLE_SNR:
                yield Loss(Verdict.IMPRECISE, f"without its mean, the signal-to-noise ratio is {snr:.1f} dB")

    def _standing_out(self, view: View) -> Iterator[Loss]:
        sums, snr = view.sums, view.sums.snr_db
        sound, errors = snr >= self._least, np.sqrt(sums.noise / sums.count)
        if not sound.any():
            return
        evident = sums.noise >= ENOUGH_VALUES * sums.error_peak**2
        if self._probabilities:
            evident &= sums.error_peak > _PROBABILITY_STEPS
        elif sums.nonzero[sound].sum() >= _ENOUGH_SOUND_VALUES:
            evident[:] = True
        evident |= sums.error_peak >= _GROSS * (1 if self._probabilities else sums.peak.max())
        measure = errors[sound & (sums.signal > 0)].max(initial=0)
        lost = np.flatnonzero(~sound & evident & (errors > _STANDS_OUT * measure))
        if lost.size:
            lost = lost[np.argsort(snr[lost])]
            yield _loss_of(view, lost, _graded(snr[lost[0]]), "its errors are far above the rest")

    def _lost_parts(self, view: View) -> Iterator[Loss]:
        sums = view.sums
        telling = (sums.nonzero >= _LEAST_GROUP) & (~view.bounded | (sums.error_peak > _PROBABILITY_STEPS))
        for place in np.flatnonzero(telling & (sums.snr_db < self._least)):
            yield _loss_of(view, np.array([place]), Verdict.IMPRECISE)

    def _drowned(self, view: View) -> Iterator[Loss]:
        sums = view.sums
        order = np.argsort(sums.peak)[np.count_nonzero(sums.peak == 0) :]
        peaks = sums.peak[order]
        for gap in np.flatnonzero(peaks[1:] >= _APART * peaks[:-1])[::-1]:
            quiet = order[gap::-1]
            is_dense = sums.nonzero[quiet].sum() >= max(_LEAST_GROUP, _DENSE * sums.count[quiet].sum())
            if is_dense and sums.snr_db_of(quiet) < self._least:
                yield _loss_of(view, quiet, Verdict.IMPRECISE)
        if view.kind == "channel" and sums.count.size <= _FEW_CHANNELS:
            is_dense = sums.nonzero >= np.maximum(ENOUGH_VALUES, _DENSE * sums.count)
            if (lost := np.flatnonzero(is_dense & (sums.snr_db < _RECOGNISABLE_SNR))).size:
                yield _loss_of(view, lost, Verdict.IMPRECISE)

    def _quiet_rows(self, view: View) -> Iterator[Loss]:
        """A few quiet ones may be silence or an empty picture."""
        sums = view.sums
        order = np.argsort(sums.signal)[np.count_nonzero(sums.signal == 0) :]
        quieter = order[: order.size // 2][::-1]
        if sums.nonzero[quieter].sum() >= ENOUGH_VALUES and sums.snr_db_of(quieter) < _RECOGNISABLE_SNR:
            yield _loss_of(view, quieter, Verdict.IMPRECISE)
        telling = sums.nonzero >= ENOUGH_VALUES
        poor = np.flatnonzero(telling & (sums.snr_db < self._least))
        if view.kind == "sample" and poor.size > _MOST_POOR_SAMPLES * np.count_nonzero(telling):
            yield _loss_of(view, poor, Verdict.IMPRECISE)


def _loss_of(view: View, places: Array, verdict: Verdict, cause: str = "") -> Loss:
    sums, (name, draw) = view.sums, view.named(int(places[0]))
    if not cause and sums.peak.max() > 2 * (peak := sums.peak[places].max()):
        cause = f"values up to {peak:.3g} share the output with values up to {sums.peak.max():.3g}"
    more = f" and {places.size - 1:,} more" if places.size > 1 else ""
    message = f"in {name}{more} the signal-to-noise ratio is {sums.snr_db_of(places):.1f} dB"
    return Loss(verdict, f"{message}: {cause}" if cause else message, draw, places.size)


def _graded(snr: float) -> Verdict:
    return Verdict.IMPRECISE if snr >= _RECOGNISABLE_SNR else Verdict.MISMATCH
