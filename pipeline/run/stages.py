"""The stages of one job, in order: prepare, then for each target convert, execute and judge."""

import contextlib
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import TypeAlias

from opverify.pipeline.core.errors import InvalidInput, OpverifyError, Unavailable, Unsupported
from opverify.pipeline.core.precision import PRECISIONS, Precision
from opverify.pipeline.core.sources import hash_sources
from opverify.pipeline.run.cache import Cache
from opverify.pipeline.run.cache_keys import conversion_key, prepared_key
from opverify.pipeline.run.children import Children
from opverify.pipeline.run.confirming import Attempt, confirm
from opverify.pipeline.run.exclusion import MachineLock
from opverify.pipeline.run.judgement import Outcome, judge_variant
from opverify.pipeline.run.plan import paths_of
from opverify.pipeline.run.prepared import Prepared, Variant
from opverify.pipeline.run.summary import failed, summarise
from opverify.pipeline.sandbox.past import Past
from opverify.pipeline.sandbox.sandbox import Answer, Arguments, ChildDied, DeadlinePassed, OutOfMemory, Sandbox
from opverify.pipeline.spec.jobs import Job, runs_user_code
from opverify.pipeline.spec.results import Result
from opverify.pipeline.spec.targets import TargetSpec
from opverify.pipeline.spec.verdicts import Verdict
from opverify.pipeline.targets import halves
from opverify.pipeline.targets.base import Artifact, Declaration, FileInputs, Target
from opverify.pipeline.targets.blame import excuse_in
from opverify.pipeline.targets.command.target import Command
from opverify.pipeline.targets.failures import verdict_for
from opverify.pipeline.targets.halves import Execution
from opverify.pipeline.targets.registry import build_target, refuse_unless_allowed
from opverify.pipeline.targets.timing import time_execution

_LEAST_PREPARE_SECONDS = 600
_LOG_LENGTH = 32_000
_REMEMBERED_SECONDS = 60  # a worker outlives a toolchain's upgrade

Then: TypeAlias = Callable[[Artifact], Outcome]  # what is done with a conversion


@dataclass(frozen=True)
class _Conversion:
    """As the cache keeps it."""

    answer: Artifact | Unsupported
    log: str


class Stages:
    """For one thread."""

    def __init__(self, children: Children, cache: Cache, machine: MachineLock) -> None:
        self.children, self._cache, self._machine = children, cache, machine
        self._versions: dict[str, tuple[float, Mapping[str, str]]] = {}
        self._log = ""
        self._pasts: dict[Sandbox, Past] = {}  # of each child that this attempt has called, from before it did

    def close(self) -> None:
        self.children.close()
        self._machine.close()

    def verify(self, job: Job) -> Iterator[Result]:
        self._isolate_user_code(job)
        with self._machine.shared():
            yield from self._verify(job)
        self._isolate_user_code(job)

    def _isolate_user_code(self, job: Job) -> None:
        """A child remembers which ops it did not know, and what it has loaded cannot be unloaded."""
        if runs_user_code(job.case):
            self.children.renew()

    def _verify(self, job: Job) -> Iterator[Result]:
        targets: dict[str, Target] = {}
        declared = []
        for spec in job.targets:
            try:
                if not job.trusted:
                    refuse_unless_allowed(spec)
                target = targets[spec.text] = build_target(spec)
                self.children.warm_up(target)
                declared.append((spec, self.declaration(target)))
            except OpverifyError as error:  # it was planned elsewhere, with another targets file
                yield Result.of(job, spec, Verdict.ERROR, str(error), stage="prepare")
            except Exception as error:  # noqa: BLE001  (no one target may end a run)
                yield failed(job, spec, error, "prepare")
        for specs, needs in _sharing(declared):
            try:
                prepared = self.prepare(job, needs.precisions, needs.inputs)
            except Exception as error:  # noqa: BLE001  (nor one case)
                log = self.children.reference().log
                yield from (failed(job, spec, error, "prepare", log) for spec in specs)
                continue
            for spec in specs:
                try:
                    result = self._result(job, spec, targets[spec.text], prepared, needs)
                except Exception as error:  # noqa: BLE001  (nor one result)
                    result = failed(job, spec, error, "judge")
                yield result

    def grouped(self, job: Job) -> Iterator[tuple[list[TargetSpec], Declaration]]:
        """The job's targets as they share prepared cases, and what each of those must offer."""
        return _sharing([(spec, self.declaration(build_target(spec))) for spec in job.targets])

    def declaration(self, target: Target) -> Declaration:
        """A device may not honour a narrower precision, so float32 is always among them."""
        try:
            if target.is_supplied:  # a user's file is read only in a child
                declared = self.children.converter(target).call(
                    type(target).declaration, target, timeout=_LEAST_PREPARE_SECONDS
                )
            else:
                declared = target.declaration()
        except OpverifyError:  # converting or loading it will say what is wrong
            declared = Declaration(frozenset([target.declared_precision]))
        return replace(declared, precisions=declared.precisions | {"float32"})

    def _result(self, job: Job, spec: TargetSpec, target: Target, prepared: Prepared, needs: Declaration) -> Result:
        cached = not job.timing  # a conversion that is timed must find its converter warm
        start = time.perf_counter()
        outcomes = [self.confirmed(job, spec, target, variant, cached) for variant in prepared.variants]
        seconds = time.perf_counter() - start
        ran_in = {each.execution.precision for each in outcomes if each.execution}
        if unforeseen := ran_in.intersection(PRECISIONS) - needs.precisions:
            needs = replace(needs, precisions=needs.precisions | unforeseen)
            return self._result(job, spec, target, self.prepare(job, needs.precisions, needs.inputs), needs)
        result = summarise(job, spec, target, prepared, outcomes, seconds, self.versions(job, target))
        return self._timed(job, target, prepared.variants[0], result) if job.timing and outcomes[0].draws else result

    def _timed(self, job: Job, target: Target, variant: Variant, result: Result) -> Result:
        if not target.runs_here:
            return result
        try:
            with self._machine.alone():
                start = time.perf_counter()
                artifact = self.convert(job, target, variant)
                convert_ms = (time.perf_counter() - start) * 1000
                timing = self._half(
                    job, target, "runtime", time_execution, target, artifact, variant.inputs[0], convert_ms
                )
        except OpverifyError as error:
            return result.noted(f"It could not be timed. {error}")
        return result.model_copy(update={"timing": timing})

    def prepare(self, job: Job, precisions: Collection[Precision], file_inputs: FileInputs | None = None) -> Prepared:
        sources = hash_sources(paths_of(job.case))
        key = prepared_key(job, sources, precisions, file_inputs or {})
        if key is None or not (prepared := self._cache.get(key, Prepared)):
            prepared = self.with_tensorflow(_prepare, job, precisions, file_inputs or {}, timeout=job.case.timeout)
            if key is not None:
                self._cache.put(key, prepared)
        return replace(prepared, files=sources)

    def with_tensorflow(
        self, function: Callable[[*Arguments], Answer], *arguments: *Arguments, timeout: float
    ) -> Answer:
        """Call a function in the reference's child, whose death is no finding against any target."""
        sandbox = self.children.reference()
        try:
            return sandbox.call(function, *arguments, timeout=max(timeout, _LEAST_PREPARE_SECONDS))
        except (OutOfMemory, DeadlinePassed) as error:
            raise Unavailable(f"TensorFlow {error} while it prepared the case.") from None
        except ChildDied as error:
            raise InvalidInput(f"TensorFlow {error} on this case.") from None

    def convert(self, job: Job, target: Target, variant: Variant, cached: bool = False) -> Artifact:
        key = conversion_key(target, variant) if cached else None
        if key and (conversion := self._cache.get(key, _Conversion)):
            self._log += conversion.log
        else:
            conversion = self._converted(job, target, variant)
            if key:
                self._cache.put(key, conversion)
        if isinstance(conversion.answer, Unsupported):
            raise conversion.answer
        if target.compiler_packages:
            return self._half(job, target, "compiler", halves.compile_artifact, target, conversion.answer)
        return conversion.answer

    def _converted(self, job: Job, target: Target, variant: Variant) -> _Conversion:
        answer: Artifact | Unsupported
        try:
            answer = self._half(job, target, "converter", halves.convert, target, variant.graph, variant.inputs)
        except Unsupported as refusal:
            answer = refusal
        return _Conversion(answer, self.children.converter(target).log)

    def versions(self, job: Job, target: Target) -> Mapping[str, str]:
        """Asked apart from the halves, since one that died could not say what it was."""
        asked, versions = self._versions.get(repr(target), (0, {}))
        if not asked or time.monotonic() - asked > _REMEMBERED_SECONDS:
            versions = {}
            with contextlib.suppress(OpverifyError):
                versions = self.children.runtime(target).call(halves.versions, target, timeout=_LEAST_PREPARE_SECONDS)
            self._versions[repr(target)] = time.monotonic(), versions
        return versions

    def execute(self, job: Job, target: Target, artifact: Artifact, variant: Variant) -> Execution:
        return self._half(job, target, "runtime", halves.execute, target, artifact, variant.inputs)

    def confirmed(self, job: Job, spec: TargetSpec, target: Target, variant: Variant, cached: bool = False) -> Outcome:
        return self._confirmed(job, target, variant, cached, partial(self._judged, job, spec, target, variant)).outcome

    def confirmed_conversion(
        self, job: Job, target: Target, variant: Variant, cached: bool = False
    ) -> Artifact | Outcome:
        """For an execution that happens elsewhere."""
        attempt = self._confirmed(job, target, variant, cached, lambda _: Outcome(Verdict.PASS, "", "convert"))
        return attempt.artifact or attempt.outcome

    def attempt(self, job: Job, spec: TargetSpec, target: Target, variant: Variant) -> Outcome:
        return self._attempt(job, target, variant, partial(self._judged, job, spec, target, variant)).outcome

    def _judged(self, job: Job, spec: TargetSpec, target: Target, variant: Variant, artifact: Artifact) -> Outcome:
        try:
            execution = self.execute(job, target, artifact, variant)
        except OpverifyError as error:
            return Outcome(verdict_for(error), str(error), "execute", self._log)
        return replace(judge_variant(job, spec, variant, execution), log=self._log)

    def _confirmed(self, job: Job, target: Target, variant: Variant, cached: bool, then: Then) -> Attempt:
        first = self._attempt(job, target, variant, then, cached)
        if not first.outcome.verdict.is_finding:
            return first
        if cached and (key := conversion_key(target, variant)):
            self._cache.drop(key)  # it may be what was tainted

        def afresh() -> Attempt:
            self.children.converter(target).renew()  # a cached conversion left it uncalled
            self._renew_those_called()
            return self._attempt(job, target, variant, then)

        outcome = confirm(first, afresh)
        self._renew_those_called()  # a kernel that writes wrong values may have written them anywhere
        return Attempt(outcome)

    def _attempt(self, job: Job, target: Target, variant: Variant, then: Then, cached: bool = False) -> Attempt:
        self._log, self._pasts = "", {}
        artifact = None
        try:
            artifact = self.convert(job, target, variant, cached)
        except OpverifyError as error:
            outcome = Outcome(verdict_for(error), str(error), "convert", self._log)
        else:
            outcome = then(artifact)
        if not outcome.verdict.is_finding or isinstance(target, Command):  # its programs start anew
            return Attempt(outcome, artifact)
        child = self.children.runtime(target) if artifact else self.children.converter(target)
        past = self._pasts.get(child, Past())

        def after_the_same_past() -> Outcome:
            self._renew_those_called()
            child.relive(past, job.case.timeout)
            self._log = ""
            return then(artifact) if artifact else self._attempt(job, target, variant, then).outcome

        return Attempt(outcome, artifact, None if past.is_fresh else after_the_same_past)

    def _renew_those_called(self) -> None:
        for child in self._pasts:
            child.renew()

    def _half(
        self, job: Job, target: Target, who: str, half: Callable[[*Arguments], Answer], *arguments: *Arguments
    ) -> Answer:
        sandbox = self.children.converter(target) if who == "converter" else self.children.runtime(target)
        try:
            return sandbox.call(half, *arguments, timeout=job.case.timeout, remembered=True)
        except (ChildDied, DeadlinePassed) as error:
            excuse = isinstance(error, ChildDied) and excuse_in(sandbox.log, f"The {who}", (), died=True)
            raise excuse or type(error)(f"The {who} {error}.") from None
        finally:
            self._log = (self._log + sandbox.log)[-_LOG_LENGTH:]
            self._pasts.setdefault(sandbox, sandbox.past)


def _sharing(declared: Sequence[tuple[TargetSpec, Declaration]]) -> Iterator[tuple[list[TargetSpec], Declaration]]:
    """Neighbours share a prepared case, unless their files take other data."""
    for inputs, neighbours in groupby(declared, lambda pair: pair[1].inputs):
        specs, declarations = zip(*neighbours, strict=True)
        yield list(specs), Declaration(frozenset().union(*(each.precisions for each in declarations)), inputs)


def _prepare(job: Job, precisions: Collection[Precision], file_inputs: FileInputs) -> Prepared:
    from opverify.pipeline.run.prepare import prepare  # it loads TensorFlow, so only in the child

    return prepare(job, precisions, file_inputs)
