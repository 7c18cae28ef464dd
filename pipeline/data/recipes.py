"""How a generated input is drawn: a spec, and what the graph and a converted file add to it."""

from dataclasses import dataclass

import numpy as np

from opverify.pipeline.data.bounds import Bounds, confined
from opverify.pipeline.data.generate import generate
from opverify.pipeline.graphs.frozen import Port
from opverify.pipeline.spec.data import DataSpec
from opverify.pipeline.tensors import Array, Shape


@dataclass(frozen=True)
class Recipe:
    spec: DataSpec
    bounds: Bounds | None = None  # what a converted file can take

    def draw(self, port: Port, shape: Shape, rng: np.random.Generator) -> Array:
        values = generate(port.name, self.spec, port.dtype, shape, rng)
        return confined(values, self.bounds, rng) if self.bounds and self.spec.normal else values

    def notes(self, name: str) -> list[str]:
        """For a recipe that opverify chose."""
        if self.spec.constant is not None:
            return [f'"{name}" was set to {str(self.spec.constant).lower()}, as for inference.']
        if not (ends := self.spec.integers or self.spec.uniform or self.bounds):
            return []
        suits = "the graph and the range of the converted file" if self.bounds else "the graph"
        return [f'"{name}" was drawn from {ends[0]:g} to {ends[1]:g}, to suit {suits}.']
