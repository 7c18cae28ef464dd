"""Localise what is wrong with one result, reduce each fault, and write its reproducer."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from opverify.pipeline.core.errors import InvalidInput, some_of
from opverify.pipeline.core.precision import Precision
from opverify.pipeline.diagnose.bench import Bench, OutOfTime
from opverify.pipeline.diagnose.building import count_weights
from opverify.pipeline.diagnose.identity import identified
from opverify.pipeline.diagnose.inside import Inside, goes_wrong_alike
from opverify.pipeline.diagnose.inspection import LookBack, Untold
from opverify.pipeline.diagnose.localisation import Found, has_unlike_calls, localise
from opverify.pipeline.diagnose.moments import Moment
from opverify.pipeline.diagnose.neighbours import neighbours_of
from opverify.pipeline.diagnose.progress import Tell
from opverify.pipeline.diagnose.reduction import Reduced, reduce
from opverify.pipeline.diagnose.replaying import shortened
from opverify.pipeline.diagnose.reproducer import Reproducer
from opverify.pipeline.layers.slices import Survey
from opverify.pipeline.run.judgement import Outcome
from opverify.pipeline.run.prepared import Prepared, Variant
from opverify.pipeline.sandbox.past import FRESH
from opverify.pipeline.spec.diagnoses import Diagnosis, Fault, Refusal
from opverify.pipeline.spec.fidelity import LayerFidelity
from opverify.pipeline.spec.op_cases import RANDOM_GRAPH
from opverify.pipeline.spec.results import Result
from opverify.pipeline.spec.verdicts import Verdict
from opverify.pipeline.targets.base import Artifact
from opverify.pipeline.targets.registry import converting_anew

_OUT_OF_TIME = "Diagnosis ran out of time, so there may be more to find. Raise --diagnose-seconds."
_IN_NO_SLICE = "Diagnosis found nothing: no slice of the graph went wrong as the case did."
_ADDS_UP = "No slice of the graph loses as much alone, so the loss adds up over its layers."
_AT_FIXED_SIZES: dict[bool | None, list[str]] = {
    True: ["It needs open sizes, and goes away at fixed ones."],
    False: ["It is there at fixed sizes too."],
}


class FaultFinder:
    def __init__(self, bench: Bench, result: Result, folder: Path, tell: Tell) -> None:
        self._bench, self._result, self._folder, self._tell = bench, result, folder, tell
        self._faults: list[Fault] = []
        self._declined: list[Refusal] = []
        self._notes: list[str] = []
        self._named: set[tuple[str | None, tuple[str, ...]]] = set()
        self._complete, self._reducing = True, 0
        # Nobody needs its very ops, and whatever else is wrong in it will come up in another.
        self._is_random = result.op == RANDOM_GRAPH

    def diagnosed(self, prepared: Prepared) -> Result:
        if wrong := [each for each in getattr(self._result.fidelity, "layers", ()) if each.is_unfaithful]:
            self._in_layers(prepared, wrong)
        elif self._bench.target.is_supplied:
            self._in_the_file(prepared)
        elif not self._in_slices(prepared) and self._complete:
            is_a_loss = self._result.verdict is Verdict.IMPRECISE and self._result.fidelity
            self._notes.append(_ADDS_UP if is_a_loss else _IN_NO_SLICE)
            self._as_a_whole(prepared)
        diagnosis = Diagnosis(
            faults=tuple(self._faults),
            declined=tuple(self._declined),
            complete=self._complete,
            conversions=self._bench.conversions,
            reducing_conversions=self._reducing,
            seconds=self._bench.seconds_used,
        )
        found: list[Fault | Refusal] = [*self._faults, *self._declined]
        culprits = (f"{each.signature}/{node}" if each.signature else node for each in found for node in each.nodes)
        result = self._result if self._complete else self._result.excused(_OUT_OF_TIME)
        return result.model_copy(
            update={
                "diagnosis": diagnosis,
                "culprits": tuple(dict.fromkeys(culprits)),
                "reproducers": tuple(dict.fromkeys(fault.reproducer for fault in self._faults if fault.reproducer)),
            }
        ).noted(*self._notes)

    def _in_layers(self, prepared: Prepared, wrong: Sequence[LayerFidelity]) -> None:
        """They are named already. Slices may narrow them down, and else only the whole can be reproduced."""
        bench, spec = self._bench, self._bench.spec
        shows = any(each.verdict.is_finding for each in self._result.outputs)
        for variant in prepared.variants if shows else ():
            artifact, seen = bench.tried(variant, bench.job.case.timeout, FRESH)
            if not (artifact and seen.execution and seen.verdict.is_finding):
                continue
            if artifact.supplied:
                self._as_converted_anew(replace(prepared, variants=(variant,)), seen, seen.execution.precision)
                bench.turn_to(spec)
            else:
                self._in_slices(replace(prepared, variants=(variant,)))
            sliced = {node for fault in self._faults for node in fault.nodes}
            if rest := [_unfaithful(each) for each in wrong if sliced.isdisjoint(each.nodes)]:
                reduced = Reduced((), *shortened(bench, variant, artifact, seen))
                nodes = tuple(node for each in rest for node in each.nodes)
                whole = _whole(reduced, artifact.supplied).model_copy(update={"nodes": nodes})
                own, file = (None, artifact) if artifact.supplied else (variant, None)
                self._faults += self._reproduced(rest, whole, reduced, own, file)
            return
        self._faults += map(_unfaithful, wrong)
        self._notes.append("There is no reproducer, since the fault does not show in the outputs alone.")

    def _in_slices(self, prepared: Prepared) -> bool:
        located = localise(self._bench, prepared, self._result, self._tell, first_only=self._is_random)
        self._complete &= located.complete
        to_locate = self._bench.conversions
        for number, found in enumerate(located.found):
            if self._result.verdict is Verdict.UNSUPPORTED:
                self._declined.append(_refusal(found))
            else:
                self._tell(f"reducing fault {number + 1} of {len(located.found)}", number / len(located.found))
                self._reduce(found)
        self._reducing += self._bench.conversions - to_locate
        self._note_unclear(located.untested, "no slice could be compared")
        return bool(located.found)

    def _reduce(self, found: Found) -> None:
        reduced = reduce(self._bench, found.survey, found.culprit, plainest=self._is_random)
        self._complete &= reduced.complete
        nodes, outcome = reduced.nodes, reduced.outcome
        if (key := (found.moment.signature, nodes)) in self._named:  # arithmetic on constants shows in each reader
            return
        self._named.add(key)
        if outcome.verdict.is_finding:
            doubt = found.culprit.doubt or outcome.unrepeated
            fault = _fault(found.survey, found.moment, nodes, outcome, doubt, reduced.open_only)
            fault = identified(self._bench, fault, reduced)
            ops = reduced.recipe.ops if reduced.recipe and reduced.is_plainest else ()
            own = {"nodes": tuple(each.name for each in ops), "ops": tuple(each.op for each in ops), "doubt": None}
            self._faults += self._reproduced([fault], fault.model_copy(update=own) if ops else fault, reduced)
        else:
            self._notes.append(f"A slice of {some_of(nodes)} failed once, but not in a fresh process.")

    def _as_a_whole(self, prepared: Prepared) -> None:
        """An error may be within the budget of every step, and add up. Or it needs more calls than a slice gets."""
        if self._result.verdict.is_finding and any(map(has_unlike_calls, prepared.variants)):
            for variant, artifact, seen in self._going_wrong(prepared):
                reduced = Reduced((), *shortened(self._bench, variant, artifact, seen))
                whole = _whole(reduced, of_a_file=False)
                self._faults += self._reproduced([whole], whole, reduced, variant)

    def _going_wrong(self, prepared: Prepared) -> Iterator[tuple[Variant, Artifact, Outcome]]:
        """Each signature's first variant that does so as the case did, in a fresh process."""
        done: set[str | None] = set()
        for variant in (each for each in prepared.variants if each.graph.signature not in done):
            artifact, seen = self._bench.tried(variant, self._bench.job.case.timeout, FRESH)
            if artifact and seen.verdict is self._result.verdict:
                done.add(variant.graph.signature)
                yield variant, artifact, seen

    def _in_the_file(self, prepared: Prepared) -> None:
        bench, spec, went_wrong = self._bench, self._bench.spec, False
        for variant, artifact, seen in self._going_wrong(prepared):
            went_wrong, before = True, len(self._faults)
            precision = (seen.execution or artifact.contents).precision
            self._as_converted_anew(replace(prepared, variants=(variant,)), seen, precision)
            bench.turn_to(spec)
            if seen.execution and self._faults[before:]:
                continue
            reduced = Reduced((), *shortened(bench, variant, artifact, seen))
            faults = self._among_inner_tensors(reduced, artifact) if reduced.outcome.execution else []
            whole = _whole(reduced, of_a_file=True)
            doubts = " ".join(dict.fromkeys(each.doubt for each in faults if each.doubt))
            named = {"nodes": tuple(node for each in faults for node in each.nodes), "doubt": doubts or None}
            reported = whole.model_copy(update=named)
            self._faults[before:before] = self._reproduced(faults or [whole], reported, reduced, file=artifact)
        if not went_wrong:
            self._notes.append("Diagnosis found nothing: in a fresh process the file did not go wrong as it had.")

    def _as_converted_anew(self, prepared: Prepared, seen: Outcome, precision: Precision) -> None:
        """Slices speak for a file only if our own conversion goes wrong as it does."""
        bench = self._bench
        if prepared.variants[0].graph.format not in bench.target.formats:
            return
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

    def _among_inner_tensors(self, reduced: Reduced, artifact: Artifact) -> list[Fault]:
        self._tell("reading the file's inner tensors", 0)
        causes = []
        try:
            inspection = LookBack(self._bench, reduced.variant, artifact, reduced.place)
            for place in inspection.suspects():
                inside = Inside(self._bench, inspection, place, reduced.outcome)
                try:
                    found = inside.differences()
                except Untold as why:
                    causes.append(why)
                    continue
                self._note_unclear(inside.unclear, "they are only a little off or could not be compared")
                return [_fault(inside.survey, inside.moment, *each) for each in found]
        except OutOfTime:
            self._complete = False
            return []
        except Untold as why:
            causes.append(why)
        self._notes.append(f"No node could be named: {causes[0]}")
        return []

    def _reproduced(
        self,
        faults: list[Fault],
        reported: Fault,
        reduced: Reduced,
        whole: Variant | None = None,
        file: Artifact | None = None,
    ) -> list[Fault]:
        """The faults of a file share one folder, since it holds the whole model."""
        bench = self._bench
        weights = None if bench.job.op else bench.ask(count_weights, reduced.variant.graph)
        starts_converted = bench.target.converter_is_ours or (bench.target.emulated_cpu and not file)
        converted = bench.converted(whole or reduced.variant) if starts_converted else None
        reproducer = Reproducer(
            bench.job, bench.spec, bench.target, self._result, reported, reduced, weights, file, whole, converted
        )
        try:
            written = {"reproducer": str(reproducer.write(self._folder)), "holds_weights": bool(weights or file)}
        except (OSError, InvalidInput) as error:
            self._notes.append(f"The reproducer of {some_of(reported.nodes) or 'it'} could not be written: {error}")
            return faults
        compared = tuple(port.tensor for port in reduced.variant.graph.outputs)
        return [fault.model_copy(update={**written, "compared": compared}) for fault in faults]

    def _note_unclear(self, nodes: tuple[str, ...], cause: str) -> None:
        if nodes:
            self._notes.append(f"Neither blamed nor cleared, as {cause}: {some_of(nodes)}.")


def _fault(
    survey: Survey,
    moment: Moment,
    nodes: tuple[str, ...],
    outcome: Outcome,
    doubt: str | None,
    open_only: bool | None = None,
) -> Fault:
    draw = moment.draw
    more = [*[f"That is in {draw.label}."] * bool(draw.step), *_AT_FIXED_SIZES.get(open_only, ())]
    return Fault(
        nodes=nodes,
        ops=tuple(survey.anatomy.nodes[node].op for node in nodes),
        verdict=outcome.verdict,
        message=" ".join([f"{outcome.message.rstrip('.')}.", *more]) if more else outcome.message,
        doubt=doubt or None,
        neighbours=neighbours_of(survey, nodes),
        signature=moment.signature,
        step=draw.step or None,
        open_sizes_only=open_only,
    )


def _unfaithful(layer: LayerFidelity) -> Fault:
    doubt = f"One or more of these {len(layer.nodes):,} nodes differ: no tensor between them was pinned down."
    return Fault(
        nodes=layer.nodes,
        ops=layer.ops,
        verdict=Verdict.MISMATCH,
        message=layer.remark,
        doubt=doubt if len(layer.nodes) > 1 else None,
    )


def _whole(reduced: Reduced, of_a_file: bool) -> Fault:
    moment, outcome = Moment(reduced.variant, reduced.place % len(reduced.variant.draws)), reduced.outcome
    where = {"signature": moment.signature, "step": moment.draw.step or None, "whole": "file" if of_a_file else "model"}
    return Fault(nodes=(), ops=(), verdict=outcome.verdict, message=outcome.message).model_copy(update=where)


def _refusal(found: Found) -> Refusal:
    culprit, anatomy = found.culprit, found.survey.anatomy
    nodes = anatomy.heads(culprit.named)
    ops = tuple(anatomy.nodes[node].op for node in nodes)
    message = " ".join(filter(None, (culprit.reading.message, culprit.doubt)))
    return Refusal(nodes=nodes, ops=ops, message=message, alike=len(culprit.alike), signature=found.moment.signature)
