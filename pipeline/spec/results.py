"""The result of one case on one target."""

import shlex
from typing import Literal, Self, TypeAlias

from pydantic import BaseModel, ConfigDict

from opverify.pipeline.core.causes import Cause
from opverify.pipeline.core.errors import some_of
from opverify.pipeline.spec.comparison import Comparison
from opverify.pipeline.spec.costs import Cost, LayerCost
from opverify.pipeline.spec.diagnoses import Diagnosis, FaultNote, Layer
from opverify.pipeline.spec.fidelity import Fidelity
from opverify.pipeline.spec.fixes import Fix, FixSearch
from opverify.pipeline.spec.jobs import Job
from opverify.pipeline.spec.op_cases import OpCase, Profile
from opverify.pipeline.spec.rules import KnownIssue, KnownRegression
from opverify.pipeline.spec.setup import setup_of
from opverify.pipeline.spec.streams import Stream
from opverify.pipeline.spec.targets import TargetSpec
from opverify.pipeline.spec.timing import Timing
from opverify.pipeline.spec.verdicts import Verdict

Stage: TypeAlias = Literal["prepare", "convert", "execute", "judge"]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)


class Environment(Record):
    """What was really used, and so what may explain a change."""

    versions: dict[str, str] = {}
    """By package, the runtime first and its converter next."""
    device: str | None = None
    """The processor's or accelerator's model."""
    unit: str | None = None
    """The name of the lab's device that ran it."""
    precision: str | None = None
    """What it really computed in."""
    host: str | None = None
    files: dict[str, str] = {}
    """The SHA-256 of the model, its data, and the target's own files."""


class Elsewhere(Record):
    """The other processors on which a finding's case has run, with the same runtime, release and options."""

    passes_on: tuple[str, ...]
    fails_on: tuple[str, ...] = ()

    def __str__(self) -> str:
        passes, fails = some_of(self.passes_on), some_of(self.fails_on)
        if fails:
            return f"Only on some processors: it fails on {fails} too, and passes on {passes}."
        return f"Only on this processor: it passes on {passes}."


class Result(Record):
    case: str
    case_id: str
    """What the history knows the case by."""
    op: str | None
    """Null for a model."""
    profile: Profile | None = None
    """For an op: the kind of data."""
    target: str
    """The spec as it was typed."""
    canonical_target: str
    """Its name and sorted options."""
    seed: int
    setup: dict[str, str] = {}
    """The keys of the case that its id does not hold, such as a model's input shapes."""
    verdict: Verdict
    message: str
    """One sentence that names the cause. Its wording may change."""
    cause: Cause | None = None
    """The same as a code: of every finding, and of a stage that failed."""
    signal: str | None = None
    """That the converter or the runtime died of."""
    stage: Stage | None = None
    """Where it ended."""
    notes: tuple[str, ...] = ()
    """What else bears on the verdict."""
    outputs: tuple[Comparison, ...] = ()
    """For each output, its worst draw."""
    sizes: tuple[dict[str, tuple[int, ...]], ...] = ()
    """The input shapes that were tried."""
    refused_open: str | None = None
    """What the target said of the model at open sizes, if it was then verified at fixed ones."""
    draws: dict[Verdict, int] = {}
    """How many draws or samples had each verdict."""
    stream: Stream | None = None
    """For a case of several steps."""
    fidelity: Fidelity | None = None
    """For a narrow target whose inner tensors can be read."""
    costs: tuple[Cost, ...] = ()
    """For each output of a narrow target, and of any target with labels."""
    layer_costs: tuple[LayerCost, ...] = ()
    """The layer that clips most and the one with the largest share of the loss, at whatever size."""
    repeated: bool | None = None
    """Whether another conversion gave a finding again, in fresh processes. Null if that was not tried."""
    elsewhere: Elsewhere | None = None
    """For a finding whose case passes on another processor."""
    other_units: tuple[str, ...] = ()
    """For a finding that only its own unit has: the others of its class, on each of which the case last passed."""
    known_issue: KnownRegression | KnownIssue | None = None
    """Set on an expected finding, and on a pass where one was expected. Triage gives it a `regression`."""
    environment: Environment = Environment()
    log: str = ""
    """What the target printed."""
    seconds: float = 0
    timing: Timing | None = None
    """With `--timing`."""
    again: str | None = None
    """A command that repeats this result."""
    culprits: tuple[str, ...] = ()
    """The nodes of every fault or, if it is unsupported, of every refusal."""
    reproducers: tuple[str, ...] = ()
    """One folder for each fault."""
    diagnosis: Diagnosis | None = None
    faults: tuple[FaultNote, ...] = ()
    """The rows that its diagnosis belongs to."""
    layers: tuple[Layer, ...] = ()
    """With `--layers`."""
    undiagnosed: tuple[str, ...] = ()
    """Those of the notes that say why a diagnosis is missing or incomplete."""
    fix: Fix | None = None
    """Null if none was found."""
    fix_search: FixSearch | None = None
    """Set if a fix was asked for."""

    @classmethod
    def of(cls, job: Job, target: TargetSpec, verdict: Verdict, message: str, **details: object) -> Self:
        identity: dict[str, object] = {"case": job.name, "case_id": job.case_id, "op": job.op, "seed": job.seed}
        identity["profile"] = job.case.profile if isinstance(job.case, OpCase) else None
        identity["setup"] = setup_of(job.case)
        named = {"target": target.text, "canonical_target": target.canonical, "again": _again(job, target)}
        return cls.model_validate({**identity, **named, "verdict": verdict, "message": message, **details})

    def noted(self, *notes: str) -> Self:
        return self.model_copy(update={"notes": (*self.notes, *notes)})

    def excused(self, note: str) -> Self:
        return self.model_copy(update={"undiagnosed": (*self.undiagnosed, note)}).noted(note)

    def without_excuses(self) -> Self:
        """For a new diagnosis, after which they would be wrong."""
        notes = tuple(note for note in self.notes if note not in self.undiagnosed)
        return self.model_copy(update={"notes": notes, "undiagnosed": ()})

    @property
    def runtime_version(self) -> str | None:
        """None for a target that states none: opverify's own then comes first."""
        package, version = next(iter(self.environment.versions.items()), (None, None))
        return None if package == "opverify" else version

    @property
    def peculiarities(self) -> list[str]:
        """What sets its processor or its unit apart."""
        alone = f'Only on "{self.environment.unit}": it passes on {some_of(self.other_units)}, of the same class.'
        return [*([str(self.elsewhere)] if self.elsewhere else []), *([alone] if self.other_units else [])]

    @property
    def fails_the_run(self) -> bool:
        return self.verdict.is_finding and self.known_issue is None


def _again(job: Job, target: TargetSpec) -> str | None:
    chosen = "" if job.case.targets else f" --target {shlex.quote(target.text)}"  # a case's own targets stay anyway
    return job.command and f"{job.command}{chosen} --seed {job.seed}"
