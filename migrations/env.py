"""Alembic runs this. opverify hands it a connection; the `alembic` command opens the configured store."""

from alembic import context
from sqlalchemy import Connection

from opverify.pipeline.settings import read_settings
from opverify.pipeline.store.database import open_store
from opverify.pipeline.store.tables import Base


def migrate(connection: Connection) -> None:
    # SQLite can alter a table only by copying it, which is what batch mode does.
    context.configure(connection=connection, target_metadata=Base.metadata, render_as_batch=True)
    with context.begin_transaction():
        context.run_migrations()


if given := context.config.attributes.get("connection"):
    migrate(given)
else:
    with open_store(read_settings()) as store, store.engine.begin() as opened:
        migrate(opened)
