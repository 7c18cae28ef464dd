"""From the reference's outputs to expectations: add the budgets, and find the checks that could not fail."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np

from opverify.pipeline.core.frozen import Port
from opverify.pipeline.core.precision import QUANTISED_SNR, Precision
from opverify.pipeline.core.tensors import Array, Shape, Tensors, are_the_same, is_inexact
from opverify.pipeline.frontends.base import Ports, Step, Trial
from opverify.pipeline.frontends.oracle.blindness import in_the_light_of_other_inputs
from opverify.pipeline.frontends.oracle.measuring import Evaluation, first_nan, measure
from opverify.pipeline.frontends.oracle.program import NoOracle, Program
from opverify.pipeline.frontends.oracle.values import Value
from opverify.pipeline.judge.budget import widened
from opverify.pipeline.judge.expectation import Expectation
from opverify.pipeline.judge.width import too_wide

_REPEATS = 8
_QUANTISED_MEASURES = 8
_SHAPE_PROBES = 3


class Subject(Protocol):
    """A graph, and what only its own front end can say of it."""

    framework: str  # what its users call the reference

    @property
    def ports(self) -> Ports: ...

    @property
    def program(self) -> Program:
        """Raises NoOracle."""

    @property
    def may_be_random(self) -> bool: ...

    def is_drawn(self, port: Port) -> bool:
        """Whether it comes straight from an op that draws each element by itself."""
        return False

    def run_again(self, inputs: Tensors, number: int) -> Tensors:
        """The outputs of a later call."""

    def shape_of(self, port: Port) -> Shape | None: ...

    def reads_an_input(self, port: Port) -> bool: ...

    def leftover(self, port: Port, is_random: bool) -> str:
        """What of training gets to an output, and the way out."""

    def with_rows(self, expected: Mapping[str, Expectation], evaluation: Evaluation) -> Mapping[str, Expectation]:
        """With the groups of rows that the graph selects."""


class Expectations:
    def __init__(self, subject: Subject) -> None:
        self._subject, self._ports = subject, subject.ports
        self._without_float64: set[str] = set()
        self._notes: dict[str, str] = {}  # by subject, so that each is said once
        self._quantised: dict[Precision, tuple[int, Mapping[str, Expectation]]] = {}  # how many, and the last
        self._sized_by_values: set[str] = set()
        self._leftovers: dict[tuple[str, bool], str] = {}

    @property
    def notes(self) -> list[str]:
        notes = list(self._notes.values())
        if kept := ", ".join(sorted(self._without_float64)):
            notes.append(f"The oracle keeps {kept} in float32, for lack of a float64 kernel.")
        return notes

    def of(
        self,
        trials: Sequence[Trial],
        precision: Precision,
        other_outputs: Iterable[Tensors] | None,
        step: Step | None = None,
    ) -> list[tuple[Expectation, ...]]:
        """For each trial. With no `other_outputs`, it is no weakness that the outputs ignore the inputs."""
        random = self._random_outputs(trials)
        by_output: list[list[Expectation]] = []
        measured = [self._measured(trial, precision, step or Step(0, (), {})) for trial in trials]
        others = itertools.tee(other_outputs or (), len(self._ports.outputs))
        for port, probes in zip(self._ports.outputs, others, strict=True):
            name, leftover = port.name, self._leftover(port, port.name in random)
            row = [replace(each[name], leftover=leftover) for each in measured]
            if name in random:
                is_a_sample = self._subject.is_drawn(port)
                row = [replace(each, repeats=False, random_shape=random[name], is_a_sample=is_a_sample) for each in row]
            row = [
                replace(each, vacuous=self._all_nan(each, trial) or too_wide(each))
                for each, trial in zip(row, trials, strict=True)
            ]
            if any(each.budget and each.budget.lineage.counted for each in row):
                probes, first = itertools.tee(probes)
                is_sized = self._is_sized_by_values(name, row, first)
                row = [replace(each, sized_by_values=is_sized) for each in row]
            # Empty by its shape, rather than because nothing was found in this data.
            if not row[0].values.size and 0 in (self._subject.shape_of(port) or ()):
                row = [replace(each, constant=True) for each in row]
            elif other_outputs is not None and self._subject.reads_an_input(port):
                row = in_the_light_of_other_inputs(row, (each[name] for each in probes))
            by_output.append(row)
        return list(zip(*by_output, strict=True))

    def _is_sized_by_values(self, name: str, row: Sequence[Expectation], probes: Iterable[Tensors]) -> bool:
        """A probe is a run of the reference, so none is made once the answer is known."""
        probed = (each[name].shape for each in itertools.islice(probes, _SHAPE_PROBES))
        shapes = itertools.chain((each.values.shape for each in row), probed)
        if name not in self._sized_by_values and any(shape != row[0].values.shape for shape in shapes):
            self._sized_by_values.add(name)
        return name in self._sized_by_values

    def _feeds(self, trial: Trial) -> Tensors:
        return {port.node: trial.inputs[port.name] for port in self._ports.inputs}

    def _measured(self, trial: Trial, precision: Precision, step: Step) -> Mapping[str, Expectation]:
        feeds, inputs, outputs = self._feeds(trial), self._ports.inputs, self._ports.outputs
        carried = {port.node: value for port in inputs if isinstance(value := step.memory.get(port.name), Value)}
        if (alike := self._like_the_others(trial, precision)) and not step.number:
            return alike
        try:
            evaluation = Evaluation(self._subject.program, feeds, carried, outputs, precision, step.number)
            measured = measure(evaluation, trial.outputs)
        except NoOracle as reason:
            self._notes["oracle"] = f"No error budget could be measured, because {reason}; a fixed tolerance judges."
            step.memory.update({name: None for _, name in step.carry})
            return {name: Expectation(name, values, precision) for name, values in trial.outputs.items()}
        step.memory.update({name: measured.values[output] for output, name in step.carry})
        self._without_float64 |= measured.without_float64
        expectations = self._subject.with_rows(measured.expectations, evaluation)
        if precision in QUANTISED_SNR and not any(kind.jumps for kind in evaluation.program.kinds):
            self._quantised[precision] = self._quantised.get(precision, (0,))[0] + 1, expectations
        return expectations

    def _like_the_others(self, trial: Trial, precision: Precision) -> Mapping[str, Expectation] | None:
        """A quantised output is judged by its signal to noise. Where nothing can flip, its budget only describes it."""
        count, last = self._quantised.get(precision, (0, {}))
        if count < _QUANTISED_MEASURES or any(
            each.values.shape != trial.outputs[name].shape for name, each in last.items()
        ):
            return None
        if not all(
            each.budget and each.budget.flips is None and not each.budget.unordered and not each.group
            for each in last.values()
        ):
            return None
        return {name: _with_values(each, trial.outputs[name]) for name, each in last.items()}

    def _leftover(self, port: Port, is_random: bool) -> str:
        if (key := (port.tensor, is_random)) not in self._leftovers:
            self._leftovers[key] = cause = self._subject.leftover(port, is_random)
            if cause and not is_random:
                self._notes.setdefault("training", f"In the source, {cause}.")
        return self._leftovers[key]

    def _random_outputs(self, trials: Sequence[Trial]) -> dict[str, bool]:
        """For each, whether its shape is random too.

        Dropout that keeps everything holds a random op and still repeats, so only running again can tell.
        """
        random: dict[str, bool] = {}
        for number, trial in zip(range(_REPEATS if self._subject.may_be_random else 0), itertools.cycle(trials)):
            for name, values in self._subject.run_again(trial.inputs, number).items():
                if not are_the_same(values, trial.outputs[name]):
                    random[name] = random.get(name, False) or values.shape != trial.outputs[name].shape
        return random

    def _all_nan(self, expectation: Expectation, trial: Trial) -> str | None:
        if not is_inexact(expectation.values.dtype) or not (nan := np.isnan(expectation.values)).any():
            return None
        if (subject := f"NaN {expectation.name}") not in self._notes:
            port = next(port for port in self._ports.outputs if port.name == expectation.name)
            origin = "oracle" not in self._notes and first_nan(self._subject.program, self._feeds(trial), port)
            where = f", first at {origin}" if origin else ""
            self._notes[subject] = f'{self._subject.framework} itself gives NaN in "{expectation.name}"{where}.'
        return f"every value is NaN. {self._notes[subject]}" if nan.all() else None


def _with_values(other: Expectation, values: Array) -> Expectation:
    assert other.budget
    own = None if other.budget.own is None else np.full(values.size, other.budget.scale.typical)
    oracle = values.reshape(-1) if own is None else widened(values).reshape(-1)
    return replace(other, values=values, budget=replace(other.budget, oracle=oracle, own=own))
