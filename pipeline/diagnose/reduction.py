"""From the parts at fault to the smallest graph and tensors that show the same symptom."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from opverify.pipeline.diagnose.bench import Bench, OutOfTime, Run
from opverify.pipeline.diagnose.cropping import Axis, axes_of, cropped
from opverify.pipeline.diagnose.readings import Reading, worst_comparison, wrong_place
from opverify.pipeline.diagnose.search import Culprit, Group
from opverify.pipeline.diagnose.simplifying import ever_plainer
from opverify.pipeline.layers.slices import Recipe, Survey, recipe_for, recipe_for_static
from opverify.pipeline.run.judgement import Outcome
from opverify.pipeline.run.prepared import Variant
from opverify.pipeline.spec.verdicts import Verdict

_SAFE_MARGIN = 2  # times the limit; a fault that is barely past it might not show on a maintainer's machine
_FUSED_WITHIN = 2  # parts, on either side


@dataclass(frozen=True)
class Reduced:
    nodes: tuple[str, ...]
    variant: Variant
    outcome: Outcome  # no finding, if the fault does not show in a fresh process
    complete: bool = True
    open_only: bool | None = None  # whether it goes away at fixed sizes, if it was found at open ones
    recipe: Recipe | None = None  # of a slice
    is_plainest: bool = False  # its ops and attributes may then be others than the case's

    @property
    def place(self) -> int:
        """Of the call that shows the fault, as `wrong_place` counts."""
        place = wrong_place(self.outcome)
        return place if place is not None else 0 if self.outcome.draws else len(self.variant.draws) - 1


def reduce(bench: Bench, survey: Survey, culprit: Culprit, *, plainest: bool) -> Reduced:
    as_found, heads = recipe_for(survey, culprit.group), survey.anatomy.heads(culprit.named)
    if culprit.reading.verdict is Verdict.TIMEOUT:  # each further try would take as long
        outcome = Outcome(Verdict.TIMEOUT, culprit.reading.message, "execute")
        return Reduced(heads, bench.build(as_found), outcome, recipe=as_found)
    reducer, complete = _Reducer(bench, heads), True
    try:
        reducer.fewer_nodes(survey, culprit.group)
        reducer.fewer_calls()
        reducer.open_sizes(survey, culprit.group)
        if plainest:
            reducer.plainer_ops()
        reducer.smaller_tensors()
    except OutOfTime:
        complete = False
    if (best := reducer.best) and best.variant and (outcome := bench.confirmed(best.variant)).verdict.is_finding:
        return Reduced(reducer.nodes, best.variant, outcome, complete, reducer.open_only, best.recipe, plainest)
    variant = bench.build(as_found)
    return Reduced(heads, variant, bench.confirmed(variant), complete, reducer.open_only, as_found)


class _Reducer:
    """It has its best so far at hand when the time runs out."""

    def __init__(self, bench: Bench, nodes: tuple[str, ...]) -> None:
        self._bench, self.nodes = bench, nodes
        self.best: Run | None = None
        self.open_only: bool | None = None

    def fewer_nodes(self, survey: Survey, group: Group) -> None:
        """Fold the arithmetic on constants and shapes. If the fault goes with it, that is where it lies."""
        heads = self.nodes
        if self._adopts(recipe_for(survey, group, unfolded=()), heads):
            return
        went_along = [node.name for node in recipe_for(survey, group).nodes if node.purpose != "constant"]
        static = [name for name in went_along if name in survey.anatomy.static]
        for name in static:
            if (alone := recipe_for_static(survey, name)) and self._adopts(alone, (name,)):
                return
        needed = static
        for spare in (None, *static) if static else ():
            recipe = recipe_for(survey, group, unfolded=[each for each in needed if each != spare])
            left = [node.name for node in recipe.nodes if node.name in needed]
            if self._adopts(recipe, (*left, *heads)):
                needed = left

    def fewer_calls(self) -> None:
        if self.best and (recipe := self.best.recipe).earlier:
            for earlier in ((), *((each,) for each in recipe.earlier[::-1] if len(recipe.earlier) > 1)):
                if self._shrinks_to(replace(recipe, earlier=earlier)):
                    return

    def open_sizes(self, survey: Survey, group: Group) -> None:
        """They stay open. If the fault needs them, it may lie in the arithmetic on them."""
        if not self.best or not (recipe := self.best.recipe).open_axes:
            return
        found, around = self.best.outcome.verdict, set(group)
        for _ in range(_FUSED_WITHIN):
            around |= survey.anatomy.consumers(around) | survey.anatomy.producers(around)
        # At fixed sizes a converter may fuse it with its neighbours, and never run the kernel that is wrong.
        for each in (recipe, recipe_for(survey, around)):
            fixed = self._bench.run(each.at_fixed_sizes()).outcome.verdict
            if fixed is Verdict.PASS or (fixed is Verdict.IMPRECISE and found is not fixed):
                self.open_only = True
                break
            self.open_only = False if fixed.is_finding else self.open_only
        static = [node for node in recipe.nodes if node.name in survey.anatomy.static and node.purpose == "compute"]
        for node in static if self.open_only and self.best.outcome.execution else ():
            alone = recipe_for_static(survey, node.name)
            if alone and (run := self._bench.run(alone)).outcome.verdict is Verdict.MISMATCH:
                self.best, self.nodes = run, (node.name,)
                return

    def plainer_ops(self) -> None:
        if self.best and self.best.recipe.open_axes and not self.open_only:
            self._shrinks_to(self.best.recipe.at_fixed_sizes())
        for run in ever_plainer(self._bench, self.best) if self.best else ():
            self.best = run

    def _adopts(self, recipe: Recipe, nodes: tuple[str, ...]) -> bool:
        if (run := self._bench.run(recipe)).outcome.verdict.is_finding:
            self.best, self.nodes = run, nodes
        return run.outcome.verdict.is_finding

    def smaller_tensors(self) -> None:
        if not self.best or not all(node.foldable for node in self.best.recipe.nodes):  # functions have shapes inside
            return
        if self.best.recipe.earlier:  # the sizes are what matters
            return
        recipe, wrong = self.best.recipe, worst_comparison(self.best.outcome)
        for each in axes_of(recipe):  # most faults need no size at all, so try that in one conversion
            recipe = self._valid(cropped(recipe, each, 1, wrong)) or recipe
        if recipe is not self.best.recipe and self._shrinks_to(recipe):
            return
        tried: set[Axis] = set()
        while axis := next((each for each in axes_of(self.best.recipe) if each not in tried), None):
            tried.add(axis)
            for length in axis.shorter:
                smaller = self._valid(cropped(self.best.recipe, axis, length, worst_comparison(self.best.outcome)))
                if smaller and self._shrinks_to(smaller):
                    tried.add(Axis(axis.place, length))
                    break

    def _valid(self, recipes: Iterable[Recipe]) -> Recipe | None:
        return next(filter(self._bench.is_valid, recipes), None)

    def _shrinks_to(self, recipe: Recipe) -> bool:
        assert self.best
        run = self._bench.run(recipe)
        if same := _is_the_same(run.outcome, self.best.outcome):
            self.best = run
        return same


def _is_the_same(outcome: Outcome, original: Outcome) -> bool:
    now, before = Reading.of(outcome), Reading.of(original)
    if (now.verdict, now.symptom) != (before.verdict, before.symptom):
        return False
    return _margin(outcome) >= min(_margin(original), _SAFE_MARGIN)


def _margin(outcome: Outcome) -> float:
    worst = worst_comparison(outcome)
    metrics = worst.metrics if worst else None
    if metrics and metrics.units and metrics.limit and not metrics.wrong_special:
        return metrics.units / metrics.limit
    return _SAFE_MARGIN
