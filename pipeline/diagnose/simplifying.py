"""From a slice that shows a fault to the plainest one that does, so that its findings all come to the same."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from opverify.pipeline.core.causes import Cause
from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.diagnose.bench import Bench, Run
from opverify.pipeline.diagnose.simplifications import ANY_CONSTANT, ANY_OP, next_guess
from opverify.pipeline.run.judgement import Outcome
from opverify.pipeline.spec.comparison import cause_among
from opverify.pipeline.spec.diagnoses import is_gross
from opverify.pipeline.spec.verdicts import Verdict

_OF_MEMORY = "SIGSEGV", "SIGBUS", "SIGABRT"


@dataclass(frozen=True)
class Symptom:
    stage: str
    cause: Cause
    signal: str | None

    @classmethod
    def of(cls, outcome: Outcome) -> Self:
        if failure := outcome.failure:
            return cls(outcome.stage, failure.cause, failure.signal)
        if outcome.verdict is Verdict.TIMEOUT:
            return cls(outcome.stage, Cause.TIMED_OUT, None)
        cause = cause_among((each for draw in outcome.draws for each in draw), outcome.verdict)
        # Whether garbage holds a NaN is luck, and the dtype and the data are among the conditions if they matter.
        is_plainly_wrong = cause in (None, Cause.WRONG_INTEGERS, Cause.WRONG_SPECIAL)
        return cls(outcome.stage, cause if cause and not is_plainly_wrong else Cause.WRONG_VALUES, None)


def ever_plainer(bench: Bench, run: Run) -> Iterator[Run]:
    """Raises OutOfTime."""
    tried = set() if run.outcome.stage == "convert" else {ANY_CONSTANT}  # later on, it would try the addition's kernel
    while run.outcome.verdict is not Verdict.TIMEOUT:  # each try would take as long
        try:
            guess = bench.ask(next_guess, run.recipe, sorted(tried))
        except InvalidInput:
            return
        if guess is None:
            return
        tried.add(guess[0])
        if _shows_the_same(plainer := bench.run(guess[1]), run, guess[0] in ANY_OP):
            yield (run := plainer)


def _shows_the_same(plainer: Run, run: Run, is_any_op: bool) -> bool:
    if not plainer.outcome.verdict.is_finding:
        return False
    symptoms = {Symptom.of(plainer.outcome), Symptom.of(run.outcome)}
    ops, own = ([node.op for node in each.recipe.ops] for each in (plainer, run))
    # One op's other symptom may be of another fault. But a kernel that strays in memory dies only now and then.
    may_vary = len(ops) > 1 or is_any_op or (ops == own and any(each.signal in _OF_MEMORY for each in symptoms))
    return len(symptoms) == 1 or (may_vary and all(is_gross(each.stage, each.cause, len(ops)) for each in symptoms))
