"""The tables of the history, its schedules and its digests. A change here needs a migration."""

from datetime import datetime

from sqlalchemy import ForeignKey, Index, String, Text
from sqlalchemy.orm import Mapped, MappedColumn, mapped_column

from opverify.pipeline.spec.diagnoses import FaultState
from opverify.pipeline.spec.verdicts import Verdict
from opverify.pipeline.store.columns import Id
from opverify.pipeline.store.kinds import ChangeKind, RegressionState, TriageAction
from opverify.pipeline.store.tables import Base


def _owner(table: str, *, primary_key: bool = False) -> MappedColumn[int]:
    """A row that this one is deleted with. The index spares that deletion a scan."""
    key = ForeignKey(f"{table}.id", ondelete="CASCADE")
    return mapped_column(Id, key, primary_key=primary_key, index=not primary_key)


def _mention(table: str) -> MappedColumn[int | None]:
    return mapped_column(Id, ForeignKey(f"{table}.id", ondelete="SET NULL"), index=True)


class ReviewRow(Base):
    """Says that a run has been compared with the history, or needs no comparing."""

    __tablename__ = "reviews"

    run_id: Mapped[int] = _owner("runs", primary_key=True)
    counts: Mapped[bool]  # False for a cancelled run and for a re-run, which no later run is compared with
    rerun_id: Mapped[int | None] = _mention("runs")  # the run that confirms its suspects
    settled: Mapped[bool] = mapped_column(index=True)  # its re-run is over, and its digest is on the way
    no_longer_compared: Mapped[int | None]  # results without a verdict on the target, whose series had one
    left_out: Mapped[int | None]  # results of the run before it whose case or target it lacks


class LatestRow(Base):
    """A copy of what the matrix needs of a result, until its case has a later one. See latest.py."""

    __tablename__ = "latest_results"

    id: Mapped[int] = mapped_column(Id, primary_key=True)
    run_id: Mapped[int] = mapped_column(Id, ForeignKey("runs.id", ondelete="CASCADE"))
    series: Mapped[str] = mapped_column(String(32), index=True)
    setup: Mapped[str | None]
    model: Mapped[str | None]
    subject: Mapped[str]
    is_op: Mapped[bool]
    target: Mapped[str]
    canonical_target: Mapped[str]
    device: Mapped[str | None]
    runtime_version: Mapped[str | None]
    verdict: Mapped[Verdict]
    known_issue: Mapped[bool]


class RegressionRow(Base):
    __tablename__ = "regressions"
    __table_args__ = (Index("ix_regressions_state", "state", "series"), {"sqlite_autoincrement": True})

    id: Mapped[int] = mapped_column(Id, primary_key=True)
    series: Mapped[str] = mapped_column(String(32), index=True)
    kind: Mapped[ChangeKind]
    state: Mapped[RegressionState]
    was_flaky: Mapped[bool]
    last_good_id: Mapped[int] = _owner("results")
    first_bad_id: Mapped[int] = _owner("results")
    closed_by_id: Mapped[int | None] = _mention("results")
    usual: Mapped[float | None]
    bound: Mapped[float | None]
    differences: Mapped[str] = mapped_column(Text)
    opened_at: Mapped[datetime]
    closed_at: Mapped[datetime | None]


class SightingRow(Base):
    """A result of a run shows a regression."""

    __tablename__ = "sightings"

    id: Mapped[int] = mapped_column(Id, primary_key=True)
    run_id: Mapped[int] = _owner("runs")
    regression_id: Mapped[int] = _owner("regressions")
    result_id: Mapped[int] = _owner("results")
    news: Mapped[ChangeKind | None]


class FixRow(Base):
    """A run put right a regression, or a finding that had always been there."""

    __tablename__ = "fixes"

    id: Mapped[int] = mapped_column(Id, primary_key=True)
    run_id: Mapped[int] = _owner("runs")
    last_bad_id: Mapped[int] = _owner("results")
    first_good_id: Mapped[int] = _owner("results")
    differences: Mapped[str] = mapped_column(Text)


class TriageRow(Base):
    """Only ever added to. The latest of a regression holds."""

    __tablename__ = "triage"

    id: Mapped[int] = mapped_column(Id, primary_key=True)
    regression_id: Mapped[int] = _owner("regressions")
    action: Mapped[TriageAction]
    author: Mapped[str]
    reason: Mapped[str]
    link: Mapped[str | None]
    rule_id: Mapped[int | None] = mapped_column(Id, ForeignKey("rules.id"))
    created_at: Mapped[datetime]


class BaselineRow(Base):
    """Later runs of this run's name are compared with it, instead of each with the one before."""

    __tablename__ = "baselines"

    run_id: Mapped[int] = mapped_column(Id, ForeignKey("runs.id"), primary_key=True)
    author: Mapped[str]
    created_at: Mapped[datetime]


class ScheduleRow(Base):
    __tablename__ = "schedules"
    __table_args__ = ({"sqlite_autoincrement": True},)  # its number is in the keys of its submissions

    id: Mapped[int] = mapped_column(Id, primary_key=True)
    name: Mapped[str] = mapped_column(unique=True)
    document: Mapped[str] = mapped_column(Text)
    author: Mapped[str]
    next_due: Mapped[datetime | None]  # None while it is paused
    note: Mapped[str | None]  # why its latest slot has no run
    saved_after_run: Mapped[int | None] = mapped_column(Id)  # the runs up to this one followed other settings
    exploration: Mapped[str | None] = mapped_column(Text, deferred=True)  # how far its latest has come
    round_id: Mapped[int | None] = mapped_column(Id)  # the run after which that goes on; None once it is over


class ScheduledRunRow(Base):
    __tablename__ = "scheduled_runs"

    run_id: Mapped[int] = _owner("runs", primary_key=True)
    schedule_id: Mapped[int] = _owner("schedules")
    twin_id: Mapped[int | None] = _mention("runs")  # for a run with a fresh seed: the one with the fixed seed


class DestinationRow(Base):
    __tablename__ = "destinations"

    id: Mapped[int] = mapped_column(Id, primary_key=True)
    name: Mapped[str] = mapped_column(unique=True)
    url: Mapped[str]
    shown: Mapped[str]  # the URL without its secrets


class DeliveryRow(Base):
    """One digest on its way to one destination."""

    __tablename__ = "deliveries"

    id: Mapped[int] = mapped_column(Id, primary_key=True)
    destination_id: Mapped[int] = _owner("destinations")
    run_id: Mapped[int | None] = _mention("runs")
    title: Mapped[str]
    body: Mapped[str]
    created_at: Mapped[datetime]
    attempts: Mapped[int]
    due_at: Mapped[datetime | None] = mapped_column(index=True)  # None once it is delivered or given up
    delivered_at: Mapped[datetime | None]
    problem: Mapped[str | None]  # of the latest attempt


class FaultRow(Base):
    """What some findings on one target reduce to. It keeps its number whatever later findings show."""

    __tablename__ = "faults"
    __table_args__ = ({"sqlite_autoincrement": True},)  # its number is in links

    id: Mapped[int] = mapped_column(Id, primary_key=True)
    key: Mapped[str] = mapped_column(String(32), unique=True)
    canonical_target: Mapped[str]
    title: Mapped[str]
    op_count: Mapped[int]
    first_run_id: Mapped[int] = _owner("runs")
    state: Mapped[FaultState]  # of its latest triage
    link: Mapped[str | None]


class FaultSightingRow(Base):
    """A result shows a fault."""

    __tablename__ = "fault_sightings"
    __table_args__ = (  # a fault that nobody mends is seen every night
        Index("ix_fault_sightings_latest", "fault_id", "run_id"),
        Index("ix_fault_sightings_smallest", "fault_id", "rank", "result_id"),
        Index("ix_fault_sightings_mended", "has_a_fix", "fault_id", "rank"),
    )

    fault_id: Mapped[int] = _owner("faults", primary_key=True)
    result_id: Mapped[int] = mapped_column(
        Id, ForeignKey("results.id", ondelete="CASCADE"), primary_key=True, index=True
    )
    run_id: Mapped[int] = _owner("runs")
    rank: Mapped[int] = mapped_column(Id)  # the lowest is the fault's smallest case
    has_a_fix: Mapped[bool]


class FaultReleaseRow(Base):
    """A fault's sightings on one release and device, counted."""

    __tablename__ = "fault_releases"

    fault_id: Mapped[int] = mapped_column(Id, ForeignKey("faults.id", ondelete="CASCADE"), primary_key=True)
    digest: Mapped[str] = mapped_column(String(32), primary_key=True)  # of the next two
    version: Mapped[str | None]
    device: Mapped[str | None]
    findings: Mapped[int]
    first_result: Mapped[int] = mapped_column(Id)  # only to put them in order


class FaultTriageRow(Base):
    """Only ever added to."""

    __tablename__ = "fault_triage"

    id: Mapped[int] = mapped_column(Id, primary_key=True)
    fault_id: Mapped[int] = _owner("faults")
    state: Mapped[FaultState]
    author: Mapped[str]
    reason: Mapped[str]
    link: Mapped[str | None]
    created_at: Mapped[datetime]
