"""PostgreSQL counts a result's history in an index. A result's document keeps the whole name of its device."""

from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.execute("UPDATE results SET device = substr(device, 1, 400) WHERE length(device) > 400")
    op.drop_index("ix_results_series", "results")
    op.create_index("ix_results_series", "results", ["series", "run_id"], postgresql_include=["setup", "device"])
