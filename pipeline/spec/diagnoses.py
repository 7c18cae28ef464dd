"""What diagnosis is asked for, and what it finds."""

from enum import StrEnum
from pathlib import Path
from typing import Literal

from opverify.pipeline.core.causes import Cause
from opverify.pipeline.spec.base import Spec
from opverify.pipeline.spec.verdicts import Verdict

DEFAULT_SECONDS = 600


class DiagnosisRequest(Spec):
    faults: bool = True
    """Name the nodes behind a finding or a refusal, and write reproducers."""
    layers: bool = False
    seconds: float = DEFAULT_SECONDS
    """For each result; the faults and the layer table have as much each."""
    folder: Path | None = None
    """For the reproducers; by default one in the home folder."""
    fix: bool = False
    """Search for a conversion that is right."""
    fix_seconds: float = DEFAULT_SECONDS
    fix_folder: Path | None = None
    """By default one beside the reproducers'."""


class Neighbour(Spec):
    node: str
    op: str
    is_input: bool = False
    shape: tuple[int, ...] | None = None
    """Of the tensor that it gives."""


class Neighbours(Spec):
    before: tuple[Neighbour, ...] = ()
    """What a culprit reads."""
    after: tuple[Neighbour, ...] = ()
    """What reads it."""
    outputs: tuple[str, ...] = ()
    """The model's outputs that it gives itself."""
    more_before: int = 0
    more_after: int = 0


class Identity(Spec):
    """What a finding reduces to. On one target, findings that reduce to the same are one fault."""

    format: str
    ops: tuple[str, ...]
    """Of the plainest graph that shows it, in alphabetical order. They need not be those of the case."""
    attributes: tuple[str, ...] = ()
    """Those without which it was not seen."""
    tensors: tuple[str, ...] = ()
    """Likewise the dtypes, the kinds of values, and open sizes."""
    stage: str
    cause: Cause
    signal: str | None = None


def is_gross(stage: str, cause: Cause, ops: int) -> bool:
    """These are one symptom: a misread layout gives wrong values, a wrong shape or a failure, as the sizes fall.

    What one pass of a converter gets wrong among several ops, its next may already reject.
    """
    return (stage != "convert" or ops > 1) and cause in (Cause.WRONG_VALUES, Cause.WRONG_SHAPE, Cause.FAILED)


class Fault(Spec):
    nodes: tuple[str, ...]
    """Several fail only together, as when a converter fuses them."""
    ops: tuple[str, ...]
    verdict: Verdict
    message: str
    """What goes wrong in the reproducer."""
    doubt: str | None = None
    reproducer: str | None = None
    holds_weights: bool = False
    """Whether the reproducer has weights from the user's model."""
    neighbours: Neighbours = Neighbours()
    signature: str | None = None
    """That the nodes are in, if the case has several."""
    step: int | None = None
    """Of a sequence: the one in which the nodes go wrong, which may be before any output does."""
    open_sizes_only: bool | None = None
    """Whether it goes away at fixed sizes. Null if that was not tried."""
    whole: Literal["file", "model"] = "file"
    """What is at fault where no node is named: a supplied file, or the model's own conversion."""
    identity: Identity | None = None
    """The ops and conditions that it reduces to, if it was reduced to a slice."""
    elements: int | None = None
    """How many values the inputs and constants of its reproducer hold."""
    compared: tuple[str, ...] = ()
    """The tensors of its reproducer's graph that are its outputs."""
    is_plainest: bool = False
    """Whether its reproducer has the very ops of its identity."""


class FaultState(StrEnum):
    NEW = "new"
    CONFIRMED = "confirmed"
    REPORTED = "reported"
    DISMISSED = "dismissed"


class FaultNote(Spec):
    """A fault as its lab or home has it."""

    id: int
    title: str
    was_known: bool
    """Whether an earlier run showed it."""
    state: FaultState
    link: str | None
    has_a_fix: bool

    def __str__(self) -> str:
        more = [self.state] * (self.state is not FaultState.NEW) + [self.link, "a fix is known" * self.has_a_fix]
        return "; ".join(filter(None, [f"#{self.id}, {self.title}", *more]))


class Refusal(Spec):
    nodes: tuple[str, ...]
    ops: tuple[str, ...]
    message: str
    alike: int = 0
    """How many more nodes have the same op and attributes. They were not tried."""
    signature: str | None = None


class Diagnosis(Spec):
    faults: tuple[Fault, ...] = ()
    declined: tuple[Refusal, ...] = ()
    complete: bool = True
    """False if the time ran out, so that there may be more or smaller faults."""
    conversions: int = 0
    reducing_conversions: int = 0
    """Those of them that came after the faults were located."""
    seconds: float = 0


class LayerError(Spec):
    verdict: Verdict
    units: float | None = None
    limit: float | None = None
    max_absolute: float | None = None


class Layer(Spec):
    node: str
    op: str
    shape: tuple[int, ...] | None = None
    alone: LayerError | None = None
    """On the reference's own inputs to it. None if the time ran out."""
    accumulated: LayerError | None = None
    """With all the layers before it run on the target too."""
    ms: float | None = None
    """One warm run of it alone, with its inputs and outputs copied through Python."""
