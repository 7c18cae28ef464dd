"""Regressions, baselines, schedules and digests, and the columns by which results are compared."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
TIME = sa.DateTime(timezone=True)
CHOICE = sa.String(16)


def _owner(name: str, table: str) -> sa.Column[Any]:
    return sa.Column(name, ID, sa.ForeignKey(f"{table}.id", ondelete="CASCADE"), nullable=False)


def _mention(name: str, table: str) -> sa.Column[Any]:
    return sa.Column(name, ID, sa.ForeignKey(f"{table}.id", ondelete="SET NULL"))


def _indexes(table: str, *columns: str) -> list[sa.Index]:
    return [sa.Index(f"ix_{table}_{column}", column) for column in columns]


def upgrade() -> None:
    for name in ("setup", "model", "rules", "host"):
        op.add_column("results", sa.Column(name, sa.Text))
    op.add_column("results", sa.Column("repeated", sa.Boolean))
    op.add_column("results", sa.Column("largest_error", sa.Double))
    op.add_column("results", sa.Column("median_ms", sa.Double))
    op.create_table(
        "reviews",
        sa.Column("run_id", ID, sa.ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("counts", sa.Boolean, nullable=False),
        _mention("rerun_id", "runs"),
        sa.Column("settled", sa.Boolean, nullable=False),
        *_indexes("reviews", "rerun_id", "settled"),
    )
    op.create_table(
        "regressions",
        sa.Column("id", ID, primary_key=True),
        sa.Column("series", sa.String(32), nullable=False),
        sa.Column("kind", CHOICE, nullable=False),
        sa.Column("state", CHOICE, nullable=False),
        sa.Column("was_flaky", sa.Boolean, nullable=False),
        _owner("last_good_id", "results"),
        _owner("first_bad_id", "results"),
        _mention("closed_by_id", "results"),
        sa.Column("usual", sa.Double),
        sa.Column("bound", sa.Double),
        sa.Column("differences", sa.Text, nullable=False),
        sa.Column("opened_at", TIME, nullable=False),
        sa.Column("closed_at", TIME),
        sa.Index("ix_regressions_state", "state", "series"),
        *_indexes("regressions", "series", "last_good_id", "first_bad_id", "closed_by_id"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "sightings",
        sa.Column("id", ID, primary_key=True),
        _owner("run_id", "runs"),
        _owner("regression_id", "regressions"),
        _owner("result_id", "results"),
        sa.Column("news", CHOICE),
        *_indexes("sightings", "run_id", "regression_id", "result_id"),
    )
    op.create_table(
        "fixes",
        sa.Column("id", ID, primary_key=True),
        _owner("run_id", "runs"),
        _owner("last_bad_id", "results"),
        _owner("first_good_id", "results"),
        sa.Column("differences", sa.Text, nullable=False),
        *_indexes("fixes", "run_id", "last_bad_id", "first_good_id"),
    )
    op.create_table(
        "triage",
        sa.Column("id", ID, primary_key=True),
        _owner("regression_id", "regressions"),
        sa.Column("action", CHOICE, nullable=False),
        sa.Column("author", sa.Text, nullable=False),
        sa.Column("reason", sa.Text, nullable=False),
        sa.Column("link", sa.Text),
        sa.Column("rule_id", ID, sa.ForeignKey("rules.id")),
        sa.Column("created_at", TIME, nullable=False),
        *_indexes("triage", "regression_id"),
    )
    op.create_table(
        "baselines",
        sa.Column("run_id", ID, sa.ForeignKey("runs.id"), primary_key=True),
        sa.Column("author", sa.Text, nullable=False),
        sa.Column("created_at", TIME, nullable=False),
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
        "scheduled_runs",
        sa.Column("run_id", ID, sa.ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True),
        _owner("schedule_id", "schedules"),
        _mention("twin_id", "runs"),
        *_indexes("scheduled_runs", "schedule_id", "twin_id"),
    )
    op.create_table(
        "destinations",
        sa.Column("id", ID, primary_key=True),
        sa.Column("name", sa.Text, nullable=False, unique=True),
        sa.Column("url", sa.Text, nullable=False),
        sa.Column("shown", sa.Text, nullable=False),
    )
    op.create_table(
        "deliveries",
        sa.Column("id", ID, primary_key=True),
        _owner("destination_id", "destinations"),
        _mention("run_id", "runs"),
        sa.Column("title", sa.Text, nullable=False),
        sa.Column("body", sa.Text, nullable=False),
        sa.Column("created_at", TIME, nullable=False),
        sa.Column("attempts", sa.Integer, nullable=False),
        sa.Column("due_at", TIME),
        sa.Column("delivered_at", TIME),
        sa.Column("problem", sa.Text),
        *_indexes("deliveries", "destination_id", "run_id", "due_at"),
    )
