"""A node as plain facts, which mean the same in every format."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

# A "copy" is one that converters drop, and "shape" reads only the shapes of its inputs. "control" steers a branch or a
# loop whose nodes stand among the graph's own, and "repeat" closes such a loop.
Purpose: TypeAlias = Literal["input", "constant", "copy", "shape", "control", "repeat", "compute"]
# The ops that may stand for others in the smallest graph of a fault, the plainest first.
PlainOp: TypeAlias = Literal["negation", "addition", "transposition"]


@dataclass(frozen=True)
class Node:
    name: str
    op: str  # only to be shown
    inputs: tuple[str, ...]  # as "node:index"
    purpose: Purpose = "compute"
    controls: tuple[str, ...] = ()  # the nodes that it waits for without reading them
    enclosed: bool = False  # its outputs are inside a branch or a loop
    unfeedable: frozenset[int] = frozenset()  # the outputs that are no arrays
    foldable: bool = True  # False if it has state or calls a function
    prominence: int = 0  # a branch or a loop is known by its most prominent node
    definition: bytes = b""  # for its front end alone
    kind: str = ""  # the same for nodes with the same op and attributes
    sums: bool = False  # each of its results is a sum of many terms, as a convolution's is
    jumps: bool = False  # the slightest error can change its result by much, as it can an argmax
    results: tuple[str, ...] = ()  # where its format gives them names of their own


@dataclass(frozen=True)
class Plainer:
    """Some nodes without one trait, such as an attribute or a dtype. They need not make a valid graph."""

    trait: str
    nodes: tuple[Node, ...]
    retyped: frozenset[str] = frozenset()  # the tensors from outside that get another dtype with it
    dtype: str = "float32"
    transposed: frozenset[str] = frozenset()  # and those that have their last two axes swapped


@dataclass(frozen=True)
class Substitute:
    """A node with a plainer op that reads the same operands. It need not be valid."""

    node: Node
    results: int


def producer(tensor: str) -> str:
    return tensor.rpartition(":")[0]
