"""What upstream rounding can flip at a floor, an argmax or a comparison.

*Flipped* copies get no noise, but at each jump they are pushed as far as the budget allows. A flip that changes a shape
or a branch is a *fork*: it cannot be carried beside the others, and gets a run of its own. Quantisation can
also turn the decisions whose margin lies within the noise that its floats are allowed.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from opverify.pipeline.core.precision import FLOAT16, FORMATS, QUANTISED_SNR, Precision, float_precision, format_of
from opverify.pipeline.core.tensors import Array
from opverify.pipeline.frontends.oracle.noise import Noise, fits
from opverify.pipeline.frontends.oracle.program import Kernel, Refused
from opverify.pipeline.frontends.oracle.rounding import collapsed
from opverify.pipeline.frontends.oracle.values import Copies, Run, Value, in_each
from opverify.pipeline.judge.budget import Lineage
from opverify.pipeline.ops.kinds import ADDS

_MOST_PLACES = 1000  # of a ranking, at which the close scores are counted


class Jumps:
    """Those of one run. With `follow`, that flipped copy decides at forks."""

    def __init__(self, precision: Precision, noise: Noise, runs: int, follow: int | None) -> None:
        self._precision, self._noise, self._runs, self._follow = float_precision(precision), noise, runs, follow
        self._least_snr = QUANTISED_SNR.get(precision)
        self._flipping: list[int] = []  # for each jump that can flip, how many of its elements can
        self._has_branched = False
        self.forks: list[int] = []  # a flipped copy for each other way to go at the first fork

    def decide(self, predicate: Value) -> Array:
        if predicate.flipped is None or self._has_branched:  # a loop that is pushed on at every turn would never end
            return np.asarray(predicate.oracle)
        self._has_branched = True
        self._note_fork(predicate.oracle, predicate.flipped)
        return np.asarray(predicate.oracle if self._follow is None else predicate.flipped[self._follow])

    def meeting_of_flips(self, kernel: Kernel, inputs: list[Value]) -> Lineage:
        """Some input has flips."""
        flipped = sum(value.flipped is not None for value in inputs)
        if kernel.kind.scales_first and inputs[0].lineage.mixes_flips:
            return Lineage(cascades=True)
        if sum(self._flipping) > 1 and _reads_many_places(kernel):
            return Lineage(blends_flips=True, mixes_flips=bool(kernel.kind.terms) and not kernel.adds_no_error)
        return Lineage(blends_flips=flipped > 1 and len(self._flipping) > 1)

    def counting(self, kernel: Kernel, inputs: list[Value]) -> Lineage:
        """Of a jump that cuts a quantised model's floats to whole numbers, as when a duration becomes a length."""
        is_a_step = len(inputs) == 1 and not kernel.kind.ranks and not kernel.kind.scales_first
        counts = self._least_snr and is_a_step and kernel.input_dtypes[0] in FORMATS and not inputs[0].constant
        return Lineage(counted=kernel.name if counts else None)

    def around_steps(self, kernel: Kernel, inputs: list[Value]) -> list[Value]:
        """Integer kernels add a residual to their sums as they are, and leave out the rounding in between."""
        if kernel.kind != ADDS or any(value.constant for value in inputs):
            return inputs
        return [self._unrounded(value, place) if value.step else value for place, value in enumerate(inputs)]

    def _unrounded(self, value: Value, place: int) -> Value:
        """Only one of the two operands can be the sum, so they take turns."""
        random, copies = (
            np.random.default_rng(self._noise.seed()),
            list(value.flipped or [value.oracle] * 2 * self._runs),
        )
        for index in range(place, len(copies), 2):
            copies[index] = copies[index] + value.step * random.uniform(-0.5, 0.5, value.oracle.shape)
        lineage = Lineage(graded=True, blends_flips=True, mixes_flips=True, cascades=True)
        return replace(value, flipped=copies, lineage=value.lineage | lineage)

    def apply(self, kernel: Kernel, inputs: list[Value]) -> list[Value]:
        jumping = kernel.kind.jumping_operands or range(len(inputs))
        # An extreme is found among the wide values, since narrowing them can make a tie of a clear winner.
        run = kernel.widest if kernel.kind.ranks and not kernel.kind.top_k else kernel.own
        oracle = run([value.oracle for value in inputs])
        noisy = in_each(run, inputs, [None if i in jumping else v.noisy for i, v in enumerate(inputs)])
        if kernel.kind.scales_first:
            inputs = [_scaled_inside(inputs[0], oracle[0]), *inputs[1:]]
        pushed = [
            self._pushed(value, dtype) if place in jumping and dtype in FORMATS else value.flipped
            for place, (value, dtype) in enumerate(zip(inputs, kernel.input_dtypes, strict=True))
        ]
        if self._least_snr and kernel.kind.compares_size and kernel.input_dtypes[0] in FORMATS:
            pushed = [self._quantised(value, self._least_snr, (-1) ** place) for place, value in enumerate(inputs)]
        if kernel.kind.equates and kernel.input_dtypes[0] in FORMATS and any(pushed):
            pushed[0] = _meeting(inputs, pushed)
        outputs = [Value(each, noisy and noisy[i], settled=noisy is None) for i, each in enumerate(oracle)]
        outputs = self.with_flips(kernel, kernel.own, inputs, pushed, outputs)
        if self._least_snr and kernel.kind.ranks and pushed[0] is not inputs[0].flipped:
            outputs[-1] = _near_ranks(kernel, inputs, outputs[-1], self._least_snr, 2 * self._runs)
        elif kernel.kind.ranks and _has_untried_ranks(kernel, inputs, pushed[0], outputs[-1]):
            reason = f'several of the scores that "{kernel.name}" ranks are so close that rounding decides their order'
            outputs[-1] = replace(
                outputs[-1], lineage=outputs[-1].lineage | Lineage(unspecified=reason, undecided=True)
            )
        if kernel.kind.wraps and not any(value.flipped for value in inputs):
            outputs = [_up_to_the_wrap(outputs[0], inputs[1].oracle)]
        if kernel.kind.rounds_first and kernel.output_dtypes[0] in ("float16", "bfloat16"):
            [exact] = kernel.widest([value.oracle for value in inputs])
            if outputs[0].flipped is None and np.any(exact != oracle[0]):
                return [replace(outputs[0], flipped=[exact, oracle[0]] * self._runs)]
        if any(ours is not value.flipped for ours, value in zip(pushed, inputs, strict=True)):
            return [self._newly_flipped(kernel, *pair) for pair in zip(outputs, kernel.output_dtypes, strict=True)]
        return outputs

    def _newly_flipped(self, kernel: Kernel, value: Value, dtype: str) -> Value:
        if value.flipped is None:
            return value
        self._flipping.append(int(np.count_nonzero(np.any([each != value.oracle for each in value.flipped], axis=0))))
        chooses = dtype == "bool" or (kernel.kind.picks and dtype not in FORMATS)
        # No push lands on zero, where the sign has a third outcome.
        return replace(value, lineage=value.lineage | Lineage(graded=not chooses, blends_flips=kernel.kind.signs))

    def _pushed(self, value: Value, dtype: str) -> Copies:
        """Both ways along each noisy run, which keeps `x == max(x)` true where independent pushes would not."""
        if np.all(value.settled):
            return value.flipped
        held_as, pushed = format_of(dtype, self._precision), []
        for index in range(self._runs):
            noisy = value.noisy[index] if value.noisy else self._noise.rounded(value.oracle, held_as)
            push = held_as.limit * (noisy - value.oracle)
            push = np.where(np.isfinite(push) & ~np.asarray(value.settled), push, 0)
            up, down = value.flipped[2 * index : 2 * index + 2] if value.flipped else (value.oracle, value.oracle)
            pushed += [np.asarray(up + push), np.asarray(down - push)]
        return pushed

    def _quantised(self, value: Value, least_snr: float, way: int) -> Copies:
        if np.all(value.settled):
            return value.flipped
        push = way * reach_of_quantisation(value.oracle, least_snr)
        copies = value.flipped or [value.oracle] * 2 * self._runs
        return [np.asarray(each + (-1) ** index * push) for index, each in enumerate(copies)]

    def with_flips(
        self, kernel: Kernel, run: Run, inputs: list[Value], copies: Sequence[Copies], outputs: list[Value]
    ) -> list[Value]:
        try:
            flipped = in_each(run, inputs, copies)
        except Refused:  # the flip makes the graph invalid, so no honest result comes of it
            return outputs
        for place, runs in enumerate(flipped or ()):
            value = outputs[place]
            if not isinstance(value.oracle, np.ndarray):
                outputs[place] = replace(value, flipped=runs)
            elif any(each.shape != value.oracle.shape for each in runs):
                self._note_fork(value.oracle, runs)
                lineage = Lineage(unstable=f'rounding can change the shape of "{kernel.name}"')
                outputs[place] = replace(value if self._follow is None else Value(runs[self._follow]), lineage=lineage)
            elif any(np.any((each != value.oracle) & (each == each)) for each in runs):
                outputs[place] = replace(value, flipped=runs)
        return outputs

    def _note_fork(self, oracle: Array, flipped: Sequence[Array]) -> None:
        ways = {(each.shape, each.tobytes()): index for index, each in enumerate(flipped)}
        ways.pop((oracle.shape, oracle.tobytes()), None)
        self.forks = self.forks or list(ways.values())


def _meeting(operands: Sequence[Value], pushed: Sequence[Copies]) -> Copies:
    """No push makes two values equal, as rounding can. So the last copies meet where they are near."""
    count = max(len(each or ()) for each in pushed)
    (first, second), (ours, theirs) = (
        operands,
        (each or [v.oracle] * count for v, each in zip(operands, pushed, strict=True)),
    )
    reach = np.max([np.abs(a - first.oracle) + np.abs(b - second.oracle) for a, b in zip(ours, theirs, strict=True)], 0)
    is_near = (np.abs(first.oracle - second.oracle) <= reach) & (first.oracle != second.oracle)
    unsettled = ~(np.asarray(first.settled) & second.settled)
    return [*ours[:-1], np.where(is_near & unsettled, theirs[-1], ours[-1])] if np.any(is_near) else pushed[0]


def _up_to_the_wrap(remainder: Value, divisor: Array) -> Value:
    """A push that wraps has passed both ends of the range on its way, so the outermost copies move to those."""
    if remainder.flipped is None:
        return remainder
    copies, period = np.stack(remainder.flipped), np.abs(divisor).astype(remainder.oracle.dtype)
    wraps = np.ptp(copies, axis=0) > period / 2
    sizes = np.abs(copies)
    last = np.copysign(np.nextafter(period, 0), copies)
    moved = np.where(sizes == sizes.min(axis=0), 0, np.where(sizes == sizes.max(axis=0), last, copies))
    return replace(remainder, flipped=[np.asarray(each) for each in np.where(wraps, moved, copies)])


def _scaled_inside(operand: Value, stepped: Array) -> Value:
    """Short numbers stay exact, so that a wrong rule for ties still shows. A step of 6/255 has no true tie."""
    if operand.settled is False:
        return operand
    is_short = fits(operand.oracle, FLOAT16) & (stepped.dtype.kind != "f" or fits(stepped, FLOAT16))
    return replace(operand, settled=collapsed(operand.settled & is_short))


def _reads_many_places(kernel: Kernel) -> bool:
    """Whether several elements of an operand can go into one of the result."""
    if kernel.kind.jumps:
        return False
    if kernel.adds_no_error:
        return bool(kernel.kind.terms) or kernel.kind.order_free
    return not kernel.kind.elementwise


def reach_of_quantisation(values: Array, least_snr: float) -> Array:
    """Its steps are as large for small values as for the others."""
    finite = np.where(np.isfinite(values), values, 0).astype(np.float64)
    return np.asarray(10 ** (-least_snr / 20) * np.maximum(np.abs(finite - finite.mean()), finite.std()))


def _has_untried_ranks(kernel: Kernel, inputs: Sequence[Value], pushed: Copies, indices: Value) -> bool:
    """Pushes find both orders of two close scores, but only a sample of the orders of more."""
    if not (pushed and indices.flipped) or pushed is inputs[0].flipped:
        return False
    (axis,), operand = kernel.axes([value.oracle for value in inputs]), inputs[0]
    reach = np.abs(np.subtract(pushed, operand.flipped or operand.oracle)).max(axis=0)
    scores, reach = (np.moveaxis(each, axis, -1).reshape(-1, each.shape[axis]) for each in (operand.oracle, reach))
    shape = indices.oracle.shape if kernel.kind.top_k else np.sum(operand.oracle, axis, keepdims=True).shape
    runs = [np.moveaxis(each.reshape(shape), axis, -1) for each in (indices.oracle, *indices.flipped)]
    chosen = np.reshape(runs, (len(runs), len(scores), -1))
    tried = 1 + np.count_nonzero(np.diff(np.sort(chosen, axis=0), axis=0), axis=0)

    def rivals(row: int, place: int) -> int:
        own = int(chosen[0, row, place])
        return int(np.count_nonzero(np.abs(scores[row] - scores[row, own]) < reach[row] + reach[row, own]))

    return any(rivals(row, place) > tried[row, place] for row, place in np.argwhere(tried > 1)[:_MOST_PLACES])


def _near_ranks(kernel: Kernel, inputs: Sequence[Value], indices: Value, least_snr: float, count: int) -> Value:
    """Each copy takes a neighbour in rank, where that is close. Random pushes would miss some of them."""
    if not inputs[0].oracle.size or not indices.oracle.size:
        return indices
    (axis,), shape = kernel.axes([value.oracle for value in inputs]), indices.oracle.shape
    scores = np.moveaxis(inputs[0].oracle, axis, -1).astype(np.float64)
    order = np.argsort(scores if kernel.kind.lowest_first else -scores, kind="stable")
    ranked = np.take_along_axis(scores, order, -1)
    reach, own = reach_of_quantisation(ranked, least_snr), np.arange(shape[axis] if kernel.kind.top_k else 1)
    offsets = [(-1) ** index * (index // 2 + 1) if own.size > 1 else index + 1 for index in range(count)]

    def neighbours(offset: int) -> tuple[Array, Array]:
        other = np.clip(own + offset, 0, scores.shape[-1] - 1)
        close = np.abs(ranked[..., own] - ranked[..., other]) <= reach[..., own] + reach[..., other]
        close &= other == own + offset
        return np.moveaxis(close, -1, axis).reshape(shape), np.moveaxis(order[..., other], -1, axis).reshape(shape)

    pushed = indices.flipped or [indices.oracle] * count
    copies = [
        np.where(*neighbours(offset), each).astype(each.dtype) for offset, each in zip(offsets, pushed, strict=True)
    ]
    lineage = indices.lineage
    if np.any(neighbours(max(offsets) + 1)[0] | neighbours(min(*offsets, 0) - 1)[0]):
        reason = f'many of the scores that "{kernel.name}" ranks are closer than quantisation can show'
        lineage |= Lineage(unspecified=reason, undecided=True)
    return replace(indices, flipped=copies, lineage=lineage)
