"""What random graphs have shown so far. Moves are spelled as in a suite."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Self

from pydantic import BaseModel

from opverify.pipeline.ops.builtin import EVERYDAY_OPS
from opverify.pipeline.spec.results import Result
from opverify.pipeline.spec.verdicts import Verdict

# Converters match patterns of these, and most take them at float32.
REWRITTEN = frozenset(EVERYDAY_OPS) | {
    *("Minimum", "Neg", "Square", "Sqrt", "Reciprocal", "SquaredDifference", "Min", "AddN", "Less", "Elu"),
    *("ExpandDims", "Squeeze", "Slice", "Pack", "Unpack", "ReverseV2", "PadV2", "MirrorPad", "BroadcastTo"),
}
_SHUNNING = 3  # a finding costs as much as several graphs, since it is reduced


class Experience(BaseModel):
    """What one target did with the graphs that held each move."""

    compared: dict[str, float]
    declined: dict[str, float]
    faulty: dict[str, float]
    faulty_pairs: dict[str, frozenset[str]]

    @classmethod
    def empty(cls) -> Self:
        return cls(compared={}, declined={}, faulty={}, faulty_pairs={})

    def chance(self, move: str) -> float:
        """That a graph is compared, as far as it depends on this move."""
        belief, strength = (0.95, 1.0) if move in REWRITTEN else (0.5, 0.2)
        compared = self.compared.get(move, 0)
        return (compared + belief * strength) / (compared + self.declined.get(move, 0) + strength)

    def chance_of(self, chain: Iterable[str]) -> float:
        return math.prod(map(self.chance, sorted(set(chain))))

    def soundness(self, move: str) -> float:
        return max(1 - self.faulty.get(move, 0) / (self.compared.get(move, 0) + 1), 0)

    def promise_of(self, chain: Iterable[str]) -> float:
        """That a graph is compared, and that no known fault hides what else it may show."""
        return math.prod(self.chance(move) * self.soundness(move) ** _SHUNNING for move in sorted(set(chain)))

    def add(self, chain: Sequence[str], result: Result) -> None:
        held = sorted(set(chain))
        if result.verdict is Verdict.PASS or result.verdict.is_finding:
            _count(self.compared, dict.fromkeys(held, 1))
        elif result.verdict in (Verdict.UNSUPPORTED, Verdict.INCONCLUSIVE):
            odds = {move: 1 / self.chance(move) - 1 for move in held}  # the least trusted get most of the blame
            _count(self.declined, {move: own / sum(odds.values()) for move, own in odds.items()})
        for fault in result.diagnosis.faults if result.diagnosis else ():
            if len(set(fault.ops)) == 1:  # no move names one that is part of a pattern, or only joins two others
                _count(self.faulty, {move: 1 for move in held if op_of(move) in fault.ops})
            for first, second in itertools.permutations(fault.ops, 2):
                self.faulty_pairs[first] = self.faulty_pairs.get(first, frozenset()) | {second}


class Knowledge(BaseModel):
    targets: dict[str, Experience]
    tried_after: dict[str, frozenset[str]]  # by op

    @classmethod
    def empty(cls) -> Self:
        return cls(targets={}, tried_after={})

    def of(self, target: str) -> Experience:
        return self.targets.setdefault(target, Experience.empty())

    def add(self, chain: Sequence[str], result: Result) -> None:
        self.of(result.target).add(chain, result)

    def note_as_tried(self, chain: Sequence[str]) -> None:
        for first, second in itertools.pairwise(map(op_of, chain)):
            self.tried_after[first] = self.tried_after.get(first, frozenset()) | {second}


def op_of(move: str) -> str:
    return move.partition(":")[0]


def _count(counts: dict[str, float], more: dict[str, float]) -> None:
    counts |= {move: counts.get(move, 0) + each for move, each in more.items()}
