"""Which decisions quantisation can turn: those whose margin lies within the noise that its floats are allowed."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from opverify.pipeline.core.tensors import Array
from opverify.pipeline.frontends.tensorflow.oracle.kernel import Kernel
from opverify.pipeline.frontends.tensorflow.oracle.values import Value
from opverify.pipeline.judge.budget import Lineage


def reach_of_quantisation(values: Array, least_snr: float) -> Array:
    """Its steps are as large for small values as for the others."""
    finite = np.where(np.isfinite(values), values, 0).astype(np.float64)
    return np.asarray(10 ** (-least_snr / 20) * np.maximum(np.abs(finite - finite.mean()), finite.std()))


def near_ranks(kernel: Kernel, inputs: Sequence[Value], indices: Value, least_snr: float, count: int) -> Value:
    """Each copy takes a neighbour in rank, where that is close. Random pushes would miss some of them."""
    if not inputs[0].oracle.size or not indices.oracle.size:
        return indices
    is_top_k = kernel.op.startswith("TopK")
    scores = np.moveaxis(inputs[0].oracle, -1 if is_top_k else int(inputs[1].oracle), -1).astype(np.float64)
    order = np.argsort(scores if kernel.op == "ArgMin" else -scores, kind="stable")
    ranked = np.take_along_axis(scores, order, -1)
    reach, own = reach_of_quantisation(ranked, least_snr), np.arange(indices.oracle.shape[-1] if is_top_k else 1)
    offsets = [(-1) ** index * (index // 2 + 1) if own.size > 1 else index + 1 for index in range(count)]

    def neighbours(offset: int) -> tuple[Array, Array]:
        other = np.clip(own + offset, 0, scores.shape[-1] - 1)
        close = np.abs(ranked[..., own] - ranked[..., other]) <= reach[..., own] + reach[..., other]
        return (close & (other == own + offset)).reshape(indices.oracle.shape), order[..., other].reshape(
            indices.oracle.shape
        )

    pushed = indices.flipped or [indices.oracle] * count
    copies = [
        np.where(*neighbours(offset), each).astype(each.dtype) for offset, each in zip(offsets, pushed, strict=True)
    ]
    lineage = indices.lineage
    if np.any(neighbours(max(offsets) + 1)[0] | neighbours(min(*offsets, 0) - 1)[0]):
        reason = f'many of the scores that "{kernel.name}" ranks are closer than quantisation can show'
        lineage |= Lineage(unspecified=reason, undecided=True)
    return replace(indices, flipped=copies, lineage=lineage)
