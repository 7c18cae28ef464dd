"""Localise what is wrong with one result, reduce each fault, and write its reproducer."""

from pathlib import Path

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.diagnose.bench import Bench
from opverify.pipeline.diagnose.localisation import Located, localise
from opverify.pipeline.diagnose.neighbours import neighbours_of
from opverify.pipeline.diagnose.progress import Tell
from opverify.pipeline.diagnose.reduction import reduce
from opverify.pipeline.diagnose.reproducer import Reproducer
from opverify.pipeline.diagnose.search import Culprit
from opverify.pipeline.diagnose.slices import Survey
from opverify.pipeline.run.prepared import Prepared
from opverify.pipeline.spec.diagnoses import Diagnosis, Fault, Refusal
from opverify.pipeline.spec.results import Result
from opverify.pipeline.spec.verdicts import Verdict

_MOST_NAMED = 5
_OUT_OF_TIME = "Diagnosis ran out of time, so there may be more to find. Raise --diagnose-seconds."


class FaultFinder:
    def __init__(self, bench: Bench, result: Result, folder: Path, tell: Tell) -> None:
        self._bench, self._result, self._folder, self._tell = bench, result, folder, tell
        self._notes: list[str] = []
        self._named: set[tuple[str, ...]] = set()
        self._complete = True

    def diagnosed(self, prepared: Prepared) -> Result:
        located = localise(self._bench, prepared, self._result, self._tell)
        self._complete, to_locate = located.complete, self._bench.conversions
        declined = [_refusal(*pair) for pair in located.culprits if self._result.verdict is Verdict.UNSUPPORTED]
        faults: list[Fault] = []
        for number, (culprit, survey) in enumerate(() if declined else located.culprits):
            self._tell(f"reducing fault {number + 1} of {len(located.culprits)}", number / len(located.culprits))
            faults += filter(None, [self._fault(culprit, survey)])
        self._note_the_limits(located)
        diagnosis = Diagnosis(
            faults=tuple(faults),
            declined=tuple(declined),
            complete=self._complete,
            conversions=self._bench.conversions,
            reducing_conversions=self._bench.conversions - to_locate,
            seconds=self._bench.seconds_used,
        )
        groups = [fault.nodes for fault in faults] + [refusal.nodes for refusal in declined]
        result = self._result if self._complete else self._result.excused(_OUT_OF_TIME)
        return result.model_copy(
            update={
                "diagnosis": diagnosis,
                "culprits": tuple(dict.fromkeys(node for nodes in groups for node in nodes)),
                "reproducers": tuple(fault.reproducer for fault in faults if fault.reproducer),
                "notes": (*result.notes, *self._notes),
            }
        )

    def _fault(self, culprit: Culprit, survey: Survey) -> Fault | None:
        bench, reduced = self._bench, reduce(self._bench, survey, culprit)
        self._complete &= reduced.complete
        if (nodes := reduced.nodes) in self._named:  # arithmetic on constants shows in each part that reads it
            return None
        self._named.add(nodes)
        if not reduced.outcome.verdict.is_finding:
            self._notes.append(f"A slice of {_listed(nodes)} failed once, but not in a fresh process.")
            return None
        weights = None if bench.job.op else bench.count_weights(reduced.variant.graph)
        fault = Fault(
            nodes=nodes,
            ops=tuple(survey.anatomy.nodes[node].op for node in nodes),
            verdict=reduced.outcome.verdict,
            message=reduced.outcome.message,
            doubt=culprit.doubt or reduced.outcome.unrepeated or None,
            neighbours=neighbours_of(survey, nodes),
        )
        reproducer = Reproducer(bench.job, bench.spec, bench.target, self._result, fault, reduced, weights)
        try:
            folder = reproducer.write(self._folder)
        except (OSError, InvalidInput) as error:
            self._notes.append(f"The reproducer of {_listed(nodes)} could not be written: {error}")
            return fault
        return fault.model_copy(update={"reproducer": str(folder), "holds_weights": bool(weights)})

    def _note_the_limits(self, located: Located) -> None:
        if self._complete and not located.culprits:
            self._notes.append("Diagnosis found nothing: no slice of the graph went wrong as the case did.")
        if located.untested:
            self._notes.append(
                f"Neither blamed nor cleared, as no slice could be compared: {_listed(located.untested)}."
            )


def _refusal(culprit: Culprit, survey: Survey) -> Refusal:
    nodes = survey.anatomy.heads(culprit.named)
    ops = tuple(survey.anatomy.nodes[node].op for node in nodes)
    message = " ".join(filter(None, (culprit.reading.message, culprit.doubt)))
    return Refusal(nodes=nodes, ops=ops, message=message, alike=len(culprit.alike))


def _listed(nodes: tuple[str, ...]) -> str:
    more = f" and {len(nodes) - _MOST_NAMED:,} more" if len(nodes) > _MOST_NAMED else ""
    return ", ".join(nodes[:_MOST_NAMED]) + more
