"""Alembic runs this. opverify hands it a connection; the `alembic` command uses the configured database."""

from alembic import context
from sqlalchemy import Connection

from opverify.pipeline.core.settings import read_settings
from opverify.pipeline.store import history_tables  # noqa: F401  (it adds its tables to Base)
from opverify.pipeline.store.engines import connect, database_url
from opverify.pipeline.store.tables import Base


def migrate(connection: Connection) -> None:
    # SQLite can alter a table only by copying it, which is what batch mode does.
    context.configure(connection=connection, target_metadata=Base.metadata, render_as_batch=True)
    with context.begin_transaction():
        context.run_migrations()


if given := context.config.attributes.get("connection"):
    migrate(given)
else:
    settings = read_settings()
    with connect(database_url(settings), settings.lease_seconds).begin() as opened:
        migrate(opened)
