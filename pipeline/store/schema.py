"""Bringing a database to the schema that this version needs."""

from contextlib import closing
from pathlib import Path

from sqlalchemy import Connection, Engine, inspect, text

from opverify.pipeline.core.errors import Unavailable
from opverify.pipeline.store.engines import READ_ONLY, describe

REVISION = "0006"  # the latest migration; stated here so that opening a current database need not import Alembic
MIGRATIONS = "opverify:migrations"

_MIGRATION_LOCK = int.from_bytes(b"opverify")


def ensure_current(engine: Engine) -> None:
    with engine.execution_options(**{READ_ONLY: True}).connect() as connection:
        found = _revision(connection)
    if found == REVISION:
        return
    if found is not None and found > REVISION:
        raise Unavailable(
            f"The database {describe(engine.url)} belongs to a newer opverify (schema {found}; this one knows "
            f"{REVISION}). Upgrade opverify, or point OPVERIFY_HOME or OPVERIFY_DATABASE_URL elsewhere."
        )
    if engine.dialect.name == "sqlite":
        _use_write_ahead_log(engine)
    _upgrade(engine)


def _revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    return connection.execute(text("SELECT version_num FROM alembic_version")).scalar()


def _use_write_ahead_log(engine: Engine) -> None:
    from filelock import FileLock

    # SQLite refuses this switch at once, without waiting, while another process makes it.
    with FileLock(Path(f"{engine.url.database}.lock")), closing(engine.raw_connection()) as connection:
        connection.cursor().execute("PRAGMA journal_mode = WAL").fetchall()


def _upgrade(engine: Engine) -> None:
    from alembic import command
    from alembic.config import Config

    config = Config()
    config.set_main_option("script_location", MIGRATIONS)
    # One transaction under one lock: whoever comes second waits, and then finds nothing left to do.
    with engine.begin() as connection:
        if engine.dialect.name == "postgresql":
            connection.execute(text("SET LOCAL idle_in_transaction_session_timeout = 0"))
            connection.execute(text("SELECT pg_advisory_xact_lock(:key)"), {"key": _MIGRATION_LOCK})
        config.attributes["connection"] = connection
        command.upgrade(config, "head")
