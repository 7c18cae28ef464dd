"""The tables of the first release."""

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
        sa.Column("id", ID, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("url", sa.Text, nullable=False),
        sa.Column("shown", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_destinations"),
        sa.UniqueConstraint("name", name="uq_destinations_name"),
    )
    op.create_table(
        "drains", sa.Column("name", sa.Text, nullable=False), sa.PrimaryKeyConstraint("name", name="pk_drains")
    )
    op.create_table(
        "rules",
        sa.Column("id", ID, nullable=False),
        sa.Column("revision", sa.Integer, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_rules"),
    )
    op.create_table(
        "runs",
        sa.Column("id", ID, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("state", CHOICE, nullable=False),
        sa.Column("total", sa.Integer, nullable=False),
        sa.Column("done", sa.Integer, nullable=False),
        sa.Column("submitted_by", sa.Text),
        sa.Column("process", sa.Text),
        sa.Column("placement", sa.Text),
        sa.Column("submission_key", sa.String(64)),
        sa.Column("submission_digest", sa.String(64)),
        sa.Column("cancelled_by", sa.Text),
        sa.Column("pruned", sa.Integer),
        sa.Column("created_at", TIME, nullable=False),
        sa.Column("finished_at", TIME),
        sa.PrimaryKeyConstraint("id", name="pk_runs"),
        sa.UniqueConstraint("submission_key", name="uq_runs_submission_key"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "schedules",
        sa.Column("id", ID, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("document", sa.Text, nullable=False),
        sa.Column("author", sa.Text, nullable=False),
        sa.Column("next_due", TIME),
        sa.Column("note", sa.Text),
        sa.PrimaryKeyConstraint("id", name="pk_schedules"),
        sa.UniqueConstraint("name", name="uq_schedules_name"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "uploads",
        sa.Column("digest", sa.String(64), nullable=False),
        sa.Column("size", ID, nullable=False),
        sa.Column("uploaded_by", sa.Text, nullable=False),
        sa.Column("uploaded_at", TIME, nullable=False),
        sa.PrimaryKeyConstraint("digest", name="pk_uploads"),
    )
    op.create_table(
        "users",
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("role", CHOICE, nullable=False),
        sa.Column("password_hash", sa.Text, nullable=False),
        sa.Column("session_key", sa.Text, nullable=False),
        sa.Column("created_at", TIME, nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_users"),
        sa.UniqueConstraint("session_key", name="uq_users_session_key"),
    )
    op.create_table(
        "workers",
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("profile", sa.Text, nullable=False),
        sa.Column("sickness", sa.Text),
        sa.Column("seen_at", TIME, nullable=False),
        sa.Column("alive_until", TIME, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_workers"),
    )
    op.create_table(
        "baselines",
        sa.Column("run_id", ID, nullable=False),
        sa.Column("author", sa.Text, nullable=False),
        sa.Column("created_at", TIME, nullable=False),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_baselines_run_id"),
        sa.PrimaryKeyConstraint("run_id", name="pk_baselines"),
    )
    op.create_table(
        "deliveries",
        sa.Column("id", ID, nullable=False),
        sa.Column("destination_id", ID, nullable=False),
        sa.Column("run_id", ID),
        sa.Column("title", sa.Text, nullable=False),
        sa.Column("body", sa.Text, nullable=False),
        sa.Column("created_at", TIME, nullable=False),
        sa.Column("attempts", sa.Integer, nullable=False),
        sa.Column("due_at", TIME),
        sa.Column("delivered_at", TIME),
        sa.Column("problem", sa.Text),
        sa.ForeignKeyConstraint(
            ["destination_id"], ["destinations.id"], name="fk_deliveries_destination_id", ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_deliveries_run_id", ondelete="SET NULL"),
        sa.PrimaryKeyConstraint("id", name="pk_deliveries"),
    )
    op.create_index("ix_deliveries_destination_id", "deliveries", ["destination_id"])
    op.create_index("ix_deliveries_due_at", "deliveries", ["due_at"])
    op.create_index("ix_deliveries_run_id", "deliveries", ["run_id"])
    op.create_table(
        "results",
        sa.Column("id", ID, nullable=False),
        sa.Column("run_id", ID, nullable=False),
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
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_results_run_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name="pk_results"),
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
        sa.Column("run_id", ID, nullable=False),
        sa.Column("counts", sa.Boolean, nullable=False),
        sa.Column("rerun_id", ID),
        sa.Column("settled", sa.Boolean, nullable=False),
        sa.ForeignKeyConstraint(["rerun_id"], ["runs.id"], name="fk_reviews_rerun_id", ondelete="SET NULL"),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_reviews_run_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("run_id", name="pk_reviews"),
    )
    op.create_index("ix_reviews_rerun_id", "reviews", ["rerun_id"])
    op.create_index("ix_reviews_settled", "reviews", ["settled"])
    op.create_table(
        "rule_revisions",
        sa.Column("rule_id", ID, nullable=False),
        sa.Column("revision", sa.Integer, nullable=False),
        sa.Column("retired", sa.Boolean, nullable=False),
        sa.Column("author", sa.Text, nullable=False),
        sa.Column("reason", sa.Text, nullable=False),
        sa.Column("created_at", TIME, nullable=False),
        sa.Column("document", sa.Text, nullable=False),
        sa.ForeignKeyConstraint(["rule_id"], ["rules.id"], name="fk_rule_revisions_rule_id"),
        sa.PrimaryKeyConstraint("rule_id", "revision", name="pk_rule_revisions"),
    )
    op.create_table(
        "run_files",
        sa.Column("run_id", ID, nullable=False),
        sa.Column("digest", sa.String(64), nullable=False),
        sa.Column("kept", sa.Boolean, nullable=False),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_run_files_run_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("run_id", "digest", name="pk_run_files"),
    )
    op.create_table(
        "scheduled_runs",
        sa.Column("run_id", ID, nullable=False),
        sa.Column("schedule_id", ID, nullable=False),
        sa.Column("twin_id", ID),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_scheduled_runs_run_id", ondelete="CASCADE"),
        sa.ForeignKeyConstraint(
            ["schedule_id"], ["schedules.id"], name="fk_scheduled_runs_schedule_id", ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(["twin_id"], ["runs.id"], name="fk_scheduled_runs_twin_id", ondelete="SET NULL"),
        sa.PrimaryKeyConstraint("run_id", name="pk_scheduled_runs"),
    )
    op.create_index("ix_scheduled_runs_schedule_id", "scheduled_runs", ["schedule_id"])
    op.create_index("ix_scheduled_runs_twin_id", "scheduled_runs", ["twin_id"])
    op.create_table(
        "tallies",
        sa.Column("id", ID, nullable=False),
        sa.Column("run_id", ID, nullable=False),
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
        sa.Column("is_latest", sa.Boolean, nullable=False),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_tallies_run_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name="pk_tallies"),
    )
    op.create_index("ix_tallies_is_latest", "tallies", ["is_latest"])
    op.create_index("ix_tallies_run_id", "tallies", ["run_id"])
    op.create_index("ix_tallies_subject", "tallies", ["subject_digest", "run_id"])
    op.create_table(
        "tokens",
        sa.Column("id", ID, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("digest", sa.String(64), nullable=False),
        sa.Column("role", CHOICE, nullable=False),
        sa.Column("owner", sa.Text),
        sa.Column("created_at", TIME, nullable=False),
        sa.Column("revoked_at", TIME),
        sa.ForeignKeyConstraint(["owner"], ["users.name"], name="fk_tokens_owner", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name="pk_tokens"),
        sa.UniqueConstraint("digest", name="uq_tokens_digest"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "errands",
        sa.Column("id", ID, nullable=False),
        sa.Column("question", sa.String(64)),
        sa.Column("result_id", ID),
        sa.Column("asked_by", sa.Text, nullable=False),
        sa.Column("asked_at", TIME, nullable=False),
        sa.Column("finished_at", TIME),
        sa.Column("answer", sa.Text),
        sa.Column("failure", sa.Text),
        sa.ForeignKeyConstraint(["result_id"], ["results.id"], name="fk_errands_result_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name="pk_errands"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_errands_question", "errands", ["question"])
    op.create_index("ix_errands_result_id", "errands", ["result_id"])
    op.create_table(
        "fixes",
        sa.Column("id", ID, nullable=False),
        sa.Column("run_id", ID, nullable=False),
        sa.Column("last_bad_id", ID, nullable=False),
        sa.Column("first_good_id", ID, nullable=False),
        sa.Column("differences", sa.Text, nullable=False),
        sa.ForeignKeyConstraint(["first_good_id"], ["results.id"], name="fk_fixes_first_good_id", ondelete="CASCADE"),
        sa.ForeignKeyConstraint(["last_bad_id"], ["results.id"], name="fk_fixes_last_bad_id", ondelete="CASCADE"),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_fixes_run_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name="pk_fixes"),
    )
    op.create_index("ix_fixes_first_good_id", "fixes", ["first_good_id"])
    op.create_index("ix_fixes_last_bad_id", "fixes", ["last_bad_id"])
    op.create_index("ix_fixes_run_id", "fixes", ["run_id"])
    op.create_table(
        "regressions",
        sa.Column("id", ID, nullable=False),
        sa.Column("series", sa.String(32), nullable=False),
        sa.Column("kind", CHOICE, nullable=False),
        sa.Column("state", CHOICE, nullable=False),
        sa.Column("was_flaky", sa.Boolean, nullable=False),
        sa.Column("last_good_id", ID, nullable=False),
        sa.Column("first_bad_id", ID, nullable=False),
        sa.Column("closed_by_id", ID),
        sa.Column("usual", sa.Double),
        sa.Column("bound", sa.Double),
        sa.Column("differences", sa.Text, nullable=False),
        sa.Column("opened_at", TIME, nullable=False),
        sa.Column("closed_at", TIME),
        sa.ForeignKeyConstraint(
            ["closed_by_id"], ["results.id"], name="fk_regressions_closed_by_id", ondelete="SET NULL"
        ),
        sa.ForeignKeyConstraint(
            ["first_bad_id"], ["results.id"], name="fk_regressions_first_bad_id", ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(
            ["last_good_id"], ["results.id"], name="fk_regressions_last_good_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name="pk_regressions"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_regressions_closed_by_id", "regressions", ["closed_by_id"])
    op.create_index("ix_regressions_first_bad_id", "regressions", ["first_bad_id"])
    op.create_index("ix_regressions_last_good_id", "regressions", ["last_good_id"])
    op.create_index("ix_regressions_series", "regressions", ["series"])
    op.create_index("ix_regressions_state", "regressions", ["state", "series"])
    op.create_table(
        "batches",
        sa.Column("id", ID, nullable=False),
        sa.Column("run_id", ID),
        sa.Column("errand_id", ID),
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
        sa.ForeignKeyConstraint(["errand_id"], ["errands.id"], name="fk_batches_errand_id", ondelete="CASCADE"),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_batches_run_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name="pk_batches"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_batches_errand_id", "batches", ["errand_id"])
    op.create_index("ix_batches_parent", "batches", ["parent_id"])
    op.create_index("ix_batches_run", "batches", ["run_id", "state"])
    op.create_index("ix_batches_state", "batches", ["state", "id"])
    op.create_table(
        "sightings",
        sa.Column("id", ID, nullable=False),
        sa.Column("run_id", ID, nullable=False),
        sa.Column("regression_id", ID, nullable=False),
        sa.Column("result_id", ID, nullable=False),
        sa.Column("news", CHOICE),
        sa.ForeignKeyConstraint(
            ["regression_id"], ["regressions.id"], name="fk_sightings_regression_id", ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(["result_id"], ["results.id"], name="fk_sightings_result_id", ondelete="CASCADE"),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_sightings_run_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name="pk_sightings"),
    )
    op.create_index("ix_sightings_regression_id", "sightings", ["regression_id"])
    op.create_index("ix_sightings_result_id", "sightings", ["result_id"])
    op.create_index("ix_sightings_run_id", "sightings", ["run_id"])
    op.create_table(
        "triage",
        sa.Column("id", ID, nullable=False),
        sa.Column("regression_id", ID, nullable=False),
        sa.Column("action", CHOICE, nullable=False),
        sa.Column("author", sa.Text, nullable=False),
        sa.Column("reason", sa.Text, nullable=False),
        sa.Column("link", sa.Text),
        sa.Column("rule_id", ID),
        sa.Column("created_at", TIME, nullable=False),
        sa.ForeignKeyConstraint(
            ["regression_id"], ["regressions.id"], name="fk_triage_regression_id", ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(["rule_id"], ["rules.id"], name="fk_triage_rule_id"),
        sa.PrimaryKeyConstraint("id", name="pk_triage"),
    )
    op.create_index("ix_triage_regression_id", "triage", ["regression_id"])
