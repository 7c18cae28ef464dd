"""Runs, batches, workers, results, uploads, tokens and tolerance rules."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
TIME = sa.DateTime(timezone=True)
CHOICE = sa.String(16)


def upgrade() -> None:
    op.create_table(
        "runs",
        sa.Column("id", ID, primary_key=True),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("state", CHOICE, nullable=False),
        sa.Column("total", sa.Integer, nullable=False),
        sa.Column("done", sa.Integer, nullable=False),
        sa.Column("submitted_by", sa.Text),
        sa.Column("process", sa.Text),
        sa.Column("placement", sa.Text),
        sa.Column("submission_key", sa.String(64), unique=True),
        sa.Column("submission_digest", sa.String(64)),
        sa.Column("cancelled_by", sa.Text),
        sa.Column("pruned", sa.Integer),
        sa.Column("created_at", TIME, nullable=False),
        sa.Column("finished_at", TIME),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "batches",
        sa.Column("id", ID, primary_key=True),
        sa.Column("run_id", ID, sa.ForeignKey("runs.id", ondelete="CASCADE"), nullable=False),
        sa.Column("state", CHOICE, nullable=False),
        sa.Column("need", sa.Text, nullable=False),
        sa.Column("priority", sa.Integer, nullable=False),
        sa.Column("attempt", sa.Integer, nullable=False),
        sa.Column("losses", sa.Integer, nullable=False),
        sa.Column("worker_id", sa.Text),
        sa.Column("worker", sa.Text),
        sa.Column("lease_until", TIME),
        sa.Column("sent_at", TIME),
        sa.Column("problem", sa.Text),
        sa.Column("unserved_since", TIME),
        sa.Column("parcel", sa.String(64)),
        sa.Column("diagnose_at", sa.Text),
        sa.Column("parent_id", ID),
        sa.Column("answer", sa.String(64)),
        sa.Column("remaining", sa.Integer, nullable=False),
        sa.Column("places", sa.Text, nullable=False),
        sa.Column("jobs", sa.Text, nullable=False),
        sa.Index("ix_batches_state", "state", "id"),
        sa.Index("ix_batches_run", "run_id", "state"),
        sa.Index("ix_batches_parent", "parent_id"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "workers",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("profile", sa.Text, nullable=False),
        sa.Column("sickness", sa.Text),
        sa.Column("seen_at", TIME, nullable=False),
        sa.Column("alive_until", TIME, nullable=False),
    )
    op.create_table("drains", sa.Column("name", sa.Text, primary_key=True))
    op.create_table(
        "run_files",
        sa.Column("run_id", ID, sa.ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("digest", sa.String(64), primary_key=True),
        sa.Column("kept", sa.Boolean, nullable=False),
    )
    op.create_table(
        "results",
        sa.Column("id", ID, primary_key=True),
        sa.Column("run_id", ID, sa.ForeignKey("runs.id", ondelete="CASCADE"), nullable=False),
        sa.Column("position", sa.Integer, nullable=False),
        sa.Column("pair", sa.String(32), nullable=False),
        sa.Column("series", sa.String(32), nullable=False),
        sa.Column("case_name", sa.Text, nullable=False),
        sa.Column("case_id", sa.Text, nullable=False),
        sa.Column("op", sa.Text),
        sa.Column("target", sa.Text, nullable=False),
        sa.Column("canonical_target", sa.Text, nullable=False),
        sa.Column("device", sa.Text),
        sa.Column("runtime_version", sa.Text),
        sa.Column("verdict", CHOICE, nullable=False),
        sa.Column("known_issue", sa.Boolean, nullable=False),
        sa.Column("message", sa.Text, nullable=False),
        sa.Column("units", sa.Double),
        sa.Column("seconds", sa.Double),
        sa.Column("recorded_at", TIME, nullable=False),
        sa.Column("document", sa.Text, nullable=False),
        sa.UniqueConstraint("run_id", "pair"),
        sa.Index("ix_results_order", "run_id", "position", "id"),
        sa.Index("ix_results_verdict", "run_id", "verdict"),
        sa.Index("ix_results_series", "series", "run_id"),
    )
    op.create_table(
        "uploads",
        sa.Column("digest", sa.String(64), primary_key=True),
        sa.Column("size", ID, nullable=False),
        sa.Column("uploaded_by", sa.Text, nullable=False),
        sa.Column("uploaded_at", TIME, nullable=False),
    )
    op.create_table(
        "tokens",
        sa.Column("id", ID, primary_key=True),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("digest", sa.String(64), nullable=False, unique=True),
        sa.Column("for_worker", sa.Boolean, nullable=False),
        sa.Column("created_at", TIME, nullable=False),
        sa.Column("revoked_at", TIME),
    )
    op.create_table(
        "rules",
        sa.Column("id", ID, primary_key=True),
        sa.Column("revision", sa.Integer, nullable=False),
    )
    op.create_table(
        "rule_revisions",
        sa.Column("rule_id", ID, sa.ForeignKey("rules.id"), primary_key=True),
        sa.Column("revision", sa.Integer, primary_key=True),
        sa.Column("retired", sa.Boolean, nullable=False),
        sa.Column("author", sa.Text, nullable=False),
        sa.Column("reason", sa.Text, nullable=False),
        sa.Column("created_at", TIME, nullable=False),
        sa.Column("document", sa.Text, nullable=False),
    )
