"""What one output of one draw is compared with."""

from dataclasses import dataclass

from opverify.pipeline.core.digits import Digits
from opverify.pipeline.core.precision import Precision
from opverify.pipeline.core.tensors import Array
from opverify.pipeline.judge.budget import Budget
from opverify.pipeline.judge.contest import Contest
from opverify.pipeline.judge.grouping import Group
from opverify.pipeline.spec.tolerance import LossLimits


@dataclass(frozen=True)
class Expectation:
    name: str
    values: Array  # the reference's
    precision: Precision = "float32"
    budget: Budget | None = None  # without one, the fixed tolerance judges
    vacuous: str | None = None  # why agreeing with it proves nothing
    constant: bool = False  # it is vacuous only in that the inputs do not change it
    repeats: bool = True  # False if the reference itself gives other values each time
    random_shape: bool = False  # or even another shape
    sized_by_values: bool = False  # its shape is another for other inputs of the same shapes
    is_a_sample: bool = False  # it does not repeat, since a random op draws its elements, each by itself
    usual_size: float = 0  # of a quantised output's values on other inputs, where it has too few of its own
    forks: tuple["Expectation", ...] = ()  # what it is if rounding changes a shape or a branch upstream
    indices: str | None = None  # for values in no order: the output that says where each came from
    printed: tuple[Digits, ...] = ()  # of each side that came as text
    leftover: str = ""  # what of training gets to it, such as a live dropout, and the way out
    group: Group | None = None  # how its rows are to be read
    is_advised: bool = False  # its user can be told to give `rows`, which those of a sweep or a slice cannot
    guesses: tuple[Group, ...] = ()  # how its user may mean them; these only explain a finding
    choice: "Choice | None" = None  # held by the first of the outputs that it is about
    real: Array | None = None  # False at its padding, once the judge has zeroed that on both sides
    limits: LossLimits | None = None  # they replace the default bound on its loss


@dataclass(frozen=True)
class Choice:
    """The rows that a suppression may select where scores tie."""

    group: Group
    contests: tuple[Contest, ...]  # for each batch entry
    # For each of their candidates and then for a place that stays empty: its row below, or -1 if none was made.
    places: tuple[Array, ...]
    rows: tuple[Expectation, ...]  # for each output of the group
    counts: tuple[str, ...]  # the outputs that say how many were selected
    is_padded: bool
    is_exhaustive: bool  # False if something upstream can flip too
