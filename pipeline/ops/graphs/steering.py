"""Choose the next random graphs by what the earlier ones gave."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from opverify.pipeline.data.generate import seeded
from opverify.pipeline.ops.graphs.knowledge import REWRITTEN, Experience, Knowledge, op_of
from opverify.pipeline.ops.graphs.moves import moves
from opverify.pipeline.spec.op_cases import RandomGraph

# Each is a factor on the chance that a move is picked.
_LEANING, _OTHER_DTYPE, _NEW_PAIR, _FAULTY_PAIR = 8, 0.25, 3, 0.1
_USUAL_MOVES, _MOST_MOVES = 6, 24
_TRIAL_SHARE = 0.3  # of the graphs hold one move that their target has not been seen to take
_LIKELY = 0.7  # the least chance of being compared, but for a trial
_NEARLY = 0.75  # another target gets the graph too, if its promise is this much of the first one's


class Steering:
    """For one round. The same knowledge, seed and number of earlier graphs give the same ones."""

    def __init__(self, knowledge: Knowledge, seed: int, earlier: int) -> None:
        self._knowledge, self._rng = knowledge, seeded(seed, "steering", earlier)

    def graphs(self, count: int, targets: Sequence[str]) -> Iterator[RandomGraph]:
        """Each is made for one target in turn. With no targets, they are for those that are named elsewhere."""
        known = {target: self._knowledge.of(target) for target in targets}
        aims = [(each, _weights(each)) for each in known.values() or [Experience.empty()]]
        for aim, weights in itertools.islice(itertools.cycle(aims), count):
            self._knowledge.note_as_tried(chain := self._chain(aim, weights))
            least = min(_NEARLY * aim.promise_of(chain), _LIKELY)
            takers = tuple(target for target, each in known.items() if each.promise_of(chain) >= least)
            yield RandomGraph(graph=tuple(chain), number=int(self._rng.integers(10**6)), targets=takers)

    def _chain(self, aim: Experience, weights: Mapping[str, float]) -> list[str]:
        length = min(1 + self._rng.geometric(1 / (_USUAL_MOVES - 1)), _MOST_MOVES)
        trial_at = self._rng.integers(min(length, _USUAL_MOVES)) if self._rng.random() < _TRIAL_SHARE else None
        chain, trusted = list[str](), list[str]()
        while len(chain) < 2 or (len(chain) < length and aim.chance_of(trusted) > _LIKELY):
            if len(chain) == trial_at or not weights:
                doubts = {move: aim.chance(move) ** 2 for move in moves() if move not in weights}
                chain.append(self._picked(doubts or weights))
            else:
                trusted.append(self._picked(self._after(op_of(chain[-1]) if chain else "", aim, weights)))
                chain.append(trusted[-1])
        return chain

    def _after(self, op: str, aim: Experience, weights: Mapping[str, float]) -> dict[str, float]:
        factors: dict[str, float] = dict.fromkeys(self._knowledge.tried_after.get(op, ()), 1)
        factors |= dict.fromkeys(aim.faulty_pairs.get(op, ()), _FAULTY_PAIR)
        return {move: weight * factors.get(op_of(move), _NEW_PAIR) for move, weight in weights.items()}

    def _picked(self, weights: Mapping[str, float]) -> str:
        chances = np.array([*weights.values()])
        return list(weights)[self._rng.choice(len(chances), p=chances / chances.sum())]


def _weights(aim: Experience) -> dict[str, float]:
    """Of the moves that the target is likely to take."""
    return {
        move: (_LEANING if op_of(move) in REWRITTEN else 1)
        * (1 if move == op_of(move) else _OTHER_DTYPE)
        * aim.chance(move) ** 4
        * aim.soundness(move) ** 8
        for move in moves()
        if aim.chance(move) >= _LIKELY and aim.soundness(move)
    }
