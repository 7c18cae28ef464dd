"""Compare two sets of tensors with no graph at hand."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

import numpy as np

from opverify.pipeline.data.files import StoredTensor, find_tensors
from opverify.pipeline.errors import InvalidInput, suggest
from opverify.pipeline.judge.elements import CHUNK
from opverify.pipeline.judge.expectation import Expectation
from opverify.pipeline.judge.judge import compare_all
from opverify.pipeline.judge.precision import FORMATS, Precision
from opverify.pipeline.judgement import worst_of
from opverify.pipeline.spec.results import Result
from opverify.pipeline.spec.rules import ToleranceRule, tolerance_for
from opverify.pipeline.tensors import Array, Shape, Tensors, dtype_name, is_inexact

_PRECISIONS = get_args(Precision)


def read_pair(expected: Path, actual: Path, dtype: str | None, shape: Shape | None) -> tuple[Tensors, Tensors]:
    """A raw or text file takes its dtype and shape from its partner, and a lone unnamed tensor its name."""
    ours, theirs = find_tensors(expected), find_tensors(actual)
    if len(ours) == len(theirs) == 1 and not all(each.named for each in (*ours.values(), *theirs.values())):
        theirs = dict(zip(ours, theirs.values(), strict=True))

    def read(side: dict[str, StoredTensor], other: dict[str, StoredTensor]) -> dict[str, Array]:
        tensors = {}
        for name, stored in side.items():
            if stored.is_flat and name in other and not other[name].is_flat:
                partner = other[name].read(None, None)
                tensors[name] = stored.read(dtype or dtype_name(partner.dtype), shape or partner.shape)
            else:
                tensors[name] = stored.read(dtype, shape)
        return tensors

    return read(ours, theirs), read(theirs, ours)


def compare_tensors(
    expected: Tensors, actual: Tensors, *, precision: Any, rules: Sequence[ToleranceRule], names: tuple[str, str]
) -> Result:
    if precision not in _PRECISIONS:
        raise InvalidInput(f'There is no precision "{precision}". {suggest(precision, _PRECISIONS)}')
    if not expected:
        raise InvalidInput(f"{names[0]} holds no tensors.")
    for name, values in (*expected.items(), *actual.items()):
        is_text = values.dtype.kind == "O" and all(isinstance(each, str | bytes) for each in values.flat)
        if not is_text and values.dtype.kind not in "biuSU" and dtype_name(values.dtype) not in FORMATS:
            raise InvalidInput(f'"{name}" is of dtype {values.dtype}, which cannot be compared.')
    # Python's own floats are float64, and nobody means that as a demand on a float32 result.
    narrower = {name for name, values in actual.items() if values.dtype == np.float32}
    with np.errstate(over="ignore"):
        expected = {
            n: v.astype(np.float32) if n in narrower and v.dtype == np.float64 else v for n, v in expected.items()
        }
    expectations = [Expectation(name, values, precision, vacuous=_all_nan(values)) for name, values in expected.items()]
    comparisons = compare_all(expectations, actual, lambda expectation: tolerance_for(expectation, rules))
    worst = worst_of(comparisons)
    return Result(
        case=names[0],
        case_id="",
        op=None,
        target=names[1],
        canonical_target=names[1],
        seed=0,
        verdict=worst.verdict,
        message=f"{worst.output}: {worst.message}",
        stage="judge",
        outputs=tuple(comparisons),
    )


def _all_nan(values: Array) -> str | None:
    chunks = (values.flat[start : start + CHUNK] for start in range(0, values.size, CHUNK))
    return "every value is NaN" if is_inexact(values.dtype) and all(np.isnan(each).all() for each in chunks) else None
