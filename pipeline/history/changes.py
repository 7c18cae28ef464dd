"""Changes and regressions as people and scripts read them."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import NamedTuple

from opverify.pipeline.history.differences import Difference, likely_cause
from opverify.pipeline.spec.verdicts import Verdict
from opverify.pipeline.store.columns import moment
from opverify.pipeline.store.kinds import ChangeKind, RegressionState, TriageAction

_MOST_NAMED = 4


class ChangeSide(NamedTuple):
    """The result on one side of a change. The names are those of its columns."""

    id: int
    run_id: int
    case_name: str
    op: str | None
    target: str
    canonical_target: str
    device: str | None
    runtime_version: str | None
    verdict: Verdict
    known_issue: bool
    message: str
    units: float | None
    median_ms: float | None
    recorded_at: datetime

    def as_json(self) -> dict[str, object]:
        return {
            "result_id": self.id,
            "run_id": self.run_id,
            "target": self.target,
            "version": self.runtime_version,
            "verdict": self.verdict,
            "message": self.message,
            "units": self.units,
            "median_ms": self.median_ms,
            "recorded_at": moment(self.recorded_at),
        }


@dataclass(frozen=True)
class Change:
    kind: ChangeKind | None  # None for another change of verdict, which only a comparison of two runs reports
    before: ChangeSide
    after: ChangeSide
    differences: tuple[Difference, ...]

    @property
    def device(self) -> str | None:
        return self.after.device or self.before.device

    @property
    def cause(self) -> str:
        return likely_cause(self.differences)

    @property
    def detail(self) -> str:
        before, after = self.before, self.after
        if before.verdict is not after.verdict:
            why = "" if after.verdict is Verdict.PASS else f": {after.message}"
            return f"{before.verdict} → {after.verdict}{why}"
        figures = []
        if self.kind is not ChangeKind.SLOWED and before.units != after.units:
            figures.append(f"an error of {before.units or 0:.3g} → {after.units or 0:.3g} units")
        if self.kind is not ChangeKind.DRIFTED and before.median_ms and after.median_ms:
            figures.append(f"{before.median_ms:.3g} → {after.median_ms:.3g} ms")
        return ", ".join(figures) or ("" if after.verdict is Verdict.PASS else after.message)

    def as_json(self, before: str = "before", after: str = "after") -> dict[str, object]:
        return {
            "case": self.after.case_name,
            "target": self.after.target,
            "kind": self.kind or "other",
            "op": self.after.op,
            "device": self.device,
            "detail": self.detail,
            "cause": self.cause,
            "differences": list(map(asdict, self.differences)),
            before: self.before.as_json(),
            after: self.after.as_json(),
        }


@dataclass(frozen=True)
class TriageStep:
    action: TriageAction
    author: str
    reason: str
    link: str | None
    rule_id: int | None
    created_at: datetime


@dataclass(frozen=True)
class Regression:
    id: int
    change: Change  # from the last good result to the first bad one
    state: RegressionState
    opened_at: datetime
    closed_at: datetime | None
    fixed_run_id: int | None  # the run that fixed it
    triage: tuple[TriageStep, ...]  # the earliest first

    @property
    def is_marked_known(self) -> bool:
        return any(each.action is TriageAction.KNOWN for each in self.triage)

    @property
    def is_known(self) -> bool:
        return self.is_marked_known or self.change.after.known_issue

    @property
    def standing(self) -> str:
        if self.state is not RegressionState.OPEN:
            return self.state
        return TriageAction.KNOWN if self.is_known else TriageAction.ACKNOWLEDGED if self.triage else self.state

    def as_json(self) -> dict[str, object]:
        return {
            "id": self.id,
            **self.change.as_json("last_good", "first_bad"),
            "state": self.state,
            "known": self.is_known,
            "standing": self.standing,
            "opened_at": moment(self.opened_at),
            "closed_at": moment(self.closed_at),
            "fixed_run_id": self.fixed_run_id,
            "triage": [asdict(each) | {"created_at": moment(each.created_at)} for each in self.triage],
        }


@dataclass(frozen=True)
class Group:
    """Changes of one kind on one target and device, with one likely cause."""

    changes: tuple[Change, ...]
    device: str | None  # named only where the target has changes on several

    @property
    def label(self) -> str:
        kind = self.changes[0].kind
        return kind.label if kind else "other verdict"

    def __str__(self) -> str:
        first = self.changes[0]
        subject = first.after.case_name
        if len(self.changes) > 1:
            names = some_of(each.after.op or each.after.case_name for each in self.changes)
            subject = f"{len(self.changes):,} cases ({names})"
        where = f" ({self.device})" if self.device else ""
        return f"{subject} on {first.after.target}{where}; {first.cause}"


def group_changes(changes: Iterable[Change]) -> list[Group]:
    """The gravest kind first, and of that the largest group."""
    grouped: dict[tuple[object, ...], list[Change]] = {}
    for change in changes:
        grouped.setdefault(group_key(change), []).append(change)
    order = [*ChangeKind, None]
    ranked = sorted(grouped.values(), key=lambda members: (order.index(members[0].kind), -len(members)))
    devices = Counter(target for target, _ in {(each[0].after.canonical_target, each[0].device) for each in ranked})
    return [
        Group(tuple(members), members[0].device if devices[members[0].after.canonical_target] > 1 else None)
        for members in ranked
    ]


def group_key(change: Change) -> tuple[object, ...]:
    return change.kind, change.after.canonical_target, change.device, change.cause


def some_of(names: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(names))
    more = f" and {len(distinct) - _MOST_NAMED:,} more" if len(distinct) > _MOST_NAMED else ""
    return ", ".join(distinct[:_MOST_NAMED]) + more
