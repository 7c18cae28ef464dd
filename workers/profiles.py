"""What this host can offer a lab."""

import secrets
import socket
from collections.abc import Sequence
from pathlib import Path

from pydantic import ValidationError

from opverify.pipeline.errors import InvalidInput
from opverify.pipeline.plan import read_target
from opverify.pipeline.spec.targets import parse_target
from opverify.pipeline.targets.host import installed_version, installed_versions, processor
from opverify.pipeline.targets.registry import TARGETS, is_installed
from opverify.workers.routing import ANY_DEVICE, Offer, Profile


def cpu_worker(
    targets: Sequence[str] = (),
    *,
    name: str | None = None,
    labels: Sequence[str] = (),
    slots: int = 1,
    is_only_worker: bool = False,
) -> Profile:
    """With no targets it serves all that are installed. Either way it converts for all that it can."""
    if installed_version("tensorflow") is None:
        raise InvalidInput("A CPU worker needs TensorFlow, which is not installed. On a device host, give --device.")
    named = [_offer(text) for text in targets]
    installed = [_bare(each) for each, kind in TARGETS.items() if is_installed(kind)]
    converts = [_bare(each) for each, kind in TARGETS.items() if all(map(installed_version, kind.converter_packages))]
    return _profile(
        name=name or socket.gethostname(),
        device_class=processor(),
        labels=labels,
        runs=named or installed,
        converts=[*converts, *named],
        is_only_worker=is_only_worker,
        slots=slots,
    )


def device_worker(
    device: str, targets: Sequence[str] = (), *, labels: Sequence[str] = (), device_class: str | None = None
) -> Profile:
    if device.strip() == ANY_DEVICE:
        raise InvalidInput(f'A device cannot be named "{ANY_DEVICE}": that is how a run asks for any of them.')
    installed = [name for name, kind in TARGETS.items() if kind.runtime_packages and _missing(name) is None]
    if not (offers := [_offer(text) for text in targets or installed]):
        raise InvalidInput("This host has no runtime to serve. Install one, or name a command target with --target.")
    return _profile(name=device, is_device=True, device_class=device_class, labels=labels, runs=offers)


def _profile(**facts: object) -> Profile:
    packages = [package for kind in TARGETS.values() for package in (*kind.runtime_packages, *kind.converter_packages)]
    versions = installed_versions(["opverify", *packages])
    try:
        return Profile.model_validate(
            {"id": secrets.token_hex(12), "host": socket.gethostname(), "versions": versions, **facts}
        )
    except ValidationError as error:
        first = error.errors()[0]
        raise InvalidInput(f"{first['input']!r} will not do: {first['msg'].removeprefix('Value error, ')}.") from None


def _offer(text: str) -> Offer:
    spec = read_target(text, _no_files)
    if not spec.version and (package := _missing(spec.name)):
        raise InvalidInput(f"This worker cannot serve {spec.name}, since {package} is not installed.")
    return _bare(spec.name).model_copy(
        update={"version": spec.version, "options": parse_target(spec.canonical).options}
    )


def _bare(name: str) -> Offer:
    packages = TARGETS[name].runtime_packages
    return Offer(name=name, installed=installed_version(packages[0]) if packages else None)


def _missing(name: str) -> str | None:
    return next((package for package in TARGETS[name].runtime_packages if not installed_version(package)), None)


def _no_files(path: Path) -> Path:
    raise InvalidInput(f"A worker's target names no file, such as {path}: each run brings its own.")
