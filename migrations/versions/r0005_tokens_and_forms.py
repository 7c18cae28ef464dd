"""Results name their unit, tokens expire, and a provider may know a user. A lab has a key, and more of a memory."""

import secrets

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("results", sa.Column("unit", sa.Text()))
    op.add_column("workers", sa.Column("joined_at", sa.DateTime(timezone=True)))
    op.add_column("tokens", sa.Column("prefix", sa.Text()))
    op.add_column("tokens", sa.Column("expires_at", sa.DateTime(timezone=True)))
    op.add_column("tokens", sa.Column("last_used_at", sa.DateTime(timezone=True)))
    op.add_column("users", sa.Column("subject", sa.String(64)))
    op.create_index("ix_users_subject", "users", ["subject"], unique=True)
    lab_key = op.create_table(
        "lab_key", sa.Column("key", sa.Text(), nullable=False), sa.PrimaryKeyConstraint("key", name="pk_lab_key")
    )
    op.bulk_insert(lab_key, [{"key": secrets.token_hex(8)}])
    op.create_table(
        "milestones",
        sa.Column("name", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_milestones"),
    )
    op.execute("INSERT INTO milestones (name) SELECT DISTINCT 'first admin' FROM users WHERE role = 'admin'")
    op.create_table(
        "sent_forms",
        sa.Column("digest", sa.String(64), nullable=False),
        sa.Column("sent_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("led_to", sa.Text()),
        sa.PrimaryKeyConstraint("digest", name="pk_sent_forms"),
    )
    op.create_index("ix_sent_forms_sent_at", "sent_forms", ["sent_at"])
    # A topic was shown in the host's place, and has no dot.
    op.execute("UPDATE destinations SET shown = 'ntfys://' WHERE shown LIKE 'ntfy%' AND shown NOT LIKE '%.%'")
