"""Write one fault's folder: the graph, its tensors, a script that needs only the vendor's packages, and a report."""

import hashlib
import re
import shlex
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from opverify.pipeline.core.printable import printable
from opverify.pipeline.core.tensors import Tensors, plain_name
from opverify.pipeline.data.files import write_tensors
from opverify.pipeline.diagnose.command_steps import is_scriptable, steps_of
from opverify.pipeline.diagnose.reduction import Reduced
from opverify.pipeline.diagnose.tolerance import plain_tolerance
from opverify.pipeline.spec.diagnoses import Fault
from opverify.pipeline.spec.jobs import Job
from opverify.pipeline.spec.results import Result
from opverify.pipeline.spec.targets import TargetSpec
from opverify.pipeline.spec.verdicts import Verdict
from opverify.pipeline.targets.base import Target
from opverify.pipeline.targets.command.target import Command

_ANY_TARGET = "any_target.py.jinja"
_NAME_LENGTH = 40
_LOG_LINES = 20
_START_UP_SECONDS = 60  # a script also has to import its packages
_HEADLINES = {
    Verdict.MISMATCH: "wrong result",
    Verdict.IMPRECISE: "loss of precision",
    Verdict.CRASH: "fails on a valid graph",
    Verdict.TIMEOUT: "does not finish",
}


@dataclass(frozen=True)
class Reproducer:
    job: Job
    spec: TargetSpec
    target: Target
    result: Result
    fault: Fault
    reduced: Reduced
    weights: int | None  # how many values it has from the user's model; None for an op case

    def write(self, parent: Path) -> Path:
        """The folder's name ends in a hash, so the same fault is written over itself and no other."""
        variant, execution = self.reduced.variant, self.reduced.outcome.execution
        graph, draw = variant.graph, variant.draws[0]
        digest = hashlib.sha256(repr((self.job.case_id, self.spec.text, self.job.seed, self.fault.nodes)).encode())
        digest.update(graph.data)
        words = (self.result.case, self.spec.name, self.fault.ops[-1])
        folder = parent / "-".join([*map(_file_name, words), digest.hexdigest()[:8]])
        folder.mkdir(parents=True, exist_ok=True)
        taps = graph.taps if self.target.name == "mnn" else b""
        (folder / "model.pb").write_bytes(graph.data + taps)
        _write_npz(folder / "inputs.npz", draw.inputs)
        _write_npz(folder / "expected.npz", draw.expected)
        (folder / "actual.npz").unlink(missing_ok=True)
        if execution:
            _write_npz(folder / "actual.npz", execution.outputs[0])
        shared = self._shared()
        for name, template, facts in (
            ("reproduce.py", _script_template(self.target), self._for_the_script()),
            ("README.md", "README.md.jinja", self._for_the_report()),
        ):
            text = _templates().get_template(template).render(shared | facts)
            (folder / name).write_text(printable(text), encoding="utf-8")
        return folder

    def _shared(self) -> dict[str, Any]:
        packages = list(dict.fromkeys((*self.target.runtime_packages, *self.target.converter_packages)))
        versions = self.result.environment.versions
        return {
            "title": _file_name(self.spec.name) + (f" {self.spec.version}" if self.spec.version else ""),
            "packages": ", ".join(packages),
            "requirements": shlex.join(f"{each}=={versions[each]}" if each in versions else each for each in packages),
            "inputs": {port.name: port.tensor for port in self.reduced.variant.graph.inputs},
        }

    def _for_the_script(self) -> dict[str, Any]:
        variant, outcome = self.reduced.variant, self.reduced.outcome
        graph, execution = variant.graph, outcome.execution
        expectations = variant.draws[0].expectations[
            (execution and execution.precision) or self.target.declared_precision
        ]
        actual = execution.outputs[0] if execution else {}
        tolerances = {each.name: plain_tolerance(each, actual.get(each.name)) for each in expectations}
        return {
            "target": self.target,
            "steps": steps_of(self.target, graph) if isinstance(self.target, Command) else None,
            "outputs": {port.name: port.tensor for port in graph.outputs},
            "input_nodes": {port.node: port.name for port in graph.inputs},
            "output_names": {
                port.name: [port.tap] if port.tap else [*map(plain_name, (port.tensor, *port.aliases))]
                for port in graph.outputs
            },
            "tolerances": {name: pair for name, pair in tolerances.items() if pair},
            "has_strings": any(port.dtype == "string" for port in (*graph.inputs, *graph.outputs)),
            "isolated": execution is None,
            "timeout": round(self.job.case.timeout) + _START_UP_SECONDS,
        }

    def _for_the_report(self) -> dict[str, Any]:
        graph, outcome = self.reduced.variant.graph, self.reduced.outcome
        comparisons = (each for draw in outcome.draws for each in draw)
        return {
            **self.fault.model_dump(include={"nodes", "ops", "message", "doubt"}),
            "headline": _HEADLINES[self.fault.verdict],
            "spec": self.spec.text,
            "pinned": self.target.build.version,
            "is_a_command": isinstance(self.target, Command),
            "versions": self.result.environment.versions,
            "device": self.result.environment.device,
            "ports": (*graph.inputs, *graph.outputs),
            "node_count": graph.nodes,
            "scripted": _script_template(self.target) != _ANY_TARGET,
            "has_actual": outcome.execution is not None,
            "wrong": [each for each in comparisons if each.verdict.is_finding and each.metrics and each.metrics.worst],
            "log": "" if outcome.execution else "\n".join(outcome.log.strip().splitlines()[-_LOG_LINES:]),
            "from_a_model": self.weights is not None,
            "weights": self.weights,
        }


def _script_template(target: Target) -> str:
    if isinstance(target, Command) and not is_scriptable(target):
        return _ANY_TARGET
    own = f"targets/{target.name}.py.jinja"
    return own if own in _templates().list_templates() else _ANY_TARGET


def _write_npz(path: Path, tensors: Tensors) -> None:
    """NumPy alone cannot read bfloat16 back, and float32 holds it exactly."""
    readable = {
        name: each.astype("float32") if each.dtype.name == "bfloat16" else each for name, each in tensors.items()
    }
    write_tensors(path, readable)


def _file_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]+", "-", text)[:_NAME_LENGTH].strip("-") or "case"


def _code(text: str) -> str:
    """Text that stays text in a Markdown table."""
    plain = " ".join(text.split()).replace("|", "\\|")
    fence = "`" * (max(map(len, re.findall("`+", plain)), default=0) + 1)
    return f"{fence} {plain} {fence}" if len(fence) > 1 else f"`{plain}`"


def _python(value: object) -> str:
    """A literal, with the double quotes of the rest of the script wherever that is safe."""
    literal = ascii(value)
    return literal if '"' in literal or "\\" in literal else literal.replace("'", '"')


@cache
def _templates() -> Environment:
    environment = Environment(
        loader=PackageLoader("opverify.pipeline.diagnose"),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"code": _code, "python": _python}
    return environment
