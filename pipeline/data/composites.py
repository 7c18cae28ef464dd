"""Sparse and ragged inputs. A graph takes each as several plain tensors, its parts, which must fit together."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import ClassVar, Self, TypeAlias

import numpy as np

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.core.tensors import Array, Shape, Tensors, shapes_agree

_MOST_IN_A_ROW = 16

Rename: TypeAlias = Callable[[str], str]


@dataclass(frozen=True)
class Sparse:
    """A loader names the parts by their tensors, and `cut` by their ports."""

    kind: ClassVar[str] = "sparse"

    name: str
    shape: Shape | None  # of the dense tensor that it stands for
    indices: str
    values: str  # empty for a part that the graph does not take as an input
    dense_shape: str

    @property
    def structure(self) -> tuple[str, ...]:
        return (self.indices, self.dense_shape) if self.dense_shape else (self.indices,)

    @property
    def parts(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.indices, self.values, self.dense_shape)))

    def renamed(self, rename: Rename) -> Self:
        values, dense_shape = (part and rename(part) for part in (self.values, self.dense_shape))
        return replace(self, indices=rename(self.indices), values=values, dense_shape=dense_shape)

    def count(self, parts: Tensors) -> int | None:
        """How many values go with this structure."""
        return len(np.atleast_1d(parts[self.indices])) if self.indices in parts else None

    def drawn(self, shape: Shape, fixed: Mapping[str, int], rng: np.random.Generator) -> dict[str, Array]:
        """Sorted indices, none twice. `fixed` has the first size of each part for which that is not open."""
        size, rows = math.prod(shape), math.prod(shape[:-1])
        count = next((fixed[part] for part in (self.indices, self.values) if part in fixed), None)
        if count is None:
            count = min(math.ceil(size / 3), rows * _MOST_IN_A_ROW)
        elif count > size and self.shape and -1 in self.shape:
            axis = self.shape.index(-1)
            shape = (*shape[:axis], shape[axis] * math.ceil(count / size), *shape[axis + 1 :])
        elif count > size:
            raise InvalidInput(f'The sparse input "{self.name}" of shape {list(shape)} cannot hold {count} values.')
        places = np.sort(rng.choice(math.prod(shape), count, replace=False))
        indices = np.stack(np.unravel_index(places, shape), axis=-1)
        return {self.indices: indices} | ({self.dense_shape: np.array(shape)} if self.dense_shape else {})

    def fault(self, parts: Tensors) -> str | None:
        """Why these parts are no sparse tensor. TensorFlow checks little of this, and can crash on the rest."""
        shape, count = self.shape, self.count(parts)
        if self.dense_shape in parts:
            shape = tuple(parts[self.dense_shape].ravel().tolist())
            if min(shape, default=0) < 0 or not shapes_agree(shape, self.shape):
                wanted = f"the model takes {list(self.shape)}" if self.shape else "no size may be negative"
                return f'"{self.dense_shape}" is {list(shape)}, but {wanted}'
        if count is None:
            return None
        if self.values in parts and parts[self.values].ndim and len(parts[self.values]) != count:
            return f'"{self.indices}" has {count} rows, but "{self.values}" has {len(parts[self.values])} values'
        if not count or shape is None:
            return None
        indices = parts[self.indices].reshape(count, -1)
        if indices.shape[1] != len(shape):
            return f'"{self.indices}" has {indices.shape[1]} columns, but the dense shape is {list(shape)}'
        beyond = (indices < 0) | ((indices >= shape) & (np.array(shape) >= 0))
        if beyond.any():
            stray = indices[beyond.any(axis=1)][0].tolist()
            return f'"{self.indices}" holds {stray}, which lies outside the dense shape {list(shape)}'
        return None


@dataclass(frozen=True)
class Ragged:
    kind: ClassVar[str] = "ragged"

    name: str
    shape: Shape | None  # the rows, a size for each of `structure`, and then the sizes of one value
    values: str
    structure: tuple[str, ...]  # the row splits, the outermost first

    @property
    def parts(self) -> tuple[str, ...]:
        return (self.values, *self.structure)

    def renamed(self, rename: Rename) -> Self:
        return replace(self, values=rename(self.values), structure=tuple(map(rename, self.structure)))

    def count(self, parts: Tensors) -> int | None:
        splits = parts.get(self.structure[-1])
        return int(splits.flat[-1]) if splits is not None and splits.size else None

    def drawn(self, shape: Shape, fixed: Mapping[str, int], rng: np.random.Generator) -> dict[str, Array]:
        """Rows of uneven lengths, which average the sizes in `shape`. None is empty, as its mean would be NaN."""
        counts = {part: size - (part != self.values) for part, size in fixed.items()}
        rows, structure = counts.get(self.structure[0], shape[0]), {}
        for axis, (part, inner) in enumerate(zip(self.structure, (*self.structure[1:], self.values), strict=True), 1):
            count = counts.get(inner, rows * shape[axis]) if rows else 0
            if not rows or count < rows or (self.shape and self.shape[axis] >= 0):
                structure[part] = np.linspace(0, count, rows + 1).round()
            else:
                structure[part] = np.r_[0, np.sort(rng.choice(count - 1, rows - 1, replace=False)) + 1, count]
            rows = count
        return structure

    def fault(self, parts: Tensors) -> str | None:
        for part, inner in zip(self.structure, (*self.structure[1:], self.values), strict=True):
            if (splits := parts.get(part)) is None:
                continue
            if splits.ndim != 1 or not splits.size or splits[0] != 0 or (np.diff(splits) < 0).any():
                return f'the row splits "{part}" must start at 0 and never fall'
            if inner in parts and (count := len(np.atleast_1d(parts[inner])) - (inner != self.values)) != splits[-1]:
                held = "values" if inner == self.values else "rows"
                return f'the row splits "{part}" end at {splits[-1]}, but "{inner}" has {count} {held}'
        return None


Composite: TypeAlias = Sparse | Ragged
