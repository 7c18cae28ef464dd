"""Localise what is wrong with one result, reduce each fault, and write its reproducer."""

from dataclasses import replace
from pathlib import Path

from opverify.pipeline.core.errors import InvalidInput, some_of
from opverify.pipeline.core.precision import Precision
from opverify.pipeline.diagnose.bench import Bench, OutOfTime
from opverify.pipeline.diagnose.building import count_weights
from opverify.pipeline.diagnose.inside import Inside, Untold, goes_wrong_alike
from opverify.pipeline.diagnose.localisation import localise
from opverify.pipeline.diagnose.neighbours import neighbours_of
from opverify.pipeline.diagnose.progress import Tell
from opverify.pipeline.diagnose.reduction import Reduced, reduce
from opverify.pipeline.diagnose.reproducer import Reproducer
from opverify.pipeline.diagnose.search import Culprit
from opverify.pipeline.diagnose.slices import Survey
from opverify.pipeline.run.judgement import Outcome
from opverify.pipeline.run.prepared import Prepared, Variant
from opverify.pipeline.sandbox.past import FRESH
from opverify.pipeline.spec.diagnoses import Diagnosis, Fault, Refusal
from opverify.pipeline.spec.results import Result
from opverify.pipeline.spec.verdicts import Verdict
from opverify.pipeline.targets.base import Artifact
from opverify.pipeline.targets.registry import converting_anew

_OUT_OF_TIME = "Diagnosis ran out of time, so there may be more to find. Raise --diagnose-seconds."


class FaultFinder:
    def __init__(self, bench: Bench, result: Result, folder: Path, tell: Tell) -> None:
        self._bench, self._result, self._folder, self._tell = bench, result, folder, tell
        self._faults: list[Fault] = []
        self._declined: list[Refusal] = []
        self._notes: list[str] = []
        self._named: set[tuple[str, ...]] = set()
        self._complete, self._reducing = True, 0

    def diagnosed(self, prepared: Prepared) -> Result:
        if self._bench.target.is_supplied:
            self._in_the_file(prepared)
        elif not self._in_slices(prepared) and self._complete:
            self._notes.append("Diagnosis found nothing: no slice of the graph went wrong as the case did.")
        diagnosis = Diagnosis(
            faults=tuple(self._faults),
            declined=tuple(self._declined),
            complete=self._complete,
            conversions=self._bench.conversions,
            reducing_conversions=self._reducing,
            seconds=self._bench.seconds_used,
        )
        groups = [fault.nodes for fault in self._faults] + [refusal.nodes for refusal in self._declined]
        result = self._result if self._complete else self._result.excused(_OUT_OF_TIME)
        return result.model_copy(
            update={
                "diagnosis": diagnosis,
                "culprits": tuple(dict.fromkeys(node for nodes in groups for node in nodes)),
                "reproducers": tuple(dict.fromkeys(fault.reproducer for fault in self._faults if fault.reproducer)),
            }
        ).noted(*self._notes)

    def _in_slices(self, prepared: Prepared) -> bool:
        located = localise(self._bench, prepared, self._result, self._tell)
        self._complete, to_locate = located.complete, self._bench.conversions
        self._declined = [_refusal(*pair) for pair in located.culprits if self._result.verdict is Verdict.UNSUPPORTED]
        for number, (culprit, survey) in enumerate(() if self._declined else located.culprits):
            self._tell(f"reducing fault {number + 1} of {len(located.culprits)}", number / len(located.culprits))
            self._reduce(culprit, survey)
        self._reducing = self._bench.conversions - to_locate
        self._note_unclear(located.untested, "no slice could be compared")
        return bool(located.culprits)

    def _reduce(self, culprit: Culprit, survey: Survey) -> None:
        reduced = reduce(self._bench, survey, culprit)
        self._complete &= reduced.complete
        if (nodes := reduced.nodes) in self._named:  # arithmetic on constants shows in each part that reads it
            return
        self._named.add(nodes)
        if reduced.outcome.verdict.is_finding:
            fault = _fault(survey, nodes, reduced.outcome, culprit.doubt or reduced.outcome.unrepeated)
            self._faults += self._reproduced([fault], fault, reduced)
        else:
            self._notes.append(f"A slice of {some_of(nodes)} failed once, but not in a fresh process.")

    def _in_the_file(self, prepared: Prepared) -> None:
        bench, spec = self._bench, self._bench.spec
        for variant in prepared.variants:
            artifact, seen = bench.tried(variant, bench.job.case.timeout, FRESH)
            if artifact and seen.verdict is self._result.verdict:
                break
        else:
            self._notes.append("Diagnosis found nothing: in a fresh process the file did not go wrong as it had.")
            return
        precision = (seen.execution or artifact.contents).precision
        self._as_converted_anew(replace(prepared, variants=(variant,)), seen, precision)
        bench.turn_to(spec)
        if seen.execution and self._faults:
            return
        faults = self._among_inner_tensors(variant, artifact, seen) if seen.execution else []
        whole = Fault(nodes=(), ops=(), verdict=seen.verdict, message=seen.message)
        doubts = " ".join(dict.fromkeys(each.doubt for each in faults if each.doubt))
        named = {"nodes": tuple(node for each in faults for node in each.nodes), "doubt": doubts or None}
        reported = whole.model_copy(update=named)
        self._faults[:0] = self._reproduced(faults or [whole], reported, Reduced((), variant, seen), artifact)

    def _as_converted_anew(self, prepared: Prepared, seen: Outcome, precision: Precision) -> None:
        """Slices speak for a file only if our own conversion goes wrong as it does."""
        bench = self._bench
        for spec in (converting_anew(bench.spec, precision), converting_anew(bench.spec, "float32")):
            bench.turn_to(spec)
            _, anew = bench.tried(prepared.variants[0], bench.job.case.timeout)
            if anew.verdict is not Verdict.INVALID:  # as it is where we cannot quantise
                break
        ours = f"Converted anew for {spec.text}, the source"
        if not goes_wrong_alike(prepared.variants[0], seen, anew):
            other = "passes" if anew.verdict is Verdict.PASS else f"gives {anew.verdict}, and not what the file does"
            self._notes.append(f"{ours} {other}.")
            return
        self._in_slices(prepared)
        same = "gives the file's wrong values" if seen.execution else "fails alike, though perhaps for another cause"
        self._notes.append(f"{ours} {same}. The slices were converted anew too, and not cut from the file.")

    def _among_inner_tensors(self, variant: Variant, artifact: Artifact, seen: Outcome) -> list[Fault]:
        self._tell("reading the file's inner tensors", 0)
        try:
            inside = Inside(self._bench, variant, artifact, seen)
            found = inside.differences()
        except OutOfTime:
            self._complete = False
        except Untold as why:
            self._notes.append(f"No node could be named: {why}")
        else:
            self._note_unclear(inside.unclear, "they are only a little off or could not be compared")
            return [_fault(inside.survey, *each) for each in found]
        return []

    def _reproduced(
        self, faults: list[Fault], reported: Fault, reduced: Reduced, file: Artifact | None = None
    ) -> list[Fault]:
        """The faults of a file share one folder, since it holds the whole model."""
        bench = self._bench
        weights = None if bench.job.op else bench.ask(count_weights, reduced.variant.graph)
        reproducer = Reproducer(bench.job, bench.spec, bench.target, self._result, reported, reduced, weights, file)
        try:
            written = {"reproducer": str(reproducer.write(self._folder)), "holds_weights": bool(weights or file)}
        except (OSError, InvalidInput) as error:
            self._notes.append(f"The reproducer of {some_of(reported.nodes) or 'it'} could not be written: {error}")
            return faults
        return [fault.model_copy(update=written) for fault in faults]

    def _note_unclear(self, nodes: tuple[str, ...], cause: str) -> None:
        if nodes:
            self._notes.append(f"Neither blamed nor cleared, as {cause}: {some_of(nodes)}.")


def _fault(survey: Survey, nodes: tuple[str, ...], outcome: Outcome, doubt: str | None) -> Fault:
    return Fault(
        nodes=nodes,
        ops=tuple(survey.anatomy.nodes[node].op for node in nodes),
        verdict=outcome.verdict,
        message=outcome.message,
        doubt=doubt or None,
        neighbours=neighbours_of(survey, nodes),
    )


def _refusal(culprit: Culprit, survey: Survey) -> Refusal:
    nodes = survey.anatomy.heads(culprit.named)
    ops = tuple(survey.anatomy.nodes[node].op for node in nodes)
    message = " ".join(filter(None, (culprit.reading.message, culprit.doubt)))
    return Refusal(nodes=nodes, ops=ops, message=message, alike=len(culprit.alike))
