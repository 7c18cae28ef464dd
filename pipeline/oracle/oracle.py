"""What the oracle is asked: the error budgets of a draw, and where a NaN comes from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from opverify.pipeline.graphs.frozen import Port
from opverify.pipeline.judge.budget import Budget, measured_budget
from opverify.pipeline.judge.precision import FloatPrecision
from opverify.pipeline.oracle.interpreter import Program
from opverify.pipeline.oracle.kernel import Kernel, NoOracle
from opverify.pipeline.oracle.sensitivity import Sensitivity
from opverify.pipeline.tensors import Array, Tensors, is_inexact

_SEED = 0  # the noise is the same for every case, so only the case's data can change its verdict


@dataclass(frozen=True)
class Measurement:
    budgets: Mapping[str, Budget]  # by output name
    without_float64: frozenset[str]  # the ops that stayed in float32


def measure(
    program: Program, feeds: Tensors, outputs: Sequence[Port], expected: Tensors, precision: FloatPrecision
) -> Measurement:
    """Raises NoOracle if the graph cannot be followed."""
    semantics = Sensitivity(precision, _SEED, program.ops)
    try:
        values = program.run(semantics, feeds, [port.tensor for port in outputs])
    except (tf.errors.OpError, KeyError) as error:  # such as an index that only float32 keeps in range
        raise NoOracle(f"the graph does not run in float64 ({str(error).splitlines()[0][:200]})") from None
    budgets = {}
    for port, value in zip(outputs, values, strict=True):
        branch = "rounding can change which branch is taken" if semantics.unstable_branch else None
        unstable = value.remarks.unstable or branch
        if value.oracle.shape != expected[port.name].shape:
            raise NoOracle(f'"{port.name}" has another shape in float64')
        budgets[port.name] = measured_budget(
            expected[port.name],
            value.oracle,
            value.noisy or (),
            value.flipped or (),
            precision,
            picked=value.remarks.picked,
            unordered=value.unordered,
            unstable=unstable,
            overflow=value.remarks.overflow,
        )
    return Measurement(budgets, frozenset(semantics.without_float64))


def first_nan(program: Program, feeds: Tensors, output: Port) -> str | None:
    """Where the NaN in an output begins, in the graph's own dtypes."""
    try:
        return program.run(_NanOrigins(), feeds, [output.tensor])[0][1]
    except (NoOracle, tf.errors.OpError, KeyError):
        return None


_Traced = tuple[Array, str | None]


class _NanOrigins:
    def source(self, name: str, values: Array, dtype: str) -> _Traced:
        return values, f'"{name}", which holds it from the start' if _has_nan(values) else None

    def apply(self, kernel: Kernel, inputs: list[_Traced]) -> list[_Traced]:
        origin = next((origin for _, origin in inputs if origin), f'"{kernel.name}" ({kernel.op})')
        inherited = any(origin for _, origin in inputs)
        outputs = kernel.own([values for values, _ in inputs])
        return [
            (each, origin if (_has_nan(each) if isinstance(each, np.ndarray) else inherited) else None)
            for each in outputs
        ]

    def decide(self, predicate: _Traced) -> Array:
        return predicate[0]


def _has_nan(values: Array) -> bool:
    return is_inexact(values.dtype) and bool(np.isnan(values).any())
