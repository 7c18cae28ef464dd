"""How far a diagnosis has come."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias


@dataclass(frozen=True)
class Step:
    case: str
    target: str
    doing: str
    done: float  # from 0 to 1; an estimate, which falls back when another fault turns up


Progress: TypeAlias = Callable[[Step], None]
Tell: TypeAlias = Callable[[str, float], None]  # a Step's `doing` and `done`
