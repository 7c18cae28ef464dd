"""The tensors that an op case hands to its op: their names, dtypes and nodes."""

import itertools
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from opverify.pipeline.core.errors import InvalidInput, suggest
from opverify.pipeline.core.tensors import DTYPES
from opverify.pipeline.data.generate import filled, literal
from opverify.pipeline.frontends.tensorflow.op_cases.gradient import is_upstream
from opverify.pipeline.frontends.tensorflow.op_cases.signature import Argument, Signature
from opverify.pipeline.spec.op_cases import OpCase
from opverify.pipeline.spec.shapes import ANY_RANK, fixed_sizes, format_shape


def operands(case: OpCase, signature: Signature) -> dict[str, Any]:
    """By argument, a Placeholder or a Const in the default graph, or a list of them."""
    nodes = {name: _node(case, signature, name, dtype) for name, dtype in dtypes_of(case, signature).items()}
    return arranged(case, signature, nodes)


def dtypes_of(case: OpCase, signature: Signature) -> dict[str, str]:
    """Of every tensor that the op is given, in their order."""
    members = _members_by_argument(case, signature)
    known = [name for names in members.values() for name in names]
    for name in _mentioned(case):
        if name not in known and not (case.gradient and is_upstream(name)):
            raise InvalidInput(_why_unknown(name, known, signature))
    return _dtypes(case, signature.name, members)


def arranged(case: OpCase, signature: Signature, tensors: Mapping[str, Any]) -> dict[str, Any]:
    """By argument, with the members of a list together."""
    arguments = {}
    for argument, names in _members_by_argument(case, signature).items():
        members = [_quantised(tensors[name]) if argument.is_quantised else tensors[name] for name in names]
        arguments[argument.name] = members if argument.is_list else members[0]
    return arguments


def _quantised(levels: Any) -> Any:
    return tf.bitcast(levels, f"q{levels.dtype.name}")


def _mentioned(case: OpCase) -> list[str]:
    return [*case.input_shapes, *case.values, *case.data, *case.dtypes, *case.constants]


def _members_by_argument(case: OpCase, signature: Signature) -> dict[Argument, list[str]]:
    mentioned = set(_mentioned(case))
    return {argument: _members(argument, mentioned) for argument in signature.arguments}


def _members(argument: Argument, mentioned: set[str]) -> list[str]:
    if not argument.is_list:
        return [argument.name]
    numbered = (f"{argument.name}_{index}" for index in itertools.count())
    return list(itertools.takewhile(mentioned.__contains__, numbered)) or [f"{argument.name}_0"]


def _why_unknown(name: str, known: list[str], signature: Signature) -> str:
    if name in signature.attributes:
        return f'"{name}" is an attribute of {signature.name}, not a tensor. Give it under attrs.'
    for argument in signature.arguments:
        if argument.is_list and argument.name in (name, name.rpartition("_")[0]):
            spelling = f"{argument.name}_0, {argument.name}_1 and so on, with no gap"
            return f'"{argument.name}" of {signature.name} is a list of tensors. Name them {spelling}.'
    return f'{signature.name} has no argument "{name}". {suggest(name, known)}'


def _dtypes(case: OpCase, op: str, members: Mapping[Argument, list[str]]) -> dict[str, str]:
    """`dtype` is that of the data; indices, axes and sizes keep their own unless the op has nothing else."""
    open_arguments = [argument for argument in members if argument.group or len(argument.dtypes) > 1]
    main = next((argument for argument in open_arguments if not argument.is_index), None)
    if main is None and all(argument.is_index for argument in members):
        main = next(iter(open_arguments), None)
    of_group = {a.group: case.dtypes[n] for a, names in members.items() for n in names if a.group and n in case.dtypes}
    dtypes = {}
    for argument, names in members.items():
        usual = _usual_dtype(argument, case.dtype, is_main=main is not None and argument.group == main.group)
        for name in names:
            dtypes[name] = case.dtypes.get(name) or of_group.get(argument.group or "", usual)
            _check_dtype(op, name, dtypes[name], argument)
    if case.dtype and dtypes and case.dtype not in dtypes.values() and not case.dtypes:
        taken = " and ".join(dict.fromkeys(dtypes.values()))
        raise InvalidInput(f"{op} takes {taken}, not {case.dtype}. Leave dtype out.")
    return dtypes


def _usual_dtype(argument: Argument, wanted: str | None, *, is_main: bool) -> str:
    if wanted and (is_main or not argument.is_index) and wanted in argument.dtypes:
        return wanted
    if wanted and is_main and argument.group:
        return wanted  # to be refused by name
    keeps_default = argument.is_index or "float32" not in argument.dtypes
    return argument.dtypes[0] if keeps_default else "float32"


def _check_dtype(op: str, name: str, dtype: str, argument: Argument) -> None:
    usable = [allowed for allowed in argument.dtypes if allowed in DTYPES]
    if not usable:
        raise InvalidInput(f'"{name}" of {op} is a {argument.dtypes[0]}, which no runtime can be fed. Check a model.')
    if dtype not in usable:
        raise InvalidInput(f'"{name}" of {op} cannot be {dtype}. Choose from: {", ".join(usable)}.')


def _node(case: OpCase, signature: Signature, name: str, dtype: str) -> Any:
    shape = case.input_shapes.get(name)
    if name in case.values:
        values = literal(name, case.values[name], dtype)
        if shape is not None:
            sizes = tuple(size for size in shape if isinstance(size, int) and size >= 0)
            if sizes != shape:
                raise InvalidInput(f'"{name}" has a value, so its shape must be fixed, not {format_shape(shape)}.')
            values = filled(name, values, sizes)
        return tf.constant(values, dtype, name=name)
    source = case.data.get(name)
    if shape is None and source and source.constant is not None:
        shape = literal(name, source.constant, dtype).shape
    if shape is None and not (case.inputs or (source and source.file)):
        way_out = f"Give it a shape under input_shapes, such as {name}: [2, 3], or a value under values."
        raise InvalidInput(f'{signature.name} needs the argument "{name}". {way_out}')
    if shape is None or shape == (ANY_RANK,):
        return tf.compat.v1.placeholder(dtype, None, name)
    return tf.compat.v1.placeholder(dtype, fixed_sizes(shape), name)
