"""Compare two sets of tensors with no graph at hand."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, get_args

import numpy as np

from opverify.pipeline.data.files import StoredTensor, find_tensors, format_of, os_errors_reported
from opverify.pipeline.data.folders import entries_of, natural_order
from opverify.pipeline.errors import InvalidInput, suggest
from opverify.pipeline.judge.comparison import Comparison
from opverify.pipeline.judge.elements import CHUNK
from opverify.pipeline.judge.expectation import Expectation
from opverify.pipeline.judge.judge import compare_all
from opverify.pipeline.judge.precision import FORMATS, Precision
from opverify.pipeline.judge.standing import draw_verdicts, overall, worst_of
from opverify.pipeline.spec.results import Result
from opverify.pipeline.spec.rules import ToleranceRule, tolerance_for
from opverify.pipeline.tensors import Array, Shape, Tensors, dtype_name, is_inexact

_PRECISIONS = get_args(Precision)


def compare_files(
    expected: Path,
    actual: Path,
    *,
    precision: Any,
    rules: Sequence[ToleranceRule],
    dtype: str | None = None,
    shape: Shape | None = None,
) -> Result:
    """Two tensor files, folders of tensors or folders of samples. `dtype` and `shape` are for raw and text files."""
    samples = []
    for label, ours, theirs in _paired_samples(expected, actual):
        comparisons = _compared(*_read_pair(ours, theirs, dtype, shape), precision, rules, str(ours))
        samples.append([replace(each, draw=label) for each in comparisons])
    return _result(samples, str(expected), str(actual))


def compare_tensors(expected: Tensors, actual: Tensors, *, precision: Any, rules: Sequence[ToleranceRule]) -> Result:
    return _result([_compared(expected, actual, precision, rules, "expected")], "expected", "actual")


def _paired_samples(expected: Path, actual: Path) -> list[tuple[str, Path, Path]]:
    """With no model to name the tensors, only .npz files tell that a folder holds samples. They pair by name."""
    if not (expected.is_dir() and actual.is_dir()):
        return [("", expected, actual)]
    ours, theirs = _samples_in(expected), _samples_in(actual)
    if not any(len(entries) > 1 and "npz" in map(format_of, entries) for entries in (ours, theirs)):
        return [("", expected, actual)]
    by_name, partners = _by_name(ours), _by_name(theirs)
    for name in sorted(by_name.keys() ^ partners.keys(), key=natural_order):
        has, lacks = (expected, actual) if name in by_name else (actual, expected)
        raise InvalidInput(f'{has} has the sample "{name}", and {lacks} does not. Samples are paired by name.')
    return [(name, path, partners[name]) for name, path in by_name.items()]


def _samples_in(folder: Path) -> list[Path]:
    with os_errors_reported("read", folder):
        return [entry for entry in entries_of(folder) if entry.is_dir() or format_of(entry)]


def _by_name(samples: Sequence[Path]) -> dict[str, Path]:
    named: dict[str, Path] = {}
    for path in samples:
        if (first := named.setdefault(path.name if path.is_dir() else path.stem, path)) != path:
            raise InvalidInput(f"{first} and {path.name} are two samples of one name. Keep one.")
    return named


def _read_pair(expected: Path, actual: Path, dtype: str | None, shape: Shape | None) -> tuple[Tensors, Tensors]:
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


def _compared(
    expected: Tensors, actual: Tensors, precision: Any, rules: Sequence[ToleranceRule], source: str
) -> list[Comparison]:
    if precision not in _PRECISIONS:
        raise InvalidInput(f'There is no precision "{precision}". {suggest(precision, _PRECISIONS)}')
    if not expected:
        raise InvalidInput(f"{source} holds no tensors.")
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
    return compare_all(expectations, actual, lambda expectation: tolerance_for(expectation, rules))


def _result(samples: Sequence[Sequence[Comparison]], expected: str, actual: str) -> Result:
    by_output: dict[str, list[Comparison]] = {}
    for comparison in chain.from_iterable(samples):
        by_output.setdefault(comparison.output, []).append(comparison)
    verdict, message = overall(samples)
    return Result(
        case=expected,
        case_id="",
        op=None,
        target=actual,
        canonical_target=actual,
        seed=0,
        verdict=verdict,
        message=message,
        stage="judge",
        outputs=tuple(map(worst_of, by_output.values())),
        draws=draw_verdicts(samples),
    )


def _all_nan(values: Array) -> str | None:
    chunks = (values.flat[start : start + CHUNK] for start in range(0, values.size, CHUNK))
    return "every value is NaN" if is_inexact(values.dtype) and all(np.isnan(each).all() for each in chunks) else None
