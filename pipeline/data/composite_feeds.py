"""Where the parts of a sparse or ragged input come from: all from the case, or all from the generator."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.core.limits import TENSOR_ELEMENTS
from opverify.pipeline.core.tensors import Array, Shape, Tensors, numpy_dtype
from opverify.pipeline.data.composites import Composite, Sparse
from opverify.pipeline.data.feeds import Feed
from opverify.pipeline.data.generate import literal
from opverify.pipeline.data.sizes import Dimensions


class CompositeFeed:
    def __init__(self, composite: Composite, feeds: Sequence[Feed]) -> None:
        self.composite = composite
        self.key = f"{composite.kind} {composite.name}"  # among the inputs' names, of which its own may be one
        self._feeds = {feed.port.name: feed for feed in feeds if feed.port.name in composite.parts}
        self._stated = {
            name: literal(name, feed.spec.constant, feed.port.dtype)
            for name, feed in self._feeds.items()
            if feed.spec and feed.spec.constant is not None and name in composite.structure
        }

    @property
    def is_constant(self) -> bool:
        return any(feed.constant for name, feed in self._feeds.items() if name in self.composite.structure)

    def is_generated(self, given: Collection[str]) -> bool:
        """Whether its structure is. `given` has the inputs that a sample holds."""
        composite = self.composite
        structure = [name for name in composite.structure if name in self._feeds]
        chosen = [name for name in structure if name in given or self._feeds[name].spec]
        if isinstance(composite, Sparse) and chosen == [composite.dense_shape] and chosen[0] in self._stated:
            chosen = []  # it only says how large to draw it
        chosen += [name for name in self._feeds if name == composite.values and name in given]
        if chosen and (missing := [name for name in structure if name not in chosen]):
            raise InvalidInput(
                f'The {composite.kind} input "{composite.name}" is given "{chosen[0]}" but not "{missing[0]}". '
                f"Give all of its parts, or none: {', '.join(self._feeds)}."
            )
        return not chosen

    def dimensions(self) -> Dimensions:
        composite = self.composite
        if not isinstance(composite, Sparse):
            values = self._feeds.get(composite.values)
            inner = values.dimensions[1:] if values and values.dimensions else ()
            return (composite.shape or (-1,) * len(composite.parts))[: len(composite.parts)] + inner
        if composite.dense_shape in self._stated:
            self.check(self._stated, "the case")
            return tuple(self._stated[composite.dense_shape].ravel().tolist())
        if composite.shape is not None:
            return composite.shape
        stated = {name: feed.dimensions for name, feed in self._feeds.items() if feed.dimensions}
        indices = stated.get(composite.indices, (-1, -1))
        ranks = [indices[-1] if len(indices) > 1 else 1, *stated.get(composite.dense_shape, ())]
        return (-1,) * next((rank for rank in ranks if isinstance(rank, int) and rank > 0), 2)

    def example(self) -> str:
        """The hint that gives its sizes."""
        composite = self.composite
        sizes = ",".join(str(size) if size != -1 else "SIZE" for size in self.dimensions())
        if isinstance(composite, Sparse) and composite.dense_shape:
            return f"--value {composite.dense_shape}=[{sizes}]"
        return " ".join(f"--input-shape {name}:SIZES" for name in self._feeds)

    def structure(self, shape: Shape, rng: np.random.Generator) -> dict[str, Array]:
        firsts = {name: feed.dimensions[0] for name, feed in self._feeds.items() if feed.dimensions}
        fixed = {name: size for name, size in firsts.items() if isinstance(size, int) and size >= 0}
        if max(fixed.values(), default=0) > TENSOR_ELEMENTS or np.prod(shape[:-1], dtype=float) > TENSOR_ELEMENTS:
            raise InvalidInput(f'Input "{self.composite.name}" is past the limit of {TENSOR_ELEMENTS:,} elements.')
        parts = self.composite.drawn(shape, fixed, rng)
        for name, feed in ((name, feed) for name, feed in self._feeds.items() if name in parts):
            parts[name] = parts[name].astype(numpy_dtype(feed.port.dtype))
            if feed.dimensions and len(feed.dimensions) == 1:  # the indices of a vector need no second axis
                parts[name] = parts[name].ravel()
        return parts

    def shape_of_values(self, parts: Tensors, shapes: Mapping[str, Shape]) -> dict[str, Shape]:
        """That which goes with the structure in `parts`, if `shapes` has the values as still to be drawn."""
        name, count = self.composite.values, self.composite.count({**self._stated, **parts})
        return {name: (count, *shapes[name][1:])} if name and count is not None and shapes.get(name) else {}

    def check(self, inputs: Tensors, source: str) -> None:
        if fault := self.composite.fault(inputs):
            what = f'{self.composite.kind} input "{self.composite.name}"'
            raise InvalidInput(f"The parts of the {what} do not fit together in {source}: {fault}.")
