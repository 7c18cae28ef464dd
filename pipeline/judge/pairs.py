"""Values in no order that come with their indices, as those of an unsorted TopKV2 do."""

from dataclasses import replace

import numpy as np

from opverify.pipeline.core.tensors import Array
from opverify.pipeline.judge.expectation import Expectation


def paired(expectation: Expectation, actual: Array, indices: Array, actual_indices: Array) -> tuple[Expectation, Array]:
    """Both in one order, with each of the target's values at the place of the index that came with it."""
    shape = expectation.values.shape
    if not expectation.budget or not actual.size or {actual.shape, actual_indices.shape} != {shape}:
        return expectation, actual
    order = np.argsort(expectation.values, kind="stable")  # the budget's
    wanted = np.take_along_axis(indices, order, -1).reshape(-1, shape[-1])
    given, values = actual_indices.reshape(wanted.shape), actual.reshape(wanted.shape)
    arranged = np.empty_like(values)
    np.put_along_axis(arranged, np.argsort(wanted), np.take_along_axis(values, np.argsort(given), -1), -1)
    for row in np.flatnonzero(np.any(np.sort(wanted) != np.sort(given), axis=1)):  # a near tie took another index
        _, ours, theirs = np.intersect1d(wanted[row], given[row], return_indices=True)
        arranged[row, ours] = values[row, theirs]
        arranged[row, np.delete(np.arange(shape[-1]), ours)] = np.sort(np.delete(values[row], theirs))
    in_order = np.take_along_axis(expectation.values, order, -1)
    budget = replace(expectation.budget, unordered=False)
    return replace(expectation, values=in_order, budget=budget), arranged.reshape(shape)
