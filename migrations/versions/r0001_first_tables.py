"""The tables of the first release. Their keys and indexes are named by the convention of `Base.metadata`."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
TIME = sa.DateTime(timezone=True)
CHOICE = sa.String(16)


def upgrade() -> None:
    op.create_table(
        "destinations",
        sa.Column("id", ID, primary_key=True),
        sa.Column("name", sa.Text, nullable=False, unique=True),
        sa.Column("url", sa.Text, nullable=False),
        sa.Column("shown", sa.Text, nullable=False),
    )
    op.create_table("drains", sa.Column("name", sa.Text, primary_key=True))
    op.create_table(
        "rules",
        sa.Column("id", ID, primary_key=True),
        sa.Column("revision", sa.Integer, nullable=False),
    )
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
        "schedules",
        sa.Column("id", ID, primary_key=True),
        sa.Column("name", sa.Text, nullable=False, unique=True),
        sa.Column("document", sa.Text, nullable=False),
        sa.Column("author", sa.Text, nullable=False),
        sa.Column("next_due", TIME),
        sa.Column("note", sa.Text),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "uploads",
        sa.Column("digest", sa.String(64), primary_key=True),
        sa.Column("size", ID, nullable=False),
        sa.Column("uploaded_by", sa.Text, nullable=False),
        sa.Column("uploaded_at", TIME, nullable=False),
    )
    op.create_table(
        "users",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("role", CHOICE, nullable=False),
        sa.Column("password_hash", sa.Text, nullable=False),
        sa.Column("session_key", sa.Text, nullable=False, unique=True),
        sa.Column("created_at", TIME, nullable=False),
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
    op.create_table(
        "baselines",
        sa.Column("run_id", ID, sa.ForeignKey("runs.id"), primary_key=True),
        sa.Column("author", sa.Text, nullable=False),
        sa.Column("created_at", TIME, nullable=False),
    )
    op.create_table(
        "deliveries",
        sa.Column("id", ID, primary_key=True),
        sa.Column(
            "destination_id", ID, sa.ForeignKey("destinations.id", ondelete="CASCADE"), nullable=False, index=True
        ),
        sa.Column("run_id", ID, sa.ForeignKey("runs.id", ondelete="SET NULL"), index=True),
        sa.Column("title", sa.Text, nullable=False),
        sa.Column("body", sa.Text, nullable=False),
        sa.Column("created_at", TIME, nullable=False),
        sa.Column("attempts", sa.Integer, nullable=False),
        sa.Column("due_at", TIME, index=True),
        sa.Column("delivered_at", TIME),
        sa.Column("problem", sa.Text),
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
        sa.Column("cause", sa.Text),
        sa.Column("urgency", sa.Integer),
        sa.Column("units", sa.Double),
        sa.Column("seconds", sa.Double),
        sa.Column("setup", sa.Text),
        sa.Column("model", sa.Text),
        sa.Column("rules", sa.Text),
        sa.Column("host", sa.Text),
        sa.Column("repeated", sa.Boolean),
        sa.Column("largest_error", sa.Double),
        sa.Column("median_ms", sa.Double),
        sa.Column("spread_ms", sa.Double),
        sa.Column("recorded_at", TIME, nullable=False),
        sa.Column("document", sa.Text, nullable=False),
        postgresql_with={
            "autovacuum_analyze_scale_factor": 0,
            "autovacuum_analyze_threshold": 10000,
            "autovacuum_vacuum_insert_scale_factor": 0,
            "autovacuum_vacuum_insert_threshold": 10000,
        },
        sqlite_autoincrement=True,
    )
    op.create_index("ix_results_order", "results", ["run_id", "position", "id"])
    op.create_index(
        "ix_results_pair",
        "results",
        ["run_id", "pair"],
        unique=True,
        postgresql_include=["id", "verdict", "units", "median_ms", "spread_ms"],
    )
    op.create_index("ix_results_series", "results", ["series", "run_id"])
    op.create_index("ix_results_verdict", "results", ["run_id", "verdict", "position"])
    op.create_table(
        "reviews",
        sa.Column("run_id", ID, sa.ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("counts", sa.Boolean, nullable=False),
        sa.Column("rerun_id", ID, sa.ForeignKey("runs.id", ondelete="SET NULL"), index=True),
        sa.Column("settled", sa.Boolean, nullable=False, index=True),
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
    op.create_table(
        "run_files",
        sa.Column("run_id", ID, sa.ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("digest", sa.String(64), primary_key=True),
        sa.Column("kept", sa.Boolean, nullable=False),
    )
    op.create_table(
        "scheduled_runs",
        sa.Column("run_id", ID, sa.ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("schedule_id", ID, sa.ForeignKey("schedules.id", ondelete="CASCADE"), nullable=False, index=True),
        sa.Column("twin_id", ID, sa.ForeignKey("runs.id", ondelete="SET NULL"), index=True),
    )
    op.create_table(
        "tallies",
        sa.Column("id", ID, primary_key=True),
        sa.Column("run_id", ID, sa.ForeignKey("runs.id", ondelete="CASCADE"), nullable=False, index=True),
        sa.Column("subject_digest", sa.String(32), nullable=False),
        sa.Column("subject", sa.Text),
        sa.Column("is_op", sa.Boolean, nullable=False),
        sa.Column("target", sa.Text, nullable=False),
        sa.Column("canonical_target", sa.Text, nullable=False),
        sa.Column("device", sa.Text),
        sa.Column("version", sa.Text),
        sa.Column("verdicts", sa.Text, nullable=False),
        sa.Column("known", sa.Integer, nullable=False),
        sa.Column("units", sa.Double),
        sa.Column("mean_ms", sa.Double),
        sa.Column("is_latest", sa.Boolean, nullable=False, index=True),
    )
    op.create_index("ix_tallies_subject", "tallies", ["subject_digest", "run_id"])
    op.create_table(
        "tokens",
        sa.Column("id", ID, primary_key=True),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("digest", sa.String(64), nullable=False, unique=True),
        sa.Column("role", CHOICE, nullable=False),
        sa.Column("owner", sa.Text, sa.ForeignKey("users.name", ondelete="CASCADE")),
        sa.Column("created_at", TIME, nullable=False),
        sa.Column("revoked_at", TIME),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "errands",
        sa.Column("id", ID, primary_key=True),
        sa.Column("question", sa.String(64), index=True),
        sa.Column("result_id", ID, sa.ForeignKey("results.id", ondelete="CASCADE"), index=True),
        sa.Column("asked_by", sa.Text, nullable=False),
        sa.Column("asked_at", TIME, nullable=False),
        sa.Column("finished_at", TIME),
        sa.Column("answer", sa.Text),
        sa.Column("failure", sa.Text),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "fixes",
        sa.Column("id", ID, primary_key=True),
        sa.Column("run_id", ID, sa.ForeignKey("runs.id", ondelete="CASCADE"), nullable=False, index=True),
        sa.Column("last_bad_id", ID, sa.ForeignKey("results.id", ondelete="CASCADE"), nullable=False, index=True),
        sa.Column("first_good_id", ID, sa.ForeignKey("results.id", ondelete="CASCADE"), nullable=False, index=True),
        sa.Column("differences", sa.Text, nullable=False),
    )
    op.create_table(
        "regressions",
        sa.Column("id", ID, primary_key=True),
        sa.Column("series", sa.String(32), nullable=False, index=True),
        sa.Column("kind", CHOICE, nullable=False),
        sa.Column("state", CHOICE, nullable=False),
        sa.Column("was_flaky", sa.Boolean, nullable=False),
        sa.Column("last_good_id", ID, sa.ForeignKey("results.id", ondelete="CASCADE"), nullable=False, index=True),
        sa.Column("first_bad_id", ID, sa.ForeignKey("results.id", ondelete="CASCADE"), nullable=False, index=True),
        sa.Column("closed_by_id", ID, sa.ForeignKey("results.id", ondelete="SET NULL"), index=True),
        sa.Column("usual", sa.Double),
        sa.Column("bound", sa.Double),
        sa.Column("differences", sa.Text, nullable=False),
        sa.Column("opened_at", TIME, nullable=False),
        sa.Column("closed_at", TIME),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_regressions_state", "regressions", ["state", "series"])
    op.create_table(
        "batches",
        sa.Column("id", ID, primary_key=True),
        sa.Column("run_id", ID, sa.ForeignKey("runs.id", ondelete="CASCADE")),
        sa.Column("errand_id", ID, sa.ForeignKey("errands.id", ondelete="CASCADE"), index=True),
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
        sqlite_autoincrement=True,
    )
    op.create_index("ix_batches_parent", "batches", ["parent_id"])
    op.create_index("ix_batches_run", "batches", ["run_id", "state"])
    op.create_index("ix_batches_state", "batches", ["state", "id"])
    op.create_table(
        "sightings",
        sa.Column("id", ID, primary_key=True),
        sa.Column("run_id", ID, sa.ForeignKey("runs.id", ondelete="CASCADE"), nullable=False, index=True),
        sa.Column("regression_id", ID, sa.ForeignKey("regressions.id", ondelete="CASCADE"), nullable=False, index=True),
        sa.Column("result_id", ID, sa.ForeignKey("results.id", ondelete="CASCADE"), nullable=False, index=True),
        sa.Column("news", CHOICE),
    )
    op.create_table(
        "triage",
        sa.Column("id", ID, primary_key=True),
        sa.Column("regression_id", ID, sa.ForeignKey("regressions.id", ondelete="CASCADE"), nullable=False, index=True),
        sa.Column("action", CHOICE, nullable=False),
        sa.Column("author", sa.Text, nullable=False),
        sa.Column("reason", sa.Text, nullable=False),
        sa.Column("link", sa.Text),
        sa.Column("rule_id", ID, sa.ForeignKey("rules.id")),
        sa.Column("created_at", TIME, nullable=False),
    )
