"""TensorFlow 1's TensorArray, whose kernels work only inside a session.

Here its flow, which orders the ops, carries the contents too, so each of the oracle's runs has its own.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from opverify.pipeline.core.tensors import Array


@dataclass(frozen=True)
class _Flow:
    size: int
    items: dict[int, Array] = field(default_factory=dict)

    def with_items(self, items: dict[int, Array]) -> "_Flow":
        return _Flow(max(self.size, max(items, default=-1) + 1), self.items | items)


def _scatter(handle: None, indices: Array, values: Array, flow: _Flow) -> list[_Flow]:
    return [flow.with_items({int(index): values[row, ...] for row, index in enumerate(indices)})]


TENSOR_ARRAY_OPS: dict[str, Callable[..., list[Any]]] = {
    "TensorArrayV3": lambda size: [None, _Flow(int(size))],
    "TensorArrayWriteV3": lambda handle, index, value, flow: [flow.with_items({int(index): value})],
    "TensorArrayReadV3": lambda handle, index, flow: [flow.items[int(index)]],
    "TensorArrayScatterV3": _scatter,
    "TensorArrayGatherV3": lambda handle, indices, flow: [np.stack([flow.items[int(index)] for index in indices])],
    "TensorArraySizeV3": lambda handle, flow: [np.asarray(flow.size, np.int32)],
}
