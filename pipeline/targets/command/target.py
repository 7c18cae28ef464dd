"""A target that is made of an operator's commands."""

import fcntl
import os
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePath
from typing import TypeVar

from opverify.pipeline.core.calls import Calling
from opverify.pipeline.core.errors import BadOutputs, InvalidInput, TargetFailure, Unavailable, Unsupported
from opverify.pipeline.core.frozen import FrozenGraph
from opverify.pipeline.core.precision import Precision
from opverify.pipeline.core.source_formats import ONNX, TENSORFLOW
from opverify.pipeline.core.tensors import Tensors
from opverify.pipeline.data.dumps import SCALES, Dumps
from opverify.pipeline.sandbox.child import off_the_clock
from opverify.pipeline.sandbox.processes import died_of, signal_name
from opverify.pipeline.spec.placeholders import fill, filled, of_graph, of_ports
from opverify.pipeline.spec.recipes import Recipe, Words
from opverify.pipeline.targets.base import Artifact, Loaded, Remedy, Script, Target
from opverify.pipeline.targets.blame import excerpt, excuse_in
from opverify.pipeline.targets.command.exchange import INNER, RETURNED, Exchange
from opverify.pipeline.targets.command.functions import function_library
from opverify.pipeline.targets.command.machines import NOT_STARTED, ConnectionLost, Ended, Host, Remote
from opverify.pipeline.targets.litert import LiteRt
from opverify.pipeline.targets.onnxruntime import OnnxRuntime
from opverify.pipeline.targets.stablehlo import to_stablehlo
from opverify.pipeline.targets.vendors import command

_RETRY_AFTER_SECONDS = (0.5, 2)
_QUESTION_SECONDS = 60
_NO_REMEDIES = ("precision", "device")  # options

T = TypeVar("T")


@dataclass(frozen=True)
class Command(Target):
    name = "command"
    summary = "A target of the targets file"
    keeps_its_process = False

    label: str
    recipe: Recipe
    values: Mapping[str, str]  # of the options' placeholders, and {here}
    precision: Precision
    lock: Path  # held while the device is in use

    @property
    def declared_precision(self) -> Precision:
        return self.precision

    @property
    def known_device(self) -> str | None:
        declared = self.recipe.device or (self.label if self.recipe.board else None)
        return fill(declared, self.values) if declared else super().known_device

    @property
    def calling(self) -> Calling:
        return "open" if self.recipe.open_sizes else "fixed"

    @property
    def converts_beside_us(self) -> bool:
        return self.recipe.format_for(TENSORFLOW) != "graphdef"

    @property
    def shows_inner_tensors(self) -> bool:
        return bool(self.recipe.inspect)

    @property
    def inspects(self) -> bool:
        return self.inspected and self.shows_inner_tensors

    def remedies(self, format: str) -> Sequence[Remedy]:
        """The other choices of its options. The device's name shows which of them choose a processor."""
        recipe, found = self.recipe, []
        for key, given in recipe.options.items():
            if isinstance(given, str) or key in _NO_REMEDIES or f"{{{key}}}" in (recipe.device or ""):
                continue
            is_for_the_run = f"{{{key}}}" in repr((recipe.run, recipe.environment))
            for choice, text in given.items() if isinstance(given, dict) else zip(given, given, strict=True):
                setting = f'Run it with "{text}" for {{{key}}}, as {self.label}:{key}={choice} does.' * is_for_the_run
                found += [Remedy({key: choice}, f'Its option "{key}" is "{choice}".', setting)] * (
                    text != self.values[key]
                )
        return found

    def accepts(self, format: str) -> bool:
        return format != ONNX or format in self.recipe.model_formats

    def refusal_of(self, format: str) -> Unsupported:
        return Unsupported(f'{self.label} takes no ONNX source. If its tools read one, add "onnx" to its model_format.')

    def versions(self) -> dict[str, str]:
        if not self.recipe.version:
            return {}
        lines = self.ask("version", self.recipe.version).strip().splitlines() or [""]
        return {self.label: next((line for line in lines if re.search(r"\d\.\d", line)), lines[0]).strip()[:100]}

    def convert(self, graph: FrozenGraph, samples: Sequence[Tensors]) -> Artifact:
        recipe, model = self.recipe, Path(self.recipe.model_name(graph.format)).absolute()
        name = recipe.artifact_name(graph.format)
        self._refuse_ports(graph)
        command.keep_files_from_others()
        if not recipe.convert:
            return Artifact({name: self._model(graph, samples)}, graph.inputs, graph.outputs)
        model.write_bytes(self._model(graph, samples))
        if library := self._function_library(graph):
            model.with_name(library).write_text(function_library(graph.data), encoding="utf-8")
        (folder := Path("converted").absolute()).mkdir()
        artifact = folder / name
        ended = Host(self.variables()).run(self.convert_words(graph, model, artifact))
        self.raise_for("The converter", ended, artifact.exists())
        if not artifact.exists():
            raise TargetFailure(f"The converter ended well, but did not write {artifact.name}.")
        files = {file.relative_to(folder).as_posix(): file.read_bytes() for file in folder.rglob("*") if file.is_file()}
        return Artifact(files, graph.inputs, graph.outputs)

    def _refuse_ports(self, graph: FrozenGraph) -> None:
        recipe = self.recipe
        for port in graph.inputs:
            if recipe.dtypes and port.dtype not in recipe.dtypes:
                raise Unsupported(f'{self.label} takes no {port.dtype} inputs, such as "{port.name}".')
        for port in graph.inputs[:1] if "empty first input" in recipe.declines else ():
            if 0 in (port.shape or ()):
                raise Unsupported(f'{self.label} cannot be given an empty first input, such as "{port.name}".')
        for port in graph.outputs if "scalar outputs" in recipe.declines else ():
            if port.shape == ():
                raise Unsupported(f'{self.label} cannot give an output without axes, such as "{port.name}".')

    def _function_library(self, graph: FrozenGraph) -> str | None:
        """The name of its file, if the converter needs one."""
        return self.recipe.function_library if graph.has_functions and self._takes_as_it_is(graph) else None

    def convert_words(self, graph: FrozenGraph, model: PurePath, artifact: PurePath) -> list[str]:
        values = self._values_with(artifact, graph.format) | of_graph(graph.inputs, graph.outputs, graph.format)
        per_tensor = of_ports("input", graph.inputs, graph.format), of_ports("output", graph.outputs, graph.format)
        return filled(self.recipe.convert, values | {"model": str(model)}, *per_tensor)

    def run_words(self, exchange: Exchange, files: PurePath, folder: PurePath) -> list[str]:
        """`files` holds the artifact, and `folder` is the execution's."""
        artifact = files / self.recipe.artifact_name(exchange.source)
        values = self._values_with(artifact, exchange.source) | exchange.placeholders(folder)
        values |= {"inner": str(folder / INNER)} if self.inspects else {}  # else it may be an option of that name
        per_tensor = (exchange.placeholders_of_each(role, folder) for role in ("input", "output"))
        return filled(
            self.recipe.inspect if self.inspects else self.recipe.run, values | {"files": str(files)}, *per_tensor
        )

    def _values_with(self, artifact: PurePath, source: str) -> dict[str, str]:
        files = {"artifact": str(artifact), "artifact_stem": str(artifact.with_suffix(""))}
        return (
            {"model_format": self.recipe.model_formats[self.recipe.format_for(source)]} | self._common_values() | files
        )

    def _model(self, graph: FrozenGraph, samples: Sequence[Tensors]) -> bytes:
        if self._takes_as_it_is(graph):
            return graph.data
        if (wanted := self.recipe.format_for(graph.format)) == "stablehlo":
            return to_stablehlo(graph)["model.mlir"]
        converter = LiteRt() if wanted == "tflite" else OnnxRuntime()
        return next(iter(converter.convert(graph, samples).files.values()))

    def _takes_as_it_is(self, graph: FrozenGraph) -> bool:
        return self.recipe.model_name(graph.format) in graph.files

    def load(self, artifact: Artifact) -> Loaded:
        command.keep_files_from_others()
        with ExitStack() as held:
            if self.recipe.exclusive or (self.recipe.exclusive is None and self.recipe.board):
                self.lock.parent.mkdir(parents=True, exist_ok=True)
                with off_the_clock(f'the device of "{self.label}", which another case or command is using'):
                    fcntl.flock(held.enter_context(self.lock.open("a")), fcntl.LOCK_EX)
            if self.recipe.health:
                self.ask("health", self.recipe.health)
            session = _Session(self, artifact)
            held.callback(session.close)
            close = held.pop_all().close
            structure = partial(session.dumps.structure, [port.name for port in artifact.outputs])
            return Loaded(
                session.run,
                self.precision,
                self.known_device,
                close=close,
                printed=session.printed,
                structure=structure,
            )

    def script(self, graph: FrozenGraph, samples: Sequence[Tensors], artifact: Artifact) -> Script | None:
        """Boards, and what is converted on the way in, would not fit a short script."""
        recipe, files, here = self.recipe, PurePath("converted"), PurePath()
        keeps_layout = recipe.layout == "NHWC" or graph.format == ONNX
        is_plain = (
            self._takes_as_it_is(graph) and keeps_layout and not (recipe.float_dtype or self._function_library(graph))
        )
        if recipe.board or not is_plain or any(port.dtype == "bfloat16" for port in (*graph.inputs, *graph.outputs)):
            return None
        exchange, converted = Exchange(recipe, artifact), files / recipe.artifact_name(graph.format)
        model = here / recipe.model_name(graph.format) if recipe.convert else converted
        pattern = f"{RETURNED}/{recipe.output_file}" if recipe.output_file else "{output}"
        runs = {}
        for tensors in samples:
            exchange.resize(tensors)
            runs[tuple(exchange.inputs)] = self.run_words(exchange, files, here), exchange.manifest()
        step = partial(
            command.Model,
            model=str(model),
            convert=self.convert_words(graph, model, converted),
            runs=list(runs.values()),
            environment=self.variables(),
            tensors=recipe.tensors,
            written=[fill(pattern, facts) for facts in exchange.placeholders_of_each("output", here)],
        )
        return Script(graph.files, (step,))

    def machine(self) -> Host:
        return Remote(self.recipe.board, self.variables()) if self.recipe.board else Host(self.variables())

    def variables(self) -> dict[str, str]:
        return {name: fill(value, self.values) for name, value in self.recipe.environment.items()}

    def _common_values(self) -> dict[str, str]:
        return {**self.values, "python": sys.executable}

    def ask(self, what: str, question: Words) -> str:
        words = filled(question, self._common_values())
        with off_the_clock():
            ended = _retried(self.label, lambda: self.machine().run(words, seconds=_QUESTION_SECONDS))
        if ended.status:
            raise Unavailable(f"The {what} command of {self.label} failed. {_complaint(ended.log)}".strip())
        return ended.log

    def raise_for(self, who: str, ended: Ended, delivered: bool) -> None:
        """A refusal counts only if the command gave up: some warn of an op and then take another way."""
        if delivered and not ended.status:
            return
        misplaced = self._misplaced_file(ended.log)
        if ended.status in NOT_STARTED:
            raise Unavailable(f"{who} cannot be started (status {ended.status}). {_complaint(ended.log)}{misplaced}")
        if broken := next(filter(None, (re.search(each, ended.log) for each in self.recipe.unavailable)), None):
            raise Unavailable(f"{who} is not set up rightly on its host: {excerpt(ended.log, broken.start())}")
        if excuse := excuse_in(ended.log, who, self.recipe.unsupported, died=ended.status < 0):
            raise Unavailable(f"{excuse}{misplaced}") if isinstance(excuse, Unavailable) else excuse
        if ended.status < 0:
            raise TargetFailure(f"{who} {died_of(-ended.status)}.", signal=signal_name(-ended.status))
        if ended.status:
            quote = _complaint(ended.log)
            raise TargetFailure(f"{who} ended with status {ended.status}. {quote}{misplaced}".strip(), quote=quote)

    def _misplaced_file(self, log: str) -> str:
        """The usual first mistake: a path that is relative to the targets file."""
        for word in (*(self.recipe.convert or ()), *self.recipe.run, *self.recipe.inspect):
            if isinstance(word, str) and "." in word and word in log and not Path(word).is_absolute():
                beside = Path(self.values["here"], word)
                if not self.recipe.board and os.path.isfile(beside):  # noqa: PTH113  (a word may be too long for a path)
                    return f' Commands run in a fresh folder, so write "{{here}}/{word}" in the targets file.'
        return ""


class _Session:
    """One artifact on one machine. It is pushed once, and again after a lost connection."""

    def __init__(self, target: Command, artifact: Artifact) -> None:
        self._target, self._exchange = target, Exchange(target.recipe, artifact)
        self.printed, self.dumps = self._exchange.printed, Dumps()
        self._machine: Host | None = None
        self._shared = Path(tempfile.mkdtemp(prefix="model-", dir=Path.cwd()))
        for name, content in artifact.files.items():
            (self._shared / name).parent.mkdir(parents=True, exist_ok=True)
            (self._shared / name).write_bytes(content)
        for file in target.recipe.board.files if target.recipe.board else ():
            shutil.copy(Path(target.values["here"], file), self._shared)

    def run(self, tensors: Tensors) -> Tensors:
        return _retried(self._target.label, lambda: self._run(tensors))

    def close(self) -> None:
        machine, self._machine = self._machine, None
        if machine:
            with off_the_clock():
                machine.close()

    def _run(self, tensors: Tensors) -> Tensors:
        with tempfile.TemporaryDirectory(prefix="run-", dir=Path.cwd(), ignore_cleanup_errors=True) as name:
            self._exchange.resize(tensors)
            self._exchange.write(folder := Path(name), tensors)
            if self._target.inspects:
                (folder / INNER).mkdir()
            try:
                with off_the_clock():
                    if self._machine is None:
                        self._machine = self._target.machine()
                        self._machine.push(self._shared)
                    self._machine.push(folder)
                files, there = self._machine.place_of(self._shared), self._machine.place_of(folder)
                ended = self._machine.run(self._target.run_words(self._exchange, files, there), folder)
                self._target.raise_for("The runtime", ended, delivered=True)
                with off_the_clock():
                    self._machine.pull(folder / RETURNED)
            except ConnectionLost:
                self.close()
                raise
            outputs = self._exchange.read(folder)
            inner = self._inner(folder) if outputs and self._target.inspects else {}
        self._target.raise_for("The runtime", ended, len(outputs) >= len(self._exchange.outputs))
        if not outputs:
            raise BadOutputs("The command ended well, but wrote no outputs: they are all missing.")
        return {**outputs, **inner}

    def _inner(self, folder: Path) -> Tensors:
        try:
            return self.dumps.read(folder / INNER, folder / INNER / SCALES)
        except InvalidInput as error:
            cause = str(error).replace(str(folder / INNER), "{inner}")
            raise BadOutputs(f"The inspect command ended well, but what it wrote cannot be read. {cause}") from None


def _retried(label: str, action: Callable[[], T]) -> T:
    for pause in _RETRY_AFTER_SECONDS:
        try:
            return action()
        except ConnectionLost as error:
            print(f"No connection, so trying again: {error}")
            with off_the_clock():
                time.sleep(pause)
    try:
        return action()
    except ConnectionLost as error:
        raise Unavailable(f"No connection to {label} in {len(_RETRY_AFTER_SECONDS) + 1} tries. {error}") from None


def _complaint(log: str) -> str:
    complaints = [found.start() for found in re.finditer(r"error|fail|fatal", log, re.IGNORECASE)]
    return excerpt(log, complaints[-1] if complaints else len(log.rstrip()))
