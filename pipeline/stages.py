"""The stages of one job, in order: prepare, then for each target convert, execute and judge."""

import contextlib
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from opverify.pipeline.cache import Cache
from opverify.pipeline.cache_keys import conversion_key, prepared_key
from opverify.pipeline.children import Children
from opverify.pipeline.errors import InvalidInput, OpverifyError, Unavailable, Unsupported
from opverify.pipeline.exclusion import MachineLock
from opverify.pipeline.judge.precision import Precision
from opverify.pipeline.judgement import Outcome, judge_variant
from opverify.pipeline.plan import paths_of
from opverify.pipeline.prepared import Prepared, Variant
from opverify.pipeline.sandbox.sandbox import Answer, Arguments, ChildDied, DeadlinePassed, OutOfMemory
from opverify.pipeline.sources import hash_sources
from opverify.pipeline.spec.jobs import Job, runs_user_code
from opverify.pipeline.spec.results import Result, Stage
from opverify.pipeline.spec.targets import TargetSpec
from opverify.pipeline.spec.verdicts import Verdict
from opverify.pipeline.summary import summarise
from opverify.pipeline.targets import halves
from opverify.pipeline.targets.base import Artifact, Target
from opverify.pipeline.targets.failures import verdict_for
from opverify.pipeline.targets.halves import Execution
from opverify.pipeline.targets.registry import build_target, refuse_unless_allowed
from opverify.pipeline.targets.timing import time_execution

_LEAST_PREPARE_SECONDS = 600
_LOG_LENGTH = 32_000
_REMEMBERED_SECONDS = 60  # a worker outlives a toolchain's upgrade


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
        targets: list[tuple[TargetSpec, Target]] = []
        for spec in job.targets:
            try:
                if not job.trusted:
                    refuse_unless_allowed(spec)
                targets.append((spec, build_target(spec)))
            except OpverifyError as error:  # it was planned elsewhere, with another targets file
                yield Result.of(job, spec, Verdict.ERROR, str(error), stage="prepare")
        if not targets:
            return
        try:
            for _, target in targets:
                self.children.warm_up(target)
            prepared = self.prepare(job, precisions_of([target for _, target in targets]))
        except OpverifyError as error:
            log = self.children.reference().log
            for spec, _ in targets:
                yield Result.of(job, spec, verdict_for(error), str(error), stage="prepare", log=log)
            return
        cached = not job.timing  # a conversion that is timed must find its converter warm
        for spec, target in targets:
            start = time.perf_counter()
            outcomes = [self.confirmed(job, spec, target, variant, cached) for variant in prepared.variants]
            seconds = time.perf_counter() - start
            result = summarise(job, spec, target, prepared, outcomes, seconds, self.versions(job, target))
            yield (
                self._timed(job, target, prepared.variants[0], result)
                if job.timing and outcomes[0].execution
                else result
            )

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

    def prepare(self, job: Job, precisions: Collection[Precision]) -> Prepared:
        sources = hash_sources(paths_of(job.case))
        key = prepared_key(job, sources, precisions)
        if key is None or not (prepared := self._cache.get(key, Prepared)):
            prepared = self.with_tensorflow(_prepare, job, precisions, timeout=job.case.timeout)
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

    def confirmed_conversion(self, job: Job, target: Target, variant: Variant) -> Artifact | Outcome:
        """For an execution that happens elsewhere. As in `confirmed`, a finding must come back in a fresh child."""
        for fresh in (False, True):
            self._log = ""
            try:
                return self.convert(job, target, variant)
            except OpverifyError as error:
                outcome = Outcome(verdict_for(error), str(error), "convert", self._log)
            if fresh or not outcome.verdict.is_finding:
                break
            self.children.converter(target).renew()
        return outcome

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
        """A finding stands only if fresh children give it too, so that one case cannot taint another."""
        first = self.attempt(job, spec, target, variant, cached)
        if not first.verdict.is_finding:
            return first
        if cached and (key := conversion_key(target, variant)):
            self._cache.drop(key)  # it may be what was tainted
        for tries in (1, 2):
            self.children.converter(target).renew()
            self.children.runtime(target).renew()
            again = self.attempt(job, spec, target, variant)
            if again.verdict is Verdict.ERROR:  # the device went away, which may be what the first run saw
                return replace(again, message=f"{again.message} Before that, a run gave {first.verdict}.")
            if again.verdict.is_finding:
                # A kernel that writes wrong values may have written them anywhere.
                (self.children.converter if again.stage == "convert" else self.children.runtime)(target).renew()
                return (
                    again if tries == 1 else replace(again, unrepeated="It comes and goes: one run in three had none.")
                )
        doubt = f"A first run gave {first.verdict} ({first.message}), which did not repeat in two fresh processes."
        return replace(again, unrepeated=doubt)

    def attempt(self, job: Job, spec: TargetSpec, target: Target, variant: Variant, cached: bool = False) -> Outcome:
        stage: Stage = "convert"
        self._log = ""
        try:
            artifact = self.convert(job, target, variant, cached)
            stage = "execute"
            execution = self.execute(job, target, artifact, variant)
        except OpverifyError as error:
            return Outcome(verdict_for(error), str(error), stage, self._log)
        return replace(judge_variant(job, spec, variant, execution), log=self._log)

    def _half(
        self, job: Job, target: Target, who: str, half: Callable[[*Arguments], Answer], *arguments: *Arguments
    ) -> Answer:
        sandbox = self.children.converter(target) if who == "converter" else self.children.runtime(target)
        try:
            return sandbox.call(half, *arguments, timeout=job.case.timeout)
        except (ChildDied, DeadlinePassed) as error:
            raise type(error)(f"The {who} {error}.") from None
        finally:
            self._log = (self._log + sandbox.log)[-_LOG_LENGTH:]


def _prepare(job: Job, precisions: Collection[Precision]) -> Prepared:
    from opverify.pipeline.prepare import prepare  # it loads TensorFlow, so only in the child

    return prepare(job, precisions)


def precisions_of(targets: Sequence[Target]) -> list[Precision]:
    """A device may not honour a narrower precision, so float32 is always measured."""
    return sorted({"float32", *(target.declared_precision for target in targets)})
