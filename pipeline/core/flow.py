"""A model's tensors and what each is made from, in terms that every file format can fill in."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import TypeAlias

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


def role_of(op: object, moves: Iterable[object], casts: Iterable[object]) -> Role:
    return Role.MOVE if op in moves else Role.CAST if op in casts else Role.COMPUTE
