"""How a family writes down one call of an op.

In `call((2, 3), [1, 0], keep_dims=True)`, a tuple is the shape of a tensor that is fed, a number or list is a
constant, and a keyword that is no field of `Call` is an attribute. The functions here spell other operands.
A pair in a shape, as in `((1, 4), 3)`, is a size that is left open, and called from 1 to 4.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from opverify.pipeline.core.tensors import Shape
from opverify.pipeline.ops.domains import Domain
from opverify.pipeline.spec.data import DataSpec
from opverify.pipeline.spec.op_cases import Profile
from opverify.pipeline.spec.shapes import Dimension


@dataclass(frozen=True)
class Drawn:
    """A tensor of random data; with none of its own, from the op's domain or from an edge."""

    shape: tuple[Dimension, ...]
    data: Domain | DataSpec | None = None
    dtype: str | None = None
    frozen: bool = False


@dataclass(frozen=True)
class Written:
    """A tensor whose values are written down."""

    value: Any
    dtype: str | None = None
    fed: bool = False


@dataclass(frozen=True)
class Several:
    """The members of a list argument."""

    members: tuple[Drawn | Written, ...]


Operand: TypeAlias = Drawn | Written | tuple[Dimension, ...] | list[Any] | float | str


@dataclass(frozen=True)
class Call:
    operands: tuple[Drawn | Written | Several, ...]
    attrs: Mapping[str, Any]
    dtype: str | None = None  # the only one that this call is made with
    profile: Profile = "ordinary"
    upstream: Shape | None = None  # the output's shape, where the gradient needs it and TensorFlow cannot infer it
    # Calls that are numbered 1, 2 and 3 are also made in the op's other dtypes, on its edges and for its gradient, so
    # they must suit those and hold enough elements. The number says which of them a call gets, and is for good.
    typical: int = 0


def call(
    *operands: Operand | Several,
    dtype: str | None = None,
    profile: Profile = "ordinary",
    upstream: Shape | None = None,
    typical: int = 0,
    **attrs: Any,
) -> Call:
    spelled = tuple(each if isinstance(each, Several) else _spelled(each) for each in operands)
    return Call(spelled, attrs, dtype, profile, upstream, typical)


def giving(plain: Call, **attrs: Any) -> Call:
    """For an attribute that has the name of a call's own `dtype`."""
    return replace(plain, attrs={**plain.attrs, **attrs})


def followed_by(start: Call, operand: Operand) -> Call:
    return replace(start, operands=(*start.operands, _spelled(operand)))


def _spelled(operand: Operand) -> Drawn | Written:
    if isinstance(operand, Drawn | Written):
        return operand
    return Drawn(operand) if isinstance(operand, tuple) else Written(operand)


def several(*members: Operand) -> Several:
    return Several(tuple(map(_spelled, members)))


def frozen(tensor: Drawn | Shape) -> Drawn:
    """Random data that is a constant of the graph, as weights are."""
    return replace(tensor, frozen=True) if isinstance(tensor, Drawn) else Drawn(tensor, frozen=True)


def fed(value: Any) -> Written:
    """A known value that the converter does not get to see."""
    return Written(value, fed=True)


def int64(value: Any) -> Written:
    return Written(value, "int64")


def mask(*shape: Dimension) -> Drawn:
    return Drawn(shape, DataSpec(), "bool")


def indices(
    *shape: Dimension, below: int, dtype: str | None = None, distinct: bool = False, ordered: bool = False
) -> Drawn:
    return Drawn(shape, DataSpec(integers=(0, below - 1), distinct=distinct, sorted=ordered), dtype)
