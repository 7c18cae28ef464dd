"""A model's tensors and what each is made from, in terms that every file format can fill in."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TypeAlias

from opverify.pipeline.targets.base import Scale, Slot

Key: TypeAlias = Hashable
Bounds: TypeAlias = tuple[float, float]


class Role(Enum):
    INPUT = auto()  # also what a branch or a loop gets and gives, with no dtype: it may be a weight in transit
    CONSTANT = auto()
    MOVE = auto()  # the same numbers, elsewhere
    CAST = auto()  # the same numbers, in another type: quantising and its inverse too
    COMPUTE = auto()


@dataclass(frozen=True)
class Value:
    role: Role
    dtype: str | None = None
    reads: tuple[Key, ...] = ()  # of a move or a cast, only the data
    size: int = 0  # of a constant
    quantised: bool = False
    bounds: Bounds | None = None  # of the real numbers that a quantised value can stand for


Flow: TypeAlias = Mapping[Key, Value]


@dataclass(frozen=True)
class Entry:
    """One way to call a file."""

    flow: Flow
    inputs: Mapping[Key, Slot]
    scales: Mapping[str, Scale] = field(default_factory=dict)  # as in Contents
    keeps_state: bool = False
    allows_float16: bool = False

    def bounded_inputs(self) -> tuple[Slot, ...]:
        readers = readers_in(self.flow)
        return tuple(
            Slot(slot.names, slot.shape, _bounds(self.flow, readers, key)) for key, slot in self.inputs.items()
        )


def role_of(op: object, moves: Iterable[object], casts: Iterable[object]) -> Role:
    return Role.MOVE if op in moves else Role.CAST if op in casts else Role.COMPUTE


def readers_in(flow: Flow) -> Mapping[Key, list[Key]]:
    readers = defaultdict(list)
    for key, value in flow.items():
        for read in value.reads:
            readers[read].append(key)
    return readers


def reached(starts: Iterable[Key], following: Callable[[Key], Iterable[Key]]) -> set[Key]:
    seen = set(starts)
    waiting = list(seen)
    while waiting:
        fresh = set(following(waiting.pop())) - seen
        seen |= fresh
        waiting += fresh
    return seen


def _bounds(flow: Flow, readers: Mapping[Key, list[Key]], start: Key) -> Bounds | None:
    """The range that no quantiser clips, of those that get the input's numbers unchanged."""

    def unchanged(key: Key) -> list[Key]:
        return [] if flow[key].quantised else [each for each in readers[key] if flow[each].role is not Role.COMPUTE]

    found = [bounds for key in reached([start], unchanged) if (bounds := flow[key].bounds)]
    if not found:
        return None
    low, high = max(low for low, _ in found), min(high for _, high in found)
    return (low, high) if -float("inf") < low < high < float("inf") else None
