"""Write one fault's folder: the graph, its tensors, a script that needs only the vendor's packages, and a report."""

import hashlib
import re
import shlex
import shutil
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain, groupby
from pathlib import Path
from typing import Any, get_type_hints

import numpy as np

from opverify.pipeline.core.calls import Carry
from opverify.pipeline.core.frozen import Port
from opverify.pipeline.core.printable import printable
from opverify.pipeline.core.tensors import Tensors
from opverify.pipeline.data.files import write_tensors
from opverify.pipeline.diagnose.copying import copy_of
from opverify.pipeline.diagnose.readings import outputs_at, own_name
from opverify.pipeline.diagnose.reduction import Reduced
from opverify.pipeline.diagnose.tolerance import plain_tolerance
from opverify.pipeline.diagnose.writing import as_python, file_name, templates
from opverify.pipeline.judge.distribution import goes_by_its_distribution, widest_gap
from opverify.pipeline.run.prepared import Draw, Variant
from opverify.pipeline.sandbox import installers
from opverify.pipeline.sandbox.environment import QUIET_SETTINGS, silence_usage_reports
from opverify.pipeline.sandbox.heap import NO_CACHE, poisoned_heap, restart_with_heap_settings
from opverify.pipeline.spec.comparison import Comparison
from opverify.pipeline.spec.diagnoses import Fault
from opverify.pipeline.spec.jobs import Job
from opverify.pipeline.spec.results import Result
from opverify.pipeline.spec.targets import TargetSpec
from opverify.pipeline.spec.verdicts import Verdict
from opverify.pipeline.targets.base import FORMAT_NAMES, Artifact, Script, Target
from opverify.pipeline.targets.binding import in_order, pair, pair_outputs
from opverify.pipeline.targets.command.target import Command
from opverify.pipeline.targets.files.layouts import with_channels_moved
from opverify.pipeline.targets.vendors import Files

_LINE_LENGTH = 108  # of a call, before its indent and its variable
_LOG_LINES = 20
_START_UP_SECONDS = 60  # a script also has to import its packages
_HEADLINES = {
    Verdict.MISMATCH: "wrong result",
    Verdict.IMPRECISE: "loss of precision",
    Verdict.CRASH: "fails on a valid graph",
    Verdict.TIMEOUT: "does not finish",
    Verdict.UNSUPPORTED: "is declined",
}


@dataclass(frozen=True)
class _Model:
    """One of the graphs that a script loads."""

    suffix: str  # of its names in the script, and of its files
    artifact: Artifact
    script: Script
    made: Script = field(default_factory=lambda: Script({}, ()))  # how its files came to be, if it does not convert

    def without_converting(self) -> "_Model":
        """Emulated, the converter would need TensorFlow for Arm, and might write another file."""
        made = tuple(step for step in self.script.steps if get_type_hints(step.func).get("return") == Files)
        script = replace(self.script, files=self.artifact.files, steps=self.script.steps[len(made) :])
        return replace(self, script=script, made=Script(self.script.files, made)) if made else self

    @property
    def sources(self) -> dict[str, bytes]:
        return {self.stored(name).replace("model", "source", 1): each for name, each in self.made.files.items()}

    @property
    def conversion(self) -> list[str]:
        return [_call(step, self.suffix) for step in self.made.steps]

    def stored(self, file: str) -> str:
        """The signatures of a supplied file are all in one."""
        return file if self.artifact.supplied else file.replace(".", f"{self.suffix}.", 1)

    @property
    def steps(self) -> list[str]:
        return [_call(step, self.suffix) for step in self.script.steps]

    @property
    def data(self) -> dict[str, Tensors]:
        options = (option for step in (*self.made.steps, *self.script.steps) for option in step.keywords.items())
        return {f"{name}{self.suffix}.npz": value for name, value in options if _is_data(value)}

    @property
    def all_ports(self) -> list[Port]:
        return [*self.artifact.inputs, *(each.port for each in self.artifact.unfed), *self.artifact.outputs]

    @property
    def paired_ports(self) -> dict[str, Sequence[Port]]:
        unfed = [each.port for each in self.artifact.unfed]
        return {role.upper(): getattr(self.artifact, role) for role in self.script.paired} | (
            {"UNFED": unfed} if unfed else {}
        )

    @property
    def moves_channels(self) -> bool:
        return bool(self.artifact.contents.moved_in or self.artifact.contents.moved_out)

    @property
    def output_places(self) -> dict[str, int]:
        return in_order(self.artifact.outputs)


@dataclass(frozen=True)
class Reproducer:
    job: Job
    spec: TargetSpec
    target: Target
    result: Result
    fault: Fault
    reduced: Reduced
    weights: int | None  # how many values it has from the user's model; None for an op case
    supplied: Artifact | None = None  # what the convert stage gave, for a target that runs the user's own file
    whole: Variant | None = None  # with all the calls that it was converted for, if `reduced` has only some
    converted: Artifact | None = None  # of `reduced`, by our own converter or for an emulated processor

    def write(self, parent: Path) -> Path:
        """The folder's name ends in a hash, so the same fault is written over itself and no other."""
        outcome, models = self.reduced.outcome, self._models
        files = {model.stored(name): each for model in models.values() for name, each in model.script.files.items()}
        files |= {name: each for model in models.values() for name, each in model.sources.items()}
        digest = hashlib.sha256(repr((self.job.case_id, self.spec.text, self.job.seed, self.fault.nodes)).encode())
        for content in (*files.values(), (self.fault.signature or "").encode()):
            digest.update(content)
        words = (self.result.case, self.spec.name, *self.fault.ops[-1:])
        folder = parent / "-".join([*map(file_name, words), digest.hexdigest()[:8]])
        folder.mkdir(parents=True, exist_ok=True)
        for stale in (folder / "actual.npz", *folder.glob("call-*.npz")):
            stale.unlink(missing_ok=True)
        for name, content in files.items():
            (folder / name).write_bytes(content)
        for library in self._libraries:
            shutil.copyfile(library, folder / library.name)
        data = {name: values for model in models.values() for name, values in model.data.items()}
        tensors = {"inputs.npz": self._inputs(self._draw), "expected.npz": self._expected, **data}
        if outcome.execution:
            tensors["actual.npz"] = outputs_at(outcome, self.reduced.place)
        earlier = ((f"call-{at}.npz", self._inputs(draw)) for at, draw in enumerate(self._earlier, start=1))
        for name, values in chain(tensors.items(), earlier):
            _write_npz(folder / name, values)
        shared = self._shared(files)
        code = _code_of(models.values(), isolated=not outcome.execution, emulated=bool(shared["cpu"]))
        for name, facts in (
            ("reproduce.py", self._for_the_script() | code),
            ("README.md", self._for_the_report() | {"calibrates": bool(data)}),
        ):
            text = templates().get_template(f"{name}.jinja").render(shared | facts)
            (folder / name).write_text(printable(text), encoding="utf-8")
        return folder

    @cached_property
    def _draw(self) -> Draw:
        draws = self.reduced.variant.draws
        return draws[self.reduced.place % len(draws)]

    @property
    def _earlier(self) -> Sequence[Draw]:
        return self.reduced.variant.draws[: self.reduced.place]

    @cached_property
    def _models(self) -> dict[int, _Model]:
        """By entry, for the graphs that are called."""
        variant, models = self.reduced.variant, dict[int, _Model]()
        for entry in sorted({self._draw.entry, *(draw.entry for draw in self._earlier)}):
            graph, file = variant.graphs[entry], self.supplied or self.converted
            artifact = (
                (file, *file.others)[entry] if file else Artifact({}, graph.inputs, graph.outputs, format=graph.format)
            )
            samples = (self.whole if self.whole and self.target.calibrates else variant).samples(entry)
            script = self.target.script(graph, samples, artifact) or Script(graph.files, ())
            models[entry] = _Model(f"_{len(models) + 1}" if models else "", artifact, script)
            if self.converted and self.target.emulated_cpu:
                models[entry] = models[entry].without_converting()
        return models

    @property
    def _model(self) -> _Model:
        return self._models[self._draw.entry]

    def _inputs(self, draw: Draw) -> Tensors:
        graph, artifact = self.reduced.variant.graphs[draw.entry], self._models[draw.entry].artifact
        inside = {port.name for port in graph.inputs} - {port.name for port in artifact.inputs}
        return {name: values for name, values in draw.call.inputs.items() if name not in inside}

    @property
    def _expected(self) -> Tensors:
        """State, and rows that may come in any order or be padding, count only where they are what went wrong."""
        plain = {each.name for each in self._draw.expectations["float32"] if not each.group}
        ports = self._model.artifact.outputs
        names = [port.name for port in ports if port.name in self._wrong or (port.name in plain and not port.is_state)]
        return {name: self._draw.expected[name] for name in names}

    @cached_property
    def _wrong(self) -> dict[str, Comparison]:
        variant, place = self.reduced.variant, self.reduced.place
        row = (each for draw in self.reduced.outcome.draws[place:][:1] for each in draw)
        return {own_name(variant, each.output, place): each for each in row if each.verdict.is_finding}

    @property
    def _packages(self) -> list[str]:
        converter = () if self.supplied or self.converted else self.target.converter_packages_for(self._format)
        return list(dict.fromkeys((*self.target.runtime_packages, *converter)))

    @property
    def _format(self) -> str:
        return self.reduced.variant.graph.format

    @property
    def _libraries(self) -> list[Path]:
        return list(map(Path, self.reduced.variant.graph.op_libraries)) if "tensorflow" in self._packages else []

    def _shared(self, files: Iterable[str]) -> dict[str, Any]:
        packages, versions = self._packages, self.result.environment.versions
        return {
            "title": file_name(self.spec.name) + (f" {self.spec.version}" if self.spec.version else ""),
            "packages": ", ".join(packages),
            "requirements": shlex.join(f"{each}=={versions[each]}" if each in versions else each for each in packages),
            "format": FORMAT_NAMES[self._format],
            "files": list(files),
            "models": list(self._models.values()),
            "cpu": (self.supplied or self.converted) and self.target.emulated_cpu,  # or else the converter failed
            "libraries": [library.name for library in self._libraries],
            "has_script": bool(self._model.script.steps),
            "earlier": len(self._earlier),
        }

    def _for_the_script(self) -> dict[str, Any]:
        outcome, artifact, by_precision = self.reduced.outcome, self._model.artifact, self._draw.expectations
        precision = outcome.execution.precision if outcome.execution else artifact.contents.precision
        if not outcome.execution and (not artifact.contents.found or precision not in by_precision):
            precision = self.target.declared_precision
        given = outputs_at(outcome, self.reduced.place) if outcome.execution else {}
        tolerances = {
            each.name: plain_tolerance(each, given.get(each.name) if each.name in self._wrong else None)
            for each in by_precision[precision]
            if each.name in self._expected
        }
        samples = [each for each in by_precision[precision] if goes_by_its_distribution(each)]
        settings = {name: value for name, value in QUIET_SETTINGS.items() if re.match("TF_(?!CPP)", name)}
        models = self._models
        calls = ((draw.entry, draw.step == 1, draw.carry) for draw in chain(self._earlier, [self._draw]))
        runs = [(call, len(list(alike))) for call, alike in groupby(calls)]
        return {
            "environment": settings if "tensorflow" in self._packages else {},
            "calls": [(count, models[entry], first) for (entry, first, _), count in runs],
            "carries": {models[entry].suffix: self._carry(entry, carry) for (entry, _, carry), _ in runs},
            "tolerances": {name: both for name, both in tolerances.items() if both},
            "samples": {each.name: round(widest_gap(each.values.size), 4) for each in samples},
            "has_strings": any(port.dtype == "string" for model in models.values() for port in model.all_ports),
            "isolated": outcome.execution is None,
            "timeout": round(self.job.case.timeout * self.target.slowdown) + _START_UP_SECONDS,
        }

    def _carry(self, entry: int, carry: Carry) -> list[tuple[str, str, str]]:
        """Each output, the input that gets it, and their dtype as the script holds it."""
        held_as = {"string": "object", "bfloat16": "float32"}
        dtypes = {port.name: held_as.get(port.dtype, port.dtype) for port in self._models[entry].artifact.outputs}
        return [(output, name, dtypes[output]) for output, name in carry if output in dtypes]

    def _for_the_report(self) -> dict[str, Any]:
        graph, outcome = self.reduced.variant.graphs[self._draw.entry], self.reduced.outcome
        return {
            **self.fault.model_dump(include={"nodes", "ops", "message", "doubt", "signature"}),
            "headline": _HEADLINES[self.fault.verdict],
            "spec": self.spec.text,
            "qemu": installers,
            "no_cache": NO_CACHE,
            "pinned": self.target.build.version,
            "is_a_command": isinstance(self.target, Command),
            "versions": self.result.environment.versions,
            "device": self.result.environment.device,
            "ports": {"Input": self._model.artifact.inputs, "Output": self._model.artifact.outputs},
            "open_sizes": graph.has_open_sizes,
            "carries": bool(self._draw.carried),
            "node_count": graph.nodes,
            "supplied": self.supplied is not None,
            "converted": self.converted is not None,
            "has_actual": outcome.execution is not None,
            "wrong": [each for each in self._wrong.values() if each.metrics and each.metrics.worst],
            "log": "" if outcome.execution else "\n".join(outcome.log.strip().splitlines()[-_LOG_LINES:]),
            "from_a_model": self.weights is not None,
            "weights": self.weights,
        }


def _code_of(models: Collection[_Model], isolated: bool, emulated: bool) -> dict[str, Any]:
    paired = next(iter(models)).script.paired
    helpers: list[object] = [{"inputs": pair, "outputs": pair_outputs}[role] for role in paired]
    helpers += [with_channels_moved] if any(model.moves_channels for model in models) else []
    steps = (step.func for model in models for step in model.script.steps)
    helpers += [] if emulated else [restart_with_heap_settings]  # under QEMU, a process cannot start itself again
    imports, (vendors, others) = copy_of(steps, [*helpers, silence_usage_reports, poisoned_heap])
    imports += ["import tempfile", "from pathlib import Path", *(["import multiprocessing"] if isolated else [])]
    imports += ["from collections import namedtuple"] if paired else []
    ordered = sorted(set(imports) - {"import numpy as np"}, key=lambda line: (line.startswith("from"), line))
    return {"paired": paired, "imports": ordered, "vendor_code": vendors, "other_code": others}


def _call(step: partial[Any], suffix: str) -> str:
    words = ["model"]
    for name, value in step.keywords.items():
        words.append(f'{name}=read("{name}{suffix}.npz")' if _is_data(value) else f"{name}={as_python(value)}")
    line = f"{step.func.__name__}({', '.join(words)})"
    return line if len(line) <= _LINE_LENGTH else ",\n    ".join(words).join([f"{step.func.__name__}(\n    ", ",\n)"])


def _is_data(option: object) -> bool:
    return isinstance(option, Mapping) and any(isinstance(each, np.ndarray) for each in option.values())


def _write_npz(path: Path, tensors: Tensors) -> None:
    """NumPy alone cannot read bfloat16 back, and float32 holds it exactly."""
    readable = {
        name: each.astype("float32") if each.dtype.name == "bfloat16" else each for name, each in tensors.items()
    }
    write_tensors(path, readable)
