"""The stages, with either half done on another host. Every step is still the one that a local run takes."""

import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TypeAlias, cast

from opverify.pipeline.core.precision import PRECISIONS, Precision
from opverify.pipeline.diagnose.stopwatch import Stopwatch
from opverify.pipeline.run.judgement import Outcome
from opverify.pipeline.run.prepared import Prepared, Variant
from opverify.pipeline.run.stages import Stages
from opverify.pipeline.spec.jobs import Job
from opverify.pipeline.spec.results import Result
from opverify.pipeline.spec.targets import TargetSpec
from opverify.pipeline.spec.verdicts import Verdict
from opverify.pipeline.targets.base import Artifact, Declaration, FileInputs, Target
from opverify.pipeline.targets.halves import Execution
from opverify.pipeline.targets.registry import build_target
from opverify.workers.protocol.parcels import Cargo

Execute: TypeAlias = Callable[[Job, Target, Artifact, Variant], Execution]


@dataclass
class _Packing:
    prepared: Prepared | None = None
    conversions: list[Artifact | Outcome] = field(default_factory=list)
    convert_ms: float = 0


class SplitStages(Stages):
    _cargo: Cargo | None = None  # what was prepared and converted elsewhere
    _elsewhere: Execute | None = None
    _packing: _Packing | None = None

    def pack(self, job: Job) -> Cargo | Result:
        """The CPU half, for a job of one target. It gives the result itself where there is nothing to execute."""
        self._packing = packing = _Packing()
        try:
            (result,) = self.verify(job)
        finally:
            self._packing = None
        if not packing.prepared or not any(isinstance(each, Artifact) for each in packing.conversions):
            return result
        packages = build_target(job.targets[0]).converter_packages
        converters = {name: version for name, version in result.environment.versions.items() if name in packages}
        return Cargo(packing.prepared, tuple(packing.conversions), packing.convert_ms, converters)

    def unpack(self, job: Job, cargo: Cargo) -> Result:
        """The device half."""
        self._cargo = cargo
        try:
            (result,) = self.verify(job)
        finally:
            self._cargo = None
        if result.stage == "prepare":  # this host does not know the target
            return result
        runtime = dict(self.versions(job, build_target(job.targets[0])))
        converters = {
            package if runtime.get(package, version) == version else f"{package} (converter)": version
            for package, version in cargo.converters.items()
        }
        own = runtime | converters
        versions = own | {name: version for name, version in result.environment.versions.items() if name not in own}
        timing = result.timing and replace(result.timing, convert_ms=cargo.convert_ms)
        environment = result.environment.model_copy(update={"versions": versions})
        return result.model_copy(update={"environment": environment, "timing": timing})

    @contextmanager
    def executing(self, elsewhere: Execute | None) -> Iterator[None]:
        self._elsewhere = elsewhere
        try:
            yield
        finally:
            self._elsewhere = None

    def execute_afresh(self, job: Job, target: Target, artifact: Artifact, variant: Variant, timed: bool) -> Execution:
        self.children.runtime(target).renew()
        return self.execute(job, cast(Target, Stopwatch(target)) if timed else target, artifact, variant)

    def declaration(self, target: Target) -> Declaration:
        return Declaration(frozenset(PRECISIONS)) if self._cargo else super().declaration(target)

    def prepare(self, job: Job, precisions: Collection[Precision], file_inputs: FileInputs | None = None) -> Prepared:
        prepared = self._cargo.prepared if self._cargo else super().prepare(job, precisions, file_inputs)
        if self._packing:
            self._packing.prepared = prepared
        return prepared

    def convert(self, job: Job, target: Target, variant: Variant, cached: bool = False) -> Artifact:
        if isinstance(shipped := self._conversion_of(variant), Artifact):
            return shipped
        artifact = super().convert(job, target, variant, cached)
        if self._packing and job.timing and not self._packing.conversions:  # again and warm, as a local run times it
            start = time.perf_counter()
            super().convert(job, target, variant)
            self._packing.convert_ms = (time.perf_counter() - start) * 1000
        return artifact

    def execute(self, job: Job, target: Target, artifact: Artifact, variant: Variant) -> Execution:
        return (self._elsewhere or super().execute)(job, target, artifact, variant)

    def confirmed(self, job: Job, spec: TargetSpec, target: Target, variant: Variant, cached: bool = False) -> Outcome:
        if isinstance(failed := self._conversion_of(variant), Outcome):  # it was confirmed where it happened
            return failed
        if not self._packing:
            return super().confirmed(job, spec, target, variant, cached)
        self._packing.conversions.append(conversion := self.confirmed_conversion(job, target, variant, cached))
        return conversion if isinstance(conversion, Outcome) else Outcome(Verdict.SKIPPED, "", "execute")

    def _conversion_of(self, variant: Variant) -> Artifact | Outcome | None:
        if self._cargo is None:
            return None
        pairs = zip(self._cargo.prepared.variants, self._cargo.conversions, strict=True)
        return next(conversion for each, conversion in pairs if each is variant)
