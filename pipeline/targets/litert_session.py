"""One signature of a .tflite file in LiteRT's interpreter."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from opverify.pipeline.core.tensors import Array, Shape
from opverify.pipeline.targets.base import Slot
from opverify.pipeline.targets.binding import chosen_signature


class Session:
    """It goes below LiteRT's signature runner, which gives no output at all if one of them is empty."""

    def __init__(self, interpreter: Any, signature: str | None) -> None:
        self._interpreter, self._native, self._subgraph = interpreter, interpreter._interpreter, 0
        offered = interpreter.get_signature_list()
        self.can_be_reset = len(offered) <= 1  # LiteRT fails on the state of a signature that was not allocated
        self.signature = name = chosen_signature(offered, signature) if offered else None
        if name is not None:
            runner = interpreter.get_signature_runner(name)
            self._subgraph = self._native.GetSubgraphIndexFromSignature(name)
            # A file converted from a SavedModel keeps the model's own names only in its signature.
            self.takes, self.gives = _keyed(runner.get_input_details()), _keyed(runner.get_output_details())
        else:
            self.takes, self.gives = interpreter.get_input_details(), interpreter.get_output_details()

    def allocate(self, shapes: Sequence[Shape | None]) -> None:
        for details, shape in zip(self.takes, shapes, strict=True):
            if tuple(details["shape"]) != shape:
                self._native.ResizeInputTensor(details["index"], np.array(shape, np.int32), False, self._subgraph)
        self._native.AllocateTensors(self._subgraph or -1)

    def reset(self) -> None:
        """A fused LSTM would otherwise start from the last draw's state."""
        self._interpreter.reset_all_variables()

    def invoke(self, inputs: Sequence[Array], wanted: Iterable[int]) -> dict[int, Array]:
        """The wanted outputs, by their place in `gives`."""
        for details, values in zip(self.takes, inputs, strict=True):
            self._native.SetTensor(details["index"], values, self._subgraph)
        self._native.Invoke(self._subgraph)
        return {place: self._read(self.gives[place]) for place in wanted}

    def _read(self, details: Any) -> Array:
        try:
            return np.asarray(self._native.GetTensor(details["index"], self._subgraph))
        except ValueError:  # it reads no tensor that is empty, which some become only as they are computed
            shape = self._native.TensorSize(details["index"], self._subgraph)
            if shape.all():
                raise
            return np.zeros(shape, details["dtype"])


def slot_of(details: Any) -> Slot:
    return Slot((details.get("key", details["name"]), details["name"]), tuple(map(int, details["shape_signature"])))


def _keyed(tensors: Mapping[str, Any]) -> list[Any]:
    return [details | {"key": key} for key, details in tensors.items()]
