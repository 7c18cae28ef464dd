"""Where a supplied file departs from its source, going by its inner tensors.

A stretch is the nodes between a paired tensor and those before it, and is judged on the file's own inputs to it. If the
stretch after a wrong one is wrong too, the pair between them is not trusted, and they count as one.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from opverify.pipeline.core.tensors import Array, Tensors
from opverify.pipeline.diagnose.bench import Bench, Run
from opverify.pipeline.diagnose.inspection import LookBack, Untold
from opverify.pipeline.diagnose.moments import Moment
from opverify.pipeline.diagnose.readings import Reading, outputs_at, own_name, worst_comparison, wrong_place
from opverify.pipeline.diagnose.search import Group
from opverify.pipeline.frontends.nodes import producer
from opverify.pipeline.layers import surveying
from opverify.pipeline.layers.pairing import COARSE_ROUNDING, Pair, pair, rounding_of
from opverify.pipeline.layers.slices import Recipe, Survey, recipe_for
from opverify.pipeline.run.judgement import Outcome
from opverify.pipeline.run.prepared import Variant
from opverify.pipeline.spec.verdicts import Verdict

_FEW_PARTS = 8
_UNEXPLAINED = 0.2  # of an error


class Inside:
    """A file in one call. A stretch is the source's parts between a paired tensor and those before it."""

    def __init__(self, bench: Bench, inspection: LookBack, place: int, seen: Outcome) -> None:
        variant, outputs = inspection.variant, inspection.execution.outputs[place]
        self._bench, self._seen, self._execution, self._rounding = (
            bench,
            seen,
            inspection.execution,
            inspection.rounding,
        )
        self.moment = moment = Moment(variant, place % len(variant.draws))
        is_alike = _are_as_seen(outputs, variant, seen, place)
        self.doubt = "" if is_alike else "Reading the inner tensors changed the file's outputs, as it stops fusions."
        survey = replace(bench.ask(surveying.survey, moment.graph, [inspection.inputs(place)]), open_axes={})
        inner = {**inspection.inner(place), **outputs}
        self.pairs = bench.ask(pair, survey, inner, self._rounding, bench.seconds_left() / 2)
        updates = inspection.updates(place)
        self.survey = survey = _with_writes(survey, updates)
        ends = {**updates, **outputs}
        self._wrong = [*_wrong_outputs(variant, seen, place), *updates] if place == inspection.last else list(ends)
        self._ends = {survey.anatomy.source(survey.outputs[name]): each for name, each in ends.items()}
        self.pairs |= {tensor: Pair(values) for tensor, values in self._ends.items()}
        self._runs: dict[tuple[str, Group], Outcome] = {}
        self.unclear: tuple[str, ...] = ()  # the nodes that are neither blamed nor cleared

    def run(self, recipe: Recipe) -> Run:
        """Judge the file's values as the slice's outputs, with the slice fed the file's values too."""
        fed = {name: self.pairs.get(name, Pair(each)).values.astype(each.dtype) for name, each in recipe.inputs.items()}
        outputs = {name: self.pairs[tensor].values for name, tensor in recipe.outputs.items()}
        return self._bench.run_as_it_is(replace(recipe, inputs=fed), replace(self._execution, outputs=(outputs,)))

    def alone(self, tensor: str) -> Run:
        return self.run(recipe_for(self.survey, self._stretch(tensor), shown=[tensor]))

    def differences(self) -> list[tuple[tuple[str, ...], Outcome, str]]:
        """The nodes, the outcome and the doubt of each stretch that is wrong."""
        anatomy, unsure = self.survey.anatomy, list[str]()
        wrong = (anatomy.source(self.survey.outputs[name]) for name in self._wrong)
        needed = anatomy.upstream([anatomy.part_of[producer(tensor)] for tensor in wrong])
        tensors = [each for index in sorted(needed) for each in anatomy.parts[index].gives if each in self.pairs]
        # A wrong tensor may be another's partner, unless the file goes on from it as the source does.
        while loose := [each for each in tensors if self._is_wrong(each) and not self._is_borne_out(each, tensors)]:
            unsure, tensors = unsure + loose, [each for each in tensors if each not in loose]
            self.pairs = {name: each for name, each in self.pairs.items() if name not in loose}
        found = list(filter(self._is_wrong, tensors))
        if self._seen.verdict is Verdict.MISMATCH:  # a part that is a little off does not explain that
            found = [each for each in found if self._outcome(each).verdict is Verdict.MISMATCH] or found
        unclear = (each for each in tensors if each not in found and self._outcome(each).verdict is not Verdict.PASS)
        self.unclear = anatomy.heads(set[int]().union(*map(self._stretch, unclear)))
        if not found:
            what = "differs" if self._execution.precision == "float32" else "stands clearly above the rounding"
            raise Untold(f"on the file's own inputs to it, no layer {what}. {self.doubt}".strip())
        return [(anatomy.heads(self._stretch(each)), self._outcome(each), self._doubt(each, unsure)) for each in found]

    def _stretch(self, tensor: str) -> Group:
        return self.survey.anatomy.stretch(tensor, self.pairs)

    def _outcome(self, tensor: str) -> Outcome:
        if (key := (tensor, self._stretch(tensor))) not in self._runs:
            self._runs[key] = self.alone(tensor).outcome
        return self._runs[key]

    def _is_wrong(self, tensor: str) -> bool:
        outcome = self._outcome(tensor)
        if outcome.verdict is not Verdict.IMPRECISE or self._execution.precision == "float32":
            return outcome.verdict.is_finding
        snr = worst.metrics.snr_db if (worst := worst_comparison(outcome)) and worst.metrics else None
        return len(self._stretch(tensor)) <= _FEW_PARTS and snr is not None and 10 ** (-snr / 20) > self._rounding

    def _is_borne_out(self, tensor: str, tensors: list[str]) -> bool:
        readers, own = self.survey.anatomy.readers[tensor], self._outcome(tensor).verdict
        after = (self._outcome(each).verdict for each in tensors if readers & self._stretch(each))
        return tensor in self._ends or bool({Verdict.PASS, Verdict.IMPRECISE}.intersection(after) - {own})

    def _doubt(self, tensor: str, unsure: list[str]) -> str:
        anatomy, group = self.survey.anatomy, self._stretch(tensor)
        doubts = [self.doubt]
        if len(group) > 1:
            doubts.append(f"One or more of these {len(group):,} nodes differ: no tensor between them was pinned down.")
        for first in [each for each in map(producer, unsure) if anatomy.part_of[each] in group][:1]:
            doubts.append(f"The first that seems to differ is {first}, but so does what follows it.")
        if self.pairs[tensor].altered:
            doubts.append("The file computes it rightly and then changes it, which may be the doing of what reads it.")
        if self._rounding == COARSE_ROUNDING:
            doubts.append("The file's own rounding of it, such as a range that clips, may be the cause.")
        for port in self.moment.graph.outputs:
            if port.is_state and anatomy.source(port.tensor) == tensor:
                doubts.append(f'It is in the update of "{port.name}", so only later calls show it.')
        return " ".join(filter(None, doubts))


def _with_writes(survey: Survey, state: Collection[str]) -> Survey:
    """A write is a part of its own, since a file may compute the right value and keep another."""
    writes = {producer(survey.outputs[name]) for name in state}
    nodes = (
        replace(node, purpose="compute") if node.name in writes & survey.anatomy.copies else node
        for node in survey.nodes
    )
    return replace(survey, nodes=tuple(nodes))


def _wrong_outputs(variant: Variant, seen: Outcome, place: int) -> list[str]:
    return [own_name(variant, each.output, place) for each in seen.draws[place] if each.verdict.is_finding]


def goes_wrong_alike(variant: Variant, file: Outcome, ours: Outcome) -> bool:
    if not file.execution or not ours.execution:
        return replace(Reading.of(file), message="") == replace(Reading.of(ours), message="")
    places = {0, wrong_place(file) or 0}
    if not ours.verdict.is_finding or max(places) >= len(ours.draws):
        return False
    return all(_are_as_seen(outputs_at(ours, place), variant, file, place) for place in places)


def _are_as_seen(outputs: Tensors, variant: Variant, seen: Outcome, place: int) -> bool:
    """Whether they are those of that draw to within rounding, and have the errors that those have."""
    assert seen.execution
    rounding, wrong = rounding_of(seen.execution.precision), _wrong_outputs(variant, seen, place)

    def is_alike(name: str, due: Array, then: Array | None) -> bool:
        now = outputs.get(name)
        if now is None or then is None or now.shape != then.shape or then.dtype.kind in "OSU":
            return np.array_equal(now, then)  # type: ignore[arg-type]
        now, then, due = (np.nan_to_num(each.astype(complex), True, 3e38, 1e38, -1e38) for each in (now, then, due))
        is_wrong = due.shape == then.shape and name in wrong
        error = np.linalg.norm(then - due) if is_wrong else np.inf
        return bool(np.linalg.norm(now - then) <= min(rounding * np.linalg.norm(then), _UNEXPLAINED * error))

    given, draw = outputs_at(seen, place), variant.draws[place % len(variant.draws)]
    inside = {port.name for port in variant.graphs[draw.entry].outputs if port.is_state} - given.keys()
    return all(is_alike(name, due, given.get(name)) for name, due in draw.expected.items() if name not in inside)
