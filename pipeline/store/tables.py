"""The tables. A change here needs a migration, and its number in schema.py."""

from datetime import datetime
from enum import StrEnum

from sqlalchemy import Double, ForeignKey, Index, MetaData, String, Text, text
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from opverify.pipeline.spec.verdicts import Verdict
from opverify.pipeline.store.columns import AnyText, Choice, Id, UtcTime
from opverify.pipeline.store.roles import Role

DEVICE_CHARACTERS = 400  # so many fit into an index, however they are spelled
UNSEEN_RESULTS = 10_000


class RunState(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    FINISHED = "finished"
    CANCELLED = "cancelled"

    @property
    def is_over(self) -> bool:
        return self in (RunState.FINISHED, RunState.CANCELLED)


class BatchState(StrEnum):
    QUEUED = "queued"
    LEASED = "leased"
    DONE = "done"


class Base(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "pk": "pk_%(table_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "ix": "ix_%(table_name)s_%(column_0_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        }
    )
    type_annotation_map = {str: AnyText, float: Double, datetime: UtcTime, StrEnum: Choice}


class RunRow(Base):
    __tablename__ = "runs"
    __table_args__ = ({"sqlite_autoincrement": True},)  # a run's number is in links, so it is never used again

    id: Mapped[int] = mapped_column(Id, primary_key=True)
    name: Mapped[str]
    state: Mapped[RunState]
    total: Mapped[int]
    done: Mapped[int]
    submitted_by: Mapped[str | None]  # None for a run of the command line
    process: Mapped[str | None]  # the command that carries it out, as presence.py names it; None for a run of the lab
    placement: Mapped[str | None] = mapped_column(Text)  # the devices that a run of the lab asked for
    submission_key: Mapped[str | None] = mapped_column(String(64), unique=True)  # of its submitter and their key
    submission_digest: Mapped[str | None] = mapped_column(String(64))
    cancelled_by: Mapped[str | None]
    pruned: Mapped[int | None]  # how many of its results retention has dropped
    needs_history: Mapped[bool | None]  # it may not start one; cleared when its review finds that it had one
    created_at: Mapped[datetime]
    finished_at: Mapped[datetime | None]


class BatchRow(Base):
    """A share of a run, or of an errand, that one worker takes at a time."""

    __tablename__ = "batches"
    __table_args__ = (
        Index("ix_batches_state", "state", "id"),
        Index("ix_batches_run", "run_id", "state"),
        Index("ix_batches_parent", "parent_id"),
        {"sqlite_autoincrement": True},  # an old message must never name a new batch
    )

    id: Mapped[int] = mapped_column(Id, primary_key=True)
    run_id: Mapped[int | None] = mapped_column(Id, ForeignKey("runs.id", ondelete="CASCADE"))
    errand_id: Mapped[int | None] = mapped_column(Id, ForeignKey("errands.id", ondelete="CASCADE"), index=True)
    state: Mapped[BatchState]
    need: Mapped[str] = mapped_column(Text)  # its present step, and who may take that
    priority: Mapped[int]
    attempt: Mapped[int]  # goes up with every claim; only the latest may write
    losses: Mapped[int]  # how many of its leases have run out since it last got further
    worker_id: Mapped[str | None]
    worker: Mapped[str | None]
    lease_until: Mapped[datetime | None]
    sent_at: Mapped[datetime | None]  # when its message was last sent
    problem: Mapped[str | None]  # why nobody can take it
    unserved_since: Mapped[datetime | None]
    parcel: Mapped[str | None] = mapped_column(String(64))  # the artifact that the step before has left
    diagnose_at: Mapped[str | None] = mapped_column(Text)  # where its results are still to be diagnosed
    parent_id: Mapped[int | None] = mapped_column(Id)  # for a slice: the diagnosis that waits for its `answer`
    answer: Mapped[str | None] = mapped_column(String(64))
    held: Mapped[str | None] = mapped_column(Text)  # findings that wait for a second conversion; one a line
    progress: Mapped[str | None] = mapped_column(Text)  # how far its diagnosis has come
    remaining: Mapped[int]
    places: Mapped[str] = mapped_column(Text, deferred=True)  # the case, target and position of each remaining result
    jobs: Mapped[str] = mapped_column(Text, deferred=True)  # one Job document a line


class ErrandRow(Base):
    """Work for one worker that is no part of a run: an inspection, or a diagnosis or a fix that was asked for later."""

    __tablename__ = "errands"
    __table_args__ = ({"sqlite_autoincrement": True},)

    id: Mapped[int] = mapped_column(Id, primary_key=True)
    question: Mapped[str | None] = mapped_column(String(64), index=True)  # the digest of the case to inspect
    result_id: Mapped[int | None] = mapped_column(Id, ForeignKey("results.id", ondelete="CASCADE"), index=True)
    seeks_fix: Mapped[bool | None]
    asked_by: Mapped[str]
    asked_at: Mapped[datetime]
    finished_at: Mapped[datetime | None]
    answer: Mapped[str | None] = mapped_column(Text)  # of an inspection; a diagnosis goes into its result
    failure: Mapped[str | None]


class WorkerRow(Base):
    """One process, from its first heartbeat until it stops in good order."""

    __tablename__ = "workers"

    id: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str]
    profile: Mapped[str] = mapped_column(Text)
    sickness: Mapped[str | None]
    joined_at: Mapped[datetime | None]
    seen_at: Mapped[datetime]
    alive_until: Mapped[datetime]


class DrainRow(Base):
    """The workers of this name are given no work."""

    __tablename__ = "drains"

    name: Mapped[str] = mapped_column(primary_key=True)


class RunFileRow(Base):
    __tablename__ = "run_files"

    run_id: Mapped[int] = mapped_column(Id, ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True)
    digest: Mapped[str] = mapped_column(String(64), primary_key=True)
    kept: Mapped[bool]  # False for what only passes between workers


_HAS_COSTS = text("costs IS NOT NULL")


class ResultRow(Base):
    """The whole Result as a document, beside the columns that queries need."""

    __tablename__ = "results"
    # Names can be longer than PostgreSQL's index entries, so the indexes hold digests of them.
    __table_args__ = (
        # It holds what a comparison of two runs needs, which then reads no rows with their documents.
        Index(
            "ix_results_pair",
            "run_id",
            "pair",
            unique=True,
            postgresql_include=["id", "verdict", "units", "median_ms", "spread_ms"],
        ),
        Index("ix_results_order", "run_id", "position", "id"),
        Index("ix_results_verdict", "run_id", "verdict", "position"),
        Index("ix_results_series", "series", "run_id", postgresql_include=["setup", "device"]),  # to count a history
        Index("ix_results_costs", "run_id", "id", sqlite_where=_HAS_COSTS, postgresql_where=_HAS_COSTS),
        # By default PostgreSQL looks at a table again when it has grown by a tenth, and until then plans as if the
        # latest runs, which are read the most, were empty.
        {
            "postgresql_with": {
                "autovacuum_analyze_scale_factor": 0,
                "autovacuum_analyze_threshold": UNSEEN_RESULTS,
                "autovacuum_vacuum_insert_scale_factor": 0,
                "autovacuum_vacuum_insert_threshold": UNSEEN_RESULTS,
            },
            "sqlite_autoincrement": True,  # a result's number is in links
        },
    )

    id: Mapped[int] = mapped_column(Id, primary_key=True)
    run_id: Mapped[int] = mapped_column(Id, ForeignKey("runs.id", ondelete="CASCADE"))
    position: Mapped[int]  # in the run's report
    pair: Mapped[str] = mapped_column(String(32))  # of the case's name and the target; see pair_digests.py
    series: Mapped[str] = mapped_column(String(32))  # of the case's id and the canonical target
    case_name: Mapped[str]
    case_id: Mapped[str]
    op: Mapped[str | None]
    target: Mapped[str]
    canonical_target: Mapped[str]
    device: Mapped[str | None]  # its first DEVICE_CHARACTERS
    runtime_version: Mapped[str | None]
    verdict: Mapped[Verdict]
    known_issue: Mapped[bool]
    message: Mapped[str]
    cause: Mapped[str | None]  # of a finding, with its urgency; see report/groups.py
    urgency: Mapped[int | None]
    units: Mapped[float | None]  # the worst error over the outputs, in budget units
    seconds: Mapped[float | None]
    setup: Mapped[str | None]  # these nine are for the history; see series_columns.py
    model: Mapped[str | None]
    rules: Mapped[str | None]
    host: Mapped[str | None]
    unit: Mapped[str | None]
    repeated: Mapped[bool | None]
    largest_error: Mapped[float | None]
    median_ms: Mapped[float | None]
    spread_ms: Mapped[float | None]
    costs: Mapped[str | None]
    recorded_at: Mapped[datetime]
    document: Mapped[str] = mapped_column(Text, deferred=True)


class TallyRow(Base):
    """What one run gave on one target, for one op or model or for all. It outlives the results that it counts."""

    __tablename__ = "tallies"
    __table_args__ = (Index("ix_tallies_subject", "subject_digest", "run_id"),)

    id: Mapped[int] = mapped_column(Id, primary_key=True)
    run_id: Mapped[int] = mapped_column(Id, ForeignKey("runs.id", ondelete="CASCADE"), index=True)
    subject_digest: Mapped[str] = mapped_column(String(32))
    subject: Mapped[str | None]
    is_op: Mapped[bool]
    target: Mapped[str]
    canonical_target: Mapped[str]
    device: Mapped[str | None]
    version: Mapped[str | None]
    verdicts: Mapped[str] = mapped_column(Text)
    known: Mapped[int]
    units: Mapped[float | None]
    mean_ms: Mapped[float | None]
    costs: Mapped[str | None]


class UploadRow(Base):
    """Says that an artifact came from a user, who may therefore name it in a suite."""

    __tablename__ = "uploads"

    digest: Mapped[str] = mapped_column(String(64), primary_key=True)
    size: Mapped[int] = mapped_column(Id)
    uploaded_by: Mapped[str]
    uploaded_at: Mapped[datetime]


class UserRow(Base):
    __tablename__ = "users"

    name: Mapped[str] = mapped_column(primary_key=True)
    role: Mapped[Role]
    password_hash: Mapped[str]  # empty for an account that signs in only through the provider
    subject: Mapped[str | None] = mapped_column(String(64), index=True, unique=True)  # whom the provider knows it as
    session_key: Mapped[str] = mapped_column(unique=True)
    created_at: Mapped[datetime]


class TokenRow(Base):
    __tablename__ = "tokens"
    __table_args__ = ({"sqlite_autoincrement": True},)  # a script may revoke by a number that it has kept

    id: Mapped[int] = mapped_column(Id, primary_key=True)
    name: Mapped[str]
    digest: Mapped[str] = mapped_column(String(64), unique=True)
    role: Mapped[Role]
    owner: Mapped[str | None] = mapped_column(ForeignKey("users.name", ondelete="CASCADE"))
    created_at: Mapped[datetime]
    revoked_at: Mapped[datetime | None]
    prefix: Mapped[str | None]  # None for those of 0.1.0
    expires_at: Mapped[datetime | None]
    last_used_at: Mapped[datetime | None]


class MilestoneRow(Base):
    """What has happened in a lab once and for all."""

    __tablename__ = "milestones"

    name: Mapped[str] = mapped_column(primary_key=True)


class LabKeyRow(Base):
    """One row, which tells this database's files in a bucket from another's. No backup holds it."""

    __tablename__ = "lab_key"

    key: Mapped[str] = mapped_column(primary_key=True)


class SentFormRow(Base):
    """A form that a browser has sent, so that it acts once however often it comes."""

    __tablename__ = "sent_forms"

    digest: Mapped[str] = mapped_column(String(64), primary_key=True)
    sent_at: Mapped[datetime] = mapped_column(index=True)
    led_to: Mapped[str | None] = mapped_column(Text)  # None while it is being acted on


class RuleRow(Base):
    """A tolerance rule's number, and which of its revisions holds."""

    __tablename__ = "rules"

    id: Mapped[int] = mapped_column(Id, primary_key=True)
    revision: Mapped[int]


class RuleRevisionRow(Base):
    """Only ever added to, so that an old result's rule can always be looked up."""

    __tablename__ = "rule_revisions"

    rule_id: Mapped[int] = mapped_column(Id, ForeignKey("rules.id"), primary_key=True)
    revision: Mapped[int] = mapped_column(primary_key=True)
    retired: Mapped[bool]
    author: Mapped[str]
    reason: Mapped[str]
    created_at: Mapped[datetime]
    document: Mapped[str] = mapped_column(Text)
