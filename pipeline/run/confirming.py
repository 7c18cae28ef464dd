"""When a finding is converted and executed again, wherever that happens. What was seen once is never a pass.

1. What a used process gave must come from a fresh one too.
2. Then the graph is converted and executed once more, in fresh processes. That tells whether the finding repeats.

Converting and executing are steps of their own, so that they can take turns on two hosts.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

from opverify.pipeline.core.errors import Failure
from opverify.pipeline.run.judgement import Outcome
from opverify.pipeline.run.stages import Conversion
from opverify.pipeline.sandbox.past import FRESH, Past
from opverify.pipeline.spec.verdicts import Verdict

_FRESH_TRIES = 2

Convert: TypeAlias = Callable[[Past | None], tuple[Conversion, Past]]
Execute: TypeAlias = Callable[[Conversion, Past | None], tuple[Outcome, Past]]  # and judge


@dataclass(frozen=True)
class Course:
    """How far one size of a case has come on one target."""

    conversion: Conversion | None = None  # it is waiting to be executed
    outcome: Outcome | None = None
    is_settled: bool = False


def after_converting(course: Course, convert: Convert) -> Course:
    if course.is_settled:
        return course
    conversion, past = convert(FRESH if course.outcome else None)
    if not isinstance(conversion.answer, Failure):
        return replace(course, conversion=conversion)

    def again(past: Past) -> Outcome:
        return _outcome_of(convert(past)[0])

    seen = _outcome_of(conversion)
    if course.outcome:
        seen = _weighed(course.outcome, seen)
    elif seen.verdict.is_finding:
        seen = _weighed(seen, again(FRESH)) if past.is_fresh else _from_a_fresh_process(seen, past, again)
    return Course(outcome=seen, is_settled=True)


def after_executing(course: Course, execute: Execute) -> Course:
    if (conversion := course.conversion) is None:
        return course
    seen, past = execute(conversion, FRESH if course.outcome else None)
    if course.outcome:
        return Course(outcome=_weighed(course.outcome, seen), is_settled=True)
    if seen.verdict.is_finding and not past.is_fresh:
        seen = _from_a_fresh_process(seen, past, lambda past: execute(conversion, past)[0])
    return Course(outcome=seen, is_settled=not seen.verdict.is_finding or bool(seen.unrepeated))


def settled(convert: Convert, execute: Execute) -> Outcome:
    """Where both can be done."""
    course = Course()
    while not (course.is_settled and course.outcome):
        course = after_executing(after_converting(course, convert), execute)
    return course.outcome


def with_a_spare(course: Course, spare: Conversion, execute: Execute) -> Course:
    """Where the second conversion was made and executed unasked, what it shows counts even if the first passed."""
    first = after_executing(course, execute)
    second = after_executing(
        after_converting(Course() if first.is_settled else first, lambda _: (spare, FRESH)), execute
    )
    if not first.is_settled:
        return second
    if first.outcome and second.outcome and second.outcome.verdict.is_finding:
        return Course(outcome=_weighed(second.outcome, first.outcome), is_settled=True)
    return first


def _from_a_fresh_process(seen: Outcome, past: Past, again: Callable[[Past], Outcome]) -> Outcome:
    for tries in range(_FRESH_TRIES):
        if (fresh := again(FRESH)).verdict is Verdict.ERROR:
            return _cut_short(seen, fresh)
        if fresh.verdict.is_finding:
            return replace(fresh, unrepeated="It is intermittent: two runs in three had it.") if tries else fresh
    if (replayed := again(past)).verdict.is_finding:
        cause = "It is intermittent: it comes back only in a process that has run the earlier cases too."
        return replace(replayed, unrepeated=cause)
    message = f"A process that had run other cases gave {seen.verdict} ({seen.message.rstrip('.')})"
    doubt = "It did not repeat, in fresh processes or after those cases."
    return replace(seen, verdict=Verdict.INCONCLUSIVE, message=message, unrepeated=doubt)


def _weighed(seen: Outcome, again: Outcome) -> Outcome:
    """`seen` is a finding of a fresh process, and `again` comes from another conversion."""
    if again.verdict is Verdict.ERROR:
        cause = f"It could not be tried again: {again.message}"
        return replace(seen, unrepeated=cause) if seen.draws else _cut_short(seen, again)
    if again.verdict is Verdict.IMPRECISE and seen.verdict is not Verdict.IMPRECISE:
        return replace(seen, unrepeated="It is intermittent: another run was only imprecise.")
    if again.verdict.is_finding and again.stage == seen.stage:
        return again
    other = f"gave {again.verdict}" if again.verdict.is_finding else "did not have it"
    return replace(seen, unrepeated=f"It is intermittent: another conversion, in fresh processes, {other}.")


def _cut_short(seen: Outcome, error: Outcome) -> Outcome:
    """The finding may have been the device going away."""
    message = f"{error.message} Before that, a run gave {seen.verdict}."
    return replace(error, message=message, log=seen.log + error.log)


def _outcome_of(conversion: Conversion) -> Outcome:
    if isinstance(conversion.answer, Failure):
        return Outcome.of(conversion.answer, "convert", conversion.log)
    return Outcome(Verdict.PASS, "", "convert")
