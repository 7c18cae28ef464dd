"""The precision of a converted file: the rounding that it has and that its source has not."""

from collections.abc import Iterable
from dataclasses import dataclass

from opverify.pipeline.core.flow import Flow, Key, Role, Value
from opverify.pipeline.core.precision import Precision
from opverify.pipeline.targets.base import coarsest
from opverify.pipeline.targets.files.flow import reached, varying_in

_WIDE, _QUANTISED = "wide", "quantised"
_FLOATS = {"float64": _WIDE, "float32": _WIDE, "float16": "float16", "bfloat16": "bfloat16"}
_SMALL_TYPES = ("int8", "uint8", "int4", "uint4", "int2", "uint2", "float8", "float4")
# What each kind is judged as: in the weights alone, and in the activations.
_JUDGED_AS: dict[str, tuple[Precision, Precision]] = {
    _QUANTISED: ("int8-weights", "int8"),
    "bfloat16": ("bfloat16", "bfloat16"),
    "float16": ("float16-weights", "float16"),
}


@dataclass(frozen=True)
class Rounding:
    precision: Precision
    found: str  # such as "int8 weights and int16 activations"


def added_rounding(file: Flow, source: Flow) -> Rounding:
    ours, theirs = _Census(file), _Census(source)
    precisions: list[Precision] = ["float32"]
    found = []
    for kind, (of_weights, of_activations) in _JUDGED_AS.items():
        if weights := _has_new_weights(ours, theirs, kind):
            precisions.append(of_weights)
            found.append(f"{_dtypes(ours.narrowing[kind])} weights")
        if _has_new_activations(ours, theirs, kind) or (weights and ours.computes_in(kind)):
            precisions.append(of_activations)
            found.append(f"{_dtypes(ours.activations[kind].values())} activations")
    return Rounding(coarsest(*precisions), " and ".join(found))


def possible_precisions(file: Flow) -> set[Precision]:
    """Each that `added_rounding` may give, whatever the source is."""
    census = _Census(file)
    weights = {precisions[0] for kind, precisions in _JUDGED_AS.items() if census.weights[kind]}
    return weights | {precisions[1] for kind, precisions in _JUDGED_AS.items() if census.activations[kind]}


class _Census:
    def __init__(self, flow: Flow) -> None:
        varying = varying_in(flow)
        fixed = {key: value for key, value in flow.items() if key not in varying}
        kinds = (*_JUDGED_AS, _WIDE)

        def sources_of(keys: Iterable[Key]) -> set[Key]:
            return reached(keys, lambda key: [each for each in fixed[key].reads if each in fixed])

        # Small integers that are made into floats are quantised weights, whether or not the format says so.
        behind_floats = sources_of(key for key, value in fixed.items() if value.dtype in _FLOATS)
        kind_of = {key: _kind(value) for key, value in fixed.items()}
        kind_of |= {key: _QUANTISED for key in behind_floats if fixed[key].dtype in _SMALL_TYPES}

        self.narrowing: dict[str, list[Value]] = {}  # the weights, and the steps that round them
        self.weights: dict[str, int] = {}  # how many numbers; each counts for the narrowest kind that it becomes
        counted: set[Key] = set()
        for kind in kinds:
            keys = [key for key in fixed if kind_of[key] == kind]
            sources = sources_of(keys) - counted
            self.narrowing[kind] = [fixed[key] for key in keys]
            self.weights[kind] = sum(fixed[key].size for key in sources if kind_of[key])
            counted |= sources
        made = {key: flow[key] for key in varying if flow[key].role is not Role.MOVE}
        self.activations = {kind: {key: each for key, each in made.items() if _kind(each) == kind} for kind in kinds}

    def computes_in(self, kind: str) -> bool:
        return any(value.role is Role.COMPUTE for value in self.activations[kind].values())

    def quantisers(self) -> int:
        """A converter may repeat one, so those with the same range count once."""
        return len({value.bounds or key for key, value in self.activations[_QUANTISED].items()})


def _kind(value: Value) -> str | None:
    return _QUANTISED if value.quantised else _FLOATS.get(value.dtype or "")


def _has_new_weights(file: _Census, source: _Census, kind: str) -> bool:
    if not source.weights[kind] and not source.activations[kind]:
        return file.weights[kind] > 0
    # Folding constants can multiply the source's own narrow ones, but it then leaves the wide ones as they are.
    return file.weights[kind] > source.weights[kind] and file.weights[_WIDE] < source.weights[_WIDE]


def _has_new_activations(file: _Census, source: _Census, kind: str) -> bool:
    if not file.activations[kind]:
        return False
    if not source.activations[kind] or (file.computes_in(kind) and not source.computes_in(kind)):
        return True
    if kind == _QUANTISED:
        return file.quantisers() > source.quantisers()
    return file.computes_in(kind) and source.computes_in(_WIDE) and not file.computes_in(_WIDE)


def _dtypes(values: Iterable[Value]) -> str:
    """The wide integers of a quantised file are its biases and sums."""
    return ", ".join(sorted({value.dtype for value in values if value.dtype} - {"int32", "int64"})) or _QUANTISED
