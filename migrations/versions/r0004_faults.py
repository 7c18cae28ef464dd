"""Findings join the faults that they reduce to, and a schedule may explore."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.add_column("schedules", sa.Column("exploration", sa.Text))
    op.add_column("schedules", sa.Column("round_id", ID))
    op.create_table(
        "faults",
        sa.Column("id", ID, primary_key=True),
        sa.Column("key", sa.String(32), nullable=False, unique=True),
        sa.Column("canonical_target", sa.Text, nullable=False),
        sa.Column("title", sa.Text, nullable=False),
        sa.Column("op_count", sa.Integer, nullable=False),
        _owner("first_run_id", "runs"),
        sa.Column("state", sa.String(16), nullable=False),
        sa.Column("link", sa.Text),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "fault_sightings",
        sa.Column("fault_id", ID, sa.ForeignKey("faults.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("result_id", ID, sa.ForeignKey("results.id", ondelete="CASCADE"), primary_key=True, index=True),
        _owner("run_id", "runs"),
        sa.Column("rank", ID, nullable=False),
        sa.Column("has_a_fix", sa.Boolean, nullable=False),
    )
    op.create_index("ix_fault_sightings_latest", "fault_sightings", ["fault_id", "run_id"])
    op.create_index("ix_fault_sightings_smallest", "fault_sightings", ["fault_id", "rank", "result_id"])
    op.create_index("ix_fault_sightings_mended", "fault_sightings", ["has_a_fix", "fault_id", "rank"])
    op.create_table(
        "fault_releases",
        sa.Column("fault_id", ID, sa.ForeignKey("faults.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("digest", sa.String(32), primary_key=True),
        sa.Column("version", sa.Text),
        sa.Column("device", sa.Text),
        sa.Column("findings", sa.Integer, nullable=False),
        sa.Column("first_result", ID, nullable=False),
    )
    op.create_table(
        "fault_triage",
        sa.Column("id", ID, primary_key=True),
        _owner("fault_id", "faults"),
        sa.Column("state", sa.String(16), nullable=False),
        sa.Column("author", sa.Text, nullable=False),
        sa.Column("reason", sa.Text, nullable=False),
        sa.Column("link", sa.Text),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
    )


def _owner(name: str, table: str) -> sa.Column[int]:
    return sa.Column(name, ID, sa.ForeignKey(f"{table}.id", ondelete="CASCADE"), nullable=False, index=True)
