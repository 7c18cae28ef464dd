"""Fake quantisation: floats rounded to the levels of an integer type."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from opverify.pipeline.core.tensors import Array
from opverify.pipeline.ops import domains as d
from opverify.pipeline.ops import edges as e
from opverify.pipeline.ops import kinds as k
from opverify.pipeline.ops.calls import call, fed, frozen
from opverify.pipeline.ops.op import Op, without_cases

BEYOND_THE_RANGE = (e.LARGE, e.ZEROS, e.INFINITIES)
RANGES = {"inputs": d.spread(2), "min": d.between(-3, -1), "max": d.between(1, 3)}
BOUNDED = "input input_min input_max"
SYMMETRIC = (
    call((3, 37), -2, 2, range_given=True, typical=1),
    call((2, 5, 7, 3), 0, 3, range_given=True, signed_input=False, typical=2),
    call((67,), -1, 2, range_given=True, num_bits=4, narrow_range=True, typical=3),
    call((3, 37), 0, 0),
    call((3, 37), -2, 2, range_given=True, round_mode="HALF_UP"),
    call((5, 7, 3), [0, 0, 0], [0, 0, 0], axis=2),
    call((3, 37), fed(-1.5), fed(2.5), range_given=True),
    call((3, 37), -2, 2, range_given=True, num_bits=16),
)


def lower_end(inputs: Sequence[Array], output: Array, attrs: Mapping[str, Any]) -> float:
    """Its size, once the range has been moved to hold zero."""
    low, high = map(np.asarray, inputs[1:] or (attrs["min"], attrs["max"]))
    return float(np.max(np.minimum(high, 0) - low, initial=0))


quantiser = partial(Op, dtypes=d.FLOAT32, kind=k.QUANTISES)
fake_quantiser = partial(
    quantiser, domain=RANGES, edges=BEYOND_THE_RANGE, gradient=True, kind=replace(k.QUANTISES, beside=lower_end)
)

OPS = (
    fake_quantiser(
        "FakeQuantWithMinMaxArgs",
        "inputs",
        [
            call((3, 37), min=-2.0, max=3.1, typical=1),
            call((2, 5, 7, 3), min=0.0, max=6.0, typical=2),
            call((67,), min=-1.0, max=1.0, narrow_range=True, typical=3),
            call((3, 37)),
            call((3, 37), min=-2.0, max=3.1, num_bits=4),
            call((3, 37), min=-2.0, max=3.1, num_bits=16),
            call((3, 37), min=0.5, max=3.0),  # a range without zero is moved to hold it
            call((3, 37), min=-3.0, max=-0.5),
        ],
    ),
    fake_quantiser(
        "FakeQuantWithMinMaxVars",
        "inputs min max",
        [
            call((3, 37), -2.0, 3.1, typical=1),
            call((2, 5, 7, 3), fed(-1.3), fed(2.0), typical=2),
            call((67,), -1.0, 1.0, narrow_range=True, typical=3),
            call((3, 37), 0.0, 6.0),
            call((3, 37), -2.0, 3.1, num_bits=4),
            call((3, 37), 0.5, 3.0),
        ],
    ),
    fake_quantiser(
        "FakeQuantWithMinMaxVarsPerChannel",
        "inputs min max",
        [
            call((2, 5, 7, 3), frozen((3,)), frozen((3,)), typical=1),
            call((6, 9), (9,), (9,), typical=2),
            call((19,), frozen((19,)), frozen((19,)), narrow_range=True, typical=3),
            call((6, 9), frozen((9,)), frozen((9,)), num_bits=4),
        ],
        edges=e.on("inputs", *BEYOND_THE_RANGE),
    ),
    quantiser("QuantizeAndDequantizeV2", BOUNDED, SYMMETRIC, edges=(e.LARGE, e.ZEROS)),
    quantiser(
        "QuantizeAndDequantizeV3",
        "input input_min input_max num_bits",
        [
            call((3, 37), -2, 2, 8),
            call((2, 5, 7, 3), 0, 3, 8, signed_input=False),
            call((67,), -1, 2, 4, narrow_range=True),
            call((3, 37), 0, 0, 8, range_given=False),
            call((5, 7, 3), [0, 0, 0], [0, 0, 0], 8, range_given=False, axis=2),
            call((3, 37), fed(-1.5), fed(2.5), 8),
            call((3, 37), -2, 2, fed(6)),
            call((3, 37), -2, 2, 16),
            call((2, 3, 1, 4, 5), -2, 2, 8),
            call(((1, 4), 37), -2, 2, 8),
        ],
    ),
    quantiser("QuantizeAndDequantizeV4", BOUNDED, SYMMETRIC, gradient=True),
    *without_cases("QuantizeAndDequantize", k.QUANTISES),
    *without_cases("FakeQuantWithMinMaxArgsGradient", k.jumps_in(1)),
)
