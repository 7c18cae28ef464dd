"""What an op takes and gives, under the names that its Python function uses."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import op_def_registry

from opverify.pipeline.core.errors import InvalidInput, suggest
from opverify.pipeline.core.tensors import DTYPES
from opverify.pipeline.frontends.tensorflow.op_cases.patterns import PATTERNS
from opverify.pipeline.ops.names import plain_op_name


@dataclass(frozen=True)
class Argument:
    name: str
    dtypes: tuple[str, ...]  # those it may have, the op's own default first
    group: str | None = None  # the type attribute; the arguments of a group have one dtype
    is_list: bool = False
    is_quantised: bool = False  # its `dtypes` are then the plain integers that hold its levels

    @property
    def is_index(self) -> bool:
        return not self.is_quantised and all("int" in dtype for dtype in self.dtypes)


@dataclass(frozen=True)
class Attribute:
    type: str  # as in an OpDef: "int", "list(int)", "type", "func" and so on
    required: bool


@dataclass(frozen=True)
class Signature:
    name: str
    function: Callable[..., Any]
    arguments: tuple[Argument, ...]
    attributes: Mapping[str, Attribute]
    outputs: tuple[str, ...]


def signature_of(op: str, libraries: Sequence[Path] = ()) -> Signature:
    """For an op of the `libraries` or of tf.raw_ops, or a catalogue pattern, named in any letter case."""
    custom = _custom_ops(libraries)
    names = custom | dict.fromkeys(_names())
    plain = plain_op_name(op)
    name = plain if plain in names else next((name for name in names if name.casefold() == plain.casefold()), None)
    if name is None:
        where = "tf.raw_ops or in the case's op_libraries" if libraries else "tf.raw_ops"
        raise InvalidInput(f'There is no op "{op}" in {where}. {suggest(plain, names)}')
    if name in custom:
        return _op_signature(name, custom[name])
    return _pattern_signature(name) if name in PATTERNS else _op_signature(name, getattr(tf.raw_ops, name))


def _custom_ops(libraries: Sequence[Path]) -> dict[str, Callable[..., Any]]:
    """Loading a library a second time only gives its Python functions again."""
    modules = [tf.load_op_library(str(path)) for path in libraries]
    return {name: function for each in modules for name, function in vars(each).items() if op_def_registry.get(name)}


@cache
def _names() -> dict[str, None]:
    return dict.fromkeys([*(name for name in dir(tf.raw_ops) if op_def_registry.get(name)), *PATTERNS])


@cache
def _op_signature(name: str, function: Callable[..., Any]) -> Signature:
    definition = op_def_registry.get(name)
    declared = {attribute.name: attribute for attribute in definition.attr}
    # tf.raw_ops renames some arguments and attributes, but keeps their order: tensors, required, optional.
    parameters = list(inspect.signature(function).parameters.values())[:-1]
    tensors, settings = parameters[: len(definition.input_arg)], parameters[len(definition.input_arg) :]
    inferred = {key for arg in definition.input_arg for key in (arg.type_attr, arg.type_list_attr, arg.number_attr)}
    free = sorted((a for a in definition.attr if a.name not in inferred), key=lambda a: a.HasField("default_value"))
    return Signature(
        name,
        function,
        tuple(_argument(p.name, arg, declared) for p, arg in zip(tensors, definition.input_arg, strict=True)),
        {p.name: Attribute(a.type, p.default is p.empty) for p, a in zip(settings, free, strict=True)},
        tuple(arg.name for arg in definition.output_arg),
    )


def _argument(name: str, definition: Any, attributes: Mapping[str, Any]) -> Argument:
    is_list = bool(definition.number_attr or definition.type_list_attr)
    if definition.type:
        return Argument(name, (tf.as_dtype(definition.type).name,), is_list=is_list)
    attribute = attributes[definition.type_attr or definition.type_list_attr]
    allowed = [tf.as_dtype(number).name for number in attribute.allowed_values.list.type] or list(DTYPES)
    default = [tf.as_dtype(attribute.default_value.type).name] if attribute.default_value.type else []
    dtypes = tuple(dict.fromkeys([*default, *(dtype for dtype in DTYPES if dtype in allowed), *allowed]))
    if is_quantised := all(dtype.startswith("q") for dtype in dtypes):
        dtypes = tuple(dtype.removeprefix("q") for dtype in dtypes)
    return Argument(name, dtypes, definition.type_attr or None, is_list, is_quantised)


@cache
def _pattern_signature(name: str) -> Signature:
    parameters = inspect.signature(PATTERNS[name]).parameters.values()
    return Signature(
        name,
        PATTERNS[name],
        tuple(Argument(p.name, DTYPES, "T") for p in parameters if p.kind is not p.KEYWORD_ONLY),
        {p.name: Attribute("any", p.default is p.empty) for p in parameters if p.kind is p.KEYWORD_ONLY},
        ("output",),
    )
