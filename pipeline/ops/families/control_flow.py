"""Branches and loops. The functions that they name are in the front end's op_cases/functions.py."""

from typing import Any

from opverify.pipeline.core.tensors import Shape
from opverify.pipeline.ops import domains as d
from opverify.pipeline.ops import edges as e
from opverify.pipeline.ops import kinds as k
from opverify.pipeline.ops import openings as o
from opverify.pipeline.ops.calls import Call, Drawn, Operand, Written, call, frozen, indices, mask, several
from opverify.pipeline.ops.op import Op, unchained, without_cases


def count(low: int, high: int) -> Drawn:
    return Drawn((), d.whole(low, high), "int32")


def fixed(value: int) -> Written:
    return Written(value, "int32")


def loop(start: Operand, limit: Operand, step: Operand, state: Shape, **keywords: Any) -> Call:
    keywords = {"cond": "below_limit", "body": "accumulate", **keywords}
    return call(several(start, limit, step, state), **keywords)


BRANCHES = (
    call(mask(), several((3, 11), (3, 11)), then_branch="multiply", else_branch="subtract", typical=1),
    call(mask(), several((4, 5), frozen((4, 5))), then_branch="row_sums", else_branch="multiply", typical=2),
    call(Written(False, "bool"), several((19,), ()), then_branch="multiply", else_branch="subtract", typical=3),
    call(Written(True, "bool"), several((), ()), then_branch="multiply", else_branch="subtract"),
    call(count(-1, 1), several((7,), (7,)), then_branch="subtract", else_branch="multiply"),
)
CHOICES = (
    call(indices(below=3), several((3, 11), (3, 11)), branches=["multiply", "subtract", "row_sums"], typical=1),
    call(1, several((19,), frozen((19,))), branches=["multiply", "subtract"], typical=2),
    # An index out of range takes the last branch.
    call(count(-4, 6), several((7,), (7,)), branches=["multiply", "subtract"], profile="boundary", typical=3),
    call(indices(below=2), several((), ()), branches=["subtract", "multiply"]),
)
LOOPS = (
    loop(fixed(0), fixed(5), fixed(1), (3, 11), typical=1),
    loop(count(-3, 0), count(4, 9), count(1, 3), (19,), typical=2),
    loop(fixed(9), count(0, 4), fixed(-2), (2, 3, 4), cond="above_limit", typical=3),
    loop(fixed(0), fixed(3), fixed(1), (4, 4), body="recur"),
    loop(fixed(1), fixed(8), fixed(3), ()),
    loop(fixed(1), fixed(3), fixed(5), (7,)),
    loop(fixed(4), fixed(4), fixed(1), (7,)),
)
STATE = ("float32", "int32", "float16")

OPS = unchained(
    Op("StatelessIf", "cond input", BRANCHES, STATE, edges=(e.NOT_FINITE,), open_sizes=[o.ALL.on(1)]),
    Op("If", "cond input", BRANCHES, STATE),
    Op("StatelessCase", "branch_index input", CHOICES, STATE),
    Op("Case", "branch_index input", CHOICES, STATE),
    # The last output is the state; the others hand the counter, the limit and the step through.
    Op("StatelessWhile", "input", LOOPS, STATE, outputs=("output_0", "output_3"), open_sizes=[o.ALL.on(1, 2)]),
    Op("While", "input", LOOPS, STATE, outputs=("output_0", "output_3")),
    Op(
        "PartitionedCall",
        "args",
        [
            call(several((3, 11), (3, 11)), f="multiply", typical=1),
            call(several((4, 5), frozen((4, 5))), f="row_sums", typical=2),
            call(several((19,), ()), f="subtract", typical=3),
            call(several(((1, 4), 5), (5,)), f="multiply"),
        ],
        STATE,
    ),
    *without_cases("LoopCond", k.COPIES),
    *without_cases("TensorList* EmptyTensorList TensorArray* Optional*", k.MOVES),
    *without_cases("TensorListLength TensorArraySizeV3", k.READS_SHAPE),
)
