"""From an entry of a suite to the op cases that it stands for."""

from collections.abc import Iterator

from opverify.pipeline.errors import InvalidInput
from opverify.pipeline.ops.grid import combinations
from opverify.pipeline.ops.identity import case_id
from opverify.pipeline.spec.op_cases import OpCase, Sweep

__all__ = ["case_id", "expand"]


def expand(entry: OpCase | Sweep) -> Iterator[OpCase]:
    if isinstance(entry, Sweep):
        raise InvalidInput(f'No catalogue op matches "{entry.sweep}".')
    return combinations(entry)
