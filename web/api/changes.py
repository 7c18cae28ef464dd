"""Changes and regressions with the keys that `opverify diff --json` and `opverify regressions --json` write."""

from datetime import datetime
from typing import Literal, TypeAlias

from opverify.pipeline.history.changes import TriageStep
from opverify.pipeline.history.differences import Difference
from opverify.pipeline.spec.results import Record
from opverify.pipeline.spec.verdicts import Verdict
from opverify.pipeline.store.kinds import ChangeKind, RegressionState

AnyKind: TypeAlias = ChangeKind | Literal["other"]


class ChangeSide(Record):
    """The result on one side of a change."""

    result_id: int
    run_id: int
    target: str
    version: str | None
    verdict: Verdict
    message: str
    units: float | None
    """The worst error over the outputs, in budget units."""
    median_ms: float | None
    recorded_at: datetime


class _Changed(Record):
    case: str
    op: str | None
    target: str
    device: str | None
    kind: AnyKind
    detail: str
    cause: str
    """The likely one: what differs, but for the host."""
    differences: list[Difference]


class Change(_Changed):
    before: ChangeSide
    after: ChangeSide


class Regression(_Changed):
    id: int
    last_good: ChangeSide
    first_bad: ChangeSide
    state: RegressionState
    known: bool
    standing: RegressionState | Literal["acknowledged", "known"]
    """Its state or, if it is open, how it has been triaged."""
    opened_at: datetime
    closed_at: datetime | None
    fixed_run_id: int | None
    """The run that fixed it."""
    triage: list[TriageStep]
    """The earliest first."""
