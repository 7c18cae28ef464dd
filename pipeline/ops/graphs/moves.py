"""The ops of the catalogue that can read another op's result, and the case that chains some of them."""

import hashlib
from dataclasses import dataclass
from functools import cache

from opverify.pipeline.core.errors import InvalidInput, suggest
from opverify.pipeline.ops.calls import Call, Drawn
from opverify.pipeline.ops.cases import case_of, operands_by_name
from opverify.pipeline.ops.identity import content_digest, has_open_sizes
from opverify.pipeline.ops.index import OPS
from opverify.pipeline.ops.op import Op
from opverify.pipeline.spec.cases import Entry
from opverify.pipeline.spec.data import DataSpec
from opverify.pipeline.spec.op_cases import RANDOM_GRAPH, OpCase, RandomCase, RandomGraph

_COMPOSER_VERSION = 1  # part of each case's id: raise it when the same moves give another graph
_DTYPES = ("float32", "int32", "bool")  # the others come up as the results of casts
_DIGITS_IN_NAME = 12


@dataclass(frozen=True)
class Way:
    """One of the catalogue's calls of an op."""

    case: OpCase
    free: tuple[str, ...]  # the operands that may be any tensor within their range


@dataclass(frozen=True)
class Move:
    op: str
    dtype: str

    def __str__(self) -> str:
        return self.op if self.dtype == _DTYPES[0] else f"{self.op}:{self.dtype}"


@cache
def moves() -> dict[str, Move]:
    """By their spelling."""
    ops = [op for op in OPS.values() if _can_be_chained(op)]
    every = (Move(op.name, dtype) for op in ops for dtype in _DTYPES)
    return {str(move): move for move in every if ways_of(move)}


def read_move(text: str) -> Move:
    op, _, dtype = (part.strip() for part in text.partition(":"))
    move = Move(op, dtype or _DTYPES[0])
    if op in OPS and move.dtype in _DTYPES and _can_be_chained(OPS[op]) and ways_of(move):
        return move
    others = " or ".join(f'"{each}"' for each in moves().values() if each.op == op)
    hint = f"Write {others}." if others else suggest(text, moves())
    raise InvalidInput(f'"{text}" is no op that a random graph can hold. {hint}')


@cache
def ways_of(move: Move) -> tuple[Way, ...]:
    op = OPS[move.op]
    calls = [call for call in op.calls if call.dtype == move.dtype or (not call.dtype and move.dtype in op.dtypes)]
    cases = ((call, case_of(op, call, move.dtype)) for call in calls)
    ways = (Way(case, _free(op, call, case)) for call, case in cases if case.profile == "ordinary")
    return tuple(way for way in ways if way.free and not has_open_sizes(way.case))


def random_case(entry: RandomGraph) -> RandomCase:
    chain = [read_move(text) for text in entry.graph]
    makers = repr([_COMPOSER_VERSION, *map(_digest_of, chain)])
    case = RandomCase(
        op=RANDOM_GRAPH,
        graph=tuple(map(str, chain)),
        number=entry.number,
        makers=hashlib.sha256(makers.encode()).hexdigest()[:_DIGITS_IN_NAME],
        **{field: getattr(entry, field) for field in Entry.model_fields.keys() & entry.model_fields_set},
    )
    return case.model_copy(update={"name": f"{RANDOM_GRAPH}/{content_digest(case)[:_DIGITS_IN_NAME]}"})


@cache
def _digest_of(move: Move) -> str:
    return "".join(content_digest(way.case) for way in ways_of(move))


def _can_be_chained(op: Op) -> bool:
    """What the next op reads must be one right answer, which follows the data."""
    is_open = op.kind.vectors_up_to_sign or op.kind.unordered or op.kind.random
    return op.chains and not (is_open or op.input_blind)


def _free(op: Op, call: Call, case: OpCase) -> tuple[str, ...]:
    """Data that a call spells out, as it does for indices, is tied to the call's sizes."""
    return tuple(
        name
        for name, operand in operands_by_name(op, call).items()
        if isinstance(operand, Drawn)
        and (operand.dtype == "bool" or not (operand.dtype or isinstance(operand.data, DataSpec)))
        and _is_a_range(case.data.get(name, DataSpec()), operand.dtype or str(case.dtype))
    )


def _is_a_range(data: DataSpec, dtype: str) -> bool:
    has_structure = data.choice or data.distinct or data.sorted or data.matrix or data.spectrum_of
    return not (has_structure or data.constant is not None or (data.integers and dtype == "float32"))
