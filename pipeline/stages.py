"""The stages of one job, in order: prepare, then for each target convert, execute and judge."""

import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from opverify.pipeline.cache import PreparedCache
from opverify.pipeline.errors import InvalidInput, OpverifyError, TargetFailure, Unavailable, Unsupported
from opverify.pipeline.exclusion import MachineLock
from opverify.pipeline.judge.precision import Precision
from opverify.pipeline.judgement import Outcome, judge_variant
from opverify.pipeline.limits import GIB
from opverify.pipeline.plan import paths_of
from opverify.pipeline.prepared import Prepared, Variant
from opverify.pipeline.sandbox.forkserver import ForkServer
from opverify.pipeline.sandbox.sandbox import Answer, Arguments, ChildDied, DeadlinePassed, OutOfMemory, Sandbox
from opverify.pipeline.settings import Settings
from opverify.pipeline.sources import hash_sources
from opverify.pipeline.spec.jobs import Job, runs_user_code
from opverify.pipeline.spec.results import Result, Stage
from opverify.pipeline.spec.targets import TargetSpec
from opverify.pipeline.spec.verdicts import Verdict
from opverify.pipeline.summary import summarise
from opverify.pipeline.targets import halves
from opverify.pipeline.targets.base import Artifact, Target
from opverify.pipeline.targets.halves import Execution
from opverify.pipeline.targets.registry import build_target
from opverify.pipeline.targets.timing import time_execution

PREPARE_MODULES = ("opverify.pipeline.prepare",)

_REFERENCE = "the reference"
_LEAST_PREPARE_SECONDS = 600
_VERDICTS: Mapping[type[OpverifyError], Verdict] = {
    InvalidInput: Verdict.INVALID,
    Unsupported: Verdict.UNSUPPORTED,
    TargetFailure: Verdict.CRASH,
    ChildDied: Verdict.CRASH,
    DeadlinePassed: Verdict.TIMEOUT,
}


class Stages:
    """For one thread. The reference and each runtime have a child of their own, so none can damage another."""

    def __init__(self, server: ForkServer, cache: PreparedCache, settings: Settings) -> None:
        self._server, self._cache, self._memory_bytes = server, cache, int(settings.memory_gb * GIB)
        self._machine = MachineLock(settings.home)
        self._sandboxes: dict[str, Sandbox] = {}

    def close(self) -> None:
        for sandbox in self._sandboxes.values():
            sandbox.close()
        self._machine.close()

    def verify(self, job: Job) -> Iterator[Result]:
        with self._machine.shared():
            yield from self._verify(job)
        if runs_user_code(job.case):  # what it loaded cannot be unloaded, and must not reach the next case
            for sandbox in self._sandboxes.values():
                sandbox.renew()

    def _verify(self, job: Job) -> Iterator[Result]:
        try:
            targets = [build_target(spec) for spec in job.targets]
            prepared = self.prepare(job, _precisions(targets))
        except OpverifyError as error:
            log = self._sandbox(_REFERENCE, PREPARE_MODULES).log
            for spec in job.targets:
                yield Result.of(job, spec, _verdict_for(error), str(error), stage="prepare", log=log)
            return
        for spec, target in zip(job.targets, targets, strict=True):
            start = time.perf_counter()
            outcomes = [self.confirmed(job, spec, target, variant) for variant in prepared.variants]
            result = summarise(job, spec, target, prepared, outcomes, time.perf_counter() - start)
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
            return result.model_copy(update={"notes": (*result.notes, f"It could not be timed. {error}")})
        return result.model_copy(update={"timing": timing})

    def prepare(self, job: Job, precisions: Collection[Precision]) -> Prepared:
        sources = hash_sources(paths_of(job.case))
        key = self._cache.key(job, sources, precisions)
        # The user's code may import anything, so nothing says when what it made is out of date.
        if runs_user_code(job.case) or not (prepared := self._cache.get(key)):
            prepared = self.with_tensorflow(_prepare, job, precisions, timeout=job.case.timeout)
            self._cache.put(key, prepared)
        return replace(prepared, files=sources)

    def with_tensorflow(
        self, function: Callable[[*Arguments], Answer], *arguments: *Arguments, timeout: float
    ) -> Answer:
        """Call a function in the reference's child, whose death is no finding against any target."""
        sandbox = self._sandbox(_REFERENCE, PREPARE_MODULES)
        try:
            return sandbox.call(function, *arguments, timeout=max(timeout, _LEAST_PREPARE_SECONDS))
        except (OutOfMemory, DeadlinePassed) as error:
            raise Unavailable(f"TensorFlow {error} while it prepared the case.") from None
        except ChildDied as error:
            raise InvalidInput(f"TensorFlow {error} on this case.") from None

    def convert(self, job: Job, target: Target, variant: Variant) -> Artifact:
        return self._half(job, target, "converter", halves.convert, target, variant.graph, variant.inputs)

    def execute(self, job: Job, target: Target, artifact: Artifact, variant: Variant) -> Execution:
        return self._half(job, target, "runtime", halves.execute, target, artifact, variant.inputs)

    def confirmed(self, job: Job, spec: TargetSpec, target: Target, variant: Variant) -> Outcome:
        """A finding stands only if a fresh child gives it too, so that one case cannot taint another."""
        first = self.attempt(job, spec, target, variant)
        if not first.verdict.is_finding:
            return first
        for tries in (1, 2):
            self._sandbox(target.name, target.modules).renew()
            again = self.attempt(job, spec, target, variant)
            if again.verdict.is_finding:
                return (
                    again if tries == 1 else replace(again, unrepeated="It comes and goes: one run in three had none.")
                )
        doubt = f"A first run gave {first.verdict} ({first.message}), which did not repeat in two fresh processes."
        return replace(again, unrepeated=doubt)

    def attempt(self, job: Job, spec: TargetSpec, target: Target, variant: Variant) -> Outcome:
        sandbox = self._sandbox(target.name, target.modules)
        stage: Stage = "convert"
        log = ""
        try:
            artifact = self.convert(job, target, variant)
            stage, log = "execute", sandbox.log
            execution = self.execute(job, target, artifact, variant)
        except OpverifyError as error:
            return Outcome(_verdict_for(error), str(error), stage, log + sandbox.log)
        return replace(judge_variant(job, spec, variant, execution), log=log + sandbox.log)

    def _half(
        self, job: Job, target: Target, who: str, half: Callable[[*Arguments], Answer], *arguments: *Arguments
    ) -> Answer:
        try:
            return self._sandbox(target.name, target.modules).call(half, *arguments, timeout=job.case.timeout)
        except (ChildDied, DeadlinePassed) as error:
            raise type(error)(f"The {who} {error}.") from None

    def _sandbox(self, name: str, modules: tuple[str, ...]) -> Sandbox:
        if name not in self._sandboxes:
            self._sandboxes[name] = Sandbox(self._server, (halves.__name__, *modules), self._memory_bytes)
        return self._sandboxes[name]


def _prepare(job: Job, precisions: Collection[Precision]) -> Prepared:
    from opverify.pipeline.prepare import prepare  # it loads TensorFlow, so only in the child

    return prepare(job, precisions)


def _precisions(targets: Sequence[Target]) -> list[Precision]:
    """A device may not honour a narrower precision, so float32 is always measured."""
    return sorted({"float32", *(target.declared_precision for target in targets)})


def _verdict_for(error: OpverifyError) -> Verdict:
    return next((verdict for kind, verdict in _VERDICTS.items() if isinstance(error, kind)), Verdict.ERROR)
