"""Pair a graph's inputs and outputs with a converted model's, which every converter renames."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import numpy as np

from opverify.pipeline.core.errors import InvalidInput, OpverifyError, Unavailable, Unsupported, WrongInputs
from opverify.pipeline.core.frozen import FrozenGraph, Port
from opverify.pipeline.core.source_formats import ONNX
from opverify.pipeline.core.tensors import (
    TO_NCHW,
    Array,
    Shape,
    Tensors,
    cast_losslessly,
    dtype_name,
    plain_name,
    shapes_agree,
    transposed,
)
from opverify.pipeline.targets.base import Artifact, FileInputs, Slot

_KEEP_THE_LAYOUT = "Convert it with the model's own layout."
DEFAULT_SIGNATURE = "serving_default"


def bind_inputs(artifact: Artifact, slots: Sequence[Slot], *, if_channels_first: str = _KEEP_THE_LAYOUT) -> list[Port]:
    """The port that feeds each slot. A converter may drop an input that it has folded away."""
    pairs = pair(artifact.inputs, slots, [each.port for each in artifact.unfed])
    if spare := [slot for index, slot in enumerate(slots) if index not in pairs]:
        raise _spare_inputs(artifact, spare, pairs.values())
    if bypassed := [each.port for each in artifact.unfed if not each.has_values and each.port in pairs.values()]:
        raise InvalidInput(
            f'The converted file needs "{bypassed[0].name}", but the case feeds a later tensor instead. '
            "Feed the model's own inputs, or convert a file that starts where the case does."
        )
    for index, slot in enumerate(slots):
        if artifact.supplied and not shapes_agree(pairs[index].shape, slot.shape):
            raise _wrong_shape(pairs[index], slot, if_channels_first)
    return [pairs[index] for index in range(len(slots))]


def bind_outputs(artifact: Artifact, slots: Sequence[Slot]) -> dict[str, int]:
    """The slot of each output, by port name. One that the model lacks is left out, for the judge to report."""
    bound = pair_outputs(artifact.outputs, slots, by_name=artifact.format == ONNX)
    missing = [port for port in artifact.outputs if port.name not in bound]
    spare = [slots[index] for index in _distinct(slots) if index not in bound.values()]
    # A converter makes one tensor of outputs that it finds to be the same. If they are not, the judge will say so.
    if not artifact.supplied and len(spare) == 1 and all(_fits(port, spare[0]) for port in missing):
        return bound | {port.name: slots.index(spare[0]) for port in missing}
    if missing and spare:
        raise _unpaired(artifact, "output", spare, missing)
    return bound


def in_order(outputs: Sequence[Port]) -> dict[str, int]:
    return {port.name: index for index, port in enumerate(outputs)}


def pair_outputs(outputs: Sequence[Port], slots: Sequence[Slot], by_name: bool = False) -> dict[str, int]:
    """`by_name` is for a format that names tensors and not nodes. Converters keep those names, if any."""
    if by_name:
        places = {name: at for at, slot in enumerate(slots) for name in slot.names}
        places = {plain_name(name): at for name, at in places.items()} | places  # "y" and "y:0" may be two
        keys = ((port, key) for port in outputs for key in (plain_name(port.tap or port.name), port.tap or port.name))
        named = {port.name: places[key] for port, key in keys if key in places}
        free = [at for at in range(len(slots)) if at not in named.values()]
        rest = pair_outputs([port for port in outputs if port.name not in named], [slots[at] for at in free])
        return named | {name: free[at] for name, at in rest.items()}
    distinct = _distinct(slots)
    sources = {_source(port): port for port in reversed(outputs)}
    ports = outputs if len(distinct) == len(slots) else tuple(sources.values())
    pairs = {distinct[index]: port for index, port in pair(ports, [slots[index] for index in distinct]).items()}
    bound = {port.name: index for index, port in pairs.items()}
    twins = {_source(port): index for index, port in reversed(pairs.items())}  # copies of a tensor may have become one
    return {port.name: twins[_source(port)] for port in outputs if _source(port) in twins} | bound


def _distinct(slots: Sequence[Slot]) -> list[int]:
    """Copies of one tensor may all carry its name. One of them serves them all."""
    return [index for index, slot in enumerate(slots) if not slot.names or slot not in slots[:index]]


def chosen_signature(offered: Collection[str], wanted: str | None) -> str:
    """Which of a converted file's signatures stands for the one that the case chose."""
    if len(offered) == 1:
        return next(iter(offered))
    if (name := wanted or DEFAULT_SIGNATURE) in offered:
        return name
    way_out = "Choose one of them with --signature, or convert" if wanted else "Convert"
    raise InvalidInput(
        f'The converted file has no signature "{name}", only {", ".join(sorted(offered))}. {way_out} it with that one.'
    )


def input_bounds(
    inputs: FileInputs, signature: str | None, ports: Sequence[Port], unfed: Sequence[Port] = ()
) -> dict[str, tuple[float, float]]:
    """The range of values that a supplied file can take, by the name of each port for which it has one."""
    # An input that the source takes as integers is fed as it is, whatever they stand for in the file.
    slots = _slots_of(inputs, signature, ports, unfed).items()
    return {port.name: slot.bounds for port, slot in slots if slot.bounds and "float" in port.dtype}


def input_shapes(
    inputs: FileInputs, signature: str | None, ports: Sequence[Port], unfed: Sequence[Port] = ()
) -> dict[str, Shape]:
    """Those of a supplied file, by the name of each port that can have it."""
    slots = _slots_of(inputs, signature, ports, unfed).items()
    shapes = {port: tuple(size if size > 0 else -1 for size in slot.shape) for port, slot in slots if slot.shape}
    for port, shape in shapes.items():
        if likeness(channels_last(port.shape), shape) > likeness(port.shape, shape):
            shapes[port] = (shape[0], shape[-1], *shape[1:-1])
    return {port.name: shape for port, shape in shapes.items() if shapes_agree(port.shape, shape)}


def channels_last(shape: Shape | None) -> Shape | None:
    return shape and (*shape[:1], *shape[2:], *shape[1:2])


def likeness(one: Shape | None, other: Shape | None) -> int:
    """How many sizes are the same, or -1 if the shapes do not agree."""
    return sum(a == b for a, b in zip(one or (), other or (), strict=False)) if shapes_agree(one, other) else -1


def fixes_open_sizes(inputs: FileInputs, graph: FrozenGraph) -> bool:
    """Whether a supplied file takes only some of the sizes that the graph does."""
    own = graph.with_state_inside().inputs
    shapes = input_shapes(inputs, graph.signature, own, [each.port for each in graph.unfed])
    pairs = (pair for port in own for pair in zip(port.shape or (), shapes.get(port.name, ()), strict=False))
    return any(size == -1 != fixed for size, fixed in pairs)


def _slots_of(
    inputs: FileInputs, signature: str | None, ports: Sequence[Port], unfed: Sequence[Port]
) -> dict[Port, Slot]:
    try:
        slots = inputs[chosen_signature(inputs, signature)] if inputs else ()
    except InvalidInput:  # it is that target's verdict, and the case may have others
        return {}
    return {port: slots[index] for index, port in pair(ports, slots, unfed).items() if port in ports}


def as_the_file_takes(artifact: Artifact, port: Port, values: Array, dtype: np.dtype[Any]) -> Array:
    """A supplied file may take half-precision inputs, whose rounding is then part of its error."""
    if artifact.supplied and "float" in port.dtype and dtype_name(dtype) in ("float16", "bfloat16"):
        with np.errstate(over="ignore"):
            values = values.astype(dtype)
    return narrowed(port, values, dtype)


def as_text(port: Port, values: Array, takes_text: bool) -> Array:
    if not takes_text:
        raise InvalidInput(f'The converted file takes numbers where the model takes the string "{port.name}".')
    return values


def as_the_source_gives(artifact: Artifact, outputs: Tensors) -> Tensors:
    """Outputs whose scales, if they had any, have been applied."""
    for name in (port.name for port in artifact.outputs if "float" in port.dtype and port.name in outputs):
        if outputs[name].dtype.kind in "iu" and artifact.contents.precision == "int8":
            raise Unsupported(f'The file gives "{name}" as {outputs[name].dtype}, and does not say on what scale.')
    return outputs


def refuse_lost_nuls(who: str, artifact: Artifact, inputs: Tensors) -> None:
    """For a runtime that exchanges strings as NumPy's, which lose the NULs at their end."""
    gives_strings = any(port.dtype == "string" for port in artifact.outputs)  # a NUL inside may come out at an end
    for port in artifact.inputs:
        texts = inputs[port.name].ravel().tolist() if port.dtype == "string" else ()
        if any(b"\0" in (text if gives_strings else text[-1:]) for text in texts):
            raise Unsupported(f'{who} cannot keep the NUL bytes of "{port.name}" whole.')


def narrowed(port: Port, values: Array, dtype: np.dtype[Any]) -> Array:
    """An input in the dtype that the converted model takes."""
    cast = cast_losslessly(values, dtype)
    if cast is None:
        raise Unsupported(
            f'The converted model takes the {port.dtype} input "{port.name}" as {dtype_name(dtype)}, '
            "which cannot hold its values."
        )
    return np.require(cast, requirements="C")


def _source(port: Port) -> str:
    return (port.tensor, *port.aliases)[-1]


def _last_part(name: str) -> str:
    return plain_name(name).rpartition("/")[2]


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, plain_name(name).removeprefix("serving_default_").removeprefix("wa/")))


def _spellings(port: Port) -> list[str]:
    tensors = [port.tensor, *port.aliases]
    return [*map(plain_name, tensors), port.name, f"serving_default_{port.name}"]


def pair(ports: Sequence[Port], slots: Sequence[Slot], unfed: Sequence[Port] = ()) -> dict[int, Port]:
    """From the surest evidence to the weakest, taking only pairs that are each other's sole candidate.

    Converters usually drop the `unfed` ports, so where names say nothing the others come first.
    """
    evidence: list[Callable[[Port, Slot], bool]] = [
        lambda port, slot: port.tap in slot.names,
        lambda port, slot: _named(slot, _spellings(port)[:1]),
        lambda port, slot: port.name.endswith(":0") and port.name in slot.names,  # beside one without that ending
        lambda port, slot: _named(slot, _spellings(port)),
        # Keras exports its outputs under numbers, in the model's order.
        lambda port, slot: bool(port.place and port.place[1] == len(slots) and f"output_{port.place[0]}" in slot.names),
        lambda port, slot: port in ports and len(ports) == len(slots) and f"output_{ports.index(port)}" in slot.names,
        lambda port, slot: any(name.startswith(tuple(f"{s}_" for s in _spellings(port))) for name in slot.names),
        # Each way to freeze a function puts its nodes under another prefix.
        lambda port, slot: _last_part(_source(port)) in map(_last_part, slot.names),
        # Converters from ONNX to .tflite replace punctuation, or number the inputs as PyTorch does.
        lambda port, slot: _letters(port.name) in map(_letters, slot.names),
        lambda port, slot: port in ports and _fits(port, slot),
        _fits,
        lambda port, slot: port in ports and len(ports) == len(slots) and f"args_{ports.index(port)}" in slot.names,
        lambda port, slot: slot.shape is not None and shapes_agree(channels_last(port.shape), slot.shape),
        lambda port, slot: port in ports,
    ]
    pairs: dict[int, Port] = {}
    for matches in evidence:
        free = [port for port in (*ports, *unfed) if port not in pairs.values()]
        found = [(i, port) for i, slot in enumerate(slots) if i not in pairs for port in free if matches(port, slot)]
        pairs |= {i: port for i, port in found if sum(i == j or port is other for j, other in found) == 1}
    return pairs


def _fits(port: Port, slot: Slot) -> bool:
    return slot.shape is not None and shapes_agree(port.shape, slot.shape)


def _named(slot: Slot, spellings: Iterable[str]) -> bool:
    return not set(map(plain_name, slot.names)).isdisjoint(spellings)


def _wrong_shape(port: Port, slot: Slot, if_channels_first: str) -> InvalidInput:
    way_out = "Give the shape that it was converted for with --input-shape."
    if shapes_agree(transposed(port.shape, TO_NCHW), slot.shape):
        way_out = f"The file takes channels first. {if_channels_first}"
    return InvalidInput(
        f'Input "{port.name}" has shape {list(slot.shape or ())} in the converted file, but the case '
        f"feeds {list(port.shape or ())}. {way_out}"
    )


def _spare_inputs(artifact: Artifact, spare: Sequence[Slot], paired: Collection[Port]) -> OpverifyError:
    unfed = [each.port for each in artifact.unfed]
    fitting = [port for port in unfed if any(shapes_agree(port.shape, slot.shape) for slot in spare)]
    free = [port for port in (*artifact.inputs, *fitting) if port not in paired]
    names = ", ".join(f'"{name}"' for slot in spare for name in slot.names[:1])
    if len(spare) > len(free):
        ours = ", ".join(f'"{port.name}"' for port in (*artifact.inputs, *unfed))
        return WrongInputs(f"The converted model needs inputs that the source lacks: {names}, beside {ours or 'none'}.")
    return _unpaired(artifact, "input", spare, free)


def _unpaired(artifact: Artifact, role: str, slots: Sequence[Slot], ports: Sequence[Port]) -> OpverifyError:
    theirs = ", ".join(f'"{name}"' for slot in slots for name in slot.names[:1])
    ours = ", ".join(f'"{port.name}"' for port in ports) or "none"
    message = f"Cannot tell which {role} of the graph ({ours}) is which of the converted model ({theirs})."
    if artifact.supplied:
        return InvalidInput(f"{message} Check that the file was converted from this model, and keep its names.")
    return Unavailable(message)
