"""Find the smallest groups of parts that fail, one after another, until the rest of the graph passes.

1. Halve the graph, in the order of its data flow, down to one part that fails.
2. If a slice fails and neither half does, the cut stopped a fusion: leave parts out until the smallest group remains.
3. Run the culprit with its neighbours. If that passes, the cut made the fault or a consumer absorbs it: search on.
4. Take the culprit out, and repeat. Gross faults come before losses of precision. After an imprecise part, every other
   with its op and attributes is tried, since a long slice can hide its error.

A slice that is unsupported or inconclusive neither blames nor clears.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from opverify.pipeline.diagnose.readings import Reading
from opverify.pipeline.layers.anatomy import Anatomy
from opverify.pipeline.spec.verdicts import Verdict

Group: TypeAlias = frozenset[int]
Read: TypeAlias = Callable[[Group], Reading]

_FINDINGS = frozenset(verdict for verdict in Verdict if verdict.is_finding)
_COMPARED = frozenset({Verdict.PASS, Verdict.IMPRECISE, Verdict.MISMATCH, Verdict.INCONCLUSIVE})


@dataclass(frozen=True)
class Culprit:
    group: Group
    reading: Reading
    doubt: str | None = None  # why the group may be too large, or the cut's doing
    alike: Group = frozenset()  # parts that were set aside with it, untried
    carriers: Group = frozenset()  # parts of the group that pass alone, without which the rest cannot be judged

    @property
    def named(self) -> Group:
        return self.group - self.carriers


class Search:
    """It keeps what it has found from one draw to the next, and has its best answer at hand if `read` raises."""

    def __init__(self, anatomy: Anatomy, *, refusals: bool, narrowed: Callable[[int], None]) -> None:
        """With `refusals` it looks for what the target declines. `narrowed` hears how many suspects are left."""
        self.anatomy, self._refusals, self._narrowed = anatomy, refusals, narrowed
        # A block keeps its place when it is emptied, so that the halves, and their readings, stay the same.
        self._blocks = [frozenset({index}) for index in range(len(anatomy.parts))]
        self.culprits: list[Culprit] = []
        self.lead: Culprit | None = None  # the smallest group that fails in the search under way
        self.untested: set[int] = set()  # parts of which no slice could be compared

    def run(self, read: Read, first_only: bool = False) -> None:
        self._read, self._first_only = read, first_only
        self._exhaust(frozenset(range(len(self._blocks))))
        # A loss of precision can drown in the budget of a long slice, so try the likes of such a culprit bare.
        kinds = {self._kind(*each.group) for each in self.culprits if _is_one_imprecise_part(each)}
        self._exhaust(frozenset(index for index in self._joined(self._blocks) if self._kind(index) in kinds))

    def _exhaust(self, among: Group) -> None:
        while not (self._first_only and self.culprits) and (
            blocks := self._next([block if block <= among else frozenset() for block in self._blocks])
        ):
            if culprit := self._confirmed(self._examined(blocks)):
                self.culprits.append(culprit)
                self._blocks = [block - culprit.group - culprit.alike for block in self._blocks]
            self.lead = None

    def _next(self, blocks: Sequence[Group]) -> Sequence[Group]:
        if not any(blocks):
            return ()
        self._sought, self._clear = frozenset({Verdict.UNSUPPORTED}), _COMPARED
        if not self._refusals:
            # Next to a gross fault, a part that is a little off explains nothing. It counts once those are gone.
            gross = _FINDINGS - {Verdict.IMPRECISE}
            self._sought = gross if self._read(self._joined(blocks)).verdict in gross else _FINDINGS
            self._clear = _FINDINGS - self._sought | {Verdict.PASS}
        return self._find(blocks)

    def _find(self, blocks: Sequence[Group], presumed: bool = False) -> Sequence[Group]:
        """The blocks of one fault, or none. With `presumed`, a fault is looked for inside before these are run."""
        present = [block for block in blocks if block]
        presumed = presumed and len(present) > 1
        if not present or (not presumed and self._passes(self._joined(present))):
            return ()
        suspected = presumed or self._fails(present)
        if len(present) == 1:
            if not suspected:
                self.untested |= present[0]
            return present if suspected else ()
        # If the first half is clean the second most likely fails, and a run to make sure of it would be wasted.
        first, second = blocks[: len(blocks) // 2], blocks[len(blocks) // 2 :]
        found = self._find(first, presumed and not any(second)) or self._find(second, suspected)
        if found or not self._fails(present):
            return found
        return self._smallest(self._around(present, sum(map(bool, first))))

    def _around(self, blocks: Sequence[Group], cut: int) -> Sequence[Group]:
        """The halves do not fail and the whole does, so the cut broke something up, most likely close to it."""
        reach = 2
        while not self._fails(window := blocks[max(0, cut - reach) : cut + reach]):
            reach *= 2
        return window

    def _smallest(self, blocks: Sequence[Group]) -> Sequence[Group]:
        """Leave out ever shorter runs of blocks, until no single one can go."""
        length = len(blocks) // 2
        while length:
            before, start = len(blocks), 0
            while start < len(blocks):
                rest = [*blocks[:start], *blocks[start + length :]]
                if rest and self._fails(rest):
                    blocks = rest
                else:
                    start += length
            length = 1 if length == 1 and len(blocks) < before else length // 2
        return blocks

    def _examined(self, blocks: Sequence[Group]) -> Culprit:
        group = self._joined(blocks)
        unproven = [block for block in blocks if len(blocks) > 1 and not self._passes(group - block)]
        if not unproven:
            return Culprit(group, self._read(group))
        carriers = self._joined(block for block in unproven if self._passes(block))
        without = ", ".join(self.anatomy.heads(unproven[0]))
        doubt = f"It could not be split further: without {without} it is {self._read(group - unproven[0]).verdict}."
        return Culprit(group, self._read(group), doubt, carriers=carriers if carriers != group else frozenset())

    def _confirmed(self, culprit: Culprit) -> Culprit | None:
        """A cut can make a fault that the model lacks. If so, that place is never cut again."""
        group, doubt = culprit.group, culprit.doubt
        after, before = (self._grown(group, each(group)) for each in (self.anatomy.consumers, self.anatomy.producers))
        if self._read(after | before).verdict not in self._sought:
            for healed in (after, after | before):
                if self._passes(healed):
                    self._blocks = [healed if min(group) in block else block - healed for block in self._blocks]
                    return None
            if (attached := self._read(after)).verdict not in self._sought:
                doubt = f"It could not be confirmed with its consumer attached: that slice is {attached.verdict}."
        alike: Group = frozenset()
        if self._refusals and len(group) == 1:
            alike = frozenset(each for each in self._joined(self._blocks) if self._kind(each) == self._kind(*group))
        return replace(culprit, doubt=doubt, alike=alike - group)

    def _grown(self, group: Group, neighbours: Collection[int]) -> Group:
        return group | self._joined(block for block in self._blocks if not block.isdisjoint(neighbours))

    def _fails(self, blocks: Iterable[Group]) -> bool:
        reading = self._read(group := self._joined(blocks))
        if reading.verdict in self._sought and (self.lead is None or len(group) < len(self.lead.group)):
            self.lead = Culprit(group, reading)
            self._narrowed(len(group))
        return reading.verdict in self._sought

    def _passes(self, group: Group) -> bool:
        return self._read(group).verdict in self._clear

    def _kind(self, index: int) -> str:
        return self.anatomy.parts[index].head.kind

    @staticmethod
    def _joined(blocks: Iterable[Group]) -> Group:
        return frozenset().union(*blocks)


def _is_one_imprecise_part(culprit: Culprit) -> bool:
    return culprit.reading.verdict is Verdict.IMPRECISE and len(culprit.group) == 1
