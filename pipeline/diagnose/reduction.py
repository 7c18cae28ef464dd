"""From the parts at fault to the smallest graph and tensors that show the same symptom."""

from dataclasses import dataclass

from opverify.pipeline.diagnose.anatomy import COPIES
from opverify.pipeline.diagnose.bench import Bench, OutOfTime, Run
from opverify.pipeline.diagnose.cropping import Axis, axes_of, cropped
from opverify.pipeline.diagnose.readings import Reading, worst_comparison
from opverify.pipeline.diagnose.search import Culprit
from opverify.pipeline.diagnose.slices import Survey, recipe_for
from opverify.pipeline.judgement import Outcome
from opverify.pipeline.prepared import Variant
from opverify.pipeline.spec.verdicts import Verdict

_SAFE_MARGIN = 2  # times the limit; a fault that is barely past it might not show on a maintainer's machine


@dataclass(frozen=True)
class Reduced:
    variant: Variant
    outcome: Outcome  # no finding, if the fault does not show in a fresh process
    accomplices: tuple[str, ...] = ()  # nodes on constants and shapes, without which the fault goes away
    complete: bool = True


def reduce(bench: Bench, survey: Survey, culprit: Culprit) -> Reduced:
    as_found = recipe_for(survey, culprit.group)
    if culprit.reading.verdict is Verdict.TIMEOUT:  # each further try would take as long
        return Reduced(bench.build(as_found), Outcome(Verdict.TIMEOUT, culprit.reading.message, "execute"))
    shrinker, complete = _Shrinker(bench), True
    accomplices: tuple[str, ...] = ()
    try:
        if (folded := bench.run(recipe_for(survey, culprit.group, folded=True))).outcome.verdict.is_finding:
            shrinker.shrink(folded)
        else:
            aside = (node for node in as_found.nodes if node.name in survey.anatomy.static)
            accomplices = tuple(node.name for node in aside if node.op not in ("Const", *COPIES))
    except OutOfTime:
        complete = False
    smallest = shrinker.best and shrinker.best.variant
    if smallest and (outcome := bench.confirmed(smallest)).verdict.is_finding:
        return Reduced(smallest, outcome, complete=complete)
    variant = bench.build(as_found)
    return Reduced(variant, bench.confirmed(variant), accomplices, complete)


class _Shrinker:
    def __init__(self, bench: Bench) -> None:
        self._bench = bench
        self.best: Run | None = None

    def shrink(self, run: Run) -> None:
        self.best = run
        if not all(node.foldable for node in run.recipe.nodes):  # a function has shapes of its own inside
            return
        tried: set[Axis] = set()
        while axis := next((each for each in axes_of(self.best.recipe) if each not in tried), None):
            tried.add(axis)
            for length in axis.shorter:
                if smaller := self._at(self.best, axis, length):
                    self.best = smaller
                    tried.add(Axis(axis.place, length))
                    break

    def _at(self, run: Run, axis: Axis, length: int) -> Run | None:
        tries = map(self._bench.run, cropped(run.recipe, axis, length, worst_comparison(run.outcome)))
        valid = next((each for each in tries if each.variant), None)
        return valid if valid and _is_the_same(valid.outcome, run.outcome) else None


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
