"""All that goes into a prepared case or a conversion, as a hash. None stands for what must be made each time."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.util import find_spec
from itertools import chain
from pathlib import Path

from opverify.pipeline.core.codec import encode
from opverify.pipeline.core.frozen import FrozenGraph
from opverify.pipeline.core.host import installed_versions, processor
from opverify.pipeline.core.nameless import digest_of
from opverify.pipeline.core.tensors import Tensors
from opverify.pipeline.run.plan import located
from opverify.pipeline.spec.jobs import Job, runs_user_code
from opverify.pipeline.targets.base import Declaration, Target

_NOT_PREPARED = {"targets", "timeout", "known_issues", "tolerances"}
_PREPARERS = ("keras", "tf-keras", "pillow")
_NO_CODE = {"include", "__pycache__"}


def prepared_key(job: Job, sources: Mapping[str, str], needs: Declaration) -> str | None:
    if runs_user_code(job.case):  # it may import anything, so nothing says when what it made is out of date
        return None
    # By content, since a worker gets the same upload under a new path each time. A suffix says how it is read.
    case = located(job.case, lambda path: Path(sources[str(path)], path.name)).model_dump_json(exclude=_NOT_PREPARED)
    rules = job.tolerances if job.case.expected else ()  # they judge the expected outputs
    asked = sorted(needs.precisions), sorted(needs.inputs.items()), needs.calling, needs.calibrates_apart
    return _digest(case, job.name, job.seed, job.trusted, rules, asked, _makers(job.format, _PREPARERS, ()))


def conversion_key(target: Target, graph: FrozenGraph, samples: Sequence[Tensors]) -> str | None:
    options = {key: value for key, value in vars(target).items() if key != "build"}
    if not target.conversion_repeats or graph.op_libraries or any(isinstance(each, Path) for each in options.values()):
        return None
    contents = chain(
        [graph.data, graph.taps, graph.weights],
        (encode(each, Tensors) for each in samples) if target.calibrates else (),
    )
    hashes = list(map(digest_of, contents))
    packages, modules = target.converter_packages_for(graph.format), target.converter_modules_for(graph.format)
    makers = _makers(graph.format, packages, modules)
    return _digest(type(target), options, graph.inputs, graph.outputs, graph.wide, hashes, makers)


def _makers(format: str, packages: tuple[str, ...], modules: tuple[str, ...]) -> object:
    versions = installed_versions(["opverify", format, "numpy", "protobuf", *packages])
    return versions, processor(), [_build_of(module) for module in ("opverify.pipeline", format, *modules)]


@cache
def _build_of(module: str) -> str:
    """A version stays the same while someone works on a converter, or on opverify, but its files do not."""
    spec, files = find_spec(module), []
    for location in (spec and spec.submodule_search_locations) or ():
        for folder, folders, names in os.walk(location):
            folders[:] = sorted(set(folders) - _NO_CODE)
            files += [(name, os.lstat(f"{folder}/{name}").st_mtime_ns) for name in sorted(names)]
    return _digest(files)


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode(errors="backslashreplace")).hexdigest()
