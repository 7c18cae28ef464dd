"""The stages of one job, in order: prepare, then for each target convert, execute and judge."""

import contextlib
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from opverify.pipeline.cache import PreparedCache
from opverify.pipeline.errors import InvalidInput, OpverifyError, Unavailable
from opverify.pipeline.exclusion import MachineLock
from opverify.pipeline.judge.precision import Precision
from opverify.pipeline.judgement import Outcome, judge_variant
from opverify.pipeline.limits import GIB
from opverify.pipeline.pinned.environments import pinned_python
from opverify.pipeline.plan import paths_of
from opverify.pipeline.prepared import Prepared, Variant
from opverify.pipeline.sandbox.forkserver import ForkServer, Interpreter
from opverify.pipeline.sandbox.sandbox import Answer, Arguments, ChildDied, DeadlinePassed, OutOfMemory, Sandbox
from opverify.pipeline.settings import Settings
from opverify.pipeline.sources import hash_sources
from opverify.pipeline.spec.jobs import Job, runs_user_code
from opverify.pipeline.spec.results import Result, Stage
from opverify.pipeline.spec.targets import TargetSpec
from opverify.pipeline.spec.verdicts import Verdict
from opverify.pipeline.summary import summarise
from opverify.pipeline.targets import halves
from opverify.pipeline.targets.base import Artifact, Build, Target
from opverify.pipeline.targets.failures import verdict_for
from opverify.pipeline.targets.halves import Execution
from opverify.pipeline.targets.registry import build_target, refuse_unless_allowed
from opverify.pipeline.targets.timing import time_execution

PREPARE_MODULES = ("opverify.pipeline.prepare",)

_REFERENCE = "the reference"
_LEAST_PREPARE_SECONDS = 600
_LOG_LENGTH = 32_000
_REMEMBERED_SECONDS = 60  # a worker outlives a toolchain's upgrade and an index's outage


class Stages:
    """For one thread. The reference and each runtime have a child of their own, so none can damage another."""

    def __init__(self, server: ForkServer, cache: PreparedCache, settings: Settings) -> None:
        self._server, self._cache, self._memory_bytes = server, cache, int(settings.memory_gb * GIB)
        self._machine = MachineLock(settings.home)
        self._home = settings.home
        self._sandboxes: dict[tuple[str, Interpreter | None], Sandbox] = {}
        self._versions: dict[str, tuple[float, Mapping[str, str]]] = {}
        self._failed_builds: dict[tuple[str, str], tuple[float, str]] = {}
        self._log = ""

    def close(self) -> None:
        for sandbox in self._sandboxes.values():
            sandbox.close()
        self._machine.close()

    def verify(self, job: Job) -> Iterator[Result]:
        self._isolate_user_code(job)
        with self._machine.shared():
            yield from self._verify(job)
        self._isolate_user_code(job)

    def _isolate_user_code(self, job: Job) -> None:
        """A child remembers which ops it did not know, and what it has loaded cannot be unloaded."""
        for sandbox in self._sandboxes.values() if runs_user_code(job.case) else ():
            sandbox.renew()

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
            prepared = self.prepare(job, precisions_of([target for _, target in targets]))
        except OpverifyError as error:
            log = self._sandbox(_REFERENCE, PREPARE_MODULES).log
            for spec, _ in targets:
                yield Result.of(job, spec, verdict_for(error), str(error), stage="prepare", log=log)
            return
        for spec, target in targets:
            start = time.perf_counter()
            outcomes = [self.confirmed(job, spec, target, variant) for variant in prepared.variants]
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
        # The user's code may import anything, so nothing says when what it made is out of date.
        key = None if runs_user_code(job.case) else self._cache.key(job, sources, precisions)
        if key is None or not (prepared := self._cache.get(key)):
            prepared = self.with_tensorflow(_prepare, job, precisions, timeout=job.case.timeout)
            if key is not None:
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
        artifact = self._half(job, target, "converter", halves.convert, target, variant.graph, variant.inputs)
        if target.compiler_packages:
            return self._half(job, target, "compiler", halves.compile_artifact, target, artifact)
        return artifact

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
            self._converter(target).renew()
        return outcome

    def versions(self, job: Job, target: Target) -> Mapping[str, str]:
        """Asked apart from the halves, since one that died could not say what it was."""
        asked, versions = self._versions.get(repr(target), (0, {}))
        if not asked or time.monotonic() - asked > _REMEMBERED_SECONDS:
            versions = {}
            with contextlib.suppress(OpverifyError):
                versions = self._runtime(target).call(halves.versions, target, timeout=_LEAST_PREPARE_SECONDS)
            self._versions[repr(target)] = time.monotonic(), versions
        return versions

    def execute(self, job: Job, target: Target, artifact: Artifact, variant: Variant) -> Execution:
        return self._half(job, target, "runtime", halves.execute, target, artifact, variant.inputs)

    def confirmed(self, job: Job, spec: TargetSpec, target: Target, variant: Variant) -> Outcome:
        """A finding stands only if a fresh child gives it too, so that one case cannot taint another."""
        first = self.attempt(job, spec, target, variant)
        if not first.verdict.is_finding:
            return first
        for tries in (1, 2):
            self._renew(target)
            again = self.attempt(job, spec, target, variant)
            if again.verdict is Verdict.ERROR:  # the device went away, which may be what the first run saw
                return replace(again, message=f"{again.message} Before that, a run gave {first.verdict}.")
            if again.verdict.is_finding:
                self._renew(target)  # a kernel that writes wrong values may have written them anywhere
                return (
                    again if tries == 1 else replace(again, unrepeated="It comes and goes: one run in three had none.")
                )
        doubt = f"A first run gave {first.verdict} ({first.message}), which did not repeat in two fresh processes."
        return replace(again, unrepeated=doubt)

    def _renew(self, target: Target) -> None:
        self._converter(target).renew()
        self._runtime(target).renew()

    def attempt(self, job: Job, spec: TargetSpec, target: Target, variant: Variant) -> Outcome:
        stage: Stage = "convert"
        self._log = ""
        try:
            artifact = self.convert(job, target, variant)
            stage = "execute"
            execution = self.execute(job, target, artifact, variant)
        except OpverifyError as error:
            return Outcome(verdict_for(error), str(error), stage, self._log)
        return replace(judge_variant(job, spec, variant, execution), log=self._log)

    def _half(
        self, job: Job, target: Target, who: str, half: Callable[[*Arguments], Answer], *arguments: *Arguments
    ) -> Answer:
        sandbox = self._converter(target) if who == "converter" else self._runtime(target)
        try:
            return sandbox.call(half, *arguments, timeout=job.case.timeout)
        except (ChildDied, DeadlinePassed) as error:
            raise type(error)(f"The {who} {error}.") from None
        finally:
            self._log = (self._log + sandbox.log)[-_LOG_LENGTH:]

    def _converter(self, target: Target) -> Sandbox:
        # A target that does not list TensorFlow among its modules keeps its runtime apart from it.
        if target.converts_with_tensorflow and (target.build != Build() or "tensorflow" not in target.modules):
            return self._sandbox(f"{target.name}'s converter", ("tensorflow",))
        return self._runtime(target)

    def _runtime(self, target: Target) -> Sandbox:
        plugin = type(target).__module__.partition(".")[0]
        lent = () if plugin == "opverify" else (plugin,)
        if python := target.build.python:
            interpreter = Interpreter(python, lent)
        elif version := target.build.version:
            interpreter = Interpreter(self._pinned(target, version), lent, isolated=True)
        else:
            return self._sandbox(target.name, target.modules)
        return self._sandbox(target.name, target.modules, interpreter)

    def _pinned(self, target: Target, version: str) -> Path:
        failed, cause = self._failed_builds.get((target.name, version), (0, ""))
        if cause and time.monotonic() - failed < _REMEMBERED_SECONDS:
            raise Unavailable(cause)
        try:
            packages = (*target.runtime_packages, *target.compiler_packages)
            return pinned_python(self._home, packages, version, self._sandbox("the installer", ()))
        except Unavailable as error:
            self._failed_builds[target.name, version] = time.monotonic(), str(error)
            raise

    def _sandbox(self, name: str, modules: tuple[str, ...], interpreter: Interpreter | None = None) -> Sandbox:
        if (key := (name, interpreter)) not in self._sandboxes:
            server = self._server.under(interpreter) if interpreter else self._server
            self._sandboxes[key] = Sandbox(server, (halves.__name__, *modules), self._memory_bytes)
        return self._sandboxes[key]


def _prepare(job: Job, precisions: Collection[Precision]) -> Prepared:
    from opverify.pipeline.prepare import prepare  # it loads TensorFlow, so only in the child

    return prepare(job, precisions)


def precisions_of(targets: Sequence[Target]) -> list[Precision]:
    """A device may not honour a narrower precision, so float32 is always measured."""
    return sorted({"float32", *(target.declared_precision for target in targets)})
