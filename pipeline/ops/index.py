"""Every op and pattern of the catalogue, by family and by name."""

import fnmatch
import re

from opverify.pipeline.ops.families import (
    activation,
    arithmetic,
    casts,
    comparison,
    control_flow,
    convolution,
    elementwise,
    fourier,
    image,
    indexing,
    linear_algebra,
    logic,
    normalisation,
    patterns,
    pooling,
    quantisation,
    quantised,
    reductions,
    sampling,
    segments,
    sequences,
    shapes,
    slicing,
    sorting,
    sparse,
    special_functions,
    strings,
)
from opverify.pipeline.ops.kinds import ROUNDS, Kind
from opverify.pipeline.ops.op import Op

PATTERN_FAMILY = "patterns"
RECORDS: dict[str, tuple[Op, ...]] = {
    "element-wise": elementwise.OPS,
    "special functions": special_functions.OPS,
    "arithmetic": arithmetic.OPS,
    "activation": activation.OPS,
    "comparison": comparison.OPS,
    "logic": logic.OPS,
    "casts": casts.OPS,
    "reductions": reductions.OPS,
    "linear algebra": linear_algebra.OPS,
    "convolution": convolution.OPS,
    "pooling": pooling.OPS,
    "normalisation": normalisation.OPS,
    "shapes": shapes.OPS,
    "slicing": slicing.OPS,
    "indexing": indexing.OPS,
    "segments": segments.OPS,
    "sorting": sorting.OPS,
    "sparse": sparse.OPS,
    "sequences": sequences.OPS,
    "image": image.OPS,
    "Fourier": fourier.OPS,
    "quantisation": quantisation.OPS,
    "quantised": quantised.OPS,
    "strings": strings.OPS,
    "random": sampling.OPS,
    "control flow": control_flow.OPS,
    PATTERN_FAMILY: patterns.OPS,
}
FAMILIES = {name: tuple(op for op in family if op.calls) for name, family in RECORDS.items()}
OPS: dict[str, Op] = {op.name: op for family in FAMILIES.values() for op in family}
FAMILY_OF: dict[str, str] = {op.name: name for name, family in FAMILIES.items() for op in family}
_BY_FOLDED_NAME = {name.casefold(): op for name, op in OPS.items()}
_KINDS = {op.name: op.kind for family in RECORDS.values() for op in family}
_KINDS_BY_GLOB = [(re.compile(fnmatch.translate(name)), kind) for name, kind in _KINDS.items() if "*" in name]


def find_op(name: str) -> Op | None:
    """In any letter case."""
    return _BY_FOLDED_NAME.get(name.casefold())


def kind_of(name: str) -> Kind:
    """For any op that a graph may hold."""
    return _KINDS.get(name) or next((kind for glob, kind in _KINDS_BY_GLOB if glob.match(name)), ROUNDS)
