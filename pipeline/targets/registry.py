"""The targets that there are, and how a spec becomes one."""

from dataclasses import MISSING, dataclass, fields
from functools import cache
from pathlib import Path
from typing import Any, Literal, get_args, get_origin, get_type_hints

from pydantic import PositiveInt, TypeAdapter, ValidationError

from opverify.pipeline.errors import InvalidInput, suggest
from opverify.pipeline.spec.targets import TargetSpec, spelled
from opverify.pipeline.targets.base import Target
from opverify.pipeline.targets.host import installed_version
from opverify.pipeline.targets.litert import LiteRt
from opverify.pipeline.targets.mnn import Mnn
from opverify.pipeline.targets.onnxruntime import OnnxRuntime
from opverify.pipeline.targets.openvino import OpenVino
from opverify.pipeline.targets.recorded import Recorded
from opverify.pipeline.targets.xla import Xla

_RUNTIMES: tuple[type[Target], ...] = (Mnn, LiteRt, OnnxRuntime, OpenVino, Xla)
_OTHERS: tuple[type[Target], ...] = (Recorded,)

TARGETS = {target.name: target for target in _RUNTIMES + _OTHERS}
RUNTIMES = tuple(target.name for target in _RUNTIMES)


@dataclass(frozen=True)
class Option:
    name: str
    type: Any
    default: object  # MISSING where the option must be given

    @property
    def choices(self) -> tuple[str, ...]:
        return get_args(self.type) if get_origin(self.type) is Literal else ()

    @property
    def is_path(self) -> bool:
        return Path in (self.type, *get_args(self.type))


def is_installed(target: type[Target]) -> bool:
    return all(map(installed_version, (*target.runtime_packages, *target.converter_packages)))


def installed_runtimes() -> list[str]:
    return [name for name in RUNTIMES if is_installed(TARGETS[name])]


@cache
def options_of(name: str) -> dict[str, Option]:
    if name not in TARGETS:
        raise InvalidInput(f'There is no target "{name}". {suggest(name, TARGETS)}')
    target: Any = TARGETS[name]
    types = get_type_hints(target)
    return {field.name: Option(field.name, types[field.name], field.default) for field in fields(target)}


def build_target(spec: TargetSpec) -> Target:
    options = options_of(spec.name)
    for key in spec.options.keys() - options.keys():
        raise InvalidInput(f'The target {spec.name} has no option "{key}". {suggest(key, options)}')
    for option in options.values():
        if option.default is MISSING and option.name not in spec.options:
            raise InvalidInput(f"The target {spec.name} needs an option: {spec.name}:{option.name}=...")
    target = TARGETS[spec.name]
    if spec.version and spec.version not in map(installed_version, target.runtime_packages[:1]):
        raise InvalidInput(f"{spec.name} {spec.version} is not the installed version. Leave the version out.")
    return target(**{key: _parsed(spec.name, key, text) for key, text in spec.options.items()})


def canonical_spec(spec: TargetSpec) -> str:
    """It also checks the spec."""
    target, options = build_target(spec), options_of(spec.name)
    values = {key: getattr(target, key) for key in spec.options}
    return spelled(spec.name, {key: value for key, value in values.items() if value != options[key].default})


@cache
def _parsed(target: str, key: str, text: str) -> object:
    option = options_of(target)[key]
    if option.choices:
        if text.lower() not in option.choices:
            raise InvalidInput(f'{target} has no {key} "{text}". {suggest(text, option.choices)}')
        return text.lower()
    try:
        return TypeAdapter(PositiveInt if option.type is int else option.type).validate_python(text)
    except ValidationError as error:
        raise InvalidInput(f"{target}:{key}={text} is wrong. {error.errors()[0]['msg']}.") from None
